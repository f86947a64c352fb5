"""The X keysyms of characters, and of keys by their names."""

import re

from shiftboss_common.errors import InvalidArgument
from shiftboss_common.text.plain import one_line, suggestion

_KEYS = {
    "backspace": 0xFF08,
    "tab": 0xFF09,
    "enter return": 0xFF0D,
    "pause": 0xFF13,
    "escape esc": 0xFF1B,
    "home": 0xFF50,
    "left arrowleft": 0xFF51,
    "up arrowup": 0xFF52,
    "right arrowright": 0xFF53,
    "down arrowdown": 0xFF54,
    "pageup prior": 0xFF55,
    "pagedown next": 0xFF56,
    "end": 0xFF57,
    "print printscreen": 0xFF61,
    "insert": 0xFF63,
    "menu": 0xFF67,
    "shift": 0xFFE1,
    "ctrl control": 0xFFE3,
    "capslock": 0xFFE5,
    "alt option": 0xFFE9,
    "super meta win cmd": 0xFFEB,
    "delete del": 0xFFFF,
    "space": ord(" "),
    "plus": ord("+"),
    "minus": ord("-"),
    **{f"f{number}": 0xFFBD + number for number in range(1, 13)},
}
NAMED = {name: keysym for names, keysym in _KEYS.items() for name in names.split()}
_UNICODE = 0x01000000
_MAX_CHORD = 6


def of_character(character: str) -> int:
    if character in "\n\t":
        return NAMED["enter" if character == "\n" else "tab"]
    return code if (code := ord(character)) <= 0xFF else _UNICODE | code


def chord(text: str) -> list[int]:
    """Return the keys of "ctrl+shift+t", in the order in which they go down."""
    names = [name.strip() for name in re.split(r"(?<=[^+])\+", text.strip())]
    if not all(names) or len(names) > _MAX_CHORD:
        raise InvalidArgument(
            f'"{one_line(text, 60)}" is no key; give one key, or up to {_MAX_CHORD} joined by "+",'
            ' such as "enter" or "ctrl+shift+t".'
        )
    if len(names) > 1 and len(names[-1]) == 1 and names[-1].isascii():
        # The server presses or releases Shift to produce exactly this letter, and "Ctrl+C" does not
        # mean that Shift is held.
        shifted = "shift" in map(str.lower, names)
        names[-1] = names[-1].upper() if shifted else names[-1].lower()
    return [_of_name(name) for name in names]


def _of_name(name: str) -> int:
    if len(name) == 1 and name.isprintable():
        return of_character(name)
    if keysym := NAMED.get(re.sub(r"_[lr]$|[ _-]", "", name.lower())):
        return keysym
    hint = suggestion(name.lower(), (names.split()[0] for names in _KEYS))
    raise InvalidArgument(
        f'There is no key "{one_line(name, 40)}"; {hint} For text, use the tool `type`.'
    )
