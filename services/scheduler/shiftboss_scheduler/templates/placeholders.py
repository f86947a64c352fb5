"""The placeholders in a template's text, such as {{test}}."""

import re
from collections.abc import Callable

NAME = r"[^\W\d][\w-]{0,63}"
# A backslash keeps the braces as they are, and so does the dollar sign of a workflow's ${{ x }}.
_PLACEHOLDER = re.compile(rf"\\\{{\{{|(?<!\$)\{{\{{[^\S\n]*({NAME})[^\S\n]*\}}\}}")


def names_in(text: str) -> list[str]:
    return [found[1] for found in _PLACEHOLDER.finditer(text) if found[1]]


def fill(text: str, value_of: Callable[[str], str]) -> str:
    """Replace the placeholders in one pass, so that what a value holds is never replaced."""
    return _PLACEHOLDER.sub(lambda found: value_of(found[1]) if found[1] else "{{", text)
