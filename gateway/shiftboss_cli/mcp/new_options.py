"""The options that the MCP tools take with a retry or a message."""

from typing import Annotated

from pydantic import Field

from shiftboss_cli.args.new_options import request_fields
from shiftboss_common.contracts.task_options import OPTIONS, Fields
from shiftboss_common.errors import InvalidArgument
from shiftboss_common.text.plain import one_line, suggestion

# The first two would read this process's files and variables, and the rest are for new tasks.
_OFFERED = OPTIONS.keys() - {"attach", "env", "each", "continue"}

NewOptions = Annotated[
    dict[str, str | bool | int | float | list[str] | None] | None,
    Field(
        description="Flags of `shiftboss run` to change, such as"
        ' {"agent": "codex", "memory-limit": "2GiB"}. null takes one back. Not for an orchestrator.'
    ),
]


def request_options(options: NewOptions) -> Fields:
    """Return the arguments that give a request these options."""
    fields: Fields = {}
    for given, value in (options or {}).items():
        if (key := given.lstrip("-").replace("_", "-")) not in _OFFERED:
            remedy = suggestion(key, _OFFERED)
            raise InvalidArgument(f'options cannot hold "{one_line(given, 60)}"; {remedy}')
        option = OPTIONS[key]
        try:
            fields |= {option.field: None} if value is None else option.fields(value)
        except ValueError as error:
            raise InvalidArgument(f"{key}: {error}.") from None
    return request_fields(fields)
