import json
import re
from pathlib import Path

import click

from shiftboss_cli.args.options import TEXT, subcommand, wants_json
from shiftboss_cli.render.output import remark
from shiftboss_common.text.plain import counted

_IMPORT_PATH = re.compile(r"([\w~-][\w.~-]*(/|\Z))*", re.ASCII)


@subcommand(
    "protos", "shiftboss protos protos", "shiftboss protos protos --go-prefix example.com/app/gen"
)
@click.argument("directory", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--go-prefix",
    type=TEXT,
    default="",
    metavar="PATH",
    help="The Go import path of the folder that you will generate into.",
)
def command(directory: Path, go_prefix: str) -> None:
    """Write the API's .proto files, to generate a client from.

    They go in DIR/shiftboss, and the files that they import in DIR/google. Files of the same names
    are replaced. It needs no server.
    """
    # Imported here, since `shiftboss --help` loads every command.
    from shiftboss_cli.actions.proto_files import proto_files

    if not _IMPORT_PATH.fullmatch(go_prefix):
        raise click.BadParameter(
            "it is no import path, such as example.com/app/gen.", param_hint="'--go-prefix'"
        )
    files = proto_files(go_prefix)
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text, "utf-8")
    if wants_json():
        click.echo(json.dumps({"files": sorted(files)}))
    else:
        remark(f"Wrote {counted(len(files), 'file')} to {directory}.")
