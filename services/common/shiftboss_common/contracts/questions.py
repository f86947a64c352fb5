"""What the scheduler, the runner and the clients agree on about an agent's questions."""

import math
import re

from shiftboss.scheduler.v1 import approval_pb2
from shiftboss.scheduler.v1.approval_pb2 import Approval, Question, QuestionAnswer
from shiftboss_common.contracts.flags import EVIDENCE_CHARACTERS, MAX_EVIDENCE
from shiftboss_common.text.plain import one_line
from shiftboss_common.text.quoting import NOTICE, as_data

QUESTION, FORM = approval_pb2.APPROVAL_KIND_QUESTION, approval_pb2.APPROVAL_KIND_FORM
DECIDE = (
    "Decide by yourself, and do not ask again. In your last message, say what you assumed, each"
    ' thing on one line that begins with "Assumed:".'
)

_MAX_TEXT_CHARACTERS = 2000
_QUOTED_CHARACTERS = 500
_NUMBERS = {
    approval_pb2.ANSWER_FORMAT_INTEGER: ("a whole number", re.compile(r"-?[0-9]{1,15}")),
    approval_pb2.ANSWER_FORMAT_NUMBER: ("a number", re.compile(r"-?[0-9]{1,15}(\.[0-9]+)?")),
}
_ASSUMED = re.compile(r"(?im)^[ \t\d.)•>*_-]*assumed[*_]*:[*_]*\s*(.+)")


def assumptions_in(message: str) -> list[str]:
    """Return what an agent says in the way that `DECIDE` asks for."""
    found = _ASSUMED.findall(message)[:MAX_EVIDENCE]
    return [one_line(text, EVIDENCE_CHARACTERS) for text in found]


def in_one_line(approval: Approval) -> str:
    """Return "Which database? (Postgres / SQLite)", for a notification or a list."""
    parts = [] if approval.kind == QUESTION else [approval.title]
    for question in approval.questions:
        labels = " / ".join(choice.label for choice in question.choices)
        parts += [question.text, labels and f"({labels})"]
    return " ".join(" ".join(parts).split())


def is_numbered(question: Question) -> bool:
    """Return whether choices go by number too. Among "2", "4" and "8", a 2 would be ambiguous."""
    return not any(choice.label.strip().isdigit() for choice in question.choices)


def answer_in_words(question: Question) -> str:
    labels = ", ".join(question.choices[number - 1].label for number in question.answer.choices)
    return "; ".join(filter(None, (labels, question.answer.text)))


def describe_outcome(approval: Approval, reason: str) -> str:
    """Return questions with their answers, or with the reason why they got none, for an agent.

    This can reach other agents among the user's messages, so what the asker wrote is marked as
    data. It is also cut, to leave room for the answer in a reviewer's prompt.
    """
    lines = [f"These questions were asked during the task. {NOTICE}"]
    for question in approval.questions:
        lines.append(f"Question: {as_data(question.text, _QUOTED_CHARACTERS)}")
        if approval.state == approval_pb2.APPROVAL_STATE_APPROVED:
            lines.append(f"Answer: {answer_in_words(question) or '(skipped)'}")
    return "\n".join(filter(None, (*lines, reason)))


def describe_limits(question: Question) -> str:
    """Return "from 1 to 5", "at most 2 choices", or "" if the question has no limits."""
    least, most = f"{question.minimum:.15g}", f"{question.maximum:.15g}"
    is_text = question.format == approval_pb2.ANSWER_FORMAT_TEXT
    unit = " of the choices" if question.multiple else " characters" if is_text else ""
    match question.HasField("minimum"), question.HasField("maximum"):
        case True, True:
            return f"from {least} to {most}{unit}"
        case True, False:
            return f"at least {least}{unit}"
        case False, True:
            return f"at most {most}{unit}"
    return ""


def problem_with(question: Question, answer: QuestionAnswer) -> str:
    """Return why an answer is refused, as a clause whose subject is the question, or ""."""
    count = len(question.choices)
    if not (answer.choices or answer.text):
        return "needs an answer" if question.required else ""
    if not all(1 <= number <= count for number in answer.choices):
        return f"has the choices 1 to {count}" if count else "has no choices; type the answer"
    if len(answer.choices) > 1 and not question.multiple:
        return "takes only one choice"
    if answer.text and not question.format:
        return "takes only its choices, and no text"
    if len(answer.text) > _MAX_TEXT_CHARACTERS:
        return f"takes at most {_MAX_TEXT_CHARACTERS:,} characters; send the rest as a message"
    size: float = len(answer.choices) if question.multiple else len(answer.text)
    if question.format in _NUMBERS:
        name, pattern = _NUMBERS[question.format]
        if not pattern.fullmatch(answer.text):
            return f"takes {name}, in digits"
        size = float(answer.text)
    least = question.minimum if question.HasField("minimum") else -math.inf
    most = question.maximum if question.HasField("maximum") else math.inf
    return "" if least <= size <= most else f"takes {describe_limits(question)}"
