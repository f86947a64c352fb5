"""Makes commits for the base as the user's git would, signed if it signs. It never prompts."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git.run import Git

TIMEOUT_SECONDS = 15.0
_SETTINGS = r"^(commit\.gpgsign|gpg\.(openpgp\.)?program)$"


@dataclass(frozen=True)
class Committer:
    git: Git
    signs: bool
    settings: Sequence[str]

    @classmethod
    async def of(cls, git: Git, scratch: Path) -> "Committer":
        known = await git(
            "-c", "user.useConfigOnly=true", "var", "GIT_COMMITTER_IDENT", check=False
        )
        git = git.as_shiftboss() if known.code else git
        listed = await git(
            "config", "-z", "--type=bool-or-str", "--get-regexp", _SETTINGS, check=False
        )
        signs, gpg = False, "gpg"
        for name, _, value in (field.partition("\n") for field in listed.fields):
            if name == "commit.gpgsign":
                signs = value == "true"
            else:
                gpg = value
        settings = ["-c", "i18n.commitEncoding=UTF-8"]
        if signs and "gpg" in Path(gpg).name:
            settings += ["-c", f"gpg.openpgp.program={_without_pinentry(gpg, scratch)}"]
        return cls(git.using(SSH_ASKPASS_REQUIRE="never"), signs, settings)

    async def commit(
        self,
        tree: str,
        parents: Sequence[str],
        message: str,
        author: Mapping[str, str] | None = None,
    ) -> str:
        """Make a commit. `author` holds git's variables for an author other than the user."""
        git, text = self.git.using(**author or {}), message.encode(errors="replace")
        args = [*self.settings, "commit-tree", tree, *(w for p in parents for w in ("-p", p))]
        if not self.signs:
            return (await git(*args, input=text)).text
        try:
            made = await git(*args, "-S", input=text, check=False, timeout=TIMEOUT_SECONDS)
        except FailedPrecondition as error:
            if error.reason != "GIT_FAILED":
                raise
            raise _failed(f"the signing program took over {TIMEOUT_SECONDS:g} s") from None
        if made.code:
            raise _failed(made.error_message)
        return made.text


def _without_pinentry(gpg: str, scratch: Path) -> Path:
    """Return a gpg that fails if its key is locked. Git has no setting for gpg's options."""
    program = shlex.quote(str(Path(gpg).expanduser()) if gpg.startswith("~") else gpg)
    script = scratch / "gpg"
    script.write_text(f'#!/bin/sh\nexec {program} --batch --no-tty --pinentry-mode error "$@"\n')
    script.chmod(0o700)
    return script


def _failed(cause: str) -> FailedPrecondition:
    return FailedPrecondition(
        f"Nothing landed, since commit.gpgsign is on and git could not sign ({cause}). Shiftboss"
        " cannot ask for a passphrase: unlock the key with `ssh-add`, or with `echo | gpg"
        " --clearsign`, and try again. To land unsigned, run `git config commit.gpgsign false`.",
        reason="SIGNING_FAILED",
    )
