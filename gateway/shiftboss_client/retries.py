"""Retries a call whose response was lost, until its outcome is known.

Every attempt at a change carries the same idempotency key, so the service applies it once.
"""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import grpc
from google.protobuf.empty_pb2 import Empty

from shiftboss_client.outages import RETRY_SECONDS
from shiftboss_common.errors import Unavailable
from shiftboss_common.rpc.reasons import reason_of

PATIENCE_SECONDS = 60  # How long to wait for a service to come back.
# The deadline after a timeout. A service stops work at the deadline, so a retry needs a longer one.
LONG_DEADLINE_SECONDS = 600

_Code = grpc.StatusCode
# What gRPC itself reports when a connection breaks or a deadline passes.
_NO_ANSWER = (_Code.UNAVAILABLE, _Code.CANCELLED, _Code.DEADLINE_EXCEEDED, _Code.UNKNOWN)
_NEVER_CONNECTED = ("failed to connect", "errors resolving", "DNS resolution failed")
# Errors raised before the service looks up the idempotency key. They leave the outcome of the first
# attempt unknown.
_INCONCLUSIVE = (_Code.UNAUTHENTICATED, _Code.UNIMPLEMENTED, _Code.UNAVAILABLE, _Code.INTERNAL)

# OpenProject and RefreshReviews count as reads: they only refresh data that is about to be read.
_READS = (
    *("Get", "List", "Search", "Select", "Await", "Render", "Compare"),
    *("OpenProject", "RefreshReviews"),
)
# These keep no record of the deletion, so NOT_FOUND on a retry means that the first attempt worked.
_DELETIONS = ("DeleteTask", "DeleteConversation", "DeleteDesktop", "LogOutOfForge")
# Maps part of a method's name to the command that shows whether the change was made.
_CHECKS = {
    "Token": "token list",
    "Forge": "forge list",
    "Conversation": "conversation list",
    "Desktop": "desktop ls",
    "Source": "source list",
    "CreateIssueTask": "ps --all",
    "Account": "account",
    "AgentSettings": "settings",
    "Card": "board",
    "EditBlockers": "board show {request.task}",
    "Machine": "machines",
    "Workspace": "workspace list",
    "Project": "project list",
    "Orchestrator": "orchestrator show",
    "DeleteMessage": "messages {request.task}",
    "SendMessageNow": "messages {request.task}",
    "SendMessage": "logs {request.id}` and `shiftboss messages {request.id}",
    "UpdateTask": "show {request.task.id}",
    "CreateTask": "ps --all",
    "BatchControlTasks": "ps --all",
    "ReleaseQueue": "ps",
    "Merge": "merges",
    "Schedule": "schedule list",
    "RunTemplate": "ps --all",
    "Comment": "comment {request.task}",
    "Seen": "diff {request.task} --unseen --stat",
    "Preview": "show {request.id}",
    "Task": "show {request.id}",
    "PullRequest": "show {request.id}",
    "Following": "show {request.id}",
}

_changed_in_block: ContextVar[set[str]] = ContextVar("changed_in_block")


class OutcomeUnknown(Unavailable):
    """The service did not come back, so the command may have done all, some or none of its work."""


@dataclass(frozen=True)
class Call:
    service: str
    method: str
    request: Any
    timeout: float | None
    attempt: Callable[[float | None], Any]  # Makes one attempt, with the given timeout.


def is_change(method: str, request: Any) -> bool:
    return not (method.startswith(_READS) or getattr(request, "validate_only", False))


def new_key() -> str:
    return os.urandom(16).hex()


class Retrier:
    """Retries calls. A service that is down fails at once, unless the command has changed it."""

    def __init__(self, notify: Callable[[str], None]) -> None:
        self._notify = notify
        self._changed: set[str] = set()
        self._stopped = threading.Event()

    @contextlib.contextmanager
    def separate_command(self) -> Iterator[None]:
        """Treat the block as its own command, in a process that runs many, possibly at once."""
        token = _changed_in_block.set(set())
        try:
            yield
        finally:
            _changed_in_block.reset(token)

    def wait_for(self, service: str) -> None:
        """From now on, retry calls to this service while it is down."""
        _changed_in_block.get(self._changed).add(service)

    def stop(self) -> None:
        """Stop retrying, for all services and in all threads."""
        self._stopped.set()

    def call(self, call: Call) -> Any:
        change = is_change(call.method, call.request)
        try:
            answer = self._until_answered(call, change)
        except KeyboardInterrupt:
            if change:
                self._notify(f"\nThe request may take effect all the same; {_how_to_check(call)}")
            raise
        if change:
            self.wait_for(call.service)
        return answer

    def _until_answered(self, call: Call, change: bool) -> Any:
        committed = call.service in _changed_in_block.get(self._changed)
        timeout, in_doubt, timed_out, waits = call.timeout, False, False, 0
        while True:
            try:
                return call.attempt(timeout)
            except (grpc.RpcError, Unavailable) as error:
                code = error.code() if isinstance(error, grpc.RpcError) else _Code.UNAVAILABLE
                if in_doubt and code == _Code.NOT_FOUND and call.method in _DELETIONS:
                    return Empty()
                in_doubt |= change and _may_have_arrived(error)
                late = code == _Code.DEADLINE_EXCEEDED
                # After a restart, the scheduler is back a moment before its runner.
                transient = _is_unanswered(error) or (waits and _is_not_ready(error))
                if not (transient and (in_doubt or committed)):
                    if in_doubt and code in _INCONCLUSIVE:
                        raise _unknown(call, in_doubt) from error
                    raise
                if not waits:
                    self._notify(_why_waiting(call, error, late))
                waits += 1
                exhausted = waits * RETRY_SECONDS > PATIENCE_SECONDS or (late and timed_out)
                if exhausted or self._stopped.wait(RETRY_SECONDS):
                    if code == _Code.FAILED_PRECONDITION:
                        raise
                    raise _unknown(call, in_doubt) from error
                if late:
                    timeout, timed_out = max(timeout or 0, LONG_DEADLINE_SECONDS), True


def _is_unanswered(error: Exception) -> bool:
    if not isinstance(error, grpc.RpcError):
        return True  # No server has published its address.
    if reason := reason_of(error):  # Only an error from a service has a reason.
        return reason == "RUNNER_LOST"
    return error.code() in _NO_ANSWER


def _may_have_arrived(error: Exception) -> bool:
    """Return whether the request may have reached the service.

    Only the error's text distinguishes a connection that never opened from one that broke.
    """
    return (
        isinstance(error, grpc.RpcError)
        and _is_unanswered(error)
        and not any(phrase in (error.details() or "") for phrase in _NEVER_CONNECTED)
    )


def _is_not_ready(error: Exception) -> bool:
    return isinstance(error, grpc.RpcError) and (
        error.code() == _Code.UNAVAILABLE or reason_of(error) == "NO_RUNNER"
    )


def _why_waiting(call: Call, error: Exception, late: bool) -> str:
    if late:
        return f"The {call.service} service is slow to answer; waiting longer."
    answered = isinstance(error, grpc.RpcError) and reason_of(error)
    who = "runner" if answered else f"{call.service} service"
    return f"The connection to the {who} was lost; waiting for it to come back."


def _unknown(call: Call, in_doubt: bool) -> OutcomeUnknown:
    what = (
        f"No answer came from the {call.service} service, so the request may or may not have"
        " taken effect."
        if in_doubt
        else f"The {call.service} service went away before this command had finished; what it had"
        " done by then stands."
    )
    return OutcomeUnknown(
        f"{what} If Shiftboss is down, start it with `shiftboss up -d`. Then {_how_to_check(call)}"
    )


def _how_to_check(call: Call) -> str:
    if call.method in ("CommitBatch", "GetSources", "AwaitIndex"):
        return "run `shiftboss import` again, which adds only what is missing."
    for word, check in _CHECKS.items():
        if word in call.method and not call.method.startswith(("List", "Select")):
            command = check.format(request=call.request)
            return f"look at `shiftboss {command}` before you try again."
    return "run the command again."
