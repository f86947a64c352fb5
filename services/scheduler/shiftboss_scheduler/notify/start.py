"""Syncs the stored targets with config.toml, and creates their loops."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from shiftboss_common.clock import Clock
from shiftboss_common.db.storage import Database
from shiftboss_common.loops import Loop
from shiftboss_common.rpc.links import Link
from shiftboss_scheduler.notify import sources, targets
from shiftboss_scheduler.notify.settings import TargetSettings
from shiftboss_scheduler.notify.summaries import Summariser


@dataclass(frozen=True)
class Audience:
    targets: Mapping[str, TargetSettings] = field(default_factory=dict)
    # The environment that the targets' commands inherit.
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)
    # The dashboard's address, or "". It is asked for each time, since the gateway may move.
    dashboard: Callable[[], str] = str


async def notification_loops(
    audience: Audience, database: Database, clock: Clock, load: Link, summarise: Summariser
) -> list[Loop]:
    """Return the targets' loops. Call this before serving, so that a new target misses nothing."""
    wanted, now = list(audience.targets), clock.now()
    if await database.read(targets.names) != set(wanted):
        await database.write(lambda db: targets.keep_only(db, wanted, sources.present(db), now))
    if not wanted:
        return []
    from shiftboss_scheduler.notify.notifier import Notifier

    notifiers = (
        Notifier(name, target, database, clock, audience.environment, audience.dashboard, summarise)
        for name, target in audience.targets.items()
    )
    return [loop for notifier in notifiers for loop in notifier.loops(load)]
