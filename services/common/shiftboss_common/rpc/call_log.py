"""Logs the calls that a service has answered, and counts them for its metrics."""

import bisect
import itertools
import logging
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from shiftboss.access.v1 import roles_pb2
from shiftboss.internal.metrics.v1.metrics_pb2 import Metric, Sample
from shiftboss_common.auth.tokens import Caller
from shiftboss_common.logs import log
from shiftboss_common.rpc.metrics import counter, metric
from shiftboss_common.text.plain import enum_word, one_line

# Prefixes of the methods whose successful calls are logged only at debug level: reads, and the
# constant traffic of runners and importers.
_ROUTINE = (
    *("Get", "List", "Watch", "Search", "Read", "ServerReflection"),
    *("Await", "Commit", "Connect", "Download", "Report", "Write"),
)
_LEVELS_BY_CODE = {"UNAVAILABLE": logging.WARNING, "RESOURCE_EXHAUSTED": logging.WARNING}
_BUCKET_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0)


@dataclass(slots=True)
class Call:
    """The record of one call. It holds nothing from the request except the resource's id."""

    method: str
    caller: Caller | None = None
    resource_id: str = ""
    code: str = "CANCELLED"  # Replaced when the call succeeds or fails.
    reason: str = ""
    bug: Exception | None = None


@dataclass(slots=True)
class _Durations:
    counts: list[int] = field(default_factory=lambda: [0] * (len(_BUCKET_SECONDS) + 1))
    seconds: float = 0.0


class CallLog:
    def __init__(self) -> None:
        self._counts: Counter[tuple[str, str]] = Counter()
        self._durations: defaultdict[str, _Durations] = defaultdict(_Durations)

    def add(self, call: Call, seconds: float, *, streams: bool) -> None:
        self._counts[call.method, call.code] += 1
        if not streams:  # A stream's duration depends on its client, so it is not measured.
            durations = self._durations[call.method]
            durations.counts[bisect.bisect_left(_BUCKET_SECONDS, seconds)] += 1
            durations.seconds += seconds
        _write(call, seconds)

    def metrics(self, service: str) -> list[Metric]:
        counts: dict[tuple[str, ...], float] = {
            (service, *key): count for key, count in self._counts.items()
        }
        timed = "How long calls took, other than streams."
        return [
            counter("rpc_calls", "Calls that have ended.", counts, "service", "method", "code"),
            metric("rpc_duration_seconds", "histogram", timed, self._histograms(service)),
        ]

    def _histograms(self, service: str) -> Iterator[Sample]:
        bounds = [*map(str, _BUCKET_SECONDS), "+Inf"]
        for method, durations in self._durations.items():
            labels = {"service": service, "method": method}
            for bound, count in zip(bounds, itertools.accumulate(durations.counts), strict=True):
                yield Sample(suffix="_bucket", labels={**labels, "le": bound}, value=count)
            yield Sample(suffix="_count", labels=labels, value=sum(durations.counts))
            yield Sample(suffix="_sum", labels=labels, value=durations.seconds)


def _write(call: Call, seconds: float) -> None:
    """Log a call. An error's message is left out, since it can quote the request."""
    failed = call.code not in ("OK", "CANCELLED")
    if call.code == "INTERNAL":
        level = logging.ERROR
    elif failed or not call.method.startswith(_ROUTINE):
        level = _LEVELS_BY_CODE.get(call.code, logging.INFO)
    else:
        level = logging.DEBUG
    if not log.isEnabledFor(level):
        return
    fields = {
        "id": one_line(call.resource_id, 100),
        "code": call.code,
        "reason": call.reason,
        "role": call.caller and enum_word(roles_pb2.Role, call.caller.role),
        "token_id": call.caller and call.caller.token_id,
        "exc_info": call.bug,
    }
    known: dict[str, Any] = {name: value for name, value in fields.items() if value}
    event = "call failed" if failed else "call"
    log.log(level, event, method=call.method, **known, seconds=round(seconds, 4))
