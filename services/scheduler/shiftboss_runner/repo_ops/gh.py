"""Pull requests through the user's GitHub CLI, `gh`."""

import json
import re
import shutil
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import urlsplit

from shiftboss.internal.runner.v1.pulls_pb2 import Pull
from shiftboss.scheduler.v1 import work_pb2
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git.run import Git, execute
from shiftboss_common.text.plain import encodable, one_line

T = TypeVar("T")

FIELDS = "url,state,baseRefName,headRefOid,mergeCommit,isCrossRepository,headRepositoryOwner"
_OTHER_FORGES = "For Gitea or Forgejo, run `shiftboss forge login`."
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


def program(git: Git) -> str:
    if found := shutil.which("gh", path=git.env["PATH"]):
        return found
    raise FailedPrecondition(
        "A pull request needs GitHub's `gh`, which is not on the task's PATH; install it, and run"
        f" `gh auth login`. {_OTHER_FORGES}",
        reason="NO_GH",
    )


async def view(git: Git, url: str) -> Pull:
    return await _json(git, "pr view", url, f"--json={FIELDS}", read=_pull)


async def find(git: Git, branch: str, fork: str, commit: str) -> Pull | None:
    """`fork` is the OWNER/NAME of the repository that has the branch, if that is a fork."""

    def is_ours(one: dict[str, Any]) -> bool:
        if not (fork and one["isCrossRepository"]):
            return not (fork or one["isCrossRepository"])
        # Anyone's fork can have a branch of this name.
        owner = (one["headRepositoryOwner"] or {}).get("login", "")
        return fork.lower().startswith(f"{owner.lower()}/")

    state = "all" if commit else "open"
    flags = (f"--head={branch}", f"--state={state}", f"--json={FIELDS}")
    ours = await _json(
        git, "pr list", *flags, read=lambda found: list(map(_pull, filter(is_ours, found)))
    )
    opened = [pull for pull in ours if pull.state == work_pb2.PULL_REQUEST_STATE_OPEN]
    return next(iter(opened or [pull for pull in ours if pull.head_commit == commit]), None)


async def create_draft(
    git: Git, branch: str, fork: str, *, target: str, title: str, body: str
) -> Pull:
    head = f"{fork.partition('/')[0]}:{branch}" if fork else branch
    if fork:
        base = await _json(git, "repo view", "--json=url", read=lambda one: urlsplit(one["url"]))
        host = f"--hostname={base.netloc}"
        kind = await _json(git, "api", f"repos/{fork}", host, read=lambda one: one["owner"]["type"])
        if kind == "Organization":  # `gh pr create` cannot name such a fork.
            fields = {"head": head, "head_repo": fork, "base": target, "title": title, "body": body}
            # GitHub lets maintainers push only to a person's fork.
            sent = json.dumps({**fields, "draft": True, "maintainer_can_modify": False}).encode()
            args = (f"repos{base.path}/pulls", host, "--input=-")
            return await _json(
                git, "api", *args, input=sent, read=lambda one: _opened(one["html_url"], target)
            )
    flags = ("--draft", f"--base={target}", f"--head={head}", f"--title={title}", "--body-file=-")
    answer = await _call(git, "pr create", *flags, input=body.encode())
    if not (urls := _URL.findall(answer)):
        raise _not_understood("pr create", answer)
    return _opened(urls[-1], target)


async def _json(
    git: Git, verb: str, *args: str, read: Callable[[Any], T], input: bytes | None = None
) -> T:
    answer = await _call(git, verb, *args, input=input)
    try:
        return read(json.loads(answer))
    except (ValueError, LookupError, TypeError, AttributeError):
        raise _not_understood(verb, answer) from None


async def _call(git: Git, verb: str, *args: str, input: bytes | None = None) -> str:
    command, env = [program(git), *verb.split(), *args], {**git.env, **_VARIABLES}
    try:
        done = await execute(command, env, git.directory, input=input, timeout=_TIMEOUT_SECONDS)
    except TimeoutError:
        late = f"`gh {verb}` did not answer within {_TIMEOUT_SECONDS} s; try again."
        raise FailedPrecondition(late, reason="GH_FAILED") from None
    if done.code == _NOT_LOGGED_IN:
        problem = f"`gh` is not logged in; run `gh auth login`. {_OTHER_FORGES}"
        raise FailedPrecondition(problem, reason="GH_FAILED")
    if done.code:
        hint = f" {_OTHER_FORGES}" if "GitHub host" in done.stderr else ""
        problem = f"`gh {verb}` failed: {done.error_message}{hint}"
        raise FailedPrecondition(problem, reason="GH_FAILED")
    return encodable(done.text)


def _opened(url: str, target: str) -> Pull:
    return Pull(url=url, target=target, state=work_pb2.PULL_REQUEST_STATE_OPEN)


def _pull(fields: dict[str, Any]) -> Pull:
    return Pull(
        url=fields["url"],
        target=fields["baseRefName"],
        state=_STATES[fields["state"]],
        head_commit=fields["headRefOid"],
        merge_commit=(fields["mergeCommit"] or {"oid": ""})["oid"],
    )


def _not_understood(verb: str, answer: str) -> FailedPrecondition:
    return FailedPrecondition(
        f'`gh {verb}` answered "{one_line(answer, 200)}", which is no pull request; upgrade gh.',
        reason="GH_FAILED",
    )
