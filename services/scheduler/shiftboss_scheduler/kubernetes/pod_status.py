"""Summarises a run's Job and pod as a phase, a cause and a description."""

import enum
from dataclasses import dataclass

from shiftboss_common.text.plain import one_line
from shiftboss_scheduler.kubernetes.manifests import CONTAINER, Json

_MAX_CHARACTERS = 400
_IMAGE_FAULTS = ("ErrImage", "ImagePull", "InvalidImageName", "RegistryUnavailable")
_USUAL_WAITS = ("ContainerCreating", "PodInitializing", "")


class Phase(enum.Enum):
    UNKNOWN = enum.auto()  # The API server is unreachable.
    ABSENT = enum.auto()
    PENDING = enum.auto()
    RUNNING = enum.auto()
    ENDED = enum.auto()


class Cause(enum.Enum):
    NONE = enum.auto()
    NO_ROOM = enum.auto()  # A smaller pod might start.
    OUT_OF_MEMORY = enum.auto()
    DISRUPTED = enum.auto()  # The pod was evicted or deleted.
    EXITED = enum.auto()


@dataclass(frozen=True)
class PodStatus:
    phase: Phase
    text: str = ""  # Completes a sentence that starts with "its pod".
    cause: Cause = Cause.NONE


DELETED = PodStatus(Phase.ENDED, "was deleted from outside Shiftboss", Cause.DISRUPTED)


def pod_status_of(
    job: Json | None, pod: Json | None, *, gone: bool = False, refusal: str = ""
) -> PodStatus:
    """Return the status of a run's pod.

    With `gone`, `pod` is the last seen state of a deleted pod. `refusal` is why the Job, the Secret
    or the pod could not be created.
    """
    if pod:
        pod_status = _of_pod(pod, gone)
        # A pending pod with a refusal is waiting for the Secret that was refused.
        if pod_status.phase != Phase.PENDING or not refusal:
            return pod_status
    elif job and _has_ended(job):
        return DELETED
    phase = Phase.PENDING if job or pod else Phase.ABSENT
    if "exceeded quota" in refusal:
        quota = refusal.partition("exceeded quota: ")[2]
        return PodStatus(phase, _told("is over the namespace's quota", quota), Cause.NO_ROOM)
    if "usage per" in refusal:  # This is how a LimitRange words its refusal.
        return PodStatus(phase, _told("is refused", refusal), Cause.NO_ROOM)
    return PodStatus(phase, _told("is refused", refusal) if refusal else "")


def _of_pod(pod: Json, gone: bool) -> PodStatus:
    status = pod.get("status", {})
    containers = status.get("containerStatuses", [])
    state: Json = next((c.get("state", {}) for c in containers if c["name"] == CONTAINER), {})
    ended = state.get("terminated", {})
    over = gone or bool(ended) or status.get("phase") in ("Failed", "Succeeded")
    if disruption := _disruption(pod, gone):
        return PodStatus(Phase.ENDED if over else Phase.RUNNING, disruption, Cause.DISRUPTED)
    if ended.get("reason") == "OOMKilled":
        return PodStatus(Phase.ENDED, "ran out of memory", Cause.OUT_OF_MEMORY)
    if ended:
        last_line = ended.get("message", "").strip().rpartition("\n")[2]
        text = _told(f"exited with status {ended.get('exitCode')}", last_line)
        return PodStatus(Phase.ENDED, text, Cause.EXITED)
    if over:
        text = _told("failed", status.get("message") or status.get("reason", ""))
        no_room = status.get("reason", "").startswith("OutOf")  # The node rejected the pod.
        return PodStatus(Phase.ENDED, text, Cause.NO_ROOM if no_room else Cause.EXITED)
    return PodStatus(Phase.RUNNING) if "running" in state else _of_pending(status)


def _disruption(pod: Json, gone: bool) -> str:
    status = pod.get("status", {})
    if status.get("reason") == "Evicted":
        return _told("was evicted", status.get("message", ""))
    if target := _condition(status, "DisruptionTarget", "True"):
        return _told("was evicted", target.get("message", ""))
    return DELETED.text if gone or pod["metadata"].get("deletionTimestamp") else ""


def _of_pending(status: Json) -> PodStatus:
    if unplaced := _condition(status, "PodScheduled", "False"):
        why = unplaced.get("message", "").partition(" preemption:")[0]
        return PodStatus(Phase.PENDING, _told("is unschedulable", why), Cause.NO_ROOM)
    for container in (
        *status.get("initContainerStatuses", []),
        *status.get("containerStatuses", []),
    ):
        waiting = container.get("state", {}).get("waiting", {})
        if (reason := waiting.get("reason", "")) not in _USUAL_WAITS:
            what = "cannot pull its image" if reason.startswith(_IMAGE_FAULTS) else "cannot start"
            return PodStatus(Phase.PENDING, _told(what, waiting.get("message") or reason))
    return PodStatus(Phase.PENDING)


def _has_ended(job: Json) -> bool:
    ends = ("Failed", "FailureTarget", "Complete")
    return any(_condition(job.get("status", {}), kind, "True") for kind in ends)


def _condition(status: Json, kind: str, value: str) -> Json | None:
    conditions = status.get("conditions", [])
    return next((c for c in conditions if (c["type"], c["status"]) == (kind, value)), None)


def _told(what: str, detail: str) -> str:
    return f"{what}: {one_line(detail, _MAX_CHARACTERS).rstrip('.')}" if detail.strip() else what
