from dataclasses import replace
from functools import partial
from typing import Any

import click
from google.protobuf.field_mask_pb2 import FieldMask

from shiftboss.scheduler.v1 import schedules_pb2 as pb
from shiftboss.scheduler.v1.scheduler_pb2 import BatchCreateTasksRequest
from shiftboss.scheduler.v1.schedules_pb2 import Schedule
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.actions.attached_files import Uploads
from shiftboss_cli.actions.submission import batch_request
from shiftboss_cli.actions.templates import template_use
from shiftboss_cli.args.options import (
    TEXT,
    F,
    command_group,
    pass_client,
    read_flag,
    subcommand,
    wants_json,
)
from shiftboss_cli.args.task_files.reading import Entry, TaskFile, read_task_file
from shiftboss_cli.args.task_options import (
    fields_of,
    only_prompt,
    prompt_of,
    prompt_or_template,
    task_options,
)
from shiftboss_cli.render.output import print_json, remark
from shiftboss_cli.render.schedules import print_schedule, print_schedules
from shiftboss_client import Client
from shiftboss_client.origins import origin_fields
from shiftboss_client.paging import pages
from shiftboss_common.contracts import values
from shiftboss_common.contracts.schedules import describe_time, local_zone
from shiftboss_common.contracts.task_options import (
    DESKTOP_FIELDS,
    OPTIONS,
    Fields,
    check_skills,
    desktop_fields,
    nested,
)
from shiftboss_common.text.plain import listing
from shiftboss_common.text.units import parse_duration

_NOT_A_TASKS = ("at", "until", "continue")
_SETTINGS = ("cron", "every", "zone", "at", "until", "overlap")
_CLEARABLE = {key: one.field for key, one in OPTIONS.items() if key not in _NOT_A_TASKS}
_CLEARABLE |= {name: name for name in ("at", "until", "overlap")}
_name = click.argument("name", type=TEXT)


def _schedule_options(function: F) -> F:
    option = partial(click.option, type=TEXT)
    for add_option in reversed(
        (
            _name,
            prompt_or_template,
            option("--cron", metavar="LINE", help='When it is due, such as "0 2 * * 1-5".'),
            option("--every", metavar="DURATION", help="Or how often, such as 6h or 1d."),
            option("--zone", metavar="NAME", help="Such as Europe/Berlin. Default: your own."),
            option("--at", metavar="TIME", help="Hold each time's tasks until 22:30, +2h, ..."),
            option("--until", metavar="TIME", help="Do not start them after 07:00, +4h, ..."),
            click.option(
                "--overlap",
                is_flag=True,
                default=None,
                help="Queue them even while the last are unfinished or await review.",
            ),
            click.option(
                *("--from", "path"),
                type=click.Path(allow_dash=True, readable=False),
                metavar="FILE",
                help="Queue this file's tasks, as it has them today.",
            ),
            partial(task_options, without=_NOT_A_TASKS),
        )
    ):
        function = add_option(function)
    return function


@subcommand(
    "add",
    'shiftboss schedule add deps --cron "0 2 * * 1-5" -a codex --merge --accept dependencies \\',
    '  "update the dependencies, and mend what breaks"',
    'shiftboss schedule add soak --every 6h -a shell --worktree "make soak"',
)
@_schedule_options
@click.option("--dry-run", is_flag=True, help="Check it and show it; add nothing.")
@pass_client
def add(
    client: Client,
    /,
    name: str,
    words: tuple[str, ...],
    template: str | None,
    path: str | None,
    dry_run: bool,
    **flags: Any,
) -> None:
    """Add a schedule. It takes what `shiftboss run` takes."""
    settings = _settings(flags)
    if ("cron" in settings) == ("every" in settings):
        raise click.UsageError('Give either --cron "0 2 * * 1-5" or --every 6h.')
    settings["zone"] = settings.get("zone") or local_zone()
    schedule = Schedule(
        id=name, **settings, **_work(client, words, template, path, fields_of(flags), {})
    )
    request = pb.CreateScheduleRequest(schedule=schedule, validate_only=dry_run)
    schedule = client.schedules.CreateSchedule(request)
    if dry_run and not wants_json():
        print_schedule(schedule)
        remark("Nothing was added.")
        return
    _report(schedule, "Added")
    if (bases := sorted(set(schedule.default_bases.values()))) and not schedule.tasks.defaults.base:
        remark(f"Its work starts from {listing(bases)}, whatever you check out later.")


@subcommand(
    "edit",
    'shiftboss schedule edit deps --cron "0 3 * * *" --model gpt-5',
    "shiftboss schedule edit deps --clear merge,until",
)
@_schedule_options
@click.option(
    "--clear", type=TEXT, multiple=True, metavar="FLAG,...", help="Take back what these flags set."
)
@pass_client
def edit(
    client: Client,
    /,
    name: str,
    words: tuple[str, ...],
    template: str | None,
    path: str | None,
    clear: tuple[str, ...],
    **flags: Any,
) -> None:
    """Change a schedule.

    Only what you name changes, and a list, such as --env, is replaced whole. --from and --template
    replace the tasks together with their options.
    """
    settings, fields = _settings(flags), fields_of(flags)
    for field in read_flag("--clear", _cleared, clear):
        (settings if field in _SETTINGS else fields).setdefault(field, None)
    if path is None and template is None:
        tasks, paths = _partial_tasks(client, only_prompt(words, None, None), fields)
        work: Fields = {"tasks": tasks}
    else:
        stored = client.schedules.GetSchedule(pb.GetScheduleRequest(id=name)).tasks.defaults
        place = {} if "directory" in fields else {"directory": stored.directory}
        paths = list(work := _work(client, words, template, path, fields, place))
        task = work["tasks"].defaults if "tasks" in work else work["template"].task
        is_kept = place and task.directory == stored.directory
        if is_kept and task.origin_machine != stored.origin_machine:
            task.origin_machine, task.submitter_path = stored.origin_machine, ""
    if not (settings or paths):
        raise click.UsageError("Say what to change, such as a PROMPT, --cron or --clear merge.")
    request = pb.UpdateScheduleRequest(
        schedule=Schedule(id=name, **settings, **work),
        update_mask=FieldMask(paths=[*settings, *paths]),
    )
    _report(client.schedules.UpdateSchedule(request), "Changed")


@subcommand("list", "shiftboss schedule list")
@pass_client
def list_schedules(client: Client) -> None:
    """List the schedules, with their next times and their last outcomes, the newest first."""
    found = pages(client.schedules.ListSchedules, pb.ListSchedulesRequest())
    schedules = [schedule for page in found for schedule in page.schedules]
    if wants_json():
        print_json(pb.ListSchedulesResponse(schedules=schedules))
    elif schedules:
        print_schedules(schedules)
    else:
        remark("There are no schedules. Add one with `shiftboss schedule add`.")


@subcommand("show", "shiftboss schedule show deps")
@_name
@pass_client
def show(client: Client, name: str) -> None:
    """Show all about one schedule."""
    schedule = client.schedules.GetSchedule(pb.GetScheduleRequest(id=name))
    (print_json if wants_json() else print_schedule)(schedule)


@subcommand("run", "shiftboss schedule run deps")
@_name
@click.option("--overlap", is_flag=True, help="Even if the last are unfinished or await review.")
@pass_client
def run(client: Client, name: str, overlap: bool) -> None:
    """Queue a schedule's tasks now, and print their ids."""
    response = client.schedules.RunSchedule(pb.RunScheduleRequest(id=name, overlap=overlap))
    if wants_json():
        print_json(response)
    else:
        click.echo("\n".join(response.tasks))


@subcommand("pause", "shiftboss schedule pause deps")
@_name
@pass_client
def pause(client: Client, name: str) -> None:
    """Keep a schedule from queueing tasks."""
    _report(client.schedules.PauseSchedule(pb.PauseScheduleRequest(id=name)), "Paused")


@subcommand("resume", "shiftboss schedule resume deps")
@_name
@pass_client
def resume(client: Client, name: str) -> None:
    """Let a paused schedule go on from its next time."""
    _report(client.schedules.ResumeSchedule(pb.ResumeScheduleRequest(id=name)), "Resumed")


@subcommand("rm", "shiftboss schedule rm deps")
@_name
@pass_client
def remove(client: Client, name: str) -> None:
    """Remove a schedule. The tasks that it has queued stay."""
    response = client.schedules.DeleteSchedule(pb.DeleteScheduleRequest(id=name))
    if wants_json():
        print_json(response)
    else:
        remark(f"Removed schedule {name}.")


command = command_group(
    "schedule",
    "Queue the same tasks again and again, at set times.",
    *(add, list_schedules, show, edit, run, pause, resume, remove),
    default=list_schedules,
)


def _settings(flags: dict[str, Any]) -> Fields:
    """Take the schedule's own flags out of `flags`, and return those that were given."""
    given = {name: value for name in _SETTINGS if (value := flags.pop(name)) is not None}
    for name in given.keys() - {"overlap"}:
        given[name] = read_flag(f"--{name}", _text, given[name])
    if "every" in given:
        given["every"] = read_flag("--every", parse_duration, given["every"])
    return given


def _text(given: str) -> str:
    if not given.strip():
        raise ValueError("it is empty; give a value, or leave it out")
    return given.strip()


def _cleared(given: tuple[str, ...]) -> list[str]:
    keys = [key.lstrip("-").replace("_", "-") for key in values.names(given)] if given else []
    return [values.choice(key, _CLEARABLE, "something to clear") for key in keys]


def _work(
    client: Client,
    words: tuple[str, ...],
    template: str | None,
    path: str | None,
    fields: Fields,
    place: Fields,
) -> Fields:
    """Return the schedule's `tasks`, or its `template`. `place` has their default directory."""
    prompt = only_prompt(words, template, path)
    # The schedule outlives a task that adds it, so that task is not the parent.
    if template is not None:
        check_skills(fields)
        return {
            "template": template_use(
                client, template, words, {"parent_task": None} | place | fields
            )
        }
    if path and prompt is None:
        file = read_task_file(path, commands=fields.get("agent") == "shell")
    elif prompt is not None and path is None:
        file = TaskFile([Entry({"prompt": prompt_of(prompt)})])
    else:
        raise click.UsageError("Give one of a PROMPT, --from FILE and --template NAME.")
    if any("continuation" in entry.fields for entry in file.entries):
        raise click.UsageError("A schedule's tasks begin afresh each time; leave `continue` out.")
    for note in file.notes:
        remark(note)
    file = replace(file, defaults=place | file.defaults)
    parent = {"parent_task": file.defaults.get("parent_task")}
    return {"tasks": batch_request(client, file, parent | fields, dry_run=False)}


def _partial_tasks(
    client: Client, prompt: str | None, fields: Fields
) -> tuple[BatchCreateTasksRequest, list[str]]:
    """Return the parts of a schedule's tasks that an edit gives, and their paths."""
    check_skills(fields)
    if prompt is not None:
        fields = fields | {"prompt": prompt_of(prompt)}
    fields = Uploads(client).in_fields(fields)
    if "directory" in fields:
        fields = fields | origin_fields(client, fields.get("directory"))
    if "agent" in fields:
        fields = {"fallback_agents": []} | fields
    desktop = desktop_fields({name: fields[name] for name in DESKTOP_FIELDS if name in fields})
    names = [name for name in fields if name not in DESKTOP_FIELDS]
    names += [f"desktop_options.{name}" for name in desktop]
    tasks = BatchCreateTasksRequest(defaults=Task(**nested(fields)))
    paths = [f"tasks.defaults.{name}" for name in names]
    return tasks, paths


def _report(schedule: Schedule, done: str) -> None:
    if wants_json():
        print_json(schedule)
        return
    then = f"`shiftboss schedule resume {schedule.id}` lets it go on."
    if not schedule.pause_reason:
        time = describe_time(schedule, schedule.next_time)
        then = f"It is next due on {time}. {schedule.wait_reason}".strip()
    remark(f"{done} schedule {schedule.id}. {then}")
