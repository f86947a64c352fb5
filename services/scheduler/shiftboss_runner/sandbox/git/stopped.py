"""The state of a merge, cherry-pick, revert or rebase that has stopped half way.

The runner's git completes or aborts such a command, so the state that comes out of a sandbox must
not name a program to run, an option of `git apply`, or another branch to move.
"""

import os
import re
from collections.abc import Collection, Mapping

from shiftboss_common.text.units import MIB
from shiftboss_runner.sandbox.git import refs
from shiftboss_runner.sandbox.git.untrusted import Folder

# With reftable, these are not files.
REFS = ("CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD")
FILES = ("MERGE_HEAD", "MERGE_MSG", "MERGE_MODE", "MERGE_AUTOSTASH", "SQUASH_MSG")
FOLDERS = ("rebase-merge", "rebase-apply", "sequencer")
_MAX_BYTES = 64 * MIB
_HARMLESS = re.compile(
    r"[A-Z_]+|sequencer/(head|abort-safety)"
    r"|rebase-(merge|apply)/(onto|orig-head|autostash|author-script|quiet|end|msgnum|message"
    r"|message-(squash|fixup)|current-fixups|amend|stopped-sha|patch|interactive|signoff"
    r"|(drop|keep)_redundant_commits|cdate_is_adate|ignore_date|no-reschedule-failed-exec"
    r"|\d+|next|last|applying|rebasing|abort-safety|final-commit|info|msg|original-commit"
    r"|keep|messageid|quoted-cr|scissors|sign|threeway|utf8)"
)
_STEPS = re.compile(r"rebase-merge/(git-rebase-todo|done)|sequencer/todo")
_HARMLESS_STEP = re.compile(
    r"\s*(#.*|(p|pick|r|reword|e|edit|s|squash|f|fixup|d|drop|revert) .*|b|break|noop)?"
)
_HARMLESS_OPTION = re.compile(
    r"\[options]|\t(no-commit|edit|signoff|record-origin|allow-[a-z-]+|[a-z]+-redundant-commits"
    r"|mainline) = \w+"
)


def names(folder: Folder, prefix: str) -> list[str]:
    """Return the files that may hold such a state, below the checkout's own git folder."""
    inner = (path for name in FOLDERS for path in folder.files(prefix + name))
    return [*FILES, *(path.removeprefix(prefix) for path in inner)]


def read(folder: Folder, prefix: str) -> dict[str, bytes]:
    found, left = {}, _MAX_BYTES
    for name in names(folder, prefix):
        if (content := folder.read(prefix + name, left)) is not None:
            found[name], left = content, left - len(content)
    return found


def write(folder: Folder, prefix: str, files: Mapping[str, bytes]) -> None:
    for name in (*FILES, *FOLDERS):
        folder.remove(prefix + name)
    for name, content in files.items():
        folder.write(prefix + name, content)


def harmless(files: Mapping[str, bytes], movable: Collection[str]) -> dict[str, bytes]:
    """Return the files without all that could harm. Only the `movable` refs may be named."""
    found = {}
    for name, content in files.items():
        lines = os.fsdecode(content).split("\n")
        if name.endswith("/head-name"):
            lines = [lines[0] if lines[0] in movable else "detached HEAD", ""]
        elif _STEPS.fullmatch(name):
            # The runner does not continue a list that has an `exec`, and none is skipped unseen.
            lines = [line for line in lines if not line.startswith("update-ref ")]
            lines = [line if _HARMLESS_STEP.fullmatch(line) else "exec false" for line in lines]
        elif name == "sequencer/opts":
            lines = [*filter(_HARMLESS_OPTION.fullmatch, lines), ""]
        elif name == "rebase-apply/apply-opt":
            lines = []
        elif not _HARMLESS.fullmatch(name):
            continue
        found[name] = os.fsencode("\n".join(lines))
    return found


def commits_in(files: Mapping[str, bytes]) -> set[str]:
    """Return the ids that the files name. Some may be of nothing, such as one in a message."""
    texts = (text for name, text in files.items() if not re.search(r"/(\d+|patch)$", name))
    words = (word for text in texts for word in os.fsdecode(text).split())
    return set(filter(refs.ID.fullmatch, words))
