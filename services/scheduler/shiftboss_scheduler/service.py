"""Assembles the scheduler: its servicers and its background loops."""

import contextlib
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from shiftboss.internal.runner.v1 import (
    depot_pb2,
    depot_pb2_grpc,
    pulls_pb2,
    pulls_pb2_grpc,
    repo_ops_pb2,
    runner_pb2,
    runner_pb2_grpc,
)
from shiftboss.load.v1 import load_pb2, load_pb2_grpc
from shiftboss.scheduler.v1 import (
    agents_pb2,
    agents_pb2_grpc,
    board_pb2,
    board_pb2_grpc,
    comments_pb2,
    comments_pb2_grpc,
    forge_pb2,
    forge_pb2_grpc,
    machines_pb2,
    machines_pb2_grpc,
    review_pb2,
    review_pb2_grpc,
    scheduler_pb2,
    scheduler_pb2_grpc,
    schedules_pb2,
    schedules_pb2_grpc,
    source_pb2,
    source_pb2_grpc,
    storage_pb2,
    storage_pb2_grpc,
    templates_pb2,
    templates_pb2_grpc,
    workspaces_pb2,
    workspaces_pb2_grpc,
)
from shiftboss_common.auth.tokens import Signer
from shiftboss_common.clock import Clock, sleep
from shiftboss_common.db.storage import open_database
from shiftboss_common.home import Home
from shiftboss_common.loops import Loop, Signal, keep_running
from shiftboss_common.rpc.links import Link
from shiftboss_common.rpc.serving import Binding, Service
from shiftboss_scheduler.api.agents import AgentsServicer
from shiftboss_scheduler.api.board import BoardServicer
from shiftboss_scheduler.api.comments import CommentsServicer
from shiftboss_scheduler.api.forges import ForgesServicer
from shiftboss_scheduler.api.machines import MachinesServicer, Revoke
from shiftboss_scheduler.api.pulls import PullsServicer
from shiftboss_scheduler.api.reviews import ReviewsServicer
from shiftboss_scheduler.api.runners import RunnersServicer
from shiftboss_scheduler.api.schedules import SchedulesServicer
from shiftboss_scheduler.api.sources import SourcesServicer
from shiftboss_scheduler.api.storage import StorageServicer
from shiftboss_scheduler.api.tasks import TasksServicer
from shiftboss_scheduler.api.templates import TemplatesServicer
from shiftboss_scheduler.api.workspaces import WorkspacesServicer
from shiftboss_scheduler.change import previews, pushes, repo_sync, rewinds, teardowns
from shiftboss_scheduler.decide.model import Policy
from shiftboss_scheduler.depot.garbage_collection import Sweeper
from shiftboss_scheduler.depot.repositories import Repositories
from shiftboss_scheduler.depot.servicer import DepotServicer
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.fleet.registry import Fleet
from shiftboss_scheduler.following.supervisor import watch_pull_requests
from shiftboss_scheduler.forges.registry import Forges, ForgeSetup
from shiftboss_scheduler.loops.desktops import DesktopReconciler
from shiftboss_scheduler.loops.lost_machines import watch_absences
from shiftboss_scheduler.loops.repo_jobs import RepoJobRunner
from shiftboss_scheduler.merges import steps
from shiftboss_scheduler.metrics import measure
from shiftboss_scheduler.notify.start import Audience, notification_loops
from shiftboss_scheduler.operations.deletion import Deleter
from shiftboss_scheduler.operations.restore_hold import RestoreHold
from shiftboss_scheduler.operations.review_summary import summary_of
from shiftboss_scheduler.operations.reviews import Reviews
from shiftboss_scheduler.operations.standing_rules import StandingRules
from shiftboss_scheduler.orchestration import authorization, briefs, waking
from shiftboss_scheduler.sources.issues.pollers import Pollers
from shiftboss_scheduler.sources.schedules.queueing import run_when_due
from shiftboss_scheduler.store import events, files, machines, orchestrators
from shiftboss_scheduler.store.cleanups import Place

if TYPE_CHECKING:
    from shiftboss_scheduler.kubernetes.start import Pools

MIGRATIONS = Path(__file__).with_name("migrations")
# Enough for a full queue to change its wait code twice.
KEPT_EVENTS = 250_000
_PRUNE_SECONDS = 60


@contextlib.asynccontextmanager
async def open_scheduler(
    home: Home,
    clock: Clock,
    load: Link,
    policy: Policy,
    audience: Audience | None = None,
    desktops: Link | None = None,
    revoke: Revoke | None = None,
    access: Link | None = None,
    pools: "Pools | None" = None,
    forge_setup: ForgeSetup | None = None,
) -> AsyncIterator[Service]:
    async with (
        open_database(home.database("scheduler"), MIGRATIONS) as database,
        contextlib.AsyncExitStack() as closing,
    ):
        fleet = Fleet(await database.read(machines.all_machines), clock)
        forges = Forges(home, fleet, clock, forge_setup or ForgeSetup())
        closing.push_async_callback(forges.aclose)
        briefer, alerted = partial(briefs.briefing, Signer.of(home)), Signal()
        dispatcher = Dispatcher(database, fleet, clock, policy, briefer)
        following_load = partial(_follow_load, dispatcher, load, alerted)
        passing_alerts = partial(waking.follow_alerts, dispatcher, load, alerted)
        reconcilers = [DesktopReconciler(dispatcher, desktops)] if desktops else []
        repositories = Repositories(home)
        sweeper = Sweeper(dispatcher, repositories)
        deleter = Deleter(dispatcher, repositories)
        pollers = Pollers(dispatcher, forges)
        repo_jobs = RepoJobRunner(
            dispatcher,
            {
                repo_ops_pb2.REPO_OP_KIND_TEARDOWN: teardowns.HANDLER,
                repo_ops_pb2.REPO_OP_KIND_PUSH: pushes.HANDLER,
                repo_ops_pb2.REPO_OP_KIND_REWIND: rewinds.HANDLER,
                repo_ops_pb2.REPO_OP_KIND_DELETE: deleter.handler,
                repo_ops_pb2.REPO_OP_KIND_PLAN_MERGES: steps.HANDLER,
                **dict.fromkeys(previews.KINDS, previews.HANDLER),
                **dict.fromkeys(repo_sync.KINDS, repo_sync.HANDLER),
            },
        )
        watching_pull_requests = partial(watch_pull_requests, dispatcher, forges)
        cleaning = partial(keep_running, "cleaning up after deletions")
        routers, driving = await pools.start(dispatcher, Signer.of(home)) if pools else ({}, [])
        # These loops have effects outside the database, so a restored home holds them until its
        # release.
        acting: list[Loop] = [
            partial(keep_running, "running repository jobs", repo_jobs.run),
            partial(keep_running, "running schedules", partial(run_when_due, dispatcher)),
            partial(keep_running, "sweeping depots", sweeper.run),
            partial(keep_running, "polling issues", pollers.run),
            partial(cleaning, partial(deleter.run, Place.DEPOT)),
            partial(keep_running, "watching absences", partial(watch_absences, dispatcher)),
            partial(keep_running, "surveying branches", Reviews(dispatcher).keep_fresh),
            partial(keep_running, "watching pull requests", watching_pull_requests),
            *(
                partial(keep_running, "following desktops", reconciler.run)
                for reconciler in reconcilers
            ),
        ]
        summarise = partial(dispatcher.read, summary_of)
        notifying = partial(
            notification_loops, audience or Audience(), database, clock, load, summarise
        )
        hold = RestoreHold(home, dispatcher, notifying)
        templates = TemplatesServicer(home, dispatcher)
        yield Service(
            bindings=[
                Binding(
                    TasksServicer(dispatcher, deleter, hold),
                    scheduler_pb2_grpc.add_SchedulerServiceServicer_to_server,
                    scheduler_pb2.DESCRIPTOR,
                ),
                Binding(
                    WorkspacesServicer(dispatcher, StandingRules(dispatcher, access)),
                    workspaces_pb2_grpc.add_WorkspaceServiceServicer_to_server,
                    workspaces_pb2.DESCRIPTOR,
                ),
                Binding(
                    AgentsServicer(dispatcher),
                    agents_pb2_grpc.add_AgentServiceServicer_to_server,
                    agents_pb2.DESCRIPTOR,
                ),
                Binding(
                    ReviewsServicer(dispatcher),
                    review_pb2_grpc.add_ReviewServiceServicer_to_server,
                    review_pb2.DESCRIPTOR,
                ),
                Binding(
                    CommentsServicer(dispatcher),
                    comments_pb2_grpc.add_CommentServiceServicer_to_server,
                    comments_pb2.DESCRIPTOR,
                ),
                Binding(
                    ForgesServicer(dispatcher, forges),
                    forge_pb2_grpc.add_ForgeServiceServicer_to_server,
                    forge_pb2.DESCRIPTOR,
                ),
                Binding(
                    templates,
                    templates_pb2_grpc.add_TemplateServiceServicer_to_server,
                    templates_pb2.DESCRIPTOR,
                ),
                Binding(
                    SchedulesServicer(dispatcher, templates.render),
                    schedules_pb2_grpc.add_ScheduleServiceServicer_to_server,
                    schedules_pb2.DESCRIPTOR,
                ),
                Binding(
                    SourcesServicer(dispatcher, forges, pollers),
                    source_pb2_grpc.add_SourceServiceServicer_to_server,
                    source_pb2.DESCRIPTOR,
                ),
                Binding(
                    StorageServicer(home, dispatcher, repositories),
                    storage_pb2_grpc.add_StorageServiceServicer_to_server,
                    storage_pb2.DESCRIPTOR,
                ),
                Binding(
                    BoardServicer(dispatcher),
                    board_pb2_grpc.add_BoardServiceServicer_to_server,
                    board_pb2.DESCRIPTOR,
                ),
                Binding(
                    MachinesServicer(dispatcher, revoke),
                    machines_pb2_grpc.add_MachineServiceServicer_to_server,
                    machines_pb2.DESCRIPTOR,
                ),
                Binding(
                    RunnersServicer(dispatcher, Signer.of(home), routers),
                    runner_pb2_grpc.add_RunnerServiceServicer_to_server,
                    runner_pb2.DESCRIPTOR,
                ),
                Binding(
                    PullsServicer(fleet, forges),
                    pulls_pb2_grpc.add_PullServiceServicer_to_server,
                    pulls_pb2.DESCRIPTOR,
                ),
                Binding(
                    DepotServicer(dispatcher, repositories, sweeper),
                    depot_pb2_grpc.add_DepotServiceServicer_to_server,
                    depot_pb2.DESCRIPTOR,
                ),
            ],
            loops=[
                partial(keep_running, "starting tasks", dispatcher.run),
                partial(keep_running, "following load", following_load),
                partial(keep_running, "passing alerts on", passing_alerts),
                partial(keep_running, "waking", partial(waking.follow_events, dispatcher)),
                partial(keep_running, "pruning", partial(_prune, dispatcher)),
                partial(cleaning, partial(deleter.run, Place.DATABASE)),
                *driving,
                *await hold.loops(acting),
            ],
            authorizer=partial(authorization.admit, dispatcher),
            check_run=pools.run_check(dispatcher, routers) if pools else None,
            measure=partial(measure, dispatcher),
        )


async def _follow_load(dispatcher: Dispatcher, load: Link, alerted: Signal) -> None:
    # Only the latest readings matter, so there is no revision to resume from.
    stub, first = load_pb2_grpc.LoadServiceStub(load.channel), True
    async for batch in stub.WatchReadings(load_pb2.WatchReadingsRequest()):
        dispatcher.fleet.note_readings(batch.readings)
        dispatcher.wake()
        if batch.alerts or first:
            first = False
            alerted.fire()


async def _prune(dispatcher: Dispatcher) -> None:
    while True:
        await sleep(dispatcher.clock, _PRUNE_SECONDS)
        await dispatcher.database.write(
            lambda db: events.prune(db, KEPT_EVENTS, orchestrators.cursors(db))
        )
        await dispatcher.database.write(lambda db: files.remove_expired(db, dispatcher.clock.now()))
