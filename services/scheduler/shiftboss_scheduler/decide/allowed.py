"""Whether a project's allowed commands cover a whole command line."""

import re
from collections.abc import Collection

ANY_ARGUMENTS = " *"

# Only words that cannot start a program or write a file: no substitution, redirection or escape.
_WORD = r"""(?:[\w@%+=:,./*?\[\]~^-]|'[^']*'|"[^"$`\\!]*")++"""
_SEPARATORS = ("&&", "||", ";", "|")
_JOIN_STREAMS = "2>&1"
_TOKEN = re.compile(rf"[ \t]*+({_JOIN_STREAMS}(?![^ \t;|&])|&&|\|\||;|\||{_WORD})")


def is_allowed(line: str, allowed: Collection[str]) -> bool:
    line = line.strip(" \t\n")
    if line in allowed and not line.endswith(ANY_ARGUMENTS):
        return True
    patterns = [parts[0] for parts in map(_commands, allowed) if len(parts) == 1]
    commands = _commands(line)
    return bool(commands) and all(
        any(_matches(command, pattern) for pattern in patterns) for command in commands
    )


def is_plain(line: str) -> bool:
    """Return whether a line is one command, made of words alone."""
    return len(_commands(line)) == 1


def without_false_wildcard(line: str) -> str | None:
    """Return the probable meaning of an entry whose * looks like a wildcard but is none, or None.

    That is a * that ends the last word, as in "npm run test*", or that is a word before the last.
    A file pattern such as "*.py" or "build/*" is what an agent would write, so it is left alone.
    """
    if not is_plain(line):
        return None
    [words] = _commands(line)
    if "*" in words[:-1]:
        fixed = words[: words.index("*")] or ["PROGRAM"]
    elif re.search(r"[^/.*]\*+$", words[-1]):
        fixed = [*words[:-1], words[-1].rstrip("*:")]
    else:
        return None
    return " ".join(fixed) + ANY_ARGUMENTS


def _commands(line: str) -> list[list[str]]:
    """Return each command's words with their quotes, or [] if the line has other shell syntax."""
    commands: list[list[str]] = [[]]
    position = 0
    while position < len(line):
        if not (token := _TOKEN.match(line, position)):
            return []
        position = token.end()
        if token[1] in _SEPARATORS:
            commands.append([])
        elif token[1] != _JOIN_STREAMS:
            commands[-1].append(token[1])
    return commands if all(commands) else []


def _matches(command: list[str], pattern: list[str]) -> bool:
    *fixed, last = pattern
    return command[: len(fixed)] == fixed if fixed and last == "*" else command == pattern
