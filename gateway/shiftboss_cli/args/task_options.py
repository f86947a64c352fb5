"""The flags that set a task's options."""

import sys
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import click

from shiftboss_cli.args.options import TEXT, F, read_flag
from shiftboss_common.contracts import values
from shiftboss_common.contracts.task_options import OPTIONS, Fields, opposite_of
from shiftboss_common.errors import InvalidArgument
from shiftboss_common.text.toml_files import decode_text

FILE = click.Path(readable=False)  # Completed by the shell, and checked by `values.files`.


def task_options(function: F, without: Collection[str] = (), hidden: Collection[str] = ()) -> F:
    """Add the task flags. Pass the resulting keyword arguments to `fields_of`."""
    for key, option in reversed(OPTIONS.items()):
        if key in without:
            continue
        form: dict[str, Any] = {"type": TEXT, "metavar": option.metavar}
        if not option.metavar:
            form = {"is_flag": True, "default": None}
        elif option.read in (values.names, values.variables):
            form["multiple"] = True
        elif option.read is values.files:
            form |= {"type": FILE, "multiple": True}
        names = filter(None, (option.short, f"--{key}", _parameter(key)))
        function = click.option(*names, help=option.help, hidden=key in hidden, **form)(function)
    return function


def fields_of(flags: Mapping[str, Any]) -> Fields:
    """Return the fields of the flags that were given."""
    fields: Fields = {}
    for key, option in OPTIONS.items():
        if (given := flags.get(_parameter(key))) not in (None, ()):
            if option.field in fields:
                raise click.UsageError(f"Give either --{opposite_of(key)} or --{key}, not both.")
            fields |= read_flag(f"--{key}", option.fields, given)
    return fields


def _parameter(key: str) -> str:
    return key.replace("-", "_")


def prompt_or_template(function: F) -> F:
    """Add the arguments, as `words`, and --template, with which they are its values."""
    words = click.argument("words", type=TEXT, nargs=-1, metavar="[PROMPT | NAME=VALUE...]")
    template = click.option(
        "--template",
        type=TEXT,
        metavar="NAME",
        help="Take the prompt and options from this template, with values as NAME=VALUE.",
    )
    return words(template(function))


def only_prompt(words: Sequence[str], template: str | None, path: str | None) -> str | None:
    """Return the PROMPT among the arguments, if there is one."""
    if template is not None and path is not None:
        raise click.UsageError("Give either --template or --from, not both.")
    if template is None and words[1:]:
        raise click.UsageError("The PROMPT is one argument; put it in quotes.")
    return words[0] if words and template is None else None


def prompt_of(given: str, what: str = "prompt") -> str:
    """Return the prompt itself, or standard input for a dash."""
    if given != "-":
        return given
    content = sys.stdin.buffer.read(values.MAX_PROMPT_BYTES + 1)
    if len(content) > values.MAX_PROMPT_BYTES:
        raise InvalidArgument(f"The {what} is over 1 MiB; put it in a file and name the file.")
    return decode_text(content, f"The {what}")
