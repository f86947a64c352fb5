"""Records readings, and updates the gates that change with the passage of time."""

from datetime import datetime, timedelta

from sqlalchemy import Connection

from shiftboss.load.v1.load_pb2 import Alert, Reading
from shiftboss_common.clock import Clock
from shiftboss_common.db.storage import Database
from shiftboss_common.loops import Signal
from shiftboss_load import store
from shiftboss_load.gate import differs, next_change, with_gate_at
from shiftboss_load.machine import Machine, after_reading, alert_text
from shiftboss_load.settings import LoadSettings
from shiftboss_load.validation import validate_sample

# Timers stop while the server's machine is suspended, but gates follow the wall clock, so waits are
# kept short.
_LONGEST_WAIT_SECONDS = 2.0


class Monitor:
    def __init__(self, database: Database, settings: LoadSettings, clock: Clock) -> None:
        self._database = database
        self._settings = settings
        self._clock = clock
        self._reported_awake_seconds: dict[str, float] = {}
        # No gate changes with time before this. It may be too early, which costs one needless
        # refresh.
        self._refresh_time: datetime | None = None
        self._refresh_moved = Signal()

    async def record(self, name: str, sample: Reading) -> None:
        """Classify and store a machine's sample. Raise BadSample if it is invalid."""
        figures, now, awake = (
            validate_sample(sample),
            self._clock.now(),
            self._clock.awake_seconds(),
        )
        since_last = timedelta(seconds=awake - self._reported_awake_seconds.get(name, awake))
        self._reported_awake_seconds[name] = awake

        def work(db: Connection) -> datetime | None:
            before = store.get_machine(db, name)
            machine = after_reading(before, name, figures, now, since_last, self._settings)
            machine = with_gate_at(now, machine, self._settings)
            was_red = before is not None and before.is_red
            changed_alerts = (
                self._update_alert(db, machine, now) if was_red or machine.is_red else []
            )
            store.publish(db, machine, now, changed_alerts)
            store.add_to_history(db, machine)
            return next_change(machine.reading.gate)

        # If the stream is cancelled, the write still completes but its result is lost. An immediate
        # refresh then finds out when the new gate changes.
        due: datetime | None = now
        try:
            due = await self._database.write(work)
        finally:
            self._schedule_refresh(due)

    async def refresh_gates(self) -> None:
        """Recompute every gate, and publish those that have changed."""
        now = self._clock.now()

        def work(db: Connection) -> datetime | None:
            due = []
            for before in list(store.machines_by_name(db)):
                machine = with_gate_at(now, before, self._settings)
                if differs(machine.reading.gate, before.reading.gate):
                    store.publish(db, machine, now)
                due.append(next_change(machine.reading.gate))
            return min(filter(None, due), default=None)

        self._refresh_time = None
        self._schedule_refresh(await self._database.write(work))

    async def keep_gates_current(self) -> None:
        await self.refresh_gates()
        while True:
            moved = self._refresh_moved.next()
            if self._refresh_time is None:
                await self._clock.wait(moved, None)
            elif (left := (self._refresh_time - self._clock.now()).total_seconds()) > 0:
                await self._clock.wait(moved, min(left, _LONGEST_WAIT_SECONDS))
            else:
                await self.refresh_gates()

    def _schedule_refresh(self, time: datetime | None) -> None:
        if time and (self._refresh_time is None or time < self._refresh_time):
            self._refresh_time = time
            self._refresh_moved.fire()

    def _update_alert(self, db: Connection, machine: Machine, now: datetime) -> list[Alert]:
        alert = store.open_alert(db, machine.name)
        if alert and not (machine.is_red and self._settings.enabled):
            return [store.end_alert(db, alert, now)]
        if not alert and (text := alert_text(machine, self._settings)):
            return [store.raise_alert(db, machine.name, text, now)]
        return []
