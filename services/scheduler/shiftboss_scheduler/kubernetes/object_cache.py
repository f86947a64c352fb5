"""A cache of a pool's Jobs and pods, kept up to date by watches."""

from collections.abc import Callable
from functools import partial

from shiftboss_common.loops import in_background
from shiftboss_scheduler.kubernetes.api import Cluster
from shiftboss_scheduler.kubernetes.manifests import OWNER_LABEL, RUN_LABEL, Blueprint, Json
from shiftboss_scheduler.kubernetes.pod_status import PodStatus, pod_status_of


class ObjectCache:
    """The last seen Jobs and pods of a pool, keyed by run id."""

    def __init__(self, cluster: Cluster, blueprint: Blueprint, changed: Callable[[], None]) -> None:
        self.cluster = cluster
        self.blueprint = blueprint
        self.jobs: dict[str, Json] = {}
        self.pods: dict[str, Json] = {}
        self.refusals: dict[str, str] = {}  # Why a Job or its Secret was refused.
        self._pod_refusals: dict[str, str] = {}
        # Deleted pods, whose last state is the only record of why they ended.
        self._last_pods: dict[str, Json] = {}
        self._kinds = {"Job": self.jobs, "Pod": self.pods}
        self._labels: Json = {OWNER_LABEL: blueprint.owner}
        self._versions: dict[str, str] = {}
        self._changed = changed

    def pod_status(self, run: str) -> PodStatus:
        pod = self.pods.get(run)
        last = pod or self._last_pods.get(run)
        return pod_status_of(
            self.jobs.get(run), last, gone=not pod, refusal=self._refusal(run, last)
        )

    async def fill(self) -> None:
        for kind in self._kinds:
            await self._list(kind)

    async def follow(self) -> None:
        async with in_background(partial(self._follow, "Job")):
            await self._follow("Pod")

    async def fetch_pod_status(self, run: str) -> PodStatus:
        """Read a pod's status from the API server, since a lagging watch must end no run."""
        labels = self._labels | {RUN_LABEL: run}
        jobs = (await self.cluster.list("Job", labels)).objects
        pods = (await self.cluster.list("Pod", labels)).objects
        last = pods[0] if pods else self._last_pods.get(run) or self.pods.get(run)
        refusal = self._refusal(run, last)
        return pod_status_of(jobs[0] if jobs else None, last, gone=not pods, refusal=refusal)

    async def ask_why_no_pod(self, run: str) -> None:
        """Record why a Job has no pod. A refusal, as by a quota, shows only in an event."""
        if (job := self.jobs.get(run)) and run not in self.pods:
            about = {"involvedObject.uid": job["metadata"]["uid"], "reason": "FailedCreate"}
            if events := (await self.cluster.list("Event", fields=about)).objects:
                self._pod_refusals[run] = events[-1].get("message", "").split("is forbidden: ")[-1]

    def forget_all_but(self, runs: set[str]) -> None:
        self.refusals = {run: why for run, why in self.refusals.items() if run in runs}
        self._pod_refusals = {run: why for run, why in self._pod_refusals.items() if run in runs}
        self._last_pods = {run: pod for run, pod in self._last_pods.items() if run in runs}

    def _refusal(self, run: str, pod: Json | None) -> str:
        return self.refusals.get(run) or ("" if pod else self._pod_refusals.get(run, ""))

    async def _list(self, kind: str) -> None:
        listing = await self.cluster.list(kind, self._labels)
        self._kinds[kind].clear()
        self._kinds[kind].update({_run_of(found): found for found in listing.objects})
        self._versions[kind] = listing.version
        self._changed()

    async def _follow(self, kind: str) -> None:
        while True:
            async for change, found in self.cluster.watch(kind, self._labels, self._versions[kind]):
                if change != "DELETED":
                    self._kinds[kind][_run_of(found)] = found
                elif self._kinds[kind].pop(_run_of(found), None) and kind == "Pod":
                    self._last_pods[_run_of(found)] = found
                self._changed()
            await self._list(kind)


def _run_of(found: Json) -> str:
    return str(found["metadata"]["labels"].get(RUN_LABEL, ""))
