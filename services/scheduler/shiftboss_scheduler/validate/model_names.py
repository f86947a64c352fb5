"""Display names for models' ids."""

import re

_FAMILY = "(?P<family>[a-z]+)"
_VERSION = r"(?P<version>\d{1,2}(?:[-.]\d{1,2})?)"
_END = r"(?:[-@]\d{8}|-latest)?(?:\[(?P<context>\d+[km])\])?"
_FORMS = [
    re.compile(form + _END, re.ASCII)
    for form in (
        rf"(?:anthropic/)?claude-{_FAMILY}-{_VERSION}",
        rf"(?:anthropic/)?claude-{_VERSION}-{_FAMILY}",
        "(?P<family>opus|sonnet|haiku|fable)(?P<version>)",
    )
]


def display_name(model: str) -> str:
    """Return "Opus 5.5" for "claude-opus-5-5-20261001", and an id of another form as it is."""
    for form in _FORMS:
        if found := form.fullmatch(model):
            name = f"{found['family'].capitalize()} {found['version'].replace('-', '.')}".strip()
            return f"{name} ({found['context'].upper()})" if found["context"] else name
    return model
