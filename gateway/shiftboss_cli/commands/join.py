import click

from shiftboss_cli.args.options import TEXT, pass_client, read_flag, subcommand
from shiftboss_cli.daemon import joined
from shiftboss_cli.daemon.container_init import fork_if_pid_1
from shiftboss_cli.daemon.processes import RUNNER, holder
from shiftboss_cli.render.output import remark
from shiftboss_client import Client
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.rpc.remote import Remote

_DOCTOR_SECONDS = 30


@subcommand(
    "join", "shiftboss join -d INVITATION", "shiftboss join -d --name mini - < invitation.txt"
)
@click.argument("invitation", required=False)
@click.option("-d", "--detach", is_flag=True, help="Go on in the background.")
@click.option("--name", type=TEXT, help="Its name in the fleet. Default: `name` under [machine].")
@pass_client
def command(client: Client, invitation: str | None, detach: bool, name: str | None) -> None:
    """Add this machine to a server's fleet, and run tasks for it.

    INVITATION comes from `shiftboss invite` on the server; a dash reads it from standard input.
    From then on `join` or `up` alone starts the runner, and `down` stops it. It only dials out.
    """
    fork_if_pid_1()
    if invitation is not None:
        _enrol(client, invitation, name)
    elif name is not None:
        raise click.UsageError("A machine gets its name when it joins; give an INVITATION too.")
    if not (server := Remote.read(client.home.membership)):
        raise click.UsageError(
            "This machine has joined no server; give an INVITATION from `shiftboss invite` there."
        )
    joined.start(client, server, detach=detach)


def _enrol(client: Client, invitation: str, name: str | None) -> None:
    # Imported here, since `shiftboss --help` loads every command.
    from shiftboss_cli.daemon.redeeming import invitation_in, redeem
    from shiftboss_cli.daemon.serve.config import load_config
    from shiftboss_cli.doctor.checks import check_machine, log_ins_without_browser
    from shiftboss_cli.render.findings import print_findings
    from shiftboss_common.settings import checked_name

    home, invited = client.home, invitation_in(invitation)
    # Reject a bad config.toml before using up the invitation.
    usual = load_config(home).machine.name
    name = usual if name is None else read_flag("--name", checked_name, name)
    _check_idle(client)
    answer = redeem(home, invited, name, join=True)
    remark(f"Joined {invited.address} as {answer.machine}. Checking this machine.\n")
    findings = check_machine(client, _DOCTOR_SECONDS)
    print_findings(findings, err=True)
    if ways := log_ins_without_browser(findings):
        remark("\n".join(["\nTo log an agent in on a machine with no browser:", *ways]))
    if not home.login.exists():
        remark("\nTo queue work from here too, use `shiftboss login`.")
    remark("")


def _check_idle(client: Client) -> None:
    from shiftboss_runner.output.spool import SPOOLS

    home = client.home
    server = Remote.read(home.membership)
    if server and holder(home, RUNNER):
        raise FailedPrecondition(
            f"This machine is in the fleet at {server.address} already, as {server.machine};"
            " to join anew, first run `shiftboss down`."
        )
    # Existing runs would be reported to the new server, where their ids mean other tasks.
    if not server and (holder(home, RUNNER) or any((home.path / SPOOLS).glob("*/"))):
        raise FailedPrecondition(
            f"Shiftboss is running in {home.path}, or has runs there that it has not stored; let"
            " them end and run `shiftboss down`, or set SHIFTBOSS_HOME to another folder."
        )
