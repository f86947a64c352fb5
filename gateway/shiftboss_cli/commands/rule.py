import click

from shiftboss.scheduler.v1.rule_pb2 import CreateRuleChallengeRequest, ListRulesRequest
from shiftboss_cli.actions.confirming import await_confirmation
from shiftboss_cli.args.options import (
    TEXT,
    command_group,
    pass_client,
    subcommand,
    wants_json,
    workspace_option,
)
from shiftboss_cli.render.output import print_json, remark
from shiftboss_cli.render.table import print_table
from shiftboss_client import Client
from shiftboss_common.text.verbatim import escape_invisible

_ADD_EXAMPLE = 'shiftboss rule add "Never start more than two tasks in one repository."'
_no_browser_option = click.option("--no-browser", is_flag=True, help="Only print the link.")


@subcommand("list", "shiftboss rule list -w client-a")
@workspace_option
@pass_client
def list_rules(client: Client, workspace: str) -> None:
    """List a workspace's rules."""
    found = client.workspaces.ListRules(ListRulesRequest(id=workspace))
    if wants_json():
        print_json(found)
    elif not found.rules:
        remark(f"Workspace {workspace} has no rules. Add one with `shiftboss rule add`.")
    else:
        rows = [[rule.id, escape_invisible(rule.text)] for rule in found.rules]
        print_table(["ID", "RULE"], rows, wrap="RULE")


@subcommand("add", _ADD_EXAMPLE)
@click.argument("text", type=TEXT)
@workspace_option
@_no_browser_option
@pass_client
def add(client: Client, text: str, workspace: str, no_browser: bool) -> None:
    """Add a rule, once you have confirmed it with a passkey."""
    _change(client, CreateRuleChallengeRequest(id=workspace, text=text), "Added", no_browser)


@subcommand("edit", 'shiftboss rule edit 3 "Ask me before any database migration."')
@click.argument("id", type=TEXT)
@click.argument("text", type=TEXT)
@workspace_option
@_no_browser_option
@pass_client
def edit(client: Client, id: str, text: str, workspace: str, no_browser: bool) -> None:
    """Replace a rule's text, once you have confirmed it."""
    if not id:
        raise click.UsageError("The id is empty; `shiftboss rule list` has the ids.")
    change = CreateRuleChallengeRequest(id=workspace, rule=id, text=text)
    _change(client, change, "Changed", no_browser)


@subcommand("rm", "shiftboss rule rm 3")
@click.argument("id", type=TEXT)
@workspace_option
@_no_browser_option
@pass_client
def remove(client: Client, id: str, workspace: str, no_browser: bool) -> None:
    """Remove a rule, once you have confirmed it."""
    change = CreateRuleChallengeRequest(id=workspace, rule=id, remove=True)
    _change(client, change, "Removed", no_browser)


command = command_group(
    "rule", "Keep the standing rules of a workspace's orchestrator.", add, list_rules, edit, remove
)


def _change(
    client: Client, change: CreateRuleChallengeRequest, done: str, no_browser: bool
) -> None:
    rule = await_confirmation(client, change, browser=not no_browser)
    if wants_json():
        print_json(rule)
    else:
        remark(f"{done} rule {rule.id} of workspace {rule.workspace}.")
