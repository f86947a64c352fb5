"""Decides the next step for a run, from its record, its pod's connection and its pod's status."""

import enum
from dataclasses import dataclass
from datetime import timedelta

from shiftboss_common.text.units import format_duration
from shiftboss_scheduler.kubernetes.pod_status import DELETED, Cause, Phase, PodStatus

# How long a pod whose run is over has to reconnect and deliver its remaining output.
LINGER = timedelta(minutes=1)
_NOT_THROUGH = "runs, but has not reached the server"


class Stage(enum.Enum):
    PLACED = enum.auto()  # No pod has been given the run, so it is safe to requeue.
    HANDED_OVER = enum.auto()
    OVER = enum.auto()  # The run's record has been removed.


@dataclass(frozen=True)
class Facts:
    stage: Stage
    created: bool = False  # This server has created the run's Job and Secret.
    withdrawn: bool = False  # The run's task is to stop, pause or move.
    connected: bool = False
    # The time since the pod was last heard from, or else since the run was first seen.
    silence: timedelta = timedelta(0)


@dataclass(frozen=True)
class Timeouts:
    pending: timedelta
    lost: timedelta


class Act(enum.Enum):
    WAIT = enum.auto()
    MAKE = enum.auto()
    GIVE_BACK = enum.auto()
    BACK_OFF = enum.auto()  # Requeue the run, and take no similar one for a while.
    END = enum.auto()
    REMOVE = enum.auto()


@dataclass(frozen=True)
class Step:
    act: Act
    text: str = ""  # Completes a sentence that starts with "its pod".
    cause: Cause = Cause.NONE


def next_step(facts: Facts, pod_status: PodStatus, timeouts: Timeouts) -> Step:
    if facts.stage == Stage.OVER:
        return _after_the_run(facts, pod_status)
    if facts.connected:  # The pod's runner knows more than Kubernetes does, and reports it itself.
        return Step(Act.WAIT)
    if facts.stage == Stage.PLACED:
        return _before_the_run(facts, pod_status, timeouts)
    if pod_status.phase == Phase.ABSENT:
        pod_status = DELETED
    if pod_status.phase == Phase.ENDED:
        return Step(Act.END, pod_status.text, pod_status.cause)
    if pod_status.phase != Phase.UNKNOWN and facts.silence >= timeouts.lost:
        return Step(Act.END, f"has been silent for {format_duration(timeouts.lost)}")
    return Step(Act.WAIT)


def _before_the_run(facts: Facts, pod_status: PodStatus, timeouts: Timeouts) -> Step:
    if facts.withdrawn:
        return Step(Act.GIVE_BACK)
    if pod_status.phase == Phase.ABSENT and facts.created:
        pod_status = DELETED
    if pod_status.cause == Cause.DISRUPTED:
        return Step(Act.GIVE_BACK, pod_status.text)
    if pod_status.phase == Phase.ENDED:
        return Step(Act.BACK_OFF, pod_status.text, pod_status.cause)
    text = pod_status.text or (_NOT_THROUGH if pod_status.phase == Phase.RUNNING else "")
    if facts.silence >= timeouts.pending:
        slow = f"did not start in {format_duration(timeouts.pending)}"
        return Step(Act.BACK_OFF, text or slow, pod_status.cause)
    can_make = pod_status.phase in (Phase.ABSENT, Phase.PENDING) and not facts.created
    return Step(Act.MAKE if can_make else Act.WAIT, text or "is starting")


def _after_the_run(facts: Facts, pod_status: PodStatus) -> Step:
    delivering = facts.connected or (pod_status.phase == Phase.RUNNING and facts.silence < LINGER)
    beyond_reach = pod_status.phase in (Phase.UNKNOWN, Phase.ABSENT)
    return Step(Act.WAIT if delivering or beyond_reach else Act.REMOVE)
