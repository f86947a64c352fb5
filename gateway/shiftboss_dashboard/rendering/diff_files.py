"""A page of a task's diff, as files and as a tree of them."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field

from markupsafe import Markup

from shiftboss.scheduler.v1.review_pb2 import TaskDiff
from shiftboss.scheduler.v1.work_pb2 import SplitFile
from shiftboss_common.git.diff_parser import FileDiff, parse_files
from shiftboss_dashboard.rendering import diffs

_MAX_TREE_DEPTH = 8


@dataclass(frozen=True)
class File:
    diff: FileDiff
    remarks: list[str]
    html: Markup
    id: str  # Differs once the content does, so that a live update replaces only such files.
    ends_here: bool  # False if the file goes on on the next page.


@dataclass
class Folder:
    folders: dict[str, "Folder"] = field(default_factory=dict)
    files: list[tuple[str, File]] = field(default_factory=list)


def render(page: TaskDiff) -> list[File]:
    split, files = page.split_file, []
    for diff in _parse(page):
        remarks, html = diffs.remarks(diff), diffs.file_to_html(diff)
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


def tree(files: Iterable[File]) -> Folder:
    root = Folder()
    for file in files:
        *names, name = file.diff.path.split("/", _MAX_TREE_DEPTH)
        folder = root
        for step in names:
            folder = folder.folders.setdefault(step, Folder())
        folder.files.append((name, file))
    return _compacted(root)


def _compacted(folder: Folder) -> Folder:
    """Join each folder that holds nothing but one folder with it, as in "src/main/java"."""
    folders = {}
    for name, inner in folder.folders.items():
        while len(inner.folders) == 1 and not inner.files:
            [(step, inner)] = inner.folders.items()
            name = f"{name}/{step}"
        folders[name] = _compacted(inner)
    return Folder(folders, folder.files)


def _parse(page: TaskDiff) -> list[FileDiff]:
    return parse_files([_lead_in(page.split_file) if page.split_file.part > 1 else "", page.patch])


def _lead_in(split: SplitFile) -> str:
    """Return the text that makes a later page of a file a diff by itself."""
    prefix = split.line_prefix
    old, new = split.old_line - (prefix in (" ", "-")), split.new_line - (prefix in (" ", "+"))
    return f"{split.header}@@ -{old} +{new} @@\n{prefix}"
