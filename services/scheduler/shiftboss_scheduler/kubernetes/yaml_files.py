"""Reads YAML as kubectl does. It may hold secrets, so no message repeats a value from it."""

import json
from typing import Any

import yaml

from shiftboss_common.errors import InvalidArgument


class _Loader(yaml.SafeLoader):
    """A loader that reads an unquoted date as a string, as Kubernetes does."""


yaml.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_yaml_str, _Loader)


def parse_yaml(text: str, what: str) -> Any:
    try:
        # A round trip through JSON copies aliases, so that editing one place does not change
        # another.
        return json.loads(json.dumps(yaml.load(text, _Loader), allow_nan=False))
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        way_out = f"mend line {mark.line + 1}" if mark else "remove its control characters"
        raise InvalidArgument(f"{what} is not one YAML document; {way_out}.") from None
    except (ValueError, TypeError, LookupError, RecursionError):
        raise InvalidArgument(
            f"{what} holds a value that JSON cannot, such as !!binary or .inf; write it as text."
        ) from None
