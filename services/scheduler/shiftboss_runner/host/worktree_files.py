"""The folder beside a worktree that holds its part of a run's environment.

It is not in the worktree, where it would be committed or cleaned away, nor in git's folder, which
is in the user's checkout.
"""

import os
from pathlib import Path

SUFFIX = ".environment"


def folder(worktree: Path) -> Path:
    return worktree.with_name(worktree.name + SUFFIX)


def make_folder(path: Path) -> None:
    """Make a folder in there, removing any link that a sandboxed task has left on the way."""
    if any(parent.suffix == SUFFIX for parent in path.parents):
        make_folder(path.parent)
        if path.is_symlink():
            path.unlink()
    path.mkdir(parents=True, exist_ok=True)


def sandbox_folder(worktree: Path) -> Path:
    return folder(worktree) / "sandbox"


def write(path: Path, text: str, *, executable: bool = False) -> None:
    """Replace a file. A link at its path is replaced too, and never written through."""
    make_folder(path.parent)
    draft = path.with_name(f".{path.name}.new")
    draft.unlink(missing_ok=True)
    draft.write_bytes(os.fsencode(text))
    draft.chmod(0o755 if executable else 0o644)
    draft.replace(path)
