"""The title and the description of a task's pull request."""

import re

from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.text.plain import one_line, plain
from shiftboss_common.text.references import inert
from shiftboss_runner.host.profiles import SHELL

_TITLE_CHARACTERS = 200
_ISSUE = re.compile(r"/([\w.-]+/[\w.-]+)/issues/([0-9]+)$")


def title(task: Task) -> str:
    """Gitea also closes the issues that a title names, so it is inert too."""
    return one_line(inert(plain(task.title)), _TITLE_CHARACTERS) or f"Task {task.id}"


def description(task: Task) -> str:
    """Return the pull request's body. Shell output is omitted: it is not meant for publishing."""
    parts = [] if task.agent == SHELL else [plain(task.last_message).strip()]
    if task.HasField("check_result"):
        parts += [f"Its check {'passed' if task.check_result.passed else 'failed'}:"]
        parts += [_fenced(task.check)]
    parts += [f"Shiftboss task {task.id} was given this:", _fenced(task.prompt)]
    # First, where no code block that the agent left open can swallow it.
    issue = _ISSUE.search(task.trigger.issue_url)
    closing = f"Closes {issue[1]}#{issue[2]}\n\n" if issue else ""
    return closing + inert("\n\n".join(filter(None, parts))) + "\n"


def _fenced(text: str) -> str:
    text = plain(text).strip()
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"
