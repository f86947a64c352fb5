"""Starts an orchestrator, and changes its settings."""

from collections.abc import Collection
from datetime import timedelta

from shiftboss.scheduler.v1 import orchestrator_pb2, scheduler_pb2, task_pb2
from shiftboss.scheduler.v1.orchestrator_pb2 import Orchestrator, StartOrchestratorRequest
from shiftboss.scheduler.v1.pause_pb2 import ACTOR_PERSON, ACTOR_SCHEDULER
from shiftboss.scheduler.v1.scheduler_pb2 import SendMessageRequest
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss.scheduler.v1.work_pb2 import CHECKOUT_IN_PLACE
from shiftboss_common.errors import FailedPrecondition, InvalidArgument
from shiftboss_common.rpc.etags import check_etag
from shiftboss_common.text.masking import TOKENS_ONLY
from shiftboss_common.times import from_timestamp, to_timestamp
from shiftboss_scheduler.change import admission, follow_ups, lifecycle, projects, saving
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.decide.model import SHELL
from shiftboss_scheduler.store import events, orchestrators, runs, tasks, workspaces
from shiftboss_scheduler.store.orchestrators import Inbox
from shiftboss_scheduler.validate.fields import copy_fields
from shiftboss_scheduler.validate.model_names import display_name
from shiftboss_scheduler.validate.preflight import ValidatedTask
from shiftboss_scheduler.validate.request_keys import scoped_request_id

DEFAULT_STARTS_PER_HOUR = 20
_MOST_STARTS_PER_HOUR = 10_000
_MAX_INSTRUCTIONS_CHARACTERS = 20_000
_IN_ITS_TASK = ("agent", "model", "access", "sandbox", "directory", "origin_machine")
_CAN_START = (
    orchestrator_pb2.ORCHESTRATOR_STATE_STOPPED,
    orchestrator_pb2.ORCHESTRATOR_STATE_FAILED,
)


def present(tx: Transaction, workspace: str) -> Orchestrator:
    workspaces.get_workspace(tx.db, workspace)
    return orchestrators.get(tx.db, workspace) or Orchestrator(
        workspace=workspace,
        state=orchestrator_pb2.ORCHESTRATOR_STATE_STOPPED,
        max_starts_per_hour=DEFAULT_STARTS_PER_HOUR,
    )


def merged(before: Orchestrator, sent: Orchestrator, names: Collection[str]) -> Orchestrator:
    """Return the settings with the named ones changed, or say what is wrong with them."""
    check_etag(sent.etag, before, f"The orchestrator of {before.workspace}")
    wanted = Orchestrator()
    wanted.CopyFrom(before)
    if "agent" in names and sent.agent != before.agent:
        wanted.model = ""  # A model belongs to one agent.
    if "origin_machine" in names and sent.origin_machine != before.origin_machine:
        wanted.submitter_path = ""  # A PATH belongs to one machine.
    copy_fields(sent, wanted, set(names) - {"workspace"})
    wanted.instructions = TOKENS_ONLY.mask(wanted.instructions)
    if not wanted.HasField("max_starts_per_hour"):
        wanted.max_starts_per_hour = DEFAULT_STARTS_PER_HOUR
    if wanted.agent == SHELL:
        raise InvalidArgument("An orchestrator is a coding agent, and shell is none; choose one.")
    if not 0 <= wanted.max_starts_per_hour <= _MOST_STARTS_PER_HOUR:
        raise InvalidArgument(f"The starts an hour must be from 0 to {_MOST_STARTS_PER_HOUR:,}.")
    if len(wanted.instructions) > _MAX_INSTRUCTIONS_CHARACTERS:
        raise InvalidArgument(
            f"The instructions are over {_MAX_INSTRUCTIONS_CHARACTERS:,} characters; put them in a"
            " file, and name the file."
        )
    return wanted


def task_for(orchestrator: Orchestrator) -> Task:
    return Task(
        title=f"Orchestrator of {orchestrator.workspace}",
        prompt=f"You are the orchestrator of the Shiftboss workspace {orchestrator.workspace}.",
        workspace=orchestrator.workspace,
        submitter_path=orchestrator.submitter_path,
        priority=task_pb2.PRIORITY_URGENT,
        checkout=CHECKOUT_IN_PLACE,
        check="",
        **{name: getattr(orchestrator, name) for name in _IN_ITS_TASK},
    )


def is_repeat(tx: Transaction, request: StartOrchestratorRequest) -> bool:
    return bool(tasks.ids_for_request(tx.db, _key_of(request)))


def start(
    tx: Transaction,
    request: StartOrchestratorRequest,
    names: Collection[str],
    validated: ValidatedTask,
) -> None:
    if is_repeat(tx, request):
        return
    before = present(tx, request.id)
    _check_can_start(tx, before)
    orchestrator = merged(before, request.orchestrator, names)
    _settle(orchestrator, validated)
    # The start time is part of the token's id, which must be new even if the clock was set back.
    earliest = from_timestamp(before.start_time) + timedelta(microseconds=1)
    orchestrator.start_time.CopyFrom(to_timestamp(max(tx.now, earliest)))
    if before.task:
        _start_again(tx, before, validated)
    else:
        validated.task.orchestrator, validated.task.creator = True, ACTOR_SCHEDULER
        [orchestrator.task] = admission.create(tx, [admission.Entry(validated)], None)
    orchestrators.save(tx.db, orchestrator)
    if orchestrators.is_stopped(before):
        # Skip the events from while it was stopped, which the digest covers.
        orchestrators.save_inbox(tx.db, request.id, Inbox(events.newest_revision(tx.db)))
    if request.message:
        first = SendMessageRequest(id=orchestrator.task, text=request.message)
        follow_ups.send(tx, first, ACTOR_PERSON)
    if key := _key_of(request):
        tasks.remember_request(tx.db, key, [orchestrator.task])


def check_can_update(before: Orchestrator, wanted: Orchestrator) -> None:
    if not before.task:
        raise never_started(before.workspace)
    if wanted.agent != before.agent:
        raise FailedPrecondition(
            "An orchestrator's agent changes only at a start; stop it, and start it with the other."
        )
    if wanted.origin_machine != before.origin_machine:
        raise FailedPrecondition(
            "That directory is on another machine than the orchestrator; stop it, and start it"
            " there with --directory."
        )


def needs_preflight(names: Collection[str]) -> bool:
    return not {*_IN_ITS_TASK, "submitter_path"}.isdisjoint(names)


def update(
    tx: Transaction, sent: Orchestrator, names: Collection[str], validated: ValidatedTask | None
) -> None:
    before = present(tx, sent.workspace)
    orchestrator = merged(before, sent, names)
    check_can_update(before, orchestrator)
    if validated:
        _settle(orchestrator, validated)
        task = _refitted(tx, before.task, validated)
        saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_UPDATED)
    orchestrators.save(tx.db, orchestrator)


def never_started(workspace: str) -> FailedPrecondition:
    return FailedPrecondition(
        f"Workspace {workspace} has no orchestrator; `shiftboss orchestrator start` gives it one.",
        reason="NO_ORCHESTRATOR",
    )


def _check_can_start(tx: Transaction, before: Orchestrator) -> None:
    if before.state not in _CAN_START:
        raise FailedPrecondition(
            f"Workspace {before.workspace} has its orchestrator already; speak to it with"
            " `shiftboss orchestrator send`, or stop it first.",
            reason="ORCHESTRATOR_STARTED",
        )
    if before.task and runs.of_task(tx.db, before.task):
        raise FailedPrecondition(
            f"The orchestrator of {before.workspace} is still being stopped; try again once"
            f" `shiftboss show {before.task}` says that it has ended.",
            reason="TASK_ENDING",
        )


def _start_again(tx: Transaction, before: Orchestrator, validated: ValidatedTask) -> None:
    task = _refitted(tx, before.task, validated)
    lifecycle.forget_conversation(tx, task)
    lifecycle.revive(tx, task, "Started again, in a new conversation.")


def _settle(orchestrator: Orchestrator, validated: ValidatedTask) -> None:
    """Copy into the orchestrator the defaults that the preflight check filled in."""
    for name in _IN_ITS_TASK:
        setattr(orchestrator, name, getattr(validated.task, name))


def _refitted(tx: Transaction, id: str, validated: ValidatedTask) -> Task:
    """Return the orchestrator's task with the new settings, for the caller to save."""
    task = tasks.get(tx.db, id)
    if (task.agent, task.model) != (validated.task.agent, validated.task.model):
        task.model_display_name = display_name(validated.task.model)
    copy_fields(validated.task, task, _IN_ITS_TASK)
    task.project = projects.open_project(
        tx, task.origin_machine, task.directory, validated.findings
    ).id
    tasks.save_inputs(tx.db, id, tasks.split_inputs(validated.task))
    return task


def _key_of(request: StartOrchestratorRequest) -> str | None:
    return scoped_request_id(request.request_id, f"start {request.id}")
