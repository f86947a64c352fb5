"""Builds the metrics that a service reports."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any

from shiftboss.internal.metrics.v1.metrics_pb2 import Metric, Sample
from shiftboss_common.text.plain import enum_word

Measure = Callable[[], Awaitable[Sequence[Metric]]]
# Keyed by the value of the only label, or by a tuple with a value for each label.
Values = Mapping[str, float] | Mapping[tuple[str, ...], float]


def gauge(name: str, help: str, values: Values | float, *labels: str) -> Metric:
    return metric(name, "gauge", help, _samples("", values, labels))


def counter(name: str, help: str, values: Values | float, *labels: str) -> Metric:
    return metric(name, "counter", help, _samples("_total", values, labels))


def metric(name: str, type: str, help: str, samples: Iterable[Sample]) -> Metric:
    return Metric(name=f"shiftboss_{name}", type=type, help=help, samples=samples)


def by_enum(enum: Any, values: Mapping[int, float]) -> dict[str, float]:
    """Key the values by enum name, with 0 for the missing ones, so that no series disappears."""
    return {
        enum_word(enum, number).replace(" ", "_"): values.get(number, 0)
        for number in enum.values()
        if number
    }


def _samples(suffix: str, values: Values | float, labels: Sequence[str]) -> Iterable[Sample]:
    for key, value in values.items() if isinstance(values, Mapping) else [((), values)]:
        named = zip(labels, [key] if isinstance(key, str) else key, strict=True)
        yield Sample(suffix=suffix, labels=dict(named), value=value)
