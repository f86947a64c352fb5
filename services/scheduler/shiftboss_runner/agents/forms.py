"""Turns an agent's elicitation into a request with questions, and the answer into its response."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from shiftboss.internal.runner.v1.runner_pb2 import Answer
from shiftboss.scheduler.v1 import approval_pb2
from shiftboss.scheduler.v1.approval_pb2 import Approval, Choice, Question, QuestionAnswer
from shiftboss_common.contracts.questions import FORM, QUESTION, answer_in_words
from shiftboss_common.text.plain import encodable, one_line
from shiftboss_common.text.units import KIB

# The message of Mistral Vibe's questions, which take any text in place of a choice.
OPEN_CHOICES = "User input required"

_MAX_QUESTIONS = 20
_MAX_BYTES = 32 * KIB
_MAX_TITLE_CHARACTERS = 200
_NO_TEXT, _TEXT = approval_pb2.ANSWER_FORMAT_UNSPECIFIED, approval_pb2.ANSWER_FORMAT_TEXT
_FORMATS = {
    "string": _TEXT,
    "integer": approval_pb2.ANSWER_FORMAT_INTEGER,
    "number": approval_pb2.ANSWER_FORMAT_NUMBER,
}
_LIMITS = {
    "minimum": ("minimum", "minLength", "minItems"),
    "maximum": ("maximum", "maxLength", "maxItems"),
}
_CODEX_OTHER = "None of the above"  # The choice that stands for an answer in the note field.
_CLAUDE_OPTION = "_claude/askUserQuestionOption"


class UnusableForm(Exception):
    """Its text completes "it cannot be shown, since …"."""


@dataclass(frozen=True)
class _Field:
    """How the answer to one question goes into the response."""

    name: str
    question: Question
    values: Sequence[object]  # One for each choice.
    note_name: str = ""  # The property for text beside the choices.
    other: str = ""  # The value that must go with a note that stands alone.

    def content(self, answer: QuestionAnswer) -> dict[str, object]:
        found: dict[str, object] = {}
        if answer.text and self.values and not self.note_name:
            words = answer_in_words(Question(choices=self.question.choices, answer=answer))
            return {self.name: [words] if self.question.multiple else words}
        if chosen := [self.values[number - 1] for number in answer.choices]:
            found[self.name] = chosen if self.question.multiple else chosen[0]
        elif answer.text and self.other:
            found[self.name] = self.other
        if answer.text:
            found[self.note_name or self.name] = self._typed(answer.text)
        return found

    def _typed(self, text: str) -> object:
        if self.question.format == approval_pb2.ANSWER_FORMAT_INTEGER:
            return int(text)
        return float(text) if self.question.format == approval_pb2.ANSWER_FORMAT_NUMBER else text


class Form:
    """The parameters of `elicitation/create`. Raises `UnusableForm` if they cannot be shown."""

    def __init__(self, params: object) -> None:
        match params:
            case {"mode": "form", "message": str(message), "requestedSchema": dict(schema)}:
                self._params: Mapping[str, Any] = _table(params)
            case _:
                raise UnusableForm("it is not a form")
        self._message = encodable(message)
        self._properties = _table(schema, "properties")
        self._notes = self._note_names()
        required = _list(schema, "required")
        names = [name for name in self._properties if name not in self._notes.values()]
        if len(names) > _MAX_QUESTIONS:
            raise UnusableForm(f"it has over {_MAX_QUESTIONS} questions")
        self._fields = [self._field(name, name in required, len(names)) for name in names]
        if self.approval().ByteSize() > _MAX_BYTES:
            raise UnusableForm("it is over 32 KiB")

    @property
    def call_id(self) -> str:
        return str(self._params.get("toolCallId"))

    @property
    def is_asynchronous(self) -> bool:
        return self.is_agents_own and _codex_meta(self._params).get("delivery") == "async"

    @property
    def has_deadline(self) -> bool:
        return self.is_agents_own and _codex_meta(self._params).get("autoResolutionMs") is not None

    @property
    def is_agents_own(self) -> bool:
        """Whether it comes from the agent's question tool, so that the model reads the answer."""
        from_claude = "toolCallId" in self._params and bool(self._notes)
        return bool(self._properties) and (from_claude or self._is_from_codex or self._is_open)

    @property
    def _is_open(self) -> bool:
        return "toolCallId" in self._params and self._message == OPEN_CHOICES

    @property
    def _is_from_codex(self) -> bool:
        return all(_codex_meta(one) for one in self._properties.values())

    def approval(self, *, asynchronous: bool = False) -> Approval:
        questions = [field.question for field in self._fields]
        if self.is_agents_own:  # Its message only repeats the question, or is a set phrase.
            kind, title, detail = QUESTION, questions[0].text, ""
        else:  # With no questions, it asks only for a yes or a no.
            kind = FORM if questions else approval_pb2.APPROVAL_KIND_TOOL
            title = detail = self._message
        title = one_line(title, _MAX_TITLE_CHARACTERS) or "Fill in a form"
        whole = json.dumps([self._message, self._params["requestedSchema"]])
        return Approval(
            kind=kind,
            title=title,
            detail="" if detail == title else detail,
            questions=questions,
            asynchronous=asynchronous,
            fingerprint=hashlib.sha256(whole.encode()).hexdigest(),
        )

    def response(self, answer: Answer) -> dict[str, object]:
        if answer.approval.state == approval_pb2.APPROVAL_STATE_APPROVED:
            return self._accepted([question.answer for question in answer.approval.questions])
        if answer.approval.state != approval_pb2.APPROVAL_STATE_DENIED:
            return {"action": "cancel"}
        if self.carries_reason:
            return self._accepted([QuestionAnswer(text=answer.reason)] * len(self._fields))
        return {"action": "decline"}

    @property
    def carries_reason(self) -> bool:
        """Whether a denial's reason can reach the model as an answer. `decline` has no text."""
        return self.is_agents_own and all(one.question.format == _TEXT for one in self._fields)

    def _accepted(self, answers: Sequence[QuestionAnswer]) -> dict[str, object]:
        content: dict[str, object] = {}
        for field, answer in zip(self._fields, answers, strict=True):
            content |= field.content(answer)
        return {"action": "accept", "content": content}

    def _note_names(self) -> dict[str, str]:
        """Return, by question, the property that Claude or Codex adds for a typed answer."""
        found = {}
        for name, schema in self._properties.items():
            if _codex_meta(schema).get("role") == "user_note":
                question = str(_codex_meta(schema).get("questionId"))
            elif "toolCallId" in self._params and name.startswith("question_"):
                question = name.removesuffix("_custom")
            else:
                continue
            if _options(self._properties.get(question)) and not _options(schema):
                found[question] = name
        return found

    def _field(self, name: str, required: bool, count: int) -> _Field:
        schema, note_name = _table(self._properties, name), self._notes.get(name, "")
        if _codex_meta(schema).get("isSecret") or schema.get("format") == "password":
            raise UnusableForm("it asks for a secret, and answers are stored")
        options = _options(schema)
        has_other = note_name and self._is_from_codex and options[-1][0] == _CODEX_OTHER
        options = options[:-1] if has_other else options
        if not (options or _text(schema, "type") in _FORMATS):
            raise UnusableForm(f'"{one_line(encodable(name), 50)}" is of an unknown type')
        takes_text = note_name or (options and self._is_open)
        question = Question(
            text=self._text_of(name, count),
            choices=[choice for _, choice in options],
            multiple=schema.get("type") == "array",
            format=_TEXT if takes_text else _NO_TEXT if options else _FORMATS[schema["type"]],
            required=required,
        )
        for limit, keys in _LIMITS.items() if question.multiple or not options else ():
            for value in map(schema.get, keys):
                if isinstance(value, int | float) and abs(value) < 2**63:
                    setattr(question, limit, value)
        values = [value for value, _ in options]
        return _Field(name, question, values, note_name, _CODEX_OTHER if has_other else "")

    def _text_of(self, name: str, count: int) -> str:
        schema = _table(self._properties, name)
        title, description = _text(schema, "title"), _text(schema, "description")
        if self._is_from_codex:
            return title or encodable(name)
        if self.is_agents_own:
            is_the_message = count == 1 and not self._is_open
            return (self._message if is_the_message else description) or title or encodable(name)
        hints = [
            f"{key}: {json.dumps(schema[key])}"
            for key in ("default", "format", "pattern")
            if schema.get(key) is not None
        ]
        text = ": ".join(filter(None, (title or encodable(name), description)))
        return f"{text} ({', '.join(hints)})" if hints else text


def _options(schema: object) -> list[tuple[object, Choice]]:
    """Return the value and the description of each choice of a property."""
    if _text(schema, "type") == "boolean":
        return [(True, Choice(label="Yes")), (False, Choice(label="No"))]
    if _text(schema, "type") == "array":
        schema = _table(schema, "items")
    titles = dict(enumerate(_list(schema, "enumNames")))
    plain = [{"const": one, "title": titles.get(n)} for n, one in enumerate(_list(schema, "enum"))]
    titled = _list(schema, "oneOf") or _list(schema, "anyOf")
    return [
        (option["const"], _choice(option))
        for option in titled or plain
        if isinstance(option, dict) and "const" in option
    ]


def _choice(option: Mapping[str, object]) -> Choice:
    preview = _text(_table(option, "_meta", _CLAUDE_OPTION), "preview")
    return Choice(
        label=_text(option, "title") or encodable(str(option["const"])),
        description="\n".join(filter(None, (_text(option, "description"), preview))),
    )


def _codex_meta(value: object) -> dict[str, Any]:
    return _table(value, "_meta", "codex")


def _table(value: object, *path: str) -> dict[str, Any]:
    for key in path:
        value = value.get(key) if isinstance(value, Mapping) else None
    return value if isinstance(value, dict) else {}


def _list(table: object, key: str) -> list[Any]:
    return value if isinstance(value := _table(table).get(key), list) else []


def _text(table: object, key: str) -> str:
    return encodable(value) if isinstance(value := _table(table).get(key), str) else ""
