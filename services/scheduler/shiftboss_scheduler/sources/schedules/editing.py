"""Adds, reads, changes and removes schedules."""

import re
from collections.abc import Awaitable, Callable, Collection
from datetime import datetime

from google.protobuf.field_mask_pb2 import FieldMask

from shiftboss.scheduler.v1 import schedules_pb2 as pb
from shiftboss.scheduler.v1.scheduler_pb2 import BatchCreateTasksRequest
from shiftboss.scheduler.v1.schedules_pb2 import Schedule
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss.scheduler.v1.templates_pb2 import TemplateUse
from shiftboss_common.contracts.schedules import local_zone
from shiftboss_common.errors import AlreadyExists, InvalidArgument, ResourceExhausted
from shiftboss_common.rpc import requests
from shiftboss_common.rpc.etags import check_etag, etag_of, with_etag
from shiftboss_common.rpc.update_masks import masked_fields
from shiftboss_common.times import to_timestamp
from shiftboss_scheduler.change import admission, attached_files
from shiftboss_scheduler.change.idempotency import Once, once
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.operations.intake import Intake
from shiftboss_scheduler.sources.schedules import inputs, outcomes, timing
from shiftboss_scheduler.sources.schedules.queueing import findings_of
from shiftboss_scheduler.store import files, schedules
from shiftboss_scheduler.validate.fields import copy_fields
from shiftboss_scheduler.validate.request_keys import scoped_request_id

_MAX_SCHEDULES = 10_000
_PAGE_SIZE = 100
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
_TIMING = {"cron", "every", "zone"}
_SETTINGS = {*_TIMING, "at", "until", "overlap"}
_OF_TASKS = ("title", "task_count", "default_bases")

Render = Callable[[TemplateUse], Awaitable[Task]]


class Schedules:
    def __init__(self, dispatcher: Dispatcher, render: Render) -> None:
        self._dispatcher = dispatcher
        self._render = render

    async def create(self, request: pb.CreateScheduleRequest) -> Schedule:
        id = request.schedule.id
        call = Once(scoped_request_id(request.request_id, f"add schedule {id}"))
        if not _NAME.fullmatch(id):
            raise InvalidArgument(
                "A schedule's name is up to 64 letters, digits, dots, dashes and underscores, and"
                " starts with a letter or a digit, such as nightly-deps."
            )
        if await self._dispatcher.read(call.is_done):
            return await self.get(id)
        now = self._dispatcher.clock.now()
        schedule = Schedule(id=id, create_time=to_timestamp(now))
        _apply(schedule, request.schedule, _SETTINGS, now)
        if request.schedule.HasField("template"):
            await self._expand_template(request.schedule)
        batch = inputs.checked(request.schedule.tasks)
        await self._check_tasks(schedule, batch)

        def add(tx: Transaction) -> None:
            if schedules.find(tx.db, id):
                raise AlreadyExists(
                    f"There is a schedule {id} already; change it with `shiftboss schedule edit"
                    f" {id}`, or choose another name."
                )
            if schedules.count(tx.db) >= _MAX_SCHEDULES:
                raise ResourceExhausted(f"There are {_MAX_SCHEDULES:,} schedules; remove one.")
            schedules.save(tx.db, schedule)
            attached_files.save_in_schedule(tx, id, batch)
            tx.schedules_changed = True

        return await self._dispatcher.change_then(
            lambda tx: call.do(tx, add), lambda tx, _: _whole(tx, id), dry_run=request.validate_only
        )

    async def get(self, id: str) -> Schedule:
        return await self._dispatcher.read(lambda tx: _whole(tx, id))

    async def page(self, request: pb.ListSchedulesRequest) -> pb.ListSchedulesResponse:
        size = requests.page_size(request.page_size, most=_PAGE_SIZE)
        (after,) = requests.read_page_token(request.page_token, [str]) or [""]

        def read(tx: Transaction) -> pb.ListSchedulesResponse:
            found = schedules.page(tx.db, after, size + 1)
            return pb.ListSchedulesResponse(
                schedules=[_explained(tx, schedule) for schedule in found[:size]],
                next_page_token=requests.write_page_token([found[-2].id]) if found[size:] else "",
            )

        return await self._dispatcher.read(read)

    async def update(self, request: pb.UpdateScheduleRequest) -> Schedule:
        sent, id = request.schedule, request.schedule.id
        paths = _paths(sent, request.update_mask)
        if "template" in paths and sent.HasField("template"):
            await self._expand_template(sent)
            paths.add("tasks")
        paths.discard("template")
        seen, stored = await self._dispatcher.read(
            lambda tx: (schedules.get(tx.db, id), schedules.inputs(tx.db, id))
        )
        batch = inputs.edited(stored, sent.tasks, paths) if paths - _SETTINGS else stored
        if batch is not stored:
            await self._check_tasks(seen, batch)

        def edit(tx: Transaction, schedule: Schedule) -> None:
            check_etag(sent.etag, schedule, f"Schedule {id}")
            if batch is not stored:
                check_etag(etag_of(seen), schedule, f"Schedule {id}")
                copy_fields(seen, schedule, _OF_TASKS)
                attached_files.save_in_schedule(tx, id, batch)
            _apply(schedule, sent, paths & _SETTINGS, tx.now)
            schedule.edit_count += 1

        return await self._change(id, edit)

    async def delete(self, id: str) -> None:
        def remove(tx: Transaction) -> None:
            schedules.remove(tx.db, schedules.get(tx.db, id).id)
            files.use_in_schedule(tx.db, id, [])
            tx.schedules_changed = True

        await self._dispatcher.change(once(remove))

    async def pause(self, id: str) -> Schedule:
        def pause(_tx: Transaction, schedule: Schedule) -> None:
            outcomes.pause(schedule, schedule.pause_reason or "It was paused on request.")

        return await self._change(id, pause)

    async def resume(self, id: str) -> Schedule:
        def resume(tx: Transaction, schedule: Schedule) -> None:
            if schedule.pause_reason:
                schedule.pause_reason, schedule.failure_count = "", 0
                schedule.next_time.CopyFrom(to_timestamp(timing.next_after(schedule, tx.now)))

        return await self._change(id, resume)

    async def _change(self, id: str, change: Callable[[Transaction, Schedule], None]) -> Schedule:
        def work(tx: Transaction) -> None:
            schedule = schedules.get(tx.db, id)
            outcomes.settle(tx, schedule)  # Saving takes back the wake-up that would have done it.
            change(tx, schedule)
            schedules.save(tx.db, schedule)
            tx.schedules_changed = True

        return await self._dispatcher.change_then(once(work), lambda tx, _: _whole(tx, id))

    async def _expand_template(self, sent: Schedule) -> None:
        if sent.tasks.ByteSize():
            raise InvalidArgument("Give either tasks or template; its `task` takes the options.")
        task = await self._render(sent.template)
        sent.tasks.entries.add().task.prompt, task.prompt = task.prompt, ""
        sent.tasks.defaults.CopyFrom(task)

    async def _check_tasks(self, schedule: Schedule, batch: BatchCreateTasksRequest) -> None:
        """Put the tasks through a dry run of the intake, and note in `schedule` what it found."""
        entries = await Intake(self._dispatcher).validate_batch(batch)
        before = dict(schedule.default_bases)
        schedule.ClearField("default_bases")
        for findings in findings_of(entries):
            directory = findings.project_directory
            if findings.current_branch and not findings.project_base:
                schedule.default_bases[directory] = before.get(directory, findings.current_branch)
        schedule.title = inputs.masker_of(batch).mask(entries[0].validated.task.title)
        schedule.task_count = len(entries)
        await self._dispatcher.change_then(
            lambda tx: admission.create(tx, entries, None), lambda _tx, _ids: None, dry_run=True
        )


def _paths(sent: Schedule, mask: FieldMask) -> set[str]:
    parts = {p for p in mask.paths if p == inputs.ENTRIES or p.startswith(inputs.DEFAULTS)}
    rest = [path for path in mask.paths if path not in parts]
    return parts | set(masked_fields(sent, FieldMask(paths=rest)) if rest or not parts else ())


def _apply(schedule: Schedule, sent: Schedule, names: Collection[str], now: datetime) -> None:
    """Copy these settings into a schedule, check them, and work out its next time."""

    def rhythm() -> tuple[str, int]:
        return schedule.cron, schedule.every.seconds

    before, zone = rhythm(), schedule.zone
    if ("cron" in names and sent.cron) or ("every" in names and sent.HasField("every")):
        schedule.ClearField("cron")
        schedule.ClearField("every")
    copy_fields(sent, schedule, names)
    schedule.cron = " ".join(schedule.cron.split())
    schedule.zone = schedule.zone.strip() or local_zone()
    if rhythm() != before:
        schedule.start_time.CopyFrom(to_timestamp(now.replace(microsecond=0)))
    timing.check(schedule, now)
    if (rhythm(), schedule.zone) != (before, zone) and not schedule.pause_reason:
        schedule.next_time.CopyFrom(to_timestamp(timing.next_after(schedule, now)))
        schedule.wait_reason = ""


def _whole(tx: Transaction, id: str) -> Schedule:
    schedule = _explained(tx, schedules.get(tx.db, id))
    schedule.tasks.CopyFrom(inputs.shown(schedules.inputs(tx.db, id)))
    return schedule


def _explained(tx: Transaction, schedule: Schedule) -> Schedule:
    if schedule.pause_reason:
        return with_etag(schedule)
    if tx.policy.restored:
        schedule.wait_reason = "It is held in this restored home, until `shiftboss resume --all`."
    elif why := outcomes.obstacle(tx, schedule, overlap=schedule.overlap):
        schedule.wait_reason = f"{why} No other starts until that changes."
    return with_etag(schedule)
