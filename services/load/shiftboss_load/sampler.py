"""Streams this machine's readings to the load service. It runs in the runner's process."""

import asyncio
import contextlib
import math
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import grpc

from shiftboss.internal.load.v1 import sampler_pb2, sampler_pb2_grpc
from shiftboss.load.v1.load_pb2 import Reading
from shiftboss_common.clock import Clock, sleep
from shiftboss_common.loops import Signal, in_background, keep_running
from shiftboss_common.rpc.links import Link
from shiftboss_load import macos
from shiftboss_load.probes import Probes, fullest_disk, measure_host
from shiftboss_load.settings import LoadSettings
from shiftboss_load.task_meter import TaskMeter

_LEAST_GAP_SECONDS = 0.25


class Sampler:
    """Measures this machine, and sends the readings.

    `capabilities`, `task_roots` and `disk_paths` are called on the event loop before each reading.
    `task_roots` maps a task's id to a pid. That process's descendants count as the task, and the
    process itself does not.
    """

    def __init__(
        self,
        load: Link,
        settings: LoadSettings,
        clock: Clock,
        *,
        capabilities: Callable[[], Iterable[str]],
        task_roots: Callable[[], Mapping[str, int]],
        disk_paths: Callable[[], Iterable[Path]],
        run_ended: Signal,
    ) -> None:
        self._service = sampler_pb2_grpc.SamplerServiceStub(load.channel)
        self._settings = settings
        self._clock = clock
        self._capabilities = capabilities
        self._task_roots = task_roots
        self._disk_paths = disk_paths
        self._run_ended = run_ended
        self._probes = Probes()
        self._task_meter = TaskMeter(settings)
        # Counting simulators is too slow to do for every reading.
        self._simulators_counted_at = -math.inf
        self._booted_simulators = 0

    async def run(self) -> None:
        """Send a reading on each connect, every interval and soon after a run ends."""
        await keep_running("report readings", self._report)

    async def _report(self) -> None:
        call = self._service.ReportSamples()

        async def keep_sending() -> None:
            # Either error means that the call has ended. Its status, awaited below, says why.
            with contextlib.suppress(asyncio.InvalidStateError, grpc.aio.AioRpcError):
                while True:
                    began, run_ended = self._clock.awake_seconds(), self._run_ended.next()
                    await call.write(sampler_pb2.ReportSamplesRequest(reading=await self._sample()))
                    await self._wait_for_next(began, run_ended)

        try:
            await call.wait_for_connection()
            async with in_background(keep_sending):
                await call
        finally:
            call.cancel()

    async def _wait_for_next(self, last: float, run_ended: asyncio.Event) -> None:
        clock, interval = self._clock, self._settings.sample_interval.total_seconds()
        if await clock.wait(run_ended, last + interval - clock.awake_seconds()):
            await sleep(clock, last + min(interval, _LEAST_GAP_SECONDS) - clock.awake_seconds())

    async def _sample(self) -> Reading:
        # Copied here, since the runner changes its own collections while the thread measures.
        return await asyncio.to_thread(
            self._measure,
            set(self._capabilities()),
            dict(self._task_roots()),
            set(self._disk_paths()),
            self._clock.awake_seconds(),
        )

    def _measure(
        self, capabilities: set[str], roots: dict[str, int], paths: set[Path], now: float
    ) -> Reading:
        if now - self._simulators_counted_at >= self._settings.task_interval.total_seconds():
            self._simulators_counted_at = now
            if "simulator" in capabilities and (booted := macos.booted_simulators()) is not None:
                self._booted_simulators = booted
        reading = self._task_meter.measure(roots, now, lambda: self._probes.measure(measure_host()))
        reading.disk_free_bytes, reading.disk_path = fullest_disk(paths)
        reading.booted_simulators = self._booted_simulators
        reading.capabilities.extend(sorted(capabilities))
        return reading
