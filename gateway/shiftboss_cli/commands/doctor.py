import json
from dataclasses import asdict

import click

from shiftboss_cli.args.options import pass_client, read_flag, subcommand, wants_json
from shiftboss_cli.render.findings import print_findings
from shiftboss_client import Client
from shiftboss_common.text.units import parse_duration


@subcommand("doctor", "shiftboss doctor", "shiftboss doctor --json")
@click.option(
    "--timeout",
    metavar="DURATION",
    default="1m",
    show_default=True,
    help="How long an agent may take to answer.",
)
@pass_client
def command(client: Client, timeout: str) -> None:
    """Check the agents and this machine, and say how to mend each fault.

    It starts each agent but sends no prompt, so it spends nothing. It also runs a whole task with
    a stand-in agent, in a scratch folder. Shiftboss need not be up.
    The exit status is 1 if there is a fault.
    """
    from shiftboss_cli.doctor.checks import check_all

    findings = check_all(client, read_flag("--timeout", _seconds, timeout))
    faults = [finding for finding in findings if finding.state == "fault"]
    if wants_json():
        checks = [asdict(finding) for finding in findings]
        click.echo(json.dumps({"healthy": not faults, "checks": checks}, indent=2))
    else:
        print_findings(findings)
    if faults:
        raise click.exceptions.Exit(1)


def _seconds(text: str) -> float:
    if not (seconds := parse_duration(text).total_seconds()):
        raise ValueError("it must be more than 0")
    return seconds
