from typing import Any

import click
from google.protobuf.field_mask_pb2 import FieldMask

from shiftboss.scheduler.v1 import agents_pb2
from shiftboss.scheduler.v1.agents_pb2 import AgentSettings
from shiftboss_cli.args.options import command_group, pass_client, read_flag, subcommand, wants_json
from shiftboss_cli.render.output import print_json
from shiftboss_cli.render.table import print_table
from shiftboss_client import Client
from shiftboss_common.contracts import values
from shiftboss_common.text.units import dollars

_FLAGS = {
    "task_fresh_start_tokens": ("--task-fresh-start", values.threshold),
    "orchestrator_fresh_start_tokens": ("--orchestrator-fresh-start", values.threshold),
    "daily_cost_cap_usd": ("--daily-cost-cap", values.cost_cap),
}


@subcommand("show", "shiftboss settings show")
@pass_client
def show(client: Client) -> None:
    """Show the settings. This is the default."""
    _print(client.agents.GetAgentSettings(agents_pb2.GetAgentSettingsRequest()))


@subcommand("set", "shiftboss settings set --task-fresh-start 200k --daily-cost-cap 25")
@click.option(
    "--task-fresh-start",
    "task_fresh_start_tokens",
    metavar="TOKENS|off",
    help="Start a task's agent afresh once its context is past this: 50k to 900k.",
)
@click.option(
    "--orchestrator-fresh-start",
    "orchestrator_fresh_start_tokens",
    metavar="TOKENS|off",
    help="The same for an orchestrator.",
)
@click.option(
    "--daily-cost-cap",
    "daily_cost_cap_usd",
    metavar="DOLLARS|off",
    help="Start no agent once the day's reported cost is this much.",
)
@pass_client
def set_settings(client: Client, /, **given: str | None) -> None:
    """Change settings, all or none. Running agents follow them too."""
    fields: dict[str, Any] = {
        field: read_flag(flag, read, given[field])
        for field, (flag, read) in _FLAGS.items()
        if given[field] is not None
    }
    if not fields:
        raise click.UsageError("Say what to change, such as --task-fresh-start 200k.")
    request = agents_pb2.UpdateAgentSettingsRequest(
        agent_settings=AgentSettings(**fields), update_mask=FieldMask(paths=fields)
    )
    _print(client.agents.UpdateAgentSettings(request))


command = command_group(
    "settings", "See and set fresh starts and the daily cost cap.", set_settings, show, default=show
)


def _print(settings: AgentSettings) -> None:
    if wants_json():
        print_json(settings)
        return
    thresholds = (settings.task_fresh_start_tokens, settings.orchestrator_fresh_start_tokens)
    shown = [f"{tokens:,} tokens" if tokens else values.OFF for tokens in thresholds]
    capped = settings.HasField("daily_cost_cap_usd")
    shown.append(dollars(settings.daily_cost_cap_usd) if capped else values.OFF)
    names = (flag.removeprefix("--") for flag, _ in _FLAGS.values())
    print_table(["SETTING", "VALUE"], list(zip(names, shown, strict=True)))
