"""Reads a task's diff, and keeps track of what a person has seen of it."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, groupby
from pathlib import PurePosixPath

import click
import grpc

from shiftboss.scheduler.v1.comments_pb2 import GetSeenRequest, MarkSeenRequest, Seen
from shiftboss.scheduler.v1.review_pb2 import GetDiffRequest, TaskDiff
from shiftboss_cli.actions.reviewing import REPO_OPERATION_SECONDS
from shiftboss_cli.render.diffs import print_files, print_patch
from shiftboss_cli.render.merges import short_commit
from shiftboss_cli.render.output import remark
from shiftboss_cli.render.work import diff_size, has_uncommitted_files
from shiftboss_client import Client
from shiftboss_common.errors import FailedPrecondition, NotFound
from shiftboss_common.git.diff_parser import FileDiff, LineKind, parse_files, parse_lines
from shiftboss_common.text.plain import counted, files_named, one_line


class Diff:
    """A diff whose first page has been fetched. Its `patch` can be read once."""

    def __init__(self, client: Client, id: str, *, since: str = "", against: str = "") -> None:
        self.id, self.since, self.against = id, since, against
        self.hidden: list[str] = []  # The seen files that `patch` has left out so far.
        pages = _pages(client, GetDiffRequest(id=id, since_commit=since, against_task=against))
        self.first = next(pages)
        self.patch: Iterable[str] = chain([self.first.patch], (page.patch for page in pages))

    @classmethod
    def since_last_look(cls, client: Client, id: str) -> "Diff":
        """While the work is as it was at the last look, this is what was new then."""
        seen = seen_of(client, id)
        diff = cls(client, id, since=seen.commit)
        if diff.first.commit == seen.commit and seen.previous_commit:
            return cls(client, id, since=seen.previous_commit)
        return diff

    def hide(self, seen: Seen) -> None:
        self.patch = _without(self.patch, seen.files, self.hidden)


def show_diff(
    client: Client, diff: Diff, *, stat: bool = False, side_by_side: bool = False
) -> None:
    """Print a diff, and record the look unless it is only listed or compared."""
    if not (diff.first.patch or diff.first.next_page_token):
        remark(_why_empty(diff))
    else:
        if diff.since:
            remark(f"New since your look at commit {short_commit(diff.since)}:")
        if stat:
            print_files(parse_files(diff.patch, keep_hunks=False))
            click.echo(diff_size(diff.first.changes) + " in all" * bool(diff.hidden))
        else:
            print_patch(diff.patch, side_by_side=side_by_side)
    if diff.hidden:
        remark(f"Seen, and not shown: {files_named(diff.hidden)}.")
    if not stat:
        record_look(client, diff)


def seen_of(client: Client, id: str) -> Seen:
    seen: Seen = client.comments.GetSeen(GetSeenRequest(task=id))
    return seen


def record_look(client: Client, diff: Diff) -> None:
    """A viewer's look is not recorded, since the last look is the owner's."""
    if diff.first.commit and not diff.against:
        try:
            client.comments.MarkSeen(MarkSeenRequest(task=diff.id, commit=diff.first.commit))
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.PERMISSION_DENIED:
                raise


def mark_seen(client: Client, id: str, paths: Sequence[str], unseen: Sequence[str] = ()) -> Seen:
    """Mark and unmark the changed files at these paths. A folder stands for its files."""
    diff, seen = Diff(client, id), seen_of(client, id)
    files = parse_files(diff.patch, keep_hunks=False)
    marked = {file.path: file.version for path in paths for file in files_at(files, path, id)}
    if marked and seen.commit not in ("", diff.first.commit):
        new = parse_files(Diff(client, id, since=seen.commit).patch, keep_hunks=False)
        if unread := [file.path for file in new if file.path in marked]:
            raise FailedPrecondition(
                f"Task {id} has changed {files_named(unread)} since your last look; first read"
                f" `shiftboss diff {id} --new`."
            )
    unmarked = {file.path for path in unseen for file in files_at(files, path, id)}
    seen = client.comments.MarkSeen(MarkSeenRequest(task=id, files=marked, unseen_paths=unmarked))
    done = sum(seen.files.get(file.path) == file.version for file in files)
    remark(f"Seen: {done:,} of {counted(len(files), 'file')}.")
    return seen


def files_at(files: Sequence[FileDiff], path: str, id: str) -> list[FileDiff]:
    """Return the file at a path from the repository's top, or those in that folder."""
    if found := [file for file in files if path and PurePosixPath(file.path).is_relative_to(path)]:
        return found
    raise NotFound(
        f'Task {id} has not changed "{one_line(path, 200)}"; name a file from the top of the'
        f" repository, as `shiftboss diff {id} --stat` does."
    )


def _pages(client: Client, request: GetDiffRequest) -> Iterator[TaskDiff]:
    while True:
        yield (page := client.reviews.GetDiff(request, timeout=REPO_OPERATION_SECONDS))
        if not page.next_page_token:
            return
        request = GetDiffRequest(id=request.id, page_token=page.next_page_token)


def _without(patch: Iterable[str], seen: Mapping[str, str], hidden: list[str]) -> Iterator[str]:
    is_shown = True
    for is_header, run in groupby(parse_lines(patch), lambda one: one[0] is LineKind.FILE_HEADER):
        lines = (f"{line}\n" for _, line in run)
        if not is_header:
            yield from lines if is_shown else ()
            continue
        # A file without hunks is followed at once by the next one's header.
        for header in re.split("(?m)^(?=diff --git )", "".join(lines))[1:]:
            [file] = parse_files([header])
            if is_shown := seen.get(file.path) != file.version:
                yield header
            else:
                hidden.append(file.path)


def _why_empty(diff: Diff) -> str:
    if diff.against:
        return f"Tasks {diff.id} and {diff.against} have made the same changes."
    if diff.since:
        return f"Task {diff.id} has nothing new since your last look."
    wrote = has_uncommitted_files(diff.first.changes)
    return f"Task {diff.id} has {'written only uncommitted files' if wrote else 'changed nothing'}."
