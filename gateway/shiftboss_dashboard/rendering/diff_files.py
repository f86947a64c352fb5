"""A page of a task's diff, as files and as a tree of them."""

import hashlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from markupsafe import Markup

from shiftboss.scheduler.v1.review_pb2 import TaskDiff
from shiftboss.scheduler.v1.work_pb2 import SplitFile
from shiftboss_common.git.diff_parser import FileDiff, parse_files
from shiftboss_dashboard.rendering import diffs

_MAX_TREE_DEPTH = 8
_MAX_COLOURED_CHARACTERS = 200_000  # Of a page. Highlighting takes most of the time to draw one.


@dataclass(frozen=True)
class File:
    diff: FileDiff
    remarks: list[str]
    html: Markup
    id: str  # Differs once the content does, so that a live update replaces only such files.
    ends_here: bool  # False if the file goes on on the next page.


Tree = list[tuple[str, "File | Tree"]]  # A folder's entries by name, in the order of the diff.


def render(page: TaskDiff) -> list[File]:
    split, files, size = page.split_file, [], 0
    for diff in _parse(page):
        size += sum(map(len, diff.hunk_lines))
        html = diffs.file_to_html(diff, coloured=size <= _MAX_COLOURED_CHARACTERS)
        remarks = diffs.remarks(diff)
        if split.part:
            diff.added_lines, diff.removed_lines = split.added_lines, split.removed_lines
            remarks.append(f"part {split.part} of {split.part_count}")
        if split.line_prefix:
            remarks.append("starts in the middle of a line")
        digest = hashlib.sha256(repr((diff.path, diff.version, remarks, html)).encode()).hexdigest()
        files.append(
            File(diff, remarks, html, f"file-{digest[:16]}", split.part == split.part_count)
        )
    return files


def reaches(page: TaskDiff, path: str, line: int, removed: bool) -> bool:
    """Return whether no later page is a better place to show a line of a file."""
    file = next((file for file in _parse(page) if file.path == path), None)
    if file is None or page.split_file.part == page.split_file.part_count:
        return file is not None
    rows = diffs.numbered(file.hunk_lines)
    return any(int((old if removed else new) or 0) >= line for _, old, new in rows)


def tree(files: Sequence[File], depth: int = 0) -> Tree:
    """A folder that holds nothing but one folder is joined with it, as in "src/main/java"."""

    def steps(file: File) -> list[str]:
        return file.diff.path.split("/", _MAX_TREE_DEPTH)[depth:]

    entries: Tree = []
    for folder, group in itertools.groupby(files, lambda file: steps(file)[:-1][:1]):
        if not folder:
            entries += [(steps(file)[0], file) for file in group]
            continue
        match inner := tree(list(group), depth + 1):
            case [(name, list() as only)]:
                entries.append((f"{folder[0]}/{name}", only))
            case _:
                entries.append((folder[0], inner))
    return entries


def _parse(page: TaskDiff) -> list[FileDiff]:
    return parse_files([_lead_in(page.split_file) if page.split_file.part > 1 else "", page.patch])


def _lead_in(split: SplitFile) -> str:
    """Return the text that makes a later page of a file a diff by itself."""
    prefix = split.line_prefix
    old, new = split.old_line - (prefix in (" ", "-")), split.new_line - (prefix in (" ", "+"))
    return f"{split.header}@@ -{old} +{new} @@\n{prefix}"
