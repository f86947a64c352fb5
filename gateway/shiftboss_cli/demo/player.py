"""Carries out a script's steps, and reports each as a coding agent would."""

import contextlib
import re
import signal
import subprocess
import uuid
from collections.abc import Iterator
from pathlib import Path

from shiftboss_cli.demo.connection import AcpConnection, Cancelled, Message
from shiftboss_cli.demo.scripts import Step
from shiftboss_common.processes import signals

_CHUNK = re.compile(r"(?:\S+\s*){1,4}")
_SECONDS_PER_CHUNK = 0.15
_SECONDS_PER_STEP = 2.5
_BRISK = 0.04


class Denied(Exception):
    """A person, or the task's access, refused a step."""


class Limited(Exception):
    """The script has come to a usage limit. The text is the vendor's."""


class Player:
    def __init__(self, connection: AcpConnection, todos: list[str], *, brisk: bool) -> None:
        self._connection = connection
        self._todos = todos
        self._pace = _BRISK if brisk else 1

    def play(self, step: Step) -> None:
        self._connection.pause(step.get("delay", _SECONDS_PER_STEP) * self._pace)
        match step:
            case {"say": text}:
                self._stream("agent_message_chunk", text)
            case {"think": text}:
                self._stream("agent_thought_chunk", text)
            case {"done": count}:
                self._list_todos(count)
            case {"read": name}:
                with self._call(f"Read {name}", "read", {"path": name}) as call:
                    call["content"] = _output(Path(name).read_text("utf-8"))
            case {"edit": name, "new": new}:
                self._edit(Path(name), step.get("old"), new)
            case {"run": line}:
                self._run(line)
            case {"limit": text}:
                raise Limited(text)
            case _:
                raise ValueError(f"This is no step: {step}")

    def _stream(self, kind: str, text: str) -> None:
        message = str(uuid.uuid4())
        for chunk in _CHUNK.findall(text.strip()):
            self._connection.update(
                kind, messageId=message, content={"type": "text", "text": chunk}
            )
            self._connection.pause(_SECONDS_PER_CHUNK * self._pace)

    def _list_todos(self, done: int) -> None:
        states = ["completed"] * done + ["in_progress"] + ["pending"] * len(self._todos)
        entries = [
            {"content": todo, "priority": "medium", "status": state}
            for todo, state in zip(self._todos, states, strict=False)
        ]
        self._connection.update("plan", entries=entries)

    def _edit(self, path: Path, old: str | None, new: str) -> None:
        before = path.read_text("utf-8") if path.exists() else None
        only_removes = old and new in old and old in (before or "")
        if before is not None and new in before and not only_removes:
            return  # An earlier run of this task already made the edit.
        after = before.replace(old, new, 1) if before and old else new
        diff = {"type": "diff", "path": str(path.absolute()), "oldText": before, "newText": after}
        with self._call(f"Edit {path}", "edit", {"path": str(path)}, content=[diff]):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(after, "utf-8")

    def _run(self, line: str) -> None:
        with (
            self._call(line, "execute", {"command": line}) as call,
            subprocess.Popen(
                f"exec {line}",
                shell=True,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
            ) as process,
        ):
            assert process.stdout
            printed = ""
            try:
                for row in process.stdout:
                    printed += row
                    self._report(call, content=_output(printed))
                    self._connection.pause(0)
            except Cancelled:
                signals.send(process, signal.SIGKILL)
                raise
            call["_meta"] = {"terminal_exit": {"exit_code": process.wait()}}
            call["status"] = "failed" if process.returncode else "completed"

    @contextlib.contextmanager
    def _call(self, title: str, kind: str, given: Message, **fields: object) -> Iterator[Message]:
        """Request permission for a tool call and yield it. Then report it, with added fields."""
        call: Message = {"toolCallId": str(uuid.uuid4()), **fields}
        asked = {**call, "title": title, "kind": kind, "rawInput": given}
        self._connection.update("tool_call", **asked, status="pending")
        if kind != "read" and not self._connection.permitted(asked):
            self._report(call, status="failed")
            raise Denied
        self._report(call, status="in_progress")
        try:
            yield call
        except OSError as error:  # A merge may have removed the file.
            call |= {"status": "failed", "content": _output(str(error))}
        self._report(call, **{"status": "completed", **call})

    def _report(self, call: Message, /, **fields: object) -> None:
        self._connection.update("tool_call_update", **{"toolCallId": call["toolCallId"], **fields})


def _output(text: str) -> list[Message]:
    return [{"type": "content", "content": {"type": "text", "text": text}}]
