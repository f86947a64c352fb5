import sys

import click
from google.protobuf.empty_pb2 import Empty

from shiftboss.access.v1.passkey_pb2 import ListPasskeysRequest, Passkey
from shiftboss_cli.args.options import command_group, pass_client, subcommand, wants_json
from shiftboss_cli.daemon.processes import holder
from shiftboss_cli.render.output import local_time, print_json, remark
from shiftboss_cli.render.table import print_table
from shiftboss_client import Client
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.text.plain import counted


@subcommand("list", "shiftboss passkey list")
@pass_client
def list_passkeys(client: Client) -> None:
    """List the passkeys."""
    found = client.access.ListPasskeys(ListPasskeysRequest())
    if wants_json():
        print_json(found)
    elif not found.passkeys:
        remark("No passkey is enrolled. Run `shiftboss open`, and add one under Settings.")
    else:
        headers = ["ID", "WORKS AT", "ENROLLED", "LAST USED", "TITLE"]
        print_table(headers, [*map(_row, found.passkeys)], cut=["TITLE"])


@subcommand("reset", "shiftboss down && shiftboss passkey reset")
@pass_client
def reset(client: Client) -> None:
    """Forget every passkey, after losing them. The rules stay."""
    from shiftboss_cli.daemon.serve.recovery import forget_passkeys

    home = client.home
    if not home.database("access").exists():
        raise FailedPrecondition(f"{home.path} has no passkeys; check SHIFTBOSS_HOME.")
    if holder(home, "access"):
        raise FailedPrecondition("This is done while Shiftboss is stopped; run `shiftboss down`.")
    if not sys.stdin.isatty():
        raise FailedPrecondition("This is for a person to decide; run it in a terminal.")
    question = "Forget every passkey? Whoever enrols the next one can change the rules."
    click.confirm(question, abort=True, err=True)
    count = forget_passkeys(home)
    if wants_json():
        print_json(Empty())
    remark(
        f"Forgot {counted(count, 'passkey')}. Run `shiftboss up -d` and `shiftboss open`, and add"
        " a new one under Settings at once."
    )


command = command_group(
    "passkey", "List the passkeys that confirm rules, or start over.", list_passkeys, reset
)


def _row(passkey: Passkey) -> list[str]:
    used = local_time(passkey.use_time) if passkey.HasField("use_time") else "never"
    return [passkey.id, passkey.host, local_time(passkey.create_time), used, passkey.title]
