"""Diffs made from dictionaries of files, for the rules that need no git."""

import hashlib

from shiftboss_common.contracts.flags import word_for
from shiftboss_runner.scan import check_commands, scanning
from shiftboss_runner.scan.diff import NOTHING, Change, Diff, Version


def _version(content):
    if content is None:
        return NOTHING
    data = content.encode() if isinstance(content, str) else content
    return Version(data, id=hashlib.sha256(data).hexdigest())


def flags(before, edits, **settings):
    """Return the flags by their names. An edit of None deletes its file."""
    changes = [
        Change(path, _version(before.get(path)), _version(content))
        for path, content in sorted(edits.items())
        if content != before.get(path)
    ]
    recipes = {name: before.get(name, "") for name in check_commands.RECIPE_FILES}
    found = scanning.flags_of(Diff(changes, recipes=recipes), scanning.Settings(**settings))
    return {word_for(flag.kind): flag for flag in found}


def evidence(found, kind):
    return "\n".join(one.text for one in found[kind].evidence) if kind in found else ""


def replaced(text, old, new):
    assert old in text
    return text.replace(old, new, 1)
