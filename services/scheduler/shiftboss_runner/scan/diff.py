"""A diff as the rules see it: whole files, before and after."""

import codecs
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

FILE, LINK, SUBMODULE, ABSENT = "100644", "120000", "160000", "000000"
_SNIFFED_BYTES = 8000  # As git does.
_UTF_16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


@dataclass(frozen=True)
class Version:
    """A file's content at one commit. `data` is None if a limit kept it from being read."""

    data: bytes | None = b""
    mode: str = FILE
    id: str = ""

    @property
    def exists(self) -> bool:
        return self.mode != ABSENT

    @property
    def is_binary(self) -> bool:
        data = self.data or b""
        return b"\0" in data[:_SNIFFED_BYTES] and not data.startswith(_UTF_16)

    @cached_property
    def text(self) -> str:
        """The content with plain newlines. Without its NULs, a binary file's text can be read."""
        data = self.data or b""
        text = data.decode("utf-16" if data.startswith(_UTF_16) else "utf-8-sig", "replace")
        return text.replace("\0", "").replace("\r\n", "\n").replace("\r", "\n")


NOTHING = Version(mode=ABSENT)


@dataclass(frozen=True)
class Change:
    """One path that differs. A rename is two changes, so that no rule misses either name."""

    path: str
    old: Version
    new: Version
    commit: str = ""  # Set for a change in `Diff.history`.

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def is_read(self) -> bool:
        return self.old.data is not None and self.new.data is not None


@dataclass(frozen=True)
class Diff:
    changes: Sequence[Change]
    # What each commit changed, newest first, with its message as a new file that has no path.
    history: Sequence[Change] = ()
    is_history_cut: bool = False
    # The text, at the start, of the files through which a check finds its commands.
    recipes: Mapping[str, str] = field(default_factory=dict)
    # Those of the watched paths whose content differs, once symbolic links are followed.
    differing: Sequence[str] = ()


@dataclass(frozen=True)
class Finding:
    """A piece of evidence, before it is masked and cut to length."""

    path: str
    text: str
    line: int = 0
    removed: bool = False
    # Its part in the flag's summary, such as "removes {}" with "test".
    phrase: str = ""
    noun: str = ""


def line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1
