"""Validates a change of a task's options, with a preflight check on the runner."""

from collections.abc import Collection

from shiftboss.scheduler.v1.task_pb2 import DesktopOptions, Task
from shiftboss.scheduler.v1.work_pb2 import CHECKOUT_IN_PLACE, CHECKOUT_WORKTREE
from shiftboss_common.contracts.task_defaults import asks_for_branch
from shiftboss_common.contracts.task_models import AGENTS_MODELS
from shiftboss_common.errors import InvalidArgument
from shiftboss_scheduler.change import checkouts, editable, editing
from shiftboss_scheduler.change.editing import Edit
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.decide.model import SHELL
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.store import tasks, workspaces
from shiftboss_scheduler.validate import issue_tasks, task_fields
from shiftboss_scheduler.validate.accounts import are_alike
from shiftboss_scheduler.validate.fields import copy_fields
from shiftboss_scheduler.validate.preflight import Preflight, ValidatedTask


class Edits:
    """The edits of one request, which share their preflight checks."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._preflight = Preflight(dispatcher.fleet)

    async def validate(
        self, id: str, given: Task, masked: Collection[str], *, for_next_run: bool = False
    ) -> Edit:
        names, sent = set(masked) - {"column"}, Task()
        copy_fields(given, sent, names)
        if for_next_run and "agent" in names:  # The task stops using the accounts of its old list.
            names.add("fallback_agents")

        def merged(tx: Transaction) -> Task:
            before = tasks.get(tx.db, id)
            task = editing.pending(tx, before) if for_next_run else tasks.with_inputs(tx.db, before)
            if "column" in masked and given.column not in (0, task.column):
                raise InvalidArgument(
                    "An option cannot move a card; use UpdateCard, or `shiftboss board move`."
                )
            if for_next_run:
                _keep_what_is_not_new(task, sent, names)
            if "agent" in names and sent.agent != task.agent and (for_next_run or task.run_count):
                _leave_agent(tx, task, sent, names)
            _follow_defaults(task, sent, names)
            editable.check(tx, before, sent, names, for_next_run=for_next_run)
            _merge(tx, task, sent, names)
            if task.trigger.issue_url:
                issue_tasks.check_confined(task)
            chosen = task.sandbox
            editing.keep_sandbox(tx, before, task, names)
            names.update(["sandbox"] * (task.sandbox != chosen))
            return task

        task = await self._dispatcher.read(merged)
        if names <= editable.ALWAYS_EDITABLE:
            # These edits must work even if the directory is gone.
            validated = ValidatedTask(task_fields.validated_copy(task), None)
        elif task.trigger.issue_url:
            with issue_tasks.insisting_on_sandbox():
                validated = await self._preflight.task(task)
        else:
            validated = await self._preflight.task(task)
        if names & {"desktop", "desktop_options"}:
            names |= {"desktop", "desktop_options"}
        if "agent" in names:
            names |= {"access", "fallback_agents"}  # Validation resolves these for the new agent.
        if "follow" in names:
            names.add("open_pull_request")
        return Edit(
            validated, names | {*task.pending_options} if for_next_run else names, for_next_run
        )


def _keep_what_is_not_new(task: Task, sent: Task, names: set[str]) -> None:
    """Add to the task's variables, files and desktop, and leave out what it has already.

    An option that changes nothing is no reason to refuse, or to end a run.
    """
    if sent.env:
        sent.env.update({name: value for name, value in task.env.items() if name not in sent.env})
    if sent.attached_files:
        sent.attached_files.extend(task.attached_files)
    if sent.HasField("desktop_options"):
        earlier = {field.name: value for field, value in task.desktop_options.ListFields()}
        given = {field.name: value for field, value in sent.desktop_options.ListFields()}
        sent.desktop_options.CopyFrom(DesktopOptions(**earlier | given))
    for name in (names - {"plan_only"}) if sent.plan_only else set(names):
        old, new = Task(), Task()
        copy_fields(task, old, [name])
        copy_fields(sent, new, [name])
        # A model that is named stays, even if the agent changes.
        if old == new and not ("agent" in names and name in (*AGENTS_MODELS, "effort")):
            names.discard(name)


def _leave_agent(tx: Transaction, task: Task, sent: Task, names: set[str]) -> None:
    """Add to an edit the fields that only the task's present agent understands."""
    if not are_alike(tx.machines, task.agent, sent.agent, *sent.fallback_agents):
        names.update(name for name in (*AGENTS_MODELS, "effort") if getattr(task, name))
    task.ClearField("continuation")


def _follow_defaults(task: Task, sent: Task, names: set[str]) -> None:
    """Add to an edit of `task` the fields whose defaults depend on what the edit changes."""
    if "prompt" in names and task_fields.has_default_title(task):
        names.add("title")
    if "reviewer" in names and task.review_model and task.reviewer not in ("", sent.reviewer):
        names.add("review_model")
    if asks_for_branch(sent) and task.checkout != CHECKOUT_WORKTREE:
        names.add("checkout")


def _merge(tx: Transaction, task: Task, sent: Task, names: Collection[str]) -> None:
    if task.agent == SHELL:
        # A shell task's full access is implicit, and must not carry over to an agent.
        task.ClearField("access")
    if not task.HasField("changes"):
        moved = "directory" in names and sent.directory != task.directory
        agent = sent.agent if "agent" in names else task.agent
        project = workspaces.get_project(tx.db, task.project)
        checkouts.unsettle(task, project, moved=moved, new_agent=agent)
        if "checkout" in names and sent.checkout == CHECKOUT_IN_PLACE:
            task.base = task.branch = ""
    if "desktop" in names and not sent.desktop:
        task.ClearField("desktop_options")
    copy_fields(sent, task, names)
