"""Checks what callers ask for, since these values reach paths and programs."""

import re
from collections.abc import Sequence

from shiftboss.desktops.v1.desktops_pb2 import Desktop
from shiftboss_common.errors import InvalidArgument
from shiftboss_common.text.plain import one_line
from shiftboss_desktops.settings import MAX_DESKTOPS

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,62}")
# Debian's rule for names, except for a trailing dash, which apt reads as "remove this package".
_PACKAGE = re.compile(r"[a-z0-9][a-z0-9+.-]{0,98}[a-z0-9+]")
_SKILL = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
_MAX_LISTED = 100


def name_of(sent: Desktop) -> str:
    if sent.name and not _NAME.fullmatch(sent.name):
        raise InvalidArgument(
            f"{_quoted(sent.name)} cannot name a desktop; use up to 63 letters, digits, dashes and"
            " underscores, starting with a letter."
        )
    return sent.name


def width_of(sent: Desktop) -> int:
    return _pixels("width", sent.screen_width or 1280, 320, 7680)


def height_of(sent: Desktop) -> int:
    return _pixels("height", sent.screen_height or 800, 200, 4320)


def packages_of(sent: Desktop) -> tuple[str, ...]:
    hint = "use a Debian package's name, such as firefox-esr"
    return _listed("package", sent.enabled_packages, _PACKAGE, hint)


def skills_of(sent: Desktop) -> tuple[str, ...]:
    hint = "use a folder's name, of up to 64 letters, digits, dots, dashes and underscores"
    return _listed("skill", sent.enabled_skills, _SKILL, hint)


def check_limit(max_running: int) -> None:
    if not 0 <= max_running <= MAX_DESKTOPS:
        raise InvalidArgument(f"The limit cannot be {max_running:,}; use 0 to {MAX_DESKTOPS:,}.")


def _pixels(side: str, pixels: int, minimum: int, maximum: int) -> int:
    if not minimum <= pixels <= maximum:
        raise InvalidArgument(
            f"A screen's {side} cannot be {pixels:,}; use {minimum:,} to {maximum:,} pixels."
        )
    return pixels


def _listed(kind: str, sent: Sequence[str], rule: re.Pattern[str], hint: str) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(sent))
    if len(names) > _MAX_LISTED:
        raise InvalidArgument(f"A desktop takes at most {_MAX_LISTED} {kind}s; name fewer.")
    for name in names:
        if not rule.fullmatch(name):
            raise InvalidArgument(f"{_quoted(name)} cannot name a {kind}; {hint}.")
    return names


def _quoted(text: str) -> str:
    return f'"{one_line(text, 70)}"'
