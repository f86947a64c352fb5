"""Turns the text of a file before and after an edit into the hunks of a unified diff."""

import difflib

# Matching lines takes quadratic time, and blocks the process meanwhile.
_MOST_LINE_PAIRS = 2000 * 2000


def patch(old_text: str, new_text: str, context: int = 3) -> str:
    """Return the hunks of a unified diff between two texts.

    If the changed region is too large to match line by line, all of it is shown as replaced.
    """
    old, new = lines_of(old_text), lines_of(new_text)
    head = _common_prefix_length(old, new)
    tail = _common_prefix_length(old[head:][::-1], new[head:][::-1])
    removed, added = old[head : len(old) - tail], new[head : len(new) - tail]
    if len(removed) * len(added) <= _MOST_LINE_PAIRS:
        return "\n".join(list(difflib.unified_diff(old, new, n=context, lineterm=""))[2:])
    header = f"@@ -{head + 1},{len(removed)} +{head + 1},{len(added)} @@"
    return "\n-".join([header, *removed]) + "\n+".join(["", *added])


def lines_of(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def _common_prefix_length(old: list[str], new: list[str]) -> int:
    differing = (at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    return next(differing, min(len(old), len(new)))
