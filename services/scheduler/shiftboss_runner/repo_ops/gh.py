"""All calls to the user's GitHub CLI, `gh`."""

import json
import re
import shutil
from dataclasses import dataclass
from typing import Any

from shiftboss.scheduler.v1 import work_pb2
from shiftboss.scheduler.v1.work_pb2 import PullRequest
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git.run import Git, execute
from shiftboss_common.text.plain import encodable, one_line

FIELDS = "url,state,baseRefName,headRefOid,mergeCommit,isCrossRepository"
_TIMEOUT_SECONDS = 60
_NOT_LOGGED_IN = 4  # See `gh help exit-codes`.
_VARIABLES = {
    "GH_PROMPT_DISABLED": "1",
    "GH_NO_UPDATE_NOTIFIER": "1",
    "GH_FORCE_TTY": "",
    "CLICOLOR_FORCE": "0",
    "NO_COLOR": "1",
}
_URL = re.compile(r"^https?://[!-~]{1,1000}$", re.MULTILINE)
_STATES = {
    "OPEN": work_pb2.PULL_REQUEST_STATE_OPEN,
    "MERGED": work_pb2.PULL_REQUEST_STATE_MERGED,
    "CLOSED": work_pb2.PULL_REQUEST_STATE_CLOSED,
}


@dataclass(frozen=True)
class Pull:
    url: str
    target: str
    state: work_pb2.PullRequestState.ValueType = work_pb2.PULL_REQUEST_STATE_OPEN
    head_commit: str = ""
    merge_commit: str = ""

    @property
    def is_open(self) -> bool:
        return self.state == work_pb2.PULL_REQUEST_STATE_OPEN

    def as_message(self, pushed_commit: str) -> PullRequest:
        return PullRequest(
            url=self.url, state=self.state, target_branch=self.target, pushed_commit=pushed_commit
        )


def program(git: Git) -> str:
    if found := shutil.which("gh", path=git.env["PATH"]):
        return found
    raise FailedPrecondition(
        "A pull request needs GitHub's `gh`, which is not on the task's PATH; install it, and run"
        " `gh auth login`.",
        reason="NO_GH",
    )


async def view(git: Git, url: str) -> Pull:
    answer = await _call(git, "view", url, f"--json={FIELDS}")
    try:
        return _pull(json.loads(answer))
    except (ValueError, LookupError, TypeError):
        raise _not_understood("view", answer) from None


async def find_open(git: Git, branch: str, *, from_fork: bool) -> Pull | None:
    answer = await _call(git, "list", f"--head={branch}", "--state=open", f"--json={FIELDS}")
    try:
        ours = (one for one in json.loads(answer) if one["isCrossRepository"] == from_fork)
        return next(map(_pull, ours), None)
    except (ValueError, LookupError, TypeError):
        raise _not_understood("list", answer) from None


async def create_draft(git: Git, *, head: str, target: str, title: str, body: str) -> Pull:
    flags = ("--draft", f"--base={target}", f"--head={head}", f"--title={title}", "--body-file=-")
    answer = await _call(git, "create", *flags, input=body.encode())
    if not (urls := _URL.findall(answer)):
        raise _not_understood("create", answer)
    return Pull(urls[-1], target)


async def _call(git: Git, verb: str, *args: str, input: bytes | None = None) -> str:
    command, env = [program(git), "pr", verb, *args], {**git.env, **_VARIABLES}
    try:
        done = await execute(command, env, git.directory, input=input, timeout=_TIMEOUT_SECONDS)
    except TimeoutError:
        late = f"`gh pr {verb}` did not answer within {_TIMEOUT_SECONDS} s; try again."
        raise FailedPrecondition(late, reason="GH_FAILED") from None
    if done.code == _NOT_LOGGED_IN:
        raise FailedPrecondition("`gh` is not logged in; run `gh auth login`.", reason="GH_FAILED")
    if done.code:
        raise FailedPrecondition(f"`gh pr {verb}` failed: {done.error_message}", reason="GH_FAILED")
    return encodable(done.text)


def _pull(fields: dict[str, Any]) -> Pull:
    merge = fields["mergeCommit"] or {"oid": ""}
    state = _STATES[fields["state"]]
    return Pull(fields["url"], fields["baseRefName"], state, fields["headRefOid"], merge["oid"])


def _not_understood(verb: str, answer: str) -> FailedPrecondition:
    return FailedPrecondition(
        f'`gh pr {verb}` answered "{one_line(answer, 200)}", which is no pull request; upgrade gh.',
        reason="GH_FAILED",
    )
