"""Classifies the failures of an agent's turn, and builds reports that quote its error."""

import contextlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, tzinfo

from acp import RequestError

from shiftboss.internal.runner.v1 import runner_pb2
from shiftboss.internal.runner.v1.runner_pb2 import RunReport
from shiftboss.scheduler.v1 import task_pb2
from shiftboss_common.text.plain import one_line
from shiftboss_runner.agents.reset_times import from_epoch, reset_time
from shiftboss_runner.host.profiles import Profile
from shiftboss_runner.runs.run import failure

AUTH_REQUIRED = -32000

_MAX_QUOTE_CHARACTERS = 600
_STOP_REASONS = {
    "max_tokens": "reached its limit of tokens",
    "max_turn_requests": "reached its limit of steps for one turn",
    "refusal": "refused to go on",
    "cancelled": "broke off its turn",
}
# The fields in which Claude, Codex and OpenCode name an error. Gemini's code is the HTTP status.
_CODE_FIELDS = ("errorKind", "codexErrorInfo", "errorName")
_LIMIT_CODES = {"429", "rate_limit", "billing_error", "usageLimitExceeded"}
_CONTEXT_CODES = {"contextWindowExceeded", "ContextOverflowError"}
_LOG_IN_CODES = {str(AUTH_REQUIRED), "401", "authentication_failed", "ProviderAuthError"}

USED_UP = re.compile(
    r"usage.limit|hit your [\w -]*limit|(exceeded|exhausted) [\w ]*quota|quota (exceeded|exhausted)"
    r"|credit balance is too low|insufficient.(quota|credits|balance)",
    re.IGNORECASE,
)
TOO_FAST = re.compile(r"rate.limit|too many requests|(status:? |\()429\b", re.IGNORECASE)
_TOO_LONG = re.compile(
    r"prompt is too long|context.(window|length|limit|too long)|input token count.{0,40} exceeds",
    re.IGNORECASE,
)
_BAD_KEY = re.compile(
    r"(invalid|incorrect|missing) (x-)?api.key|api.key (is )?(not valid|invalid|missing|expired)"
    r"|401 unauthorized|invalid bearer token|token (has )?expired"
    r"|authentication (required|failed)|failed to authenticate|not (logged|signed) in|run /login",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class FailureClassifier:
    profile: Profile
    now: datetime
    zone: tzinfo | None  # The agent's time zone, or None for the machine's.
    inherited: Mapping[str, str]
    announced_reset: float | None = None  # In seconds since the epoch.

    def classify_error(self, error: RequestError) -> RunReport:
        data = error.data if isinstance(error.data, dict) else {}
        text = _message_of(error)
        codes = {str(error.code), *(str(data.get(name)) for name in _CODE_FIELDS)}
        if _is_about_a_limit(text):  # AUTH_REQUIRED is also JSON-RPC's generic server error code.
            codes.discard(str(AUTH_REQUIRED))
        return self.classify_message("failed", text, codes)

    def classify_message(self, what: str, text: str, codes: set[str] | None = None) -> RunReport:
        """Classify an error message. Never pass model output, which may mention limits too."""
        name, text, codes = self.profile.name, one_line(text, 4000), codes or set()
        if codes & _LIMIT_CODES:
            return self._limited(text)
        if codes & _LOG_IN_CODES or _BAD_KEY.search(text):
            return self._logged_out(text)
        if codes & _CONTEXT_CODES or _TOO_LONG.search(text):
            reason = quoting(f"{name} ran out of context", text)
            return failure(reason, task_pb2.FAILURE_CODE_CONTEXT_FULL)
        if _is_about_a_limit(text):
            return self._limited(text)
        return failure(quoting(f"{name} {what}", text))

    def classify_stop(self, stop_reason: str, last_message: str) -> RunReport | None:
        """Classify a turn's stop reason. Return None if the turn ended normally."""
        if not (what := _STOP_REASONS.get(stop_reason)):
            return None
        code = task_pb2.FAILURE_CODE_ERROR
        if stop_reason == "refusal":
            code = task_pb2.FAILURE_CODE_REFUSED
        elif (
            stop_reason == "max_tokens" and not last_message
        ):  # With no answer, the limit that was reached is the context's.
            code = task_pb2.FAILURE_CODE_CONTEXT_FULL
        return failure(quoting(f"{self.profile.name} {what}", last_message), code)

    def _limited(self, text: str) -> RunReport:
        reason = quoting(f"{self.profile.name} hit a usage limit", text)
        report = RunReport(state=runner_pb2.RUN_STATE_LIMITED, reason=reason)
        announced = from_epoch(self.announced_reset or 0, self.now)
        if when := announced or reset_time(text, self.now, self.zone):
            report.reset_time.FromDatetime(when)
        return report

    def _logged_out(self, text: str) -> RunReport:
        profile, name = self.profile, self.profile.name
        way_out = profile.how_to_log_in
        withheld = [key for key in profile.api_keys if self.inherited.get(key)]
        if withheld and not profile.pass_api_key:
            way_out += (
                f", or let it bill {withheld[0]} with pass_api_key = true under [agents.{name}]"
            )
        reason = f"{name} is not logged in ({one_line(text, 200).rstrip('.')}); {way_out}."
        return RunReport(state=runner_pb2.RUN_STATE_LOGGED_OUT, reason=reason)


def quoting(statement: str, text: str) -> str:
    quote = one_line(text, _MAX_QUOTE_CHARACTERS)
    return f"{statement}: {quote}" if quote else f"{statement}."


def repeats_limit_error(text: str, error: RequestError) -> bool:
    """Return whether an agent's text merely repeats a usage limit error."""
    return _is_about_a_limit(text) or one_line(text, 4000) in one_line(_message_of(error), 4000)


def _is_about_a_limit(text: str) -> bool:
    return bool(USED_UP.search(text) or TOO_FAST.search(text))


def _message_of(error: RequestError) -> str:
    match error.data:
        case {"message": str(more)} | {"details": str(more)} | str(more) if more:
            more = _unwrapped(more)
        case _:
            more = ""
    message = _unwrapped(str(error))
    if more and (message == "Internal error" or message in more):
        return more
    return message if more in message else f"{message}: {more}"


def _unwrapped(text: str) -> str:
    """Strip the "Internal error" prefix, or the JSON wrapper that Gemini passes on."""
    with contextlib.suppress(ValueError, RecursionError):
        match json.loads(text):
            case {"error": {"message": str(message)}}:
                return message
    return text.removeprefix("Internal error: ")
