"""Parses an agent's permission request, and builds the approval that a person sees."""

import hashlib
import json
import os
import re
import shlex
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shiftboss.scheduler.v1 import approval_pb2
from shiftboss.scheduler.v1.approval_pb2 import Approval
from shiftboss_common.git.patches import patch
from shiftboss_common.text.plain import listing, one_line
from shiftboss_common.text.units import KIB

_MAX_TEXT_BYTES = 32 * KIB
_MAX_TITLE_CHARACTERS = 200
_EDIT_KINDS = ("edit", "delete", "move")
_PATH_KEY = re.compile(r"(.*(path|file)|source|destination|target|from|to)", re.IGNORECASE)
_IDS = ("call_id", "callId", "turn_id", "turnId", "toolCallId", "sessionId", "threadId")
_FREE_TEXT = ("description", "justification", "reason")
_FOLDER_KEYS = ("cwd", "workdir", "dir_path", "directory")
_SHELL = r"(?:/bin/|/usr/bin/)?(?:ba|z)?sh"
_WRAPPED = re.compile(rf"{_SHELL} -l?c '([^']*)'")
# Titles that are not commands: empty, a tool's name, a sentence, or truncated. A sentence needs its
# own rule, since macOS finds programs case-insensitively.
_NO_COMMAND = re.compile(rf"^$|^{_SHELL}(?: command| tool)?$|^[A-Z]|…|\.\.\.$|\x00")
_GEMINI_FOLDER = re.compile(r"\[in (.*?)\](?: \(|$| \[background\]$)")


@dataclass(frozen=True)
class Request:
    """A tool call that needs permission, merged from all the updates about it."""

    call: Mapping[str, Any]
    directory: Path
    title_is_command: bool = False
    search_path: str = ""  # The agent's PATH.

    @property
    def id(self) -> str:
        return str(self.call.get("toolCallId"))

    @property
    def kind(self) -> str:
        kind = str(self.call.get("kind") or "other")
        # An agent may call `cat a; rm b` a read.
        return "execute" if kind in ("read", "search") and "command" in self.input else kind

    @property
    def title(self) -> str:
        return str(self.call.get("title") or "")

    @property
    def input(self) -> dict[str, Any]:
        given = self.call.get("rawInput") or {}
        return given if isinstance(given, dict) else {"input": given}

    @property
    def is_edit(self) -> bool:
        return self.kind in _EDIT_KINDS

    @property
    def paths(self) -> list[str]:
        named = [value for key, value in self.input.items() if _PATH_KEY.fullmatch(key)]
        named += [part.get("path") for part in (*self._parts("locations"), *self._parts("content"))]
        return sorted({path for path in named if isinstance(path, str) and path})

    @property
    def has_only_title(self) -> bool:
        return not (self.input or self._parts("content") or self._parts("locations"))

    @property
    def text(self) -> str:
        blocks = (part.get("content") for part in self._parts("content"))
        return "\n".join(str(b["text"]) for b in blocks if isinstance(b, dict) and "text" in b)

    def approval(self) -> Approval:
        given = {key: value for key, value in self.input.items() if key not in _IDS}
        if self.kind == "execute" or self.is_edit:
            given = {key: value for key, value in given.items() if key not in _FREE_TEXT}
        command, diff = self._command() if self.kind == "execute" else "", self._diff()
        whole: list[object] = [self.kind, given, command, diff]
        if command:
            kind, title, folder = approval_pb2.APPROVAL_KIND_COMMAND, command, self._folder()
            rest = {k: v for k, v in given.items() if k not in ("command", *_FOLDER_KEYS)}
            detail = _shown(rest | ({"directory": str(folder)} if folder != self.directory else {}))
            whole.append(str(folder))
        elif self.is_edit:
            kind = approval_pb2.APPROVAL_KIND_EDIT
            names = listing(sorted(set(map(self._name, self.paths))))
            title = f"{self.kind.capitalize()} {names}" if names else self.title
            detail = diff or _shown(given) or self.text
            whole += [title, detail, self._parts("content") if diff else None]
        else:
            kind, title = approval_pb2.APPROVAL_KIND_TOOL, self.title
            detail = diff or _shown(given) or self.text
            whole += [title, detail, self.paths, self.call.get("name")]
        return Approval(
            kind=kind,
            title=one_line(title, _MAX_TITLE_CHARACTERS) or "Use a tool",
            command=_cut(command),
            detail=_cut(detail),
            truncated=_cut(command) != command or _cut(detail) != detail,
            fingerprint=hashlib.sha256(json.dumps(whole, sort_keys=True).encode()).hexdigest(),
        )

    def _parts(self, name: str) -> list[dict[str, Any]]:
        parts = self.call.get(name)
        return [p for p in parts if isinstance(p, dict)] if isinstance(parts, list) else []

    def _command(self) -> str:
        """Return the complete command line, or "" if it is not known for certain.

        A partial one is unsafe, since the project's allow list may approve it with nobody looking.
        """
        match self.input:
            case {"env": more} if more:
                return ""
            case {"command": str(program), "args": [_, *_] as arguments}:
                line = shlex.join(map(str, [program, *arguments]))
            case {"command": [str(shell), "-c" | "-lc", str(line)]} if re.fullmatch(_SHELL, shell):
                pass
            case {"command": list(words)}:
                line = shlex.join(map(str, words))
            case {"command": str(line)}:
                pass
            case _:
                line = self.title if not self.input and self._is_titled_with_command() else ""
        if wrapped := _WRAPPED.fullmatch(line):
            line = wrapped[1]
        if line and not (folder := self._folder()).is_relative_to(self.directory):
            return f"cd {shlex.quote(str(folder))} && {line}"
        return line

    def _is_titled_with_command(self) -> bool:
        """Return whether the title is the command line.

        A generic title such as "Run command" or "bash" must not be remembered as an allowed
        command, since it would then match every command.
        """
        if self.title_is_command:
            return True
        program = self.title.partition(" ")[0]
        if not self.has_only_title or _NO_COMMAND.search(self.title):
            return False
        if "/" in program:
            program = str(resolved(self.directory, program))
        return program == "cd" or bool(shutil.which(program, path=self.search_path))

    def _folder(self) -> Path:
        named = next(filter(None, map(self.input.get, _FOLDER_KEYS)), "")
        if self.title_is_command and (found := _GEMINI_FOLDER.match(self.text)):
            named = found[1]
        return resolved(self.directory, str(named))

    def _diff(self) -> str:
        diffs = []
        for part in self._parts("content"):
            if part.get("type") == "diff":
                name, old = self._name(str(part.get("path"))), str(part.get("oldText") or "")
                hunks = patch(old, str(part.get("newText") or ""))
                diffs.append(f"--- {name if old else '/dev/null'}\n+++ {name}\n{hunks}\n")
        return "".join(diffs)

    def _name(self, path: str) -> str:
        """Return the display name of the file that would change, with symlinks resolved."""
        real = resolved(self.directory, path)
        name = real.relative_to(self.directory) if real.is_relative_to(self.directory) else real
        return str(name) if str(name).isprintable() else json.dumps(str(name))


def resolved(directory: Path, path: str) -> Path:
    usable = os.path.expanduser(path.replace("\0", "\ufffd"))  # noqa: PTH111 - Path's can raise.
    return Path(os.path.realpath(directory / usable))


def _shown(given: Mapping[str, object]) -> str:
    return json.dumps(given, ensure_ascii=False, indent=2, sort_keys=True) if given else ""


def _cut(text: str) -> str:
    return text[:_MAX_TEXT_BYTES].encode()[:_MAX_TEXT_BYTES].decode(errors="ignore")
