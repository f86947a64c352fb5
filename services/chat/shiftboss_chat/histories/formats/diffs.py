"""Converts the agents' various edit formats to the hunks of a unified diff."""

import re

from shiftboss.chat.v1.item_pb2 import Diff
from shiftboss_chat.histories.formats.values import count, first_string, mappings, strings
from shiftboss_chat.histories.readers import Record
from shiftboss_common.git.patches import lines_of, patch

_PATCHED_FILE = re.compile(r"^\*\*\* (Add|Update|Delete) File: (.+)\n?", re.MULTILINE)
_MOVED = "*** Move to: "


def path_in(arguments: Record) -> str:
    return first_string(arguments, "file_path", "filePath", "absolute_path", "notebook_path")


def of_edit(arguments: Record) -> list[Diff]:
    """Read a write or some replacements. Lines are numbered within the text that was replaced."""
    hunks = [
        _between(
            first_string(edit, "old_string", "oldString"),
            first_string(edit, "new_string", "newString", "content", "new_source"),
        )
        for edit in mappings(arguments.get("edits")) or [arguments]
    ]
    return _diff(path_in(arguments), "\n".join(filter(None, hunks)))


def of_hunks(path: str, hunks: object) -> list[Diff]:
    """Read hunks that come parsed, as Claude Code's do."""
    lines = []
    for hunk in mappings(hunks):
        old, new = (
            f"{count(hunk, f'{x}Start')},{count(hunk, f'{x}Lines')}" for x in ("old", "new")
        )
        lines += [f"@@ -{old} +{new} @@", *strings(hunk.get("lines"))]
    return _diff(path, "\n".join(lines))


def of_unified(path: str, diff: str) -> list[Diff]:
    _, marker, hunks = f"\n{diff}".partition("\n@@")
    return _diff(path, (marker + hunks).strip("\n"))


def of_patch(text: str) -> list[Diff]:
    """Read the `*** Begin Patch` form, whose hunks have no line numbers."""
    pieces = _PATCHED_FILE.split(text)[1:]
    diffs = []
    for action, path, body in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
        lines = lines_of(body.partition("\n*** End Patch")[0])
        if lines and lines[0].startswith(_MOVED):
            path = f"{path} → {lines[0].removeprefix(_MOVED)}"
        lines = [line for line in lines if not line.startswith("*** ")]
        if lines and not lines[0].startswith("@@"):
            lines.insert(0, f"@@ -0,0 +1,{len(lines)} @@" if action == "Add" else "@@")
        diffs.append(Diff(path=path, patch="\n".join(lines)))
    return diffs


def _diff(path: str, hunks: str) -> list[Diff]:
    return [Diff(path=path, patch=hunks)] if path and hunks else []


def _between(old_text: str, new_text: str) -> str:
    # Keep every line as context, so that search finds all the text that the agent quoted.
    return patch(old_text, new_text, context=old_text.count("\n") + 1)
