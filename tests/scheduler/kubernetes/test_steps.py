"""A pod's status, and the next step for its run."""

import itertools
from datetime import timedelta
from types import SimpleNamespace

import pytest

from shiftboss_scheduler.kubernetes.api import Listing
from shiftboss_scheduler.kubernetes.object_cache import ObjectCache
from shiftboss_scheduler.kubernetes.pod_status import (
    DELETED,
    Cause,
    Phase,
    PodStatus,
    pod_status_of,
)
from shiftboss_scheduler.kubernetes.steps import LINGER, Act, Facts, Stage, Timeouts, next_step

TIMEOUTS = Timeouts(pending=timedelta(minutes=5), lost=timedelta(minutes=10))
TICK = timedelta(seconds=1)
UNKNOWN, ABSENT, PENDING, RUNNING, ENDED = map(PodStatus, Phase)
PLACED, HANDED_OVER, OVER = Stage
JOB = {"status": {}}
EVICTION = {"type": "DisruptionTarget", "status": "True", "message": "Eviction API: evicting"}
UNPLACED = {"type": "PodScheduled", "status": "False", "message": "0/1 nodes. preemption: none."}


def pod(state=None, *, deleted=False, **status):
    containers = [{"name": "other", "state": {"running": {}}}, {"name": "runner", "state": state}]
    metadata = {"deletionTimestamp": "2026-01-01T00:00:00Z"} if deleted else {}
    return {
        "metadata": metadata,
        "status": {"containerStatuses": containers * bool(state), **status},
    }


@pytest.mark.parametrize(
    ("seen", "expected"),
    [
        (pod(), PENDING),
        (pod({"waiting": {"reason": "ContainerCreating"}}), PENDING),
        (pod({"running": {}}), RUNNING),
        (
            pod(conditions=[UNPLACED]),
            PodStatus(Phase.PENDING, "is unschedulable: 0/1 nodes", Cause.NO_ROOM),
        ),
        (
            pod({"waiting": {"reason": "ImagePullBackOff", "message": "no\nsuch \x1b[31mimage"}}),
            PodStatus(Phase.PENDING, "cannot pull its image: no such image"),
        ),
        (
            pod({"waiting": {"reason": "CreateContainerConfigError", "message": "no secret"}}),
            PodStatus(Phase.PENDING, "cannot start: no secret"),
        ),
        (
            pod({"terminated": {"reason": "OOMKilled", "exitCode": 137}}),
            PodStatus(Phase.ENDED, "ran out of memory", Cause.OUT_OF_MEMORY),
        ),
        (
            pod({"terminated": {"exitCode": 1, "message": "Starting\nUpgrade it.\n"}}),
            PodStatus(Phase.ENDED, "exited with status 1: Upgrade it", Cause.EXITED),
        ),
        (
            pod(phase="Failed", reason="Evicted", message="The node was low on memory."),
            PodStatus(Phase.ENDED, "was evicted: The node was low on memory", Cause.DISRUPTED),
        ),
        (
            pod({"running": {}}, deleted=True, conditions=[EVICTION]),
            PodStatus(Phase.RUNNING, "was evicted: Eviction API: evicting", Cause.DISRUPTED),
        ),
        (
            pod({"running": {}}, deleted=True),
            PodStatus(Phase.RUNNING, DELETED.text, Cause.DISRUPTED),
        ),
        (pod({"terminated": {"exitCode": 137}}, deleted=True), DELETED),
        (
            pod(phase="Failed", reason="OutOfmemory"),
            PodStatus(Phase.ENDED, "failed: OutOfmemory", Cause.NO_ROOM),
        ),
    ],
)
def test_a_pod_is_described(seen, expected):
    assert pod_status_of(JOB, seen) == expected


@pytest.mark.parametrize(
    ("job", "refusal", "expected"),
    [
        (None, "", ABSENT),
        (JOB, "", PENDING),
        ({"status": {"conditions": [{"type": "Failed", "status": "True"}]}}, "", DELETED),
        (
            JOB,
            "exceeded quota: small, used: 1Gi",
            PodStatus(
                Phase.PENDING, "is over the namespace's quota: small, used: 1Gi", Cause.NO_ROOM
            ),
        ),
        (None, "a webhook says no", PodStatus(Phase.ABSENT, "is refused: a webhook says no")),
    ],
)
def test_a_job_with_no_pod_is_described(job, refusal, expected):
    assert pod_status_of(job, None, refusal=refusal) == expected


@pytest.mark.parametrize(
    ("facts", "pod_status", "act"),
    [
        pytest.param(Facts(PLACED), ABSENT, Act.MAKE, id="new"),
        pytest.param(Facts(PLACED), PENDING, Act.MAKE, id="adopted, perhaps with no Secret"),
        pytest.param(Facts(PLACED), RUNNING, Act.WAIT, id="adopted, about to connect"),
        pytest.param(Facts(PLACED), UNKNOWN, Act.WAIT, id="new, with the API server away"),
        pytest.param(Facts(PLACED, True), ABSENT, Act.GIVE_BACK, id="Job deleted while pending"),
        pytest.param(Facts(PLACED, True), DELETED, Act.GIVE_BACK, id="pod deleted while pending"),
        pytest.param(Facts(PLACED, True), ENDED, Act.BACK_OFF, id="exited before it connected"),
        pytest.param(Facts(PLACED, withdrawn=True), UNKNOWN, Act.GIVE_BACK, id="cancelled"),
        pytest.param(
            Facts(PLACED, True, silence=TIMEOUTS.pending - TICK), PENDING, Act.WAIT, id="pending"
        ),
        pytest.param(
            Facts(PLACED, True, silence=TIMEOUTS.pending),
            PENDING,
            Act.BACK_OFF,
            id="pending too long",
        ),
        pytest.param(
            Facts(HANDED_OVER, connected=True), DELETED, Act.WAIT, id="returning its work"
        ),
        pytest.param(Facts(HANDED_OVER, withdrawn=True), RUNNING, Act.WAIT, id="stopping"),
        pytest.param(Facts(HANDED_OVER), ENDED, Act.END, id="ended with no report"),
        pytest.param(Facts(HANDED_OVER), ABSENT, Act.END, id="deleted while the server was down"),
        pytest.param(
            Facts(HANDED_OVER, silence=TIMEOUTS.lost - TICK), RUNNING, Act.WAIT, id="silent"
        ),
        pytest.param(Facts(HANDED_OVER, silence=TIMEOUTS.lost), RUNNING, Act.END, id="lost"),
        pytest.param(Facts(OVER), ENDED, Act.REMOVE, id="done"),
        pytest.param(Facts(OVER), PENDING, Act.REMOVE, id="an orphan that never began"),
        pytest.param(
            Facts(OVER, connected=True, silence=LINGER), RUNNING, Act.WAIT, id="delivering"
        ),
        pytest.param(Facts(OVER, silence=LINGER - TICK), RUNNING, Act.WAIT, id="may come back"),
        pytest.param(Facts(OVER, silence=LINGER), RUNNING, Act.REMOVE, id="an orphan that runs"),
    ],
)
def test_the_next_step(facts, pod_status, act):
    assert next_step(facts, pod_status, TIMEOUTS).act == act


def test_no_run_is_started_twice_or_failed_for_an_absent_api_server():
    flags, silences = [(False, True)] * 3, (timedelta(0), timedelta(days=1))
    for phase, cause, *known in itertools.product(Phase, Cause, Stage, *flags, silences):
        facts = Facts(*known)

        act = next_step(facts, PodStatus(phase, cause=cause), TIMEOUTS).act

        assert facts.stage == PLACED or act not in (Act.MAKE, Act.GIVE_BACK, Act.BACK_OFF)
        assert phase != Phase.UNKNOWN or act not in (Act.END, Act.MAKE, Act.REMOVE)
        assert facts.stage == OVER or act != Act.REMOVE


async def test_a_refused_secret_is_why_a_pod_waits_and_a_refusal_of_the_pod_is_not():
    class Events:
        async def list(self, kind, fields):
            return Listing([{"message": "pods is forbidden: exceeded quota: pods"}], "1")

    cache = ObjectCache(Events(), SimpleNamespace(owner="us"), lambda: None)
    cache.jobs["run"] = JOB | {"metadata": {"uid": "1"}}
    await cache.ask_why_no_pod("run")
    assert "quota: pods" in cache.pod_status("run").text
    cache.pods["run"] = pod({"waiting": {"reason": "ContainerCreating"}})
    assert cache.pod_status("run") == PENDING

    cache.refusals["run"] = "secrets is forbidden: denied by policy"

    step = next_step(Facts(PLACED), cache.pod_status("run"), TIMEOUTS)
    assert (step.act, step.text) == (Act.MAKE, f"is refused: {cache.refusals['run']}")
