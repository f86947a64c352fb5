"""Leads git to a checkout's private repository, which no mount can put in the real one's place."""

import os
import shlex
import shutil
from collections.abc import Sequence

from shiftboss_common.errors import FailedPrecondition
from shiftboss_runner.host import worktree_files
from shiftboss_runner.sandbox.git.loans import Loan
from shiftboss_runner.sandbox.git.untrusted import Folder
from shiftboss_runner.sandbox.spec import Grant, Mount, Request

# GIT_DIR cannot be set for the whole sandbox, since a test suite makes repositories of its own.
_SCRIPT = """#!/bin/sh
checkout() (
  while [ $# -gt 1 ]; do
    case $1 in
    -C) CDPATH= cd -P -- "${{2:-.}}" 2>/dev/null || exit; shift ;;
    -c) shift ;;
    --git-dir* | --bare) exit ;;
    -*) ;;
    *) break ;;
    esac
    shift
  done
  case $1 in init | clone) exit ;; esac
  top=$(pwd -P)
  while [ -n "$top" ] && [ ! -e "$top/.git" ]; do top=${{top%/*}}; done
  printf %s "$top"
)
[ -n "$GIT_DIR" ] || case $(checkout "$@") in
{cases}
esac
exec {git} "$@"
"""


def grant(request: Request, lent: Sequence[Loan]) -> Grant:
    """Put a `git` first on the PATH that finds the private repositories."""
    if not lent:
        return Grant()
    for loan in lent:
        if any(other.top in loan.top.parents for other in lent):
            raise FailedPrecondition(
                f"On macOS, git in a sandbox cannot enter a submodule or a nested repository, such"
                f" as {loan.top}; use --no-sandbox."
            )
    git = shutil.which("git", path=lent[0].record.search_path) or "/usr/bin/git"
    folder = request.private / "git" / "bin"
    script = _SCRIPT.format(cases="\n".join(map(_case, lent)), git=shlex.quote(git))
    worktree_files.write(folder / "git", script, executable=True)
    # In a login shell, macOS's /etc/profile moves /usr/bin to the front.
    for name in (".profile", ".zprofile"):
        if not (home := Folder(request.private_home)).status(name):
            home.write(name, os.fsencode(f"PATH={shlex.quote(str(folder))}:$PATH\n"))
    path = f"{folder}{os.pathsep}{request.variables.get('PATH', os.defpath)}"
    return Grant([Mount.of(folder)], variables={"PATH": path})


def _case(loan: Loan) -> str:
    top, own = loan.top.resolve(), loan.private.path / loan.in_own("")
    top_word, own_word = shlex.quote(str(top)), shlex.quote(str(own))
    return f"{top_word}) export GIT_DIR={own_word} GIT_WORK_TREE={top_word} ;;"
