"""The building blocks of each service's table in config.toml."""

import re
from datetime import timedelta
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict

from shiftboss_common.text.units import parse_duration, parse_size

NAME = re.compile(r"\w[\w.-]{0,63}")


class Section(BaseModel):
    """A table of settings. An unknown key is an error, and so is "8" where 8 is meant."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


def checked_name(text: str) -> str:
    if not NAME.fullmatch(text):
        raise ValueError(f"{text!r} is not a name; use up to 64 letters, digits, dots and dashes")
    return text


def _duration(value: object) -> timedelta:
    return value if isinstance(value, timedelta) else parse_duration(str(value))


def _size(value: object) -> int:
    return value if type(value) is int and value >= 0 else parse_size(str(value))


Duration = Annotated[timedelta, BeforeValidator(_duration)]
Size = Annotated[int, BeforeValidator(_size)]
