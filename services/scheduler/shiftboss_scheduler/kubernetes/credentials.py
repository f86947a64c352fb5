"""Checks a pod's token, which is valid during its run and while the pod still delivers output."""

from collections.abc import Mapping

from shiftboss_common.auth.guard import run_token_expired
from shiftboss_common.auth.tokens import Caller
from shiftboss_common.errors import Unavailable
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.kubernetes.pod_status import Phase
from shiftboss_scheduler.kubernetes.router import Router
from shiftboss_scheduler.store import runs


async def check_run(dispatcher: Dispatcher, routers: Mapping[str, Router], pod: Caller) -> None:
    if (router := routers.get(pod.subject)) is None:
        raise run_token_expired(pod)
    if await dispatcher.database.read(lambda db: runs.get(db, pod.only_run)):
        return
    phase = router.phase_of(pod.only_run)
    if phase == Phase.UNKNOWN:  # The pod keeps its undelivered output, and tries again.
        raise Unavailable(f"The cluster of {pod.subject} does not answer; try again.")
    # PENDING counts, since the watch may not have seen the pod start yet.
    if phase not in (Phase.PENDING, Phase.RUNNING):
        raise run_token_expired(pod)
