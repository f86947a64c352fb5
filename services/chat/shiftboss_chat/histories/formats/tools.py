"""Converts tool calls to items. The agents' tools differ in little but their names."""

import json
import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from shiftboss.chat.v1 import item_pb2
from shiftboss.chat.v1.item_pb2 import Diff, Item, ToolCall
from shiftboss_chat.histories.changes import conversation_id
from shiftboss_chat.histories.formats import diffs
from shiftboss_chat.histories.formats.thread import TITLE_LENGTH, Thread, keep_newest
from shiftboss_chat.histories.formats.values import first_string, mappings, string, strings
from shiftboss_chat.histories.readers import Record
from shiftboss_common.text.plain import one_line

# All in lower case.
_SHELLS = {
    *("bash", "powershell", "run_shell_command"),
    *("shell", "shell_command", "exec_command", "local_shell", "container.exec"),
}
_SUBAGENTS = {"task", "agent", "spawn_agent", "invoke_agent"}
_EDITS = {"edit", "multiedit", "notebookedit", "replace", "write", "write_file"}
_PATCHES = {"apply_patch", "patch"}
_TODOS = {"todowrite", "write_todos", "update_plan"}
_PLANS = {"exitplanmode", "exit_plan_mode"}
_QUESTIONS = {"askuserquestion", "request_user_input", "ask_user", "question"}
# The result of these calls can change the item's form. Any other result only adds to the item.
_RESHAPED_BY_RESULT = _EDITS | _PATCHES | _TODOS | _PLANS | _QUESTIONS

_TODO_STATUSES = {
    "pending": item_pb2.TODO_STATUS_PENDING,
    "in_progress": item_pb2.TODO_STATUS_IN_PROGRESS,
    "completed": item_pb2.TODO_STATUS_COMPLETED,
}
_SHELL_PROGRAM = re.compile(r"(.*/)?(ba|z|da|k)?sh")
_BASE64 = re.compile(
    r"data:[\w.+/-]{0,100};base64,[A-Za-z0-9+/]+=*"
    r'|(?<=")(?=[A-Za-z0-9+/]*[A-Z])(?=[A-Za-z0-9+/]*[a-z])[A-Za-z0-9+/]{256,}={0,2}(?=")'
)
_OPEN_CALLS_REMEMBERED = 128


@dataclass(slots=True)
class Call:
    key: str
    name: str
    arguments: Record
    directory: str = ""


@dataclass(slots=True)
class Result:
    output: str = ""
    failed: bool = False
    exit_code: int | None = None
    subagent_own_id: str = ""
    # The diffs that the agent reported, which have the file's real line numbers.
    diffs: Sequence[Diff] = ()
    # Keyed by each question's text, id or index.
    answers: Record | None = None
    attachments: Sequence[Item] = ()

    @property
    def went_wrong(self) -> bool:
        return self.failed or bool(self.exit_code)


class OpenCalls:
    """Pairs calls with results that come in later records."""

    def __init__(self, state: Record | None, find: Callable[[str], Call | None]) -> None:
        # A call's input can be huge, so it is not saved in the state. `find` reads it from the log
        # again.
        self._open: dict[str, tuple[int, bool]] = dict(state or {})
        self._calls: dict[str, Call] = {}
        self._find = find

    def state(self) -> Record:
        return dict(self._open)

    def begin(self, thread: Thread, call: Call) -> None:
        put_call(thread, call, None)
        reshaped = call.name.lower() in _RESHAPED_BY_RESULT
        self._open[call.key] = (thread.time, reshaped)
        keep_newest(self._open, _OPEN_CALLS_REMEMBERED)
        if reshaped:
            self._calls[call.key] = call
            keep_newest(self._calls, _OPEN_CALLS_REMEMBERED)

    def finish(self, thread: Thread, key: str, result: Result) -> None:
        time, reshaped = self._open.pop(key, (thread.time, False))
        if reshaped and (call := self._calls.pop(key, None) or self._find(key)):
            put_call(thread, call, result, time)
            return
        item = Item()
        _add_result(item.tool, result, thread.agent)
        thread.amend(key, item, time)
        _put_attachments(thread, key, result)


def put_call(thread: Thread, call: Call, result: Result | None, time: int = 0) -> None:
    kind, arguments = call.name.lower(), call.arguments
    failed = result is not None and result.went_wrong
    item = None
    if kind in _TODOS and not failed:
        if result is None:
            thread.add_text(f"{call.key}.why", "assistant", string(arguments.get("explanation")))
        item = _todos(arguments)
    elif kind in _PLANS and (plan := string(arguments.get("plan"))):
        item = Item(plan=item_pb2.Text(text=plan))
    elif kind in _QUESTIONS and result and result.answers and not failed:
        item = _answered(arguments, result.answers)
    if item is None:
        item = Item()
        _add_input(item.tool, call, result)
        if result:
            _add_result(item.tool, result, thread.agent)
    thread.put(call.key, item, time)
    if result:
        if failed and item.HasField("plan"):  # The output is why the person rejected the plan.
            thread.add_text(f"{call.key}.no", "note", result.output)
        _put_attachments(thread, call.key, result)


def subagent_prompt(call: Call) -> str:
    if call.name.lower() in _SUBAGENTS:
        return first_string(call.arguments, "prompt", "message")
    return ""


def command_line(command: object) -> str:
    """Return what to paste into a shell to run this string or this list of arguments."""
    if isinstance(command, str):
        return command
    match strings(command):
        case [program, "-c" | "-lc", script] if _SHELL_PROGRAM.fullmatch(program):
            return script
        case words:
            return shlex.join(words)


def as_json(value: object) -> str:
    try:
        return _BASE64.sub("", json.dumps(value, ensure_ascii=False, separators=(",", ":")))
    except RecursionError:  # The value was parsed with more stack to spare than there is here.
        return ""


def _add_input(tool: ToolCall, call: Call, result: Result | None) -> None:
    kind, arguments = call.name.lower(), call.arguments
    tool.name = call.name
    tool.status = item_pb2.TOOL_STATUS_RUNNING
    title = string(arguments.get("description"))
    if kind in _SHELLS and (
        command := command_line(arguments.get("command") or arguments.get("cmd"))
    ):
        tool.command = command
        tool.directory = _directory(call)
        # Use a short command as its own title. Displays omit a title that equals the command, but
        # would repeat a shortened one.
        if not title and len(command) <= TITLE_LENGTH and command.isprintable():
            tool.title = command
            return
    elif prompt := subagent_prompt(call):
        tool.prompt = prompt
    else:
        changes = _changes(kind, arguments, result)
        path = diffs.path_in(arguments) or (changes[0].path if len(changes) == 1 else "")
        subject = path.rpartition("/")[2] or first_string(arguments, "pattern", "query", "url")
        title = f"{call.name} {subject}"
        # Displays show diffs in place of the output, and a failed edit's output is what a reader
        # needs.
        if changes and not (result and result.went_wrong):
            tool.diffs.extend(changes)
        elif arguments:
            tool.input_json = as_json(arguments)
    tool.title = one_line(title or call.name, TITLE_LENGTH)


def _directory(call: Call) -> str:
    given = first_string(call.arguments, "workdir", "working_directory", "dir_path", "directory")
    if given in ("", "."):
        return call.directory
    if call.directory.startswith("/") and not given.startswith(("/", "~")):
        return f"{call.directory.rstrip('/')}/{given}"
    return given


def _changes(kind: str, arguments: Record, result: Result | None) -> Sequence[Diff]:
    if kind in _PATCHES:
        return diffs.of_patch(first_string(arguments, "input", "patchText", "patch"))
    if kind in _EDITS:
        return (result.diffs if result else ()) or diffs.of_edit(arguments)
    return ()


def _add_result(tool: ToolCall, result: Result, agent: str) -> None:
    failed = result.went_wrong
    tool.status = item_pb2.TOOL_STATUS_FAILED if failed else item_pb2.TOOL_STATUS_COMPLETED
    tool.output = result.output
    if result.exit_code is not None:
        tool.exit_code = result.exit_code
    if result.subagent_own_id:
        tool.subagent_conversation_id = conversation_id(agent, result.subagent_own_id)


def _put_attachments(thread: Thread, key: str, result: Result) -> None:
    for index, attachment in enumerate(result.attachments):
        thread.put(f"{key}.file{index}", attachment)


def _todos(arguments: Record) -> Item | None:
    unspecified = item_pb2.TODO_STATUS_UNSPECIFIED
    entries = [
        item_pb2.Todo(
            text=text, status=_TODO_STATUSES.get(string(entry.get("status")), unspecified)
        )
        for entry in mappings(arguments.get("todos") or arguments.get("plan"))
        if (text := first_string(entry, "content", "step", "description"))
    ]
    return Item(todos=item_pb2.TodoList(entries=entries)) if entries else None


def _answered(arguments: Record, answers: Record) -> Item | None:
    questions = []
    for index, asked in enumerate(mappings(arguments.get("questions"))):
        text = string(asked.get("question"))
        answer = answers.get(text) or answers.get(string(asked.get("id")) or str(index))
        if isinstance(answer, dict):
            answer = answer.get("answers")
        questions.append(item_pb2.Question(text=text, answer=", ".join(strings(answer))))
    if not any(question.answer for question in questions):
        return None
    state = item_pb2.APPROVAL_STATE_ANSWERED
    return Item(approval=item_pb2.Approval(state=state, questions=questions))
