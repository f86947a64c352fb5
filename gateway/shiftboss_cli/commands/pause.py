from datetime import UTC, datetime, timedelta
from typing import Any

import click

from shiftboss.scheduler.v1 import pause_pb2
from shiftboss.scheduler.v1.scheduler_pb2 import TASK_ACTION_PAUSE, PauseTaskRequest
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.actions.selection import Verb, apply, batch_control, selection_options
from shiftboss_cli.args.options import TEXT, pass_client, read_flag, subcommand
from shiftboss_cli.render.approvals import asks
from shiftboss_cli.render.merges import note_on_check
from shiftboss_cli.render.tasks import describe_status, pause_end
from shiftboss_client import Client
from shiftboss_common.contracts.task_states import UNDER_WAY
from shiftboss_common.text.units import parse_duration
from shiftboss_common.text.when import parse_time

_LONGEST = timedelta(days=60)


@subcommand(
    "pause",
    'shiftboss pause 3 --for 2h --reason "waiting for the new schema"',
    "shiftboss pause --all --now --for tomorrow",
)
@click.option("--for", "length", metavar="DURATION", help="Up to 60 days, or tomorrow (09:00).")
@click.option("--until", metavar="TIME", help="Such as 18:00, 7am or tomorrow 07:00.")
@click.option("--now", is_flag=True, help="Interrupt an agent in the middle of its turn.")
@click.option("--reason", type=TEXT, default="", help="Why, for whoever finds it paused.")
@selection_options
@pass_client
def command(
    client: Client,
    /,
    length: str | None,
    until: str | None,
    now: bool,
    reason: str,
    **selection: Any,
) -> None:
    """Pause tasks, for a while or until they are resumed.

    An agent finishes its turn first, and later goes on in the same conversation. A command is
    frozen. Either frees its slot.

    Pausing a task again changes its pause. --all and the filters leave alone what a person has
    paused, unless you give --state paused.
    """
    if length is not None and until is not None:
        raise click.UsageError("Give --for or --until, but not both.")
    end: dict[str, Any] = {}
    if length is not None:
        end = read_flag("--for", _for, length)
    elif until is not None:
        end = read_flag("--until", _until, until)

    pause = batch_control(client, pause=PauseTaskRequest(now=now, reason=reason, **end))
    apply(client, Verb("pause", TASK_ACTION_PAUSE, pause, _describe_result), **selection)


def _for(text: str) -> dict[str, Any]:
    if text.strip().lower() == "tomorrow":
        return _until(text)
    _check_length(duration := parse_duration(text))
    return {"duration": duration}


def _until(text: str) -> dict[str, Any]:
    now = datetime.now(UTC)
    _check_length((end := parse_time(text, now)) - now)
    return {"until": end}


def _check_length(length: timedelta) -> None:
    if not timedelta(0) < length <= _LONGEST:
        raise ValueError(
            f"a pause lasts more than no time and at most {_LONGEST.days} days;"
            " leave this out to pause until resumed"
        )


def _describe_result(before: Task, task: Task) -> str:
    return _outcome(before, task) + note_on_check(task, "which cannot land before it ends")


def _outcome(before: Task, task: Task) -> str:
    name, end, shell = f"Task {task.id}", pause_end(task.pause), task.agent == "shell"
    if not task.HasField("pause"):
        return f"{name} {describe_status(task)}, so it is not paused."
    paused = task.pause.state == pause_pb2.PAUSE_STATE_PAUSED
    if _terms(before.pause) == _terms(task.pause):
        return f"{name} is already {'paused' if paused else 'pausing'} {end}; nothing changed."
    if paused and shell and before.state in UNDER_WAY:
        return f"{name} is frozen {end}; its slot is free, but not its memory."
    if paused:
        return f"{name} is paused {end}."
    if shell or task.pause.now or asks(task):
        return f"{name} pauses {end}, as soon as {task.machine} can stop it safely."
    return f"{name} finishes its turn first, then pauses {end}; --now interrupts it."


def _terms(pause: pause_pb2.Pause) -> tuple[object, ...]:
    return pause.id, pause.actor, pause.until, pause.reason, pause.now
