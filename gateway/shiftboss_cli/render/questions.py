"""Formats an agent's questions."""

from shiftboss.scheduler.v1 import approval_pb2
from shiftboss.scheduler.v1.approval_pb2 import Approval, Question
from shiftboss_cli.render.verbatim import quoted
from shiftboss_common.contracts.questions import FORM, describe_limits, is_numbered
from shiftboss_common.text.plain import listing

_TYPED = {
    approval_pb2.ANSWER_FORMAT_TEXT: "your own words",
    approval_pb2.ANSWER_FORMAT_INTEGER: "a whole number",
    approval_pb2.ANSWER_FORMAT_NUMBER: "a number",
}


def question_rows(approval: Approval, *, wrap: bool) -> list[str]:
    introduction = approval.detail or (approval.title if approval.kind == FORM else "")
    rows = quoted(introduction, wrap=wrap) if introduction else []
    count = len(approval.questions)
    for number, question in enumerate(approval.questions, 1):
        rows += [f"Question {number} of {count}:"] * (count > 1)
        rows += quoted(with_choices(question), wrap=wrap)
        rows.append(f"  It takes {what_it_takes(question)}.")
    return rows


def with_choices(question: Question) -> str:
    lines = [question.text]
    for number, choice in enumerate(question.choices, 1):
        text = ": ".join(filter(None, (choice.label, choice.description)))
        mark = f"{number}." if is_numbered(question) else "-"
        lines.append(f"  {mark} {text}".replace("\n", "\n       "))
    return "\n".join(lines)


def what_it_takes(question: Question) -> str:
    chosen = "choices with commas between them" if question.multiple else "one choice"
    ways = [chosen if question.choices else "", _TYPED.get(question.format, "")]
    limits = describe_limits(question)
    return listing(filter(None, ways), "or") + (limits and f" ({limits})")
