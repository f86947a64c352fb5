"""The `[scheduler]` table of config.toml."""

from datetime import timedelta

from pydantic import Field

from shiftboss_common.settings import Duration, Section, Size
from shiftboss_common.text.units import GIB, MIB

# An agent's own processes after one short turn, and about 500 MiB for the commands that it runs.
_DEFAULT_MEMORY = {"shell": 512 * MIB, "claude": 832 * MIB, "codex": 768 * MIB}


class SchedulerSettings(Section):
    start_gap: Duration = timedelta(0)
    max_heavy: int = Field(default=2, ge=0)
    heavy_gap: Duration = timedelta(minutes=5)
    heavy_boot: Duration = timedelta(minutes=2)
    retry_backoff: Duration = timedelta(seconds=10)
    max_retry_backoff: Duration = timedelta(minutes=10)
    restart_gap: Duration = timedelta(minutes=1)
    limit_backoff: Duration = timedelta(minutes=5)
    lost_after: Duration = timedelta(minutes=10)
    forge_poll_interval: Duration = Field(default=timedelta(seconds=30), gt=timedelta(0))
    default_memory: dict[str, Size] = {}  # noqa: RUF012

    def memory_for(self, agent: str) -> int:
        return self.default_memory.get(agent, _DEFAULT_MEMORY.get(agent, GIB))
