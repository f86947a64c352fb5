"""Reconciles a pool's runs with its Kubernetes Jobs."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from functools import partial
from http import HTTPStatus

from shiftboss.scheduler.v1 import task_pb2
from shiftboss_common import internal_errors
from shiftboss_common.clock import sleep
from shiftboss_common.errors import ShiftbossError
from shiftboss_common.logs import log
from shiftboss_common.loops import Pace, in_background, keep_running
from shiftboss_common.text.units import format_size
from shiftboss_scheduler.change import pods
from shiftboss_scheduler.decide.model import Setback, Shape
from shiftboss_scheduler.kubernetes import manifests
from shiftboss_scheduler.kubernetes.api import Cluster, Refused
from shiftboss_scheduler.kubernetes.manifests import RUNNER_BYTES, Blueprint, Json, Memory
from shiftboss_scheduler.kubernetes.object_cache import ObjectCache
from shiftboss_scheduler.kubernetes.pod_status import Cause, Phase, PodStatus
from shiftboss_scheduler.kubernetes.pool_machine import PoolMachine
from shiftboss_scheduler.kubernetes.steps import Act, Facts, Stage, Step, Timeouts, next_step
from shiftboss_scheduler.store import runs
from shiftboss_scheduler.store.runs import Run

Opener = Callable[[], AbstractAsyncContextManager[tuple[Cluster, Blueprint]]]

_LOOK_AGAIN_SECONDS = 2.0
_RECONNECT_SECONDS = 5.0
_UNKNOWN = PodStatus(Phase.UNKNOWN, "waits for the cluster's API server")
_FAILURES = {
    Cause.OUT_OF_MEMORY: task_pb2.FAILURE_CODE_OUT_OF_MEMORY,
    Cause.DISRUPTED: task_pb2.FAILURE_CODE_INTERRUPTED,
    Cause.EXITED: task_pb2.FAILURE_CODE_CRASHED,
}


class Driver:
    """The reconcile loop of one pool.

    Its in-memory state only saves work: after a restart, each step can safely be repeated.
    """

    def __init__(
        self, pool: PoolMachine, opener: Opener, secrets_of: Callable[[str], Json]
    ) -> None:
        self._pool = pool
        self._router = pool.router
        self._dispatcher = pool.dispatcher
        self._clock = pool.dispatcher.clock
        self._opener = opener
        self._secrets_of = secrets_of
        self._cache: ObjectCache | None = None  # Set while the cluster can be used.
        self._created: set[str] = set()
        self._asked: dict[str, float] = {}
        lost_after = pool.dispatcher.policy.settings.lost_after
        self._timeouts = Timeouts(pool.settings.pending_timeout, lost_after)

    async def run(self) -> None:
        self._router.phase_of = self._phase_of
        async with in_background(partial(keep_running, "following a cluster", self._follow)):
            await keep_running("driving a pool", self._drive)

    async def _follow(self) -> None:
        try:
            async with self._opener() as (cluster, blueprint):
                cache = ObjectCache(cluster, blueprint, self._router.changed.fire)
                try:
                    await cache.fill()
                    self._cache = cache
                    self._pool.set_problem("")
                    await cache.follow()
                finally:
                    self._cache = None
        except* ShiftbossError as errors:
            self._pool.set_problem(str(errors.exceptions[0]))
        except* Exception as errors:
            cause = internal_errors.describe(errors)
            self._pool.set_problem(f"Following its cluster failed inside Shiftboss: {cause}.")
            raise
        await sleep(self._clock, _RECONNECT_SECONDS)

    async def _drive(self) -> None:
        pace = Pace()
        while True:
            changed = self._router.changed.next()
            busy = await self._reconcile()
            await self._clock.wait(changed, _LOOK_AGAIN_SECONDS if busy else None)
            await pace.keep()

    async def _reconcile(self) -> bool:
        """Take the next step for each run and Job. Return whether to look again after a delay."""
        if self._dispatcher.policy.restored:
            # After a restore, the Jobs in the cluster may still belong to the old server.
            return True
        cache, name = self._cache, self._pool.name
        ids = set(cache.jobs) if cache else set()
        found = await self._dispatcher.database.read(lambda db: runs.on_machine(db, name))
        records = {run.id: run for run in sorted(found, key=lambda run: run.start_time)}
        statuses = {id: cache.pod_status(id) if cache else _UNKNOWN for id in (*records, *ids)}
        disrupted = (id for id in records if statuses[id].cause == Cause.DISRUPTED)
        self._router.disruptions, delays = {id: statuses[id].text for id in disrupted}, {}
        for id, pod_status in statuses.items():
            run = records.get(id)
            step = self._step(id, run, pod_status if cache else _UNKNOWN)
            try:
                await self._take(step, id, run, cache)
            except ShiftbossError as error:  # The next pass tries again.
                step = Step(Act.WAIT, f"{_UNKNOWN.text}: {str(error).rstrip('.')}")
                cache = cache if isinstance(error, Refused) else None
                log.warning("a pool's step failed", pool=name, run=id, cause=str(error))
            if run and step.text and step.act in (Act.WAIT, Act.MAKE) and not run.started:
                delays[str(run.task_id)] = f"its pod in {name} {step.text}"
        self._pool.set_delays(delays)
        ids |= records.keys()
        self._created &= ids
        self._asked = {id: time for id, time in self._asked.items() if id in ids}
        self._router.forget_all_but(ids)
        if cache:
            cache.forget_all_but(ids)
        return bool(ids)

    def _phase_of(self, id: str) -> Phase:
        return self._cache.pod_status(id).phase if self._cache else Phase.UNKNOWN

    def _step(self, id: str, run: Run | None, pod_status: PodStatus) -> Step:
        stage = Stage.OVER
        if run:
            stage = Stage.HANDED_OVER if pods.is_handed_over(run) else Stage.PLACED
        facts = Facts(
            stage,
            created=id in self._created,
            withdrawn=bool(run and run.desired_state),
            connected=self._router.is_connected(id),
            silence=self._router.silence(id),
        )
        return next_step(facts, pod_status, self._timeouts)

    async def _take(self, step: Step, id: str, run: Run | None, cache: ObjectCache | None) -> None:
        if cache and step.act in (Act.END, Act.BACK_OFF, Act.GIVE_BACK) and step.text:
            pod_status = await cache.fetch_pod_status(id)
            # Read the run after the pod: a pod that ran and ended during this pass did not fail to
            # start.
            run = await self._dispatcher.database.read(lambda db: runs.get(db, id))
            step = self._step(id, run, pod_status)
        if run and step.act == Act.END:
            await self._end(run, step)
        elif run and step.act in (Act.GIVE_BACK, Act.BACK_OFF):
            if await self._give_back(run, step) and cache:
                await self._remove(id, cache)
        elif cache and step.act == Act.REMOVE:
            await self._remove(id, cache)
        elif cache and run and step.act == Act.MAKE and self._may_ask(id, first_time=True):
            await self._make(run, cache)
        elif cache and run and not pods.is_handed_over(run) and self._may_ask(id):
            await cache.ask_why_no_pod(id)

    def _may_ask(self, id: str, *, first_time: bool = False) -> bool:
        """Return whether an API call for this run is due.

        Every event triggers a pass, so the calls for waiting runs are rate-limited.
        """
        now, last = self._clock.awake_seconds(), self._asked.get(id)
        due = first_time if last is None else now - last >= _LOOK_AGAIN_SECONDS
        if due or last is None:
            self._asked[id] = now
        return due

    async def _make(self, run: Run, cache: ObjectCache) -> None:
        """Create a run's Job and Secret.

        They are named after the run, so Kubernetes itself refuses duplicates.
        """
        cluster, blueprint, id = cache.cluster, cache.blueprint, run.id
        try:
            job = cache.jobs.get(id) or await cluster.create(
                manifests.job_for(blueprint, id, self._memory_of(run))
            )
            uid = job["metadata"]["uid"]
            cache.jobs.setdefault(id, job)
            await cluster.create(manifests.secret_for(blueprint, id, uid, self._secrets_of(id)))
        except Refused as refused:
            if refused.http_status != HTTPStatus.CONFLICT or "already exists" not in str(refused):
                cache.refusals[id] = str(refused)
                return
            if id not in cache.jobs:  # The Job exists, and the watch will report it.
                return
        cache.refusals.pop(id, None)
        self._created.add(id)

    async def _give_back(self, run: Run, step: Step) -> bool:
        name = self._pool.name
        if step.act == Act.BACK_OFF:
            # Start the back-off first, or the same commit would place the task in this pool again.
            least = Shape.from_key(run.shape).booking if step.cause == Cause.NO_ROOM else 0
            until = self._clock.now() + self._pool.settings.pending_backoff
            self._pool.set_back(Setback(least, until, f"the last pod in {name} {step.text}"))
        note = step.text and f"Its pod in {name} {step.text}. The task is back in the queue."
        return await self._dispatcher.change(partial(pods.give_back, id=run.id, note=note))

    async def _end(self, run: Run, step: Step) -> None:
        reason, peak = f"Its pod in {self._pool.name} {step.text}.", 0
        if step.cause == Cause.OUT_OF_MEMORY:
            peak = self._memory_of(run).limit - RUNNER_BYTES
            reason += f" The task could use {format_size(peak)}."
        code = _FAILURES.get(step.cause, task_pb2.FAILURE_CODE_MACHINE_LOST)
        await self._dispatcher.change(lambda tx: pods.end(tx, run.id, reason, code, peak))

    async def _remove(self, id: str, cache: ObjectCache) -> None:
        if job := cache.jobs.get(id):
            await cache.cluster.delete_job(job["metadata"]["name"])
            cache.jobs.pop(id, None)

    def _memory_of(self, run: Run) -> Memory:
        return manifests.memory_for(Shape.from_key(run.shape), self._dispatcher.policy.settings)
