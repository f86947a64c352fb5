"""Adds comments to a task's diff, lists them, and sends them to its agent."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from shiftboss.scheduler.v1.comments_pb2 import (
    Comment,
    CreateCommentRequest,
    ListCommentsRequest,
    SendCommentsRequest,
)
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.actions.diffs import Diff, files_at
from shiftboss_client import Client
from shiftboss_client.paging import pages
from shiftboss_common.errors import InvalidArgument, NotFound
from shiftboss_common.git.diff_parser import FileDiff, parse_files
from shiftboss_common.text.plain import listing, one_line

_WHOLE_WORK = "."
_PLACE = re.compile(r"(.+):(-?)([0-9]{1,9})", re.DOTALL)
_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")
_RANGES_NAMED = 8
_SENT_QUOTE_CHARACTERS = 10_000  # The server masks it, and then cuts it shorter.


def add_comment(client: Client, id: str, place: str, text: str) -> Comment:
    """`place` is FILE:LINE, FILE:-LINE for a removed line, FILE, or "." for the whole work."""
    diff = Diff(client, id)
    comment = Comment(text=text, commit=diff.first.commit)
    if place != _WHOLE_WORK:
        _locate(comment, parse_files(diff.patch), place, id)
    made: Comment = client.comments.CreateComment(CreateCommentRequest(task=id, comment=comment))
    return made


def unsent_comments(client: Client, id: str) -> list[Comment]:
    found = pages(client.comments.ListComments, ListCommentsRequest(task=id))
    return [comment for page in found for comment in page.comments]


def send_comments(client: Client, id: str, text: str = "") -> Task:
    task: Task = client.comments.SendComments(SendCommentsRequest(task=id, text=text))
    return task


def place_of(comment: Comment) -> str:
    """Return a comment's place as `add_comment` takes it."""
    line = f":{'-' * comment.removed}{comment.line}" if comment.line else ""
    return (comment.path or _WHOLE_WORK) + line


def _locate(comment: Comment, files: list[FileDiff], place: str, id: str) -> None:
    match = None if any(file.path == place for file in files) else _PLACE.fullmatch(place)
    path = match[1] if match else place
    file = files_at(files, path, id)[0]
    if PurePosixPath(file.path) != PurePosixPath(path):
        raise InvalidArgument(
            f'"{one_line(path, 200)}" is a folder; name a file, or "." for the whole work.'
        )
    comment.path = file.path
    if not match:
        return
    comment.removed, number = bool(match[2]), int(match[3])
    lines = dict(_numbered(file, removed=comment.removed))
    if number not in lines:
        kind = "removed line" if comment.removed else "line"
        has = f"it has {_ranges(list(lines))}" if lines else "leave the line out"
        raise NotFound(f"The diff of {one_line(file.path, 200)} has no {kind} {number}; {has}.")
    comment.line, comment.quote = number, lines[number][:_SENT_QUOTE_CHARACTERS]


def _numbered(file: FileDiff, *, removed: bool) -> Iterator[tuple[int, str]]:
    """Yield the removed lines with their old numbers, or the others with their new ones."""
    old = new = 0
    for line in file.hunk_lines:
        if hunk := _HUNK.match(line):
            old, new = int(hunk[1]), int(hunk[2])
            continue
        sign = line[:1]
        if sign in (("-",) if removed else ("+", " ")):
            yield old if removed else new, line[1:]
        old, new = old + (sign in ("-", " ")), new + (sign in ("+", " "))


def _ranges(numbers: list[int]) -> str:
    known = set(numbers)
    firsts = (n for n in numbers if n - 1 not in known)
    lasts = (n for n in numbers if n + 1 not in known)
    ranges = [f"{a} to {b}" if a != b else str(a) for a, b in zip(firsts, lasts, strict=True)]
    return listing(ranges[:_RANGES_NAMED] + ["more"] * (len(ranges) > _RANGES_NAMED))
