"""Answers a Prometheus scrape, by asking each service for its own metrics."""

import asyncio
from collections.abc import Callable, Iterable, Sequence

import prometheus_client
from starlette.requests import Request
from starlette.responses import Response

from shiftboss.internal.metrics.v1.metrics_pb2 import ListMetricsRequest, Metric
from shiftboss.internal.metrics.v1.metrics_pb2_grpc import MetricsServiceStub
from shiftboss_common.errors import ShiftbossError
from shiftboss_common.rpc.links import Link
from shiftboss_common.rpc.metrics import Measure, gauge
from shiftboss_gateway.calls import translate_errors
from shiftboss_gateway.failures import Failure, from_error
from shiftboss_gateway.proxy import authorization_of
from shiftboss_gateway.responses import HEADERS

_SERVICES = ("access", "chat", "desktops", "load", "scheduler")
# Half of Prometheus's timeout, so that one hung service does not fail the whole scrape.
_CALL_SECONDS = 5
_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


async def scrape(link_to: Callable[[str], Link], own: Measure | None, request: Request) -> Response:
    try:
        authorization = authorization_of(request)
    except ShiftbossError as error:
        return from_error(error).response()
    answers = await asyncio.gather(
        *(_list_metrics(link_to(n), n, authorization) for n in _SERVICES)
    )
    failures = [answer for answer in answers if isinstance(answer, Failure)]
    if refusals := [failure for failure in failures if failure.code in (401, 403)]:
        return refusals[0].response()
    if len(failures) == len(answers):  # No service answered, so the token is unverified.
        return failures[0].response()
    up = {n: float(not isinstance(a, Failure)) for n, a in zip(_SERVICES, answers, strict=True)}
    metrics = [gauge("service_up", "Whether the service answered this scrape.", up, "service")]
    metrics += await own() if own else ()
    metrics += (one for answer in answers if not isinstance(answer, Failure) for one in answer)
    text = await asyncio.to_thread(prometheus_client.generate_latest, _Families(metrics))
    return Response(text, headers=HEADERS, media_type=_CONTENT_TYPE)


async def _list_metrics(link: Link, service: str, authorization: str) -> Sequence[Metric] | Failure:
    try:
        with translate_errors(service):
            reply = await MetricsServiceStub(link.channel).ListMetrics(
                ListMetricsRequest(service=service),
                metadata=(("authorization", authorization),),
                timeout=_CALL_SECONDS,
            )
    except Failure as failure:
        return failure
    return reply.metrics


class _Families:
    """Groups samples by metric name, as the text format requires. Services share some names."""

    def __init__(self, metrics: Iterable[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> Iterable[prometheus_client.Metric]:
        families: dict[str, prometheus_client.Metric] = {}
        for one in self._metrics:
            family = prometheus_client.Metric(one.name, one.help, one.type)
            family = families.setdefault(one.name, family)
            for sample in one.samples:
                family.add_sample(one.name + sample.suffix, dict(sample.labels), sample.value)
        return [families[name] for name in sorted(families)]
