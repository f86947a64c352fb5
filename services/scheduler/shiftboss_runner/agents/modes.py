"""The modes that an agent offers, and which of an unknown agent's modes asks before it acts."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from shiftboss_common.text.plain import listing, one_line

_DEFAULT = "default"
# The name that Claude Code, Gemini CLI and similar agents give the mode that edits without asking.
_EDITS_UNASKED = re.compile(r"(accept|auto)[-_]?edits?", re.IGNORECASE)


@dataclass(frozen=True)
class Modes:
    ids: Sequence[str] = ()

    @classmethod
    def in_message(cls, message: object) -> "Modes | None":
        """Read the modes from a conversation's state: from `modes`, or else a config option."""
        match message:
            case {"modes": {"availableModes": [_, *_] as modes}}:
                return cls(list(values_of(modes, "id")))
            case {"configOptions": list(options)}:
                for option in options:
                    match option:
                        case {"id": "mode"} | {"category": "mode"}:
                            return cls(list(values_of(option.get("options"), "value")))
        return None

    def asking_mode(self) -> str:
        """Return the mode in which an unknown agent asks before it edits or runs, or "".

        The name alone proves little: "default" asks in one agent and not in another. But an agent
        with a separate mode for editing without asking must ask in its default mode. An agent with
        only a default mode is treated like an agent with no modes.
        """
        others = [id for id in self.ids if id != _DEFAULT]
        asks = not others or any(map(_EDITS_UNASKED.fullmatch, others))
        return _DEFAULT if asks and _DEFAULT in self.ids else ""

    def why_unknown(self) -> str:
        named = one_line(listing(self.ids), 200)
        return f"Shiftboss does not know which of its modes ({named}) asks before it acts"


def way_out(agent: str) -> str:
    return (
        f'if it works like a built-in agent, say so under [agents.{agent}], as in like = "claude"'
    )


def values_of(entries: object, key: str) -> Iterator[str]:
    """Yield a field of each choice in a list, where choices may come in groups."""
    for entry in entries if isinstance(entries, list) else ():
        if isinstance(entry, dict):
            yield from [str(entry[key])] if key in entry else values_of(entry.get("options"), key)
