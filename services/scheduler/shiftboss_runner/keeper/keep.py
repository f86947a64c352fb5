"""Starts one command, spools its output, enforces its limits, and ends all of its processes."""

import contextlib
import errno
import math
import os
import select
import signal
import subprocess
import time

from shiftboss_common.processes.identity import ProcessIdentity
from shiftboss_runner.keeper import contract, tree
from shiftboss_runner.keeper.cgroups import Cgroups
from shiftboss_runner.keeper.contract import Begun, Job, Result
from shiftboss_runner.keeper.memory import Meter, first_to_be_killed
from shiftboss_runner.keeper.output import CappedOutput
from shiftboss_runner.keeper.strays import Roster

_GRACE_SECONDS = 5.0
# Lets `command > >(tee log)` and its like finish writing after the shell has gone.
_LINGER_SECONDS = 0.25
_POLL_SECONDS = 0.05
_FULL_DISK_SECONDS = 0.5
_READ_BYTES = 1 << 16
_SAMPLING_SHARE = 0.02  # The most of one core that sampling may use, however large the run.
_SIGNALS = (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_TERMINATED = (-signal.SIGTERM, 128 + signal.SIGTERM)


def keep(folder: int, pulse: int, orders: int, *stdio: int) -> bool:
    """Supervise one run to its end, and return whether this process can be reused for another.

    With `stdio` the command talks to the runner, and only its standard error is spooled.
    """
    job = contract.take_job(folder)
    cgroups = Cgroups(job["cgroups"])
    try:
        keeper = _Keeper(job, cgroups, folder, pulse, orders)
        started = keeper.start(stdio)
    except OSError as error:
        result = Result(start_error=": ".join(filter(None, (error.filename, error.strerror))))
    else:
        result = keeper.run_to_end() if started else keeper.result
    cgroups.remove()
    _write_result(folder, result)
    if "status" not in result or "interrupted" in result or keeper.has_children():
        return False
    signal.set_wakeup_fd(-1)
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    return True


def _write_result(folder: int, result: Result) -> None:
    while True:
        try:
            return contract.write_json(folder, contract.RESULT, result)
        except FileNotFoundError:
            return None  # The home was deleted, so nobody will read the result.
        except OSError:
            time.sleep(_FULL_DISK_SECONDS)  # The disk is full, and the exit code must not be lost.


class _Keeper:
    def __init__(self, job: Job, cgroups: Cgroups, folder: int, pulse: int, orders: int) -> None:
        self._job = job
        self._tree = tree.Tree(os.getpid(), job["run"])
        self._cgroups = cgroups
        self._folder = folder
        self._pulse = pulse
        self._orders = orders
        self._roster = Roster(folder)
        self._result = Result()  # Empty until the run is to end.
        self._told_to_end = False
        # Whether the run is in its version 2 cgroup. None until that is tried.
        self._gathered: bool | None = None
        self._frozen_at: float | None = None
        self._flagged = False
        self._time_left: float | None = None  # Set while the clock is stopped.
        self._signals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        for number in _SIGNALS:
            signal.signal(number, lambda *_: None)  # They are read from the pipe.
        self._printed, self._printing = os.pipe()
        os.set_blocking(self._printed, False)

    @property
    def result(self) -> Result:
        return self._result

    def start(self, stdio: tuple[int, ...]) -> bool:
        """Return False if the run was ended while it waited for space on the disk."""
        job = self._job
        tree.inherit_orphans()
        while not self._make_files():
            self._handle_events(_FULL_DISK_SECONDS)
            if self._told_to_end:
                return False
        stdin, stdout = stdio or (subprocess.DEVNULL, self._printing)
        with self._cgroups.entered(), first_to_be_killed():
            # Keep the reference: a discarded Popen would reap the process before `_reap` can.
            self._command = subprocess.Popen(
                job["command"],
                cwd=job["directory"],
                env=job["environment"],
                stdin=stdin,
                stdout=stdout,
                stderr=self._printing,
                # Without a subreaper, the run stays in the keeper's session. The session identifies
                # its orphans, and its id cannot be reused while the keeper lives.
                start_new_session=tree.INHERITS_ORPHANS,
                process_group=None if tree.INHERITS_ORPHANS else 0,
            )
        # Record the pid now, since the command's environment may be unreadable if the keeper is
        # killed.
        if not tree.INHERITS_ORPHANS:
            self._roster.update([self._command.pid], self._tree.tracker.known)
        # Set the limit after the keeper has left the cgroup, so that a low limit cannot kill the
        # keeper.
        if (limit := job["memory_limit_bytes"]) and (self._cgroups.memory or self._gather()):
            self._cgroups.limit(limit)
        # This clock stands still while the machine sleeps.
        self._deadline = time.monotonic() + (job["timeout_seconds"] or math.inf)
        for descriptor in stdio:
            os.close(descriptor)
        self._beat()
        self._meter = Meter(self._cgroups, limit)
        return True

    def run_to_end(self) -> Result:
        next_sample = time.monotonic() + self._meter.interval
        while not self._result:
            now = time.monotonic()
            deadline = self._deadline if self._frozen_at is None else math.inf
            if now >= deadline:
                self._end_for(Result(timed_out=True))
            elif now >= next_sample:
                next_sample = now + self._sample()
            else:
                self._handle_events(min(deadline, next_sample) - now)
        status = self._result.get("status")
        if status is not None and (shortage := self._meter.shortage(status)):
            self._result["out_of_memory"] = shortage
        self._clear_up()
        while self._spool_output():
            pass
        while not (self._output.write_end() or self._told_to_end):
            if time.monotonic() >= self._deadline:
                break
            self._handle_events(_FULL_DISK_SECONDS)
        self._result["omitted_bytes"] = self._output.finish()
        self._result["peak_memory_bytes"] = self._meter.peak_bytes()
        return self._result

    def has_children(self) -> bool:
        return self._reap()

    def _make_files(self) -> bool:
        """Return False on a full disk."""
        job = self._job
        begun = Begun(
            pid=os.getpid(),
            identity=ProcessIdentity.own(),
            cgroups=job["cgroups"],
            first_port=job.get("first_port", 0),
        )
        try:
            with contextlib.ExitStack() as undo:
                self._output = CappedOutput(
                    self._folder, job["max_output_bytes"], job.get("secrets", ())
                )
                undo.callback(self._output.finish)
                contract.write_json(self._folder, contract.BEGUN, begun)
                undo.pop_all()
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            return False
        return True

    def _sample(self) -> float:
        """Return the seconds until the next sample."""
        self._flag_frozen()
        if self._output.is_behind:
            self._output.catch_up()
            self._beat()
        if self._gathered is None:
            self._gather()
        began = time.process_time()
        pids = self._tree.pids()
        self._meter.sample(pids)
        if not self._gathered:
            self._roster.update(pids, self._tree.tracker.known)
        if shortage := self._meter.shortage():
            self._result["out_of_memory"] = shortage
        return max(self._meter.interval, (time.process_time() - began) / _SAMPLING_SHARE)

    def _gather(self) -> bool:
        self._gathered = self._gathered is not False and self._cgroups.gather(self._tree.pids)
        return self._gathered

    def _end_for(self, reason: Result) -> None:
        self._reap()  # A command that has just exited keeps its own result.
        self._result = self._result or reason

    def _clear_up(self) -> None:
        if self._result.get("status") in _TERMINATED:
            self._handle_events(
                _LINGER_SECONDS
            )  # In a shutdown, the keeper's own signal comes next.
        if "status" in self._result and self._all_gone_within(_LINGER_SECONDS):
            return
        # After running out of memory, a grace period would let them use more.
        if "out_of_memory" not in self._result:
            tree.send(self._tree.members(), signal.SIGTERM)
            self._set_frozen(False)
            if self._all_gone_within(_GRACE_SECONDS):
                return
        self._cgroups.kill_all()
        # Repeat, since the processes may fork meanwhile. A process started by `sudo` cannot be
        # signalled.
        while tree.send(self._tree.members(), signal.SIGKILL):
            if self._all_gone_within(_POLL_SECONDS):
                return

    def _all_gone_within(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self._reap() or (not tree.INHERITS_ORPHANS and self._tree.pids()):
            if (left := deadline - time.monotonic()) <= 0:
                return False
            self._handle_events(min(left, _POLL_SECONDS))
        return True

    def _handle_events(self, timeout: float) -> None:
        """Wait for output, an order or a signal, and deal with it."""
        ready, _, _ = select.select([self._printed, self._orders, self._signals], [], [], timeout)
        if self._printed in ready:
            self._spool_output()
        if self._signals in ready:
            from_outside = set(os.read(self._signals, 1024)) != {signal.SIGCHLD}
            if from_outside and (not self._result or self._result.get("status") in _TERMINATED):
                self._result["interrupted"] = True
            self._told_to_end |= from_outside
            self._reap()
        if self._orders in ready:
            orders = os.read(self._orders, 1024)
            if contract.STOP in orders:
                self._told_to_end = True
                self._end_for(Result(stopped=True))
            elif orders.endswith((contract.STOP_CLOCK, contract.START_CLOCK)):
                self._set_clock(stopped=orders.endswith(contract.STOP_CLOCK))
            elif not self._result:
                self._set_frozen(orders.endswith(contract.FREEZE))

    def _set_clock(self, *, stopped: bool) -> None:
        if stopped and self._time_left is None:
            self._time_left, self._deadline = self._deadline - time.monotonic(), math.inf
        elif not stopped and self._time_left is not None:
            self._deadline = time.monotonic() + self._time_left
            self._time_left = None

    def _set_frozen(self, frozen: bool) -> None:
        if frozen == (self._frozen_at is not None):
            return
        if self._frozen_at is None:
            self._frozen_at = time.monotonic()
            self._gather()
        else:
            self._deadline += time.monotonic() - self._frozen_at
            self._frozen_at = None
        if not (self._gathered and self._cgroups.set_frozen(frozen)):
            (tree.halt if frozen else tree.release)(self._tree.pids)
        self._flag_frozen()

    def _flag_frozen(self) -> None:
        """Update the FROZEN file. If a full disk prevents that, the next sample tries again."""
        if (frozen := self._frozen_at is not None) != self._flagged:
            with contextlib.suppress(OSError):
                contract.set_flag(self._folder, contract.FROZEN, frozen)
                self._flagged = frozen
            self._beat()

    def _reap(self) -> bool:
        """Collect the children that have ended, and return whether any are left."""
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            self._meter.note_reaped(usage)
            if pid == self._command.pid:
                self._command.returncode = os.waitstatus_to_exitcode(status)
                self._result["status"] = contract.true_status(
                    self._folder, self._command.returncode
                )

    def _spool_output(self) -> bool:
        try:
            self._output.write(os.read(self._printed, _READ_BYTES))
        except BlockingIOError:
            return False
        self._beat()
        return True

    def _beat(self) -> None:
        with contextlib.suppress(BlockingIOError):  # Full: no runner is listening.
            os.write(self._pulse, b".")
