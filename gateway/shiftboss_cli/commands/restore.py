import json
import signal
from pathlib import Path

import click

from shiftboss.access.v1.roles_pb2 import ROLE_MACHINE
from shiftboss_cli.args.options import pass_client, subcommand, wants_json
from shiftboss_cli.render.output import remark
from shiftboss_cli.render.token_lines import token_lines
from shiftboss_client import Client
from shiftboss_common import worktree_folders
from shiftboss_common.auth.restored_tokens import ListedToken, RestoredTokens
from shiftboss_common.contracts.restored import RELEASE_COMMAND
from shiftboss_common.text.plain import counted, encodable
from shiftboss_runner.host import installed


@subcommand("restore", "shiftboss restore shiftboss-2027-01-14.tar.gz")
@click.argument("file", type=click.Path(path_type=Path, readable=False))
@pass_client
def command(client: Client, file: Path) -> None:
    """Fill an empty home from a backup, on this machine or another.

    The restored home starts nothing, and takes no token but its own and its machines', until
    `shiftboss resume --all` releases it.
    """
    from shiftboss_cli.daemon.backups.restoring import restore_backup

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Clean up on SIGTERM, as on Ctrl-C.
    home = client.home
    restored = restore_backup(file, home)
    made, unknown = restored.manifest.create_time, list(map(str, restored.unknown_worktrees))
    if wants_json():
        facts = {"home": str(home.path), "createTime": made, "unknownWorktrees": unknown}
        click.echo(json.dumps(facts, indent=2))
    remark(
        f"Restored the backup of {made} into {home.path}.\n"
        "Start it with `shiftboss up -d`. It then starts nothing, since the old server may have"
        " gone on after the backup.\n"
        f"Stop that one, cancel what it has done since, and release this one with"
        f" `{RELEASE_COMMAND}`."
    )
    if tokens := RestoredTokens.read(home):
        _report_tokens(list(tokens.listed.values()))
    if unknown:
        remark(
            f"No repository here knows {counted(len(unknown), 'worktree')}, such as"
            f" {encodable(unknown[0])}. Before the release, copy each project with its .git folder"
            " to the path that it had."
        )
    former = restored.manifest.folders.get(worktree_folders.OUTSIDE)
    if former and Path(former).is_dir() and Path(former) not in worktree_folders.existing(home):
        remark(f"The old home's worktrees are still in {encodable(former)}; delete them with it.")
    if "adapters" in restored.manifest.folders:
        remark("The agents' adapters are in no backup; `shiftboss setup` installs them.")
    for name in installed.read(home):
        remark(f"The agent {name} is in no backup; `shiftboss setup {name}` installs it.")


def _report_tokens(tokens: list[ListedToken]) -> None:
    if machines := [token for token in tokens if token.role == ROLE_MACHINE]:
        remark(
            "These machines can connect at once. If you removed one after the backup, do so again"
            f" with `shiftboss machines remove`.\n{token_lines(machines)}"
        )
    if others := [token for token in tokens if token.role != ROLE_MACHINE]:
        remark(
            "These tokens are off until the release. If you revoked one after the backup, do so"
            f" again with `shiftboss token revoke ID`.\n{token_lines(others)}"
        )
