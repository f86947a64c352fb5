"""A pod's token is good while its run is, and then for as long as the pod is still delivering."""

from collections.abc import Mapping

from shiftboss_common.auth.guard import run_over
from shiftboss_common.auth.tokens import Caller
from shiftboss_common.errors import Unavailable
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.kubernetes.pod_status import Phase
from shiftboss_scheduler.kubernetes.router import Router
from shiftboss_scheduler.store import runs


async def check_run(dispatcher: Dispatcher, boards: Mapping[str, Router], pod: Caller) -> None:
    if (board := boards.get(pod.subject)) is None:
        raise run_over(pod)
    if await dispatcher.database.read(lambda db: runs.get(db, pod.only_run)):
        return
    phase = board.phase_of(pod.only_run)
    if phase == Phase.UNKNOWN:  # The pod holds on to what it has, and tries again.
        raise Unavailable(f"The cluster of {pod.subject} does not answer; try again.")
    if phase not in (Phase.PENDING, Phase.RUNNING):  # A watch can be late to see it run.
        raise run_over(pod)
