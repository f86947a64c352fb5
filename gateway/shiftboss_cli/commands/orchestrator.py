from collections.abc import Callable
from typing import Any

import click
from google.protobuf.field_mask_pb2 import FieldMask

from shiftboss.scheduler.v1 import orchestrator_pb2 as pb
from shiftboss.scheduler.v1.orchestrator_pb2 import Orchestrator
from shiftboss.scheduler.v1.sandbox_pb2 import SandboxMode
from shiftboss.scheduler.v1.scheduler_pb2 import SendMessageRequest
from shiftboss.scheduler.v1.task_pb2 import Access
from shiftboss_cli.args.options import (
    TEXT,
    F,
    command_group,
    pass_client,
    read_flag,
    subcommand,
    wants_json,
    workspace_option,
)
from shiftboss_cli.args.task_options import prompt_of
from shiftboss_cli.commands import logs
from shiftboss_cli.render.output import full_stop, local_time, print_json, remark
from shiftboss_cli.render.table import print_facts
from shiftboss_client import Client
from shiftboss_client.origins import origin_fields
from shiftboss_common.contracts import values
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.text.plain import enum_word, plain

_READERS: dict[str, Callable[[object], object]] = {
    "access": values.access,
    "directory": values.directory,
    "sandbox": values.sandbox,
}


def _setting_options(function: F) -> F:
    for names, kind, metavar, help in (
        ("--max-starts-per-hour", click.IntRange(0, 10_000), "N", "The default is 20."),
        ("--instructions", TEXT, "TEXT", "What it is there for. A dash reads standard input."),
        ("-C --directory", TEXT, "PATH", "Where its tasks work. At first, the current directory."),
        ("--access", TEXT, "ask|edit|full", "Its own, and the most that it can give a task."),
        ("--model", TEXT, "NAME", "The model, as its agent names it."),
    ):
        function = click.option(*names.split(), type=kind, metavar=metavar, help=help)(function)
    sandbox = click.option(
        "--sandbox/--no-sandbox",
        default=None,
        help="Whether it runs in a sandbox, and so must its tasks. Default: below full access.",
    )
    return workspace_option(sandbox(function))


@subcommand("start", 'shiftboss orchestrator start -a claude "get the five bugs in BUGS.md fixed"')
@click.argument("message", type=TEXT, required=False)
@click.option("-a", "--agent", type=TEXT, metavar="NAME", help="The agent that it is.")
@_setting_options
@pass_client
def start(client: Client, /, workspace: str, message: str | None, **flags: Any) -> None:
    """Give a workspace its orchestrator, or start a stopped or failed one again.

    What is not given stays as it last was. A dash as MESSAGE reads standard input.
    """
    if message == flags["instructions"] == "-":
        raise click.UsageError("Standard input can hold the message or the instructions, not both.")
    settings, before = _settings(flags), _get(client, workspace)
    if before.origin_machine == client.machine_name:  # This machine's PATH is of no use on another.
        settings = {"directory": before.directory} | settings
    if "directory" in settings or not before.directory:
        settings |= origin_fields(client, settings.get("directory"))
    request = pb.StartOrchestratorRequest(
        id=workspace,
        orchestrator=Orchestrator(**settings),
        message=prompt_of(message or "", "message"),
    )
    started = client.workspaces.StartOrchestrator(request)
    if wants_json():
        print_json(started)
        return
    remark(f"Started {started.agent} as the orchestrator of {workspace}, in {started.directory}.")
    if started.state_message:
        remark(full_stop(f"It waits: {started.state_message}"))
    remark(f"`{_command('logs -f', workspace)}` shows what it does.")


@subcommand("stop", "shiftboss orchestrator stop")
@workspace_option
@pass_client
def stop(client: Client, workspace: str) -> None:
    """End it, and void its token. The tasks that it started go on."""
    before = _get(client, workspace)
    stopped = client.workspaces.StopOrchestrator(pb.StopOrchestratorRequest(id=workspace))
    if wants_json():
        print_json(stopped)
    elif before.state == pb.ORCHESTRATOR_STATE_STOPPED:
        remark(f"Workspace {workspace} has no orchestrator at work; nothing changed.")
    else:
        remark(f"Stopped the orchestrator of {workspace}. The tasks that it started go on.")


@subcommand("show", "shiftboss orchestrator show")
@workspace_option
@pass_client
def show(client: Client, workspace: str) -> None:
    """Show its state and its settings."""
    if wants_json():
        print_json(_get(client, workspace))
        return
    found = _existing(client, workspace)
    starts = f"{found.recent_start_count} of {found.max_starts_per_hour} in the last hour"
    print_facts(
        {
            "Workspace": workspace,
            "State": enum_word(pb.OrchestratorState, found.state),
            "Why": found.state_message,
            "Agent": found.agent,
            "Model": found.model,
            "Access": enum_word(Access, found.access),
            "Sandbox": enum_word(SandboxMode, found.sandbox) if found.sandbox else "",
            "Directory": found.directory,
            "Machine": found.origin_machine,
            "Tasks started": starts,
            "Its task": found.task,
            "Started": local_time(found.start_time),
            "Instructions": found.instructions,
        }
    )


@subcommand("set", "shiftboss orchestrator set --max-starts-per-hour 5 --access ask")
@_setting_options
@pass_client
def set_settings(client: Client, /, workspace: str, **flags: Any) -> None:
    """Change its settings. It hears of them at its next turn."""
    if not (settings := _settings(flags)):
        raise click.UsageError("Say what to change, such as --instructions or --access.")
    if "directory" in settings:
        settings["origin_machine"] = client.machine_name
    request = pb.UpdateOrchestratorRequest(
        orchestrator=Orchestrator(workspace=workspace, **settings),
        update_mask=FieldMask(paths=settings),
    )
    changed = client.workspaces.UpdateOrchestrator(request)
    if wants_json():
        print_json(changed)
    else:
        remark(f"Changed the orchestrator of {workspace}; it hears of that at its next turn.")


@subcommand("send", 'shiftboss orchestrator send "the login bug comes first"')
@click.argument("text", type=TEXT)
@click.option("--now", is_flag=True, help="Interrupt its turn, and go before other messages.")
@workspace_option
@pass_client
def send_message(client: Client, text: str, now: bool, workspace: str) -> None:
    """Tell it something. A dash as TEXT reads standard input."""
    before = _existing(client, workspace)
    request = SendMessageRequest(id=before.task, text=prompt_of(text, "message"), now=now)
    task = client.scheduler.SendMessage(request)
    if wants_json():
        print_json(task)
    elif task.wait_reason:
        remark(full_stop(f"Queued. The orchestrator waits: {task.wait_reason}"))
    elif before.state == pb.ORCHESTRATOR_STATE_WORKING and not now:
        remark("Queued for the end of the orchestrator's turn.")
    else:
        remark(f"Sent. `{_command('logs -f', workspace)}` shows its answer.")


@subcommand("logs", "shiftboss orchestrator logs -f")
@click.option("-f", "--follow", is_flag=True, help="Go on printing until it is idle.")
@workspace_option
@pass_client
def print_logs(client: Client, follow: bool, workspace: str) -> None:
    """Print its conversation."""
    task = _existing(client, workspace).task
    click.get_current_context().invoke(logs.command, id=task, follow=follow)


@subcommand("digest", "shiftboss orchestrator digest")
@workspace_option
@pass_client
def digest(client: Client, workspace: str) -> None:
    """Print where things stand, as an orchestrator is told."""
    found = client.workspaces.GetDigest(pb.GetDigestRequest(id=workspace))
    if wants_json():
        print_json(found)
    else:
        click.echo(plain(found.text))


command = command_group(
    "orchestrator",
    "Have one agent plan, queue and steer a workspace's tasks.",
    *(start, stop, show, set_settings, send_message, print_logs, digest),
)


def _settings(flags: dict[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in flags.items() if value is not None}
    for name in _READERS.keys() & given:
        given[name] = read_flag(f"--{name}", _READERS[name], given[name])
    if "instructions" in given:
        given["instructions"] = prompt_of(given["instructions"], "text of the instructions")
    return given


def _get(client: Client, workspace: str) -> Orchestrator:
    return client.workspaces.GetOrchestrator(pb.GetOrchestratorRequest(id=workspace))


def _existing(client: Client, workspace: str) -> Orchestrator:
    if not (found := _get(client, workspace)).task:
        raise FailedPrecondition(
            f"Workspace {workspace} has no orchestrator; `{_command('start', workspace)}` gives it"
            " one."
        )
    return found


def _command(words: str, workspace: str) -> str:
    return f"shiftboss orchestrator {words}{f' --workspace {workspace}' * (workspace != 'default')}"
