"""The `[load]` table of config.toml."""

from datetime import timedelta
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from shiftboss_common.settings import Duration, Section, Size
from shiftboss_common.text.units import GIB, format_duration

_Figure = Annotated[float, Field(ge=0)]
_Percent = Annotated[float, Field(ge=0, le=100)]

_SHORTEST_INTERVAL = timedelta(milliseconds=10)
_SHORTEST_HISTORY = timedelta(hours=1)
# In each pair, the first may not be above the second.
_ORDERED = (
    ("amber_load_per_core_until", "amber_load_per_core"),
    ("red_load_per_core_until", "red_load_per_core"),
    ("amber_load_per_core", "red_load_per_core"),
    ("amber_cpu_pressure", "red_cpu_pressure"),
    ("red_available_percent", "amber_available_percent"),
)


class LoadSettings(Section):
    enabled: bool = True
    sample_interval: Duration = timedelta(seconds=2)
    task_interval: Duration = timedelta(seconds=10)
    settle: Duration = timedelta(minutes=2)
    stale_after: Duration = timedelta(seconds=60)
    alert_after: Duration = timedelta(minutes=2)
    keep_history: Duration = timedelta(days=7)

    amber_load_per_core: _Figure = 1.5
    amber_load_per_core_until: _Figure = 1.2
    red_load_per_core: _Figure = 3.0
    red_load_per_core_until: _Figure = 2.5
    # Pressure never passes 100, so a higher threshold turns its rule off.
    amber_cpu_pressure: _Figure = 60.0
    red_cpu_pressure: _Figure = 90.0
    amber_memory_pressure: _Figure = 10.0
    red_memory_pressure_full: _Figure = 5.0
    amber_available_percent: _Percent = 10.0
    red_available_percent: _Percent = 5.0
    min_free_disk: Size = GIB

    @field_validator("sample_interval", "task_interval")
    @classmethod
    def _leaves_time_to_measure(cls, interval: timedelta) -> timedelta:
        if interval < _SHORTEST_INTERVAL:
            raise ValueError("the interval is too short; use 10ms or more")
        return interval

    @field_validator("keep_history")
    @classmethod
    def _keeps_some_history(cls, length: timedelta) -> timedelta:
        if length < _SHORTEST_HISTORY:
            raise ValueError("the history is too short; use 1h or more")
        return length

    @model_validator(mode="after")
    def _agrees_with_itself(self) -> Self:
        for lower, upper in _ORDERED:
            if getattr(self, lower) > getattr(self, upper):
                raise ValueError(
                    f"{lower} ({getattr(self, lower):g}) is above {upper}"
                    f" ({getattr(self, upper):g}); lower the first or raise the second"
                )
        if self.enabled and self.stale_after <= self.sample_interval:
            raise ValueError(
                f"stale_after ({format_duration(self.stale_after)}) is no longer than"
                f" sample_interval ({format_duration(self.sample_interval)}), so the gate would"
                " close between readings; raise the first or lower the second"
            )
        return self
