"""Adds a source, and queues the task of an issue that a person names."""

import re
import uuid

from shiftboss.scheduler.v1.scheduler_pb2 import BatchCreateTasksRequest, BatchEntry
from shiftboss.scheduler.v1.source_pb2 import CreateIssueTaskRequest, CreateSourceRequest, Source
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss.scheduler.v1.work_pb2 import CHECKOUT_WORKTREE
from shiftboss.scheduler.v1.workspaces_pb2 import OpenProjectRequest, Project
from shiftboss_common.contracts.task_secrets import mask_inputs, masker_of
from shiftboss_common.errors import (
    AlreadyExists,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    ResourceExhausted,
)
from shiftboss_common.rpc.update_masks import output_only
from shiftboss_common.times import to_timestamp
from shiftboss_scheduler.change import admission, projects
from shiftboss_scheduler.change.callers import current_actor
from shiftboss_scheduler.change.idempotency import Once
from shiftboss_scheduler.change.passes import described
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.forges import remotes
from shiftboss_scheduler.forges.contract import Forge, ForgeError
from shiftboss_scheduler.forges.registry import Forges
from shiftboss_scheduler.operations.intake import Intake
from shiftboss_scheduler.sources.issues import prompts, tracking
from shiftboss_scheduler.store import issues, sources, tasks
from shiftboss_scheduler.validate import issue_tasks
from shiftboss_scheduler.validate.preflight import Preflight
from shiftboss_scheduler.validate.request_keys import scoped_request_id

MAX_SOURCES = 100
_MAX_LABEL_CHARACTERS = 100
_NUMBER = re.compile(r"#?([1-9][0-9]{0,8})")


class IssueIntake:
    def __init__(self, dispatcher: Dispatcher, forges: Forges) -> None:
        self._dispatcher = dispatcher
        self._forges = forges

    async def create_task(self, request: CreateIssueTaskRequest) -> Task:
        dispatcher, dry_run = self._dispatcher, request.validate_only
        request_id = scoped_request_id(request.request_id, "issue")
        if earlier := await dispatcher.read(lambda tx: tasks.ids_for_request(tx.db, request_id)):
            return await dispatcher.read(lambda tx: described(tx, earlier[0]))
        number, named_url = _parse_issue(request.issue)
        options = issue_tasks.confined(request.task)
        project = await self._project_of(options)
        forge = await self._forges.of_project(project)
        source = Source(project=project.id, repository_url=forge.repository.url)
        if named_url and named_url.lower() != source.repository_url.lower():
            raise InvalidArgument(
                f"That issue is not in {source.repository_url}, which has the project's issues; run"
                " this in a clone of its repository, or name one with --directory.",
                reason="OTHER_REPOSITORY",
            )
        url = prompts.url_of(source.repository_url, number)
        try:
            issue = await forge.issue(number)
        except ForgeError as error:
            raise FailedPrecondition(f"Issue {number}: {error}", reason=error.reason) from None
        if not issue.is_open:
            raise FailedPrecondition(f"{url} is closed; reopen it first.", reason="ISSUE_CLOSED")
        trusted, others = await prompts.by_writers(forge, await forge.comments(number))
        task = await prompts.task_for(forge, issue, trusted, options)
        has_status, key = await _is_users_own(forge), uuid.uuid4().hex
        entries = await self._validated(task)
        for entry in entries:
            entry.validated.task.creator = current_actor()
            entry.validated.task.trigger.issue_url = url
            # A forge may tell who can push only to those who can.
            entry.validated.task.trigger.unverified_comment_count = 0 if has_status else others

        def admit(tx: Transaction) -> str:
            ids = admission.create(tx, entries, request_id)
            tracking.link(tx, ids, issue=issue, source=source, key=key, has_status=has_status)
            return ids[0]

        created = await dispatcher.change_then(admit, described, dry_run=dry_run)
        if dry_run:
            mask_inputs(task, masker_of(task))
            created.prompt, created.prompt_truncated = task.prompt, False
        return created

    async def create_source(self, request: CreateSourceRequest) -> Source:
        label = request.source.label
        call = Once(scoped_request_id(request.request_id, "add source"))
        if not (0 < len(label) <= _MAX_LABEL_CHARACTERS and label == " ".join(label.split())):
            raise InvalidArgument(
                f"A label is 1 to {_MAX_LABEL_CHARACTERS} characters on one line, with no space at"
                " either end; write it as the forge does."
            )
        project, options = await self._options_for_source(request.source.task)
        forge = await self._forges.of_project(project)
        labelled = {issue.number for issue in await forge.labelled_issues(label)}
        url = forge.repository.url
        source = Source(label=label, task=options, project=project.id, repository_url=url)

        def add(tx: Transaction) -> Source:
            repository = sources.repository_key(url)
            for other in sources.of_repository(tx.db, repository):
                if other.label == label and call.is_done(tx):
                    return other
                if other.label == label:
                    raise AlreadyExists(
                        f"Source {other.id} already takes that label of {url}; to change its"
                        f" options, first run `shiftboss source rm {other.id}`."
                    )
            if call.is_done(tx):
                raise NotFound(
                    "The source that this request_id added is removed, or has another label or"
                    " repository; give a new request_id."
                )
            if len(sources.all_sources(tx.db)) >= MAX_SOURCES:
                raise ResourceExhausted(f"There are {MAX_SOURCES} sources, the most; remove one.")
            source.create_time.CopyFrom(to_timestamp(tx.now))
            if not request.validate_only:
                call.do(tx, lambda tx: setattr(source, "id", sources.add(tx.db, source)))
            return source

        def with_backlog(tx: Transaction, added: Source) -> Source:
            known = issues.numbers_in(tx.db, sources.repository_key(url))
            added.backlog_count = len(labelled - known)
            return added

        return await self._dispatcher.change_then(add, with_backlog)

    async def _options_for_source(self, sent: Task) -> tuple[Project, Task]:
        """Check the options by a dry run, and fix the defaults that must not drift."""
        options = issue_tasks.confined(sent)
        options.DiscardUnknownFields()
        for name in (*output_only(Task.DESCRIPTOR), "etag"):
            options.ClearField(name)  # type: ignore[arg-type]
        issue_tasks.check_for_source(options)
        options.checkout = CHECKOUT_WORKTREE
        project = await self._project_of(options)
        trial = Task.FromString(options.SerializeToString())
        trial.prompt = "An issue."
        entries = await self._validated(trial)
        queued = await self._dispatcher.change_then(
            lambda tx: admission.create(tx, entries, None),
            lambda tx, ids: tasks.get(tx.db, ids[0]),
            dry_run=True,
        )
        # The default base is the branch that is checked out, which changes as the user works.
        options.base, options.directory = queued.base, queued.directory
        options.origin_machine = queued.origin_machine
        return project, options

    async def _project_of(self, options: Task) -> Project:
        request = OpenProjectRequest(directory=options.directory, machine=options.origin_machine)
        machine, findings = await Preflight(self._dispatcher.fleet).project(request)
        if not findings.repository:
            raise InvalidArgument(
                f"{findings.directory} is in no git repository, so it has no issues; run this in a"
                " clone, or name one with --directory.",
                reason="NO_REPOSITORY",
            )
        return await self._dispatcher.change(
            lambda tx: projects.open_project(tx, machine, findings.directory, findings)
        )

    async def _validated(self, task: Task) -> list[admission.Entry]:
        batch = BatchCreateTasksRequest(entries=[BatchEntry(task=task)])
        with issue_tasks.insisting_on_sandbox():
            return await Intake(self._dispatcher).validate_batch(batch)


def _parse_issue(given: str) -> tuple[int, str]:
    """Return an issue's number, and the URL of its repository if that was given."""
    if found := _NUMBER.fullmatch(given):
        return int(found[1]), ""
    if "://" in given and (page := remotes.parse_page(given)).kind == "issues":
        return page.number, page.repository.url
    raise InvalidArgument(
        "That names no issue; give its number, or its URL, like"
        " https://github.com/OWNER/NAME/issues/12."
    )


async def _is_users_own(forge: Forge) -> bool:
    """Status comments would be noise on the issues of a project that the user only forks."""
    return await forge.can_write(await forge.own_login())
