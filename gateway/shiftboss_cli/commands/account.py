import sys
from datetime import UTC, datetime

import click
from google.protobuf.empty_pb2 import Empty
from google.protobuf.field_mask_pb2 import FieldMask

from shiftboss.scheduler.v1 import agents_pb2
from shiftboss.scheduler.v1.agents_pb2 import Account, Outage
from shiftboss_cli.actions.projects import describe_limit, limit_of, limit_option, limit_text
from shiftboss_cli.args.options import TEXT, command_group, pass_client, subcommand, wants_json
from shiftboss_cli.render.output import clock_time, full_stop, print_json, remark
from shiftboss_cli.render.table import Cell, print_table
from shiftboss_client import Client
from shiftboss_client.paging import pages
from shiftboss_common.contracts.agent_accounts import AGENTS
from shiftboss_common.times import from_timestamp


@subcommand("list", "shiftboss account list")
@pass_client
def list_accounts(client: Client) -> None:
    """List the accounts, what each has used, and what holds it. This is the default."""
    found = pages(client.agents.ListAccounts, agents_pb2.ListAccountsRequest())
    accounts = [account for page in found for account in page.accounts]
    if wants_json():
        print_json(agents_pb2.ListAccountsResponse(accounts=accounts))
    elif not accounts:
        remark("No machine has connected yet; `shiftboss up -d` starts this one's runner.")
    else:
        headers = ["ACCOUNT", "STATE", "RUNNING", "LIMIT", "USED", "NOTE"]
        print_table(headers, [*map(_row, accounts)], wrap="NOTE")


@subcommand("add", "shiftboss account add work --agent claude")
@click.argument("name", type=TEXT)
@click.option("-a", "--agent", type=click.Choice(AGENTS), required=True, help="Whose log-in it is.")
@pass_client
def add(client: Client, name: str, agent: str) -> None:
    """Add a second log-in of an agent to this machine.

    It has a settings folder of its own, and only tasks that name it with -a use it.
    """
    from shiftboss_cli.actions import added_accounts  # Slow to import.

    account = added_accounts.add(client, name, agent)
    if wants_json():
        print_json(Account(id=name, agents=[name]))
    remark(f"Added account {name}, whose log-in and settings go in {account.folder}.")
    remark(f"Sign in with `shiftboss account login {name}`.")
    remark(f"Then `-a {name}` uses it, and `-a {agent},{name}` whichever is free.")


@subcommand(
    "login", "shiftboss account login work", "shiftboss account login work -- --device-auth"
)
@click.argument("name", type=TEXT)
@click.argument("arguments", nargs=-1, metavar="[-- ARGUMENT...]")
@pass_client
def log_in(client: Client, name: str, arguments: tuple[str, ...]) -> None:
    """Sign an added account in, with its agent's own command.

    Any ARGUMENT goes to that command. Gemini CLI asks at its start; leave it with /quit.
    """
    from shiftboss_cli.actions import added_accounts

    added_accounts.log_in(client, name, arguments)


@subcommand("rm", "shiftboss account rm work")
@click.argument("name", type=TEXT)
@click.option("-y", "--yes", is_flag=True, help="Do not ask first. Needed without a terminal.")
@pass_client
def remove(client: Client, name: str, yes: bool) -> None:
    """Remove an added account from this machine, with its folder."""
    from shiftboss_cli.actions import added_accounts

    account = added_accounts.find(client, name)
    added_accounts.check_unused(client, account)
    if not yes:
        remark(f"{account.folder} goes, with the log-in, the settings and the agent's own history.")
        if not sys.stdin.isatty():
            raise click.ClickException(
                "Nothing was removed, since there is no terminal; add --yes."
            )
        click.confirm(f"Remove account {name}?", abort=True, err=True)
        added_accounts.check_unused(client, account)
    added_accounts.remove(client, account)
    if wants_json():
        print_json(Empty())
    remark(f"Removed account {name}. Its tasks and their conversations stay.")


@subcommand("set", "shiftboss account set claude --max-running 2")
@click.argument("id", type=TEXT, metavar="NAME")
@limit_option
@pass_client
def set_limit(client: Client, id: str, max_running: str | None) -> None:
    """Change an account's limit. Lowering it ends nothing."""
    if max_running is None:
        raise click.UsageError("Say what to change: --max-running N, or none.")
    request = agents_pb2.UpdateAccountRequest(
        account=Account(id=id, max_running=limit_of(max_running)),
        update_mask=FieldMask(paths=["max_running"]),
    )
    before = client.agents.GetAccount(agents_pb2.GetAccountRequest(id=id))
    after = client.agents.UpdateAccount(request)
    if wants_json():
        print_json(after)
    elif limit_text(before) == limit_text(after):
        remark(f"Account {id} is already like that; nothing changed.")
    else:
        remark(f"Account {id} now {describe_limit(after)}.")


@subcommand("resume", "shiftboss account resume claude")
@click.argument("id", type=TEXT, metavar="NAME")
@pass_client
def resume(client: Client, id: str) -> None:
    """Try an account again now, as after logging in."""
    account = client.agents.ResumeAccount(agents_pb2.ResumeAccountRequest(id=id))
    if wants_json():
        print_json(account)
    elif account.HasField("usage_limit") or account.failed_log_ins:
        remark(f"One task tries account {id} first, and the others follow if it gets through.")
    else:
        remark(f"Account {id} has met no usage limit and no failed log-in; nothing changed.")


command = command_group(
    "account",
    "See, add and set the accounts that usage limits apply to.",
    list_accounts,
    add,
    log_in,
    set_limit,
    resume,
    remove,
    default=list_accounts,
)


def _row(account: Account) -> list[str | Cell]:
    limits = [account.usage_limit] if account.HasField("usage_limit") else []
    notes = [_outage(outage) for outage in (*limits, *account.failed_log_ins)]
    if account.failed_log_ins:
        notes.append(f"After logging in, run `shiftboss account resume {account.id}`.")
    if account.agents != [account.id]:
        notes.append(f"Used by {', '.join(account.agents)}.")
    if windows := account.windows:
        resets = (f"{window.name} resets {clock_time(window.reset_time)}" for window in windows)
        reported = min((window.update_time for window in windows), key=from_timestamp)
        notes.append(f"As of {clock_time(reported)}; {', '.join(resets)}.")
    used = ", ".join(f"{window.used_percent:.0f}% of {window.name}" for window in windows)
    running = str(account.running_count)
    return [account.id, _state(account), running, limit_text(account), used, " ".join(notes)]


def _state(account: Account) -> Cell:
    if account.HasField("usage_limit"):
        return Cell("limited", "yellow")
    if account.failed_log_ins:
        return Cell("logged out", "red")
    if account.HasField("max_running") and account.running_count >= account.max_running:
        return Cell("full" if account.max_running else "held", "cyan")
    return Cell("free", "green")


def _outage(outage: Outage) -> str:
    if from_timestamp(outage.retry_time) > datetime.now(UTC):
        when = f"Next try: {clock_time(outage.retry_time)}."
    else:
        when = "One task may try it now."
    return f"{when} On {outage.machine}: {full_stop(outage.reason)}"
