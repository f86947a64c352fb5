"""The runner's side of the keepers: starting one, or finding one that another runner started."""

import asyncio
import contextlib
import json
import os
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from shiftboss_common.logs import log
from shiftboss_common.loops import Signal
from shiftboss_common.processes.identity import ProcessIdentity
from shiftboss_runner.keeper import contract, strays
from shiftboss_runner.keeper.contract import Job, Result

# On macOS the event loop is not woken when a named pipe's last writer closes, so poll the pipe too.
_POLLS = sys.platform != "linux"
_POLL_SECONDS = 0.1


class Keeper:
    """The keeper of a spool folder, alive or not."""

    def __init__(self, folder: Path, on_change: Callable[[], None]) -> None:
        self._folder = folder
        self._on_change = on_change
        self._pid: int | None = None
        self._pulsed = asyncio.Event()
        self._beat = Signal()
        self.gone = asyncio.Event()
        self.peak_memory_bytes = 0  # Set by `result`.
        try:
            self._pulse = os.open(folder / contract.PULSE, os.O_RDONLY | os.O_NONBLOCK)
        except FileNotFoundError:
            self._pulsed.set()
            self.gone.set()
            return
        asyncio.get_running_loop().add_reader(self._pulse, self._listen)
        self._poll()  # A pipe whose writer closed before it was opened here never becomes readable.

    @property
    def pid(self) -> int | None:
        """The keeper's pid, which is known from just before the command starts."""
        if self._pid is None and (begun := self._read(contract.BEGUN)):
            self._pid = begun["pid"]
        return self._pid

    @property
    def first_port(self) -> int:
        return int(
            (self._read(contract.BEGUN) or self._read(contract.JOB) or {}).get("first_port", 0)
        )

    @property
    def frozen(self) -> bool:
        return (self._folder / contract.FROZEN).exists()

    async def set_frozen(self, frozen: bool) -> None:
        """Order a freeze or a thaw, and wait for it. This never returns if the run ends first."""
        self.order(contract.FREEZE if frozen else contract.THAW)
        while self.frozen != frozen:
            await self._beat.next().wait()

    async def begun(self) -> bool:
        """Wait until the command has started, and return whether it still runs."""
        if self.pid is None:
            await self._pulsed.wait()
        return not self.gone.is_set()

    async def result(self) -> Result | None:
        """Wait until the run's processes are gone. Return None if the keeper was killed."""
        await self.gone.wait()
        result: Result | None = self._read(contract.RESULT)
        if result is None:
            try:
                await asyncio.to_thread(self._end_strays)
            except Exception:
                # What killed the keeper may fail this too, and other runs must continue.
                log.exception("could not end a dead keeper's processes", run=self._folder.name)
        else:
            self.peak_memory_bytes = result.get("peak_memory_bytes", 0)
        return result

    def order(self, order: bytes) -> None:
        with contextlib.suppress(OSError):  # The keeper has already exited.
            pipe = os.open(self._folder / contract.ORDERS, os.O_WRONLY | os.O_NONBLOCK)
            try:
                os.write(pipe, order)
            finally:
                os.close(pipe)

    def detach(self) -> None:
        """Stop listening. A keeper that is alive carries on, for the next runner to find."""
        if not self.gone.is_set():
            asyncio.get_running_loop().remove_reader(self._pulse)
            os.close(self._pulse)
            self.gone.set()

    def _end_strays(self) -> None:
        begun = self._read(contract.BEGUN) or {}
        roster = self._read(contract.ROSTER) or []
        if "identity" in begun and not ProcessIdentity(*begun["identity"]).is_local():
            roster = []  # After a reboot or in another namespace, those pids are other processes.
        strays.end(self._folder.name, begun.get("cgroups"), roster)

    def _poll(self) -> None:
        if not self.gone.is_set():
            self._listen()
            if _POLLS:
                asyncio.get_running_loop().call_later(_POLL_SECONDS, self._poll)

    def _listen(self) -> None:
        try:
            while os.read(self._pulse, 1 << 16):
                self._pulsed.set()
        except BlockingIOError:
            self._beat.fire()
            self._on_change()
        else:
            self._pulsed.set()
            self.detach()

    def _read(self, name: str) -> Any:
        try:
            return json.loads((self._folder / name).read_bytes())
        except (FileNotFoundError, ValueError):  # A power cut can leave a file empty.
            return None


class Launcher:
    def __init__(self) -> None:
        self._start()

    def launch(
        self, folder: Path, job: Job, on_change: Callable[[], None], stdio: Sequence[int] = ()
    ) -> Keeper:
        with contextlib.ExitStack() as opened:
            descriptors = [os.open(folder, os.O_RDONLY)]
            opened.callback(os.close, descriptors[0])
            contract.write_json(descriptors[0], contract.JOB, job)
            # Open the pipes here and pass them on, so that they have a holder even while in
            # transit.
            for name in (contract.PULSE, contract.ORDERS):
                # Left by an attempt that hit a full disk.
                with contextlib.suppress(FileExistsError):
                    os.mkfifo(folder / name, 0o600)
                descriptors.append(os.open(folder / name, os.O_RDWR | os.O_NONBLOCK))
                opened.callback(os.close, descriptors[-1])
            if self._process.poll() is not None:
                self._requests.close()
                self._start()
            socket.send_fds(self._requests, [b"."], [*descriptors, *stdio])
            return Keeper(folder, on_change)

    def close(self) -> None:
        self._requests.close()
        self._process.wait()

    def _start(self) -> None:
        self._requests, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "shiftboss_runner.keeper"],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,
            )
