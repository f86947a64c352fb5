"""Asks the person at the terminal."""

import sys
import termios
from collections.abc import Sequence

import click

from shiftboss_cli.args.options import TEXT, wants_json
from shiftboss_common.text.plain import plain


def can_ask() -> bool:
    return not wants_json() and sys.stdin.isatty() and sys.stderr.isatty()


def agrees(question: str) -> bool:
    """Return whether the answer is yes. Without a terminal, it is no."""
    if not can_ask():
        return False
    discard_earlier_keys()
    return click.confirm(plain(question), err=True)


def choice(question: str, words: Sequence[str]) -> str:
    """Return the word that is typed, whole or by its first letter. An empty line is "skip"."""
    menu = ", ".join(f"[{word[0]}]{word[1:]}" for word in words)
    discard_earlier_keys()
    while True:
        given = typed(f"{question} {menu}").lower() or "skip"
        if word := next((word for word in words if given in (word, word[0])), None):
            return word


def typed(question: str) -> str:
    line: str = click.prompt(plain(question), "", type=TEXT, show_default=False, err=True)
    return line.strip()


def discard_earlier_keys() -> None:
    """Keep what was pressed before the question was shown from answering it."""
    if sys.stdin.isatty():
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
