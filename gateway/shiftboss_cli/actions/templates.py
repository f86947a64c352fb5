"""Turns `--template NAME` and its values into a request."""

from collections.abc import Sequence

import click
from google.protobuf.field_mask_pb2 import FieldMask

from shiftboss.scheduler.v1.templates_pb2 import TemplateUse
from shiftboss_cli.actions.submission import task_of
from shiftboss_client import Client
from shiftboss_common.contracts.task_options import DESKTOP_FIELDS, Fields
from shiftboss_common.text.plain import one_line

_COMBINED = ("env", "secrets", *DESKTOP_FIELDS)


def template_use(client: Client, name: str, words: Sequence[str], fields: Fields) -> TemplateUse:
    values: dict[str, str] = {}
    for word in words:
        key, equals, value = word.partition("=")
        if not equals:
            raise click.UsageError(
                f'With --template, "{one_line(word, 60)}" must be a value; write NAME=VALUE.'
            )
        if key in values:
            raise click.UsageError(f"The value {one_line(key, 60)} is given twice; keep one.")
        values[key] = value
    return TemplateUse(
        id=name.removesuffix(".md"),
        values=values,
        task=task_of(client, fields),
        override_mask=FieldMask(paths=[field for field in fields if field not in _COMBINED]),
    )
