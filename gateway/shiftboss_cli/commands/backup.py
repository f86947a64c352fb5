import json
import signal
from pathlib import Path

import click

from shiftboss_cli.args.options import pass_client, subcommand, wants_json
from shiftboss_cli.render.output import remark
from shiftboss_client import Client
from shiftboss_common.text.plain import counted, encodable, one_line
from shiftboss_common.text.units import format_size


@subcommand("backup", "shiftboss backup ~/shiftboss-$(date +%F).tar.gz")
@click.argument("file", type=click.Path(path_type=Path, readable=False))
@pass_client
def command(client: Client, file: Path) -> None:
    """Write the home to one new file, whether Shiftboss is up or down.

    It has the databases as of one instant, the keys, the settings and the tasks' worktrees, but
    not your repositories, nor the ignored files and folders that a project's set_up made and that
    are unchanged since. Whoever can read it has the owner's token.
    """
    from shiftboss_cli.daemon.backups.writing import write_backup

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Clean up on SIGTERM, as on Ctrl-C.
    unreadable = write_backup(client.home, file.absolute())
    size = file.stat().st_size
    if wants_json():
        click.echo(json.dumps({"file": str(file.absolute()), "sizeBytes": str(size)}, indent=2))
    else:
        remark(f"Wrote {file} ({format_size(size)}). It holds keys and tokens; keep it private.")
    if unreadable:
        remark(
            f"It lacks {counted(len(unreadable), 'path')} that you may not read, such as"
            f" {one_line(encodable(str(unreadable[0])), 300)}."
        )
    if server := client.remote:
        remark(f"It has nothing of the server at {server.address}; back that up on its machine.")
