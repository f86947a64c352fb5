"""The load service's metrics."""

from shiftboss.internal.metrics.v1.metrics_pb2 import Metric
from shiftboss.load.v1.load_pb2 import Level
from shiftboss_common.clock import Clock
from shiftboss_common.db.storage import Database
from shiftboss_common.rpc.metrics import by_enum, gauge
from shiftboss_load import store
from shiftboss_load.settings import LoadSettings

_FIELDS = {
    "load_per_core": "Its one-minute load average over its cores.",
    "memory_total_bytes": "The memory that its tasks can use.",
    "memory_available_bytes": "The memory that can be taken without swapping.",
    "disk_free_bytes": "The free space on the fullest disk that its tasks write to.",
}


async def measure(database: Database, settings: LoadSettings, clock: Clock) -> list[Metric]:
    """Return gauges of the latest readings.

    Stale readings are left out, or a machine that has gone would keep showing its last figures.
    """
    machines = await database.read(lambda db: list(store.machines_by_name(db)))
    readings = [m.reading for m in machines if clock.now() < m.reported_at + settings.stale_after]
    levels: dict[tuple[str, ...], float] = {
        (reading.machine, level): value
        for reading in readings
        for level, value in by_enum(Level, {reading.level: 1}).items()
    }
    return [
        gauge(
            "machine_level", "1 for the level of its latest reading.", levels, "machine", "level"
        ),
        *(
            gauge(
                f"machine_{name}", help, {r.machine: getattr(r, name) for r in readings}, "machine"
            )
            for name, help in _FIELDS.items()
        ),
    ]
