"""Reads a typed answer to a question. The scheduler checks that the question allows it."""

import re
from collections.abc import Sequence

from shiftboss.scheduler.v1.approval_pb2 import Question, QuestionAnswer
from shiftboss_common.contracts.questions import is_numbered
from shiftboss_common.errors import InvalidArgument
from shiftboss_common.text.plain import counted

_NUMBER = re.compile(r"[0-9]{1,9}")


def parse_answers(questions: Sequence[Question], texts: Sequence[str]) -> list[QuestionAnswer]:
    if len(texts) != len(questions):
        raise InvalidArgument(
            f"It asks {counted(len(questions), 'question')}, and got"
            f' {counted(len(texts), "answer")}; give one for each, in order, with "" to skip one.'
        )
    return list(map(parse_answer, questions, texts))


def parse_answer(question: Question, text: str) -> QuestionAnswer:
    """Read "2", a label, "1,3", "2: a note", or else words of the user's own."""
    text = text.strip()
    if not (question.choices and text):
        return QuestionAnswer(text=text)
    if chosen := _choices_in(question, text):
        return QuestionAnswer(choices=chosen)
    if is_numbered(question) and all(_NUMBER.fullmatch(word.strip()) for word in text.split(",")):
        advice = "; to answer with a number, add a word to it" if question.format else ""
        raise InvalidArgument(f"The choices go from 1 to {len(question.choices)}{advice}.")
    head, _, note = text.partition(": ")
    if chosen := _choices_in(question, head):
        return QuestionAnswer(choices=chosen, text=note)
    return QuestionAnswer(text=text)


def _choices_in(question: Question, text: str) -> list[int]:
    """Return the choices that a text names, or none if it says anything else."""
    if whole := _labelled(question, text):
        return [whole]
    numbered = is_numbered(question)
    numbers = [
        int(word) if numbered and _NUMBER.fullmatch(word) else _labelled(question, word)
        for word in map(str.strip, text.split(","))
    ]
    return numbers if all(1 <= number <= len(question.choices) for number in numbers) else []


def _labelled(question: Question, text: str) -> int:
    """Return the number of the choice with this label, or 0. Case counts only to break a tie."""
    labels = [choice.label.strip() for choice in question.choices]
    if text in labels:
        return labels.index(text) + 1
    alike = [n for n, label in enumerate(labels, 1) if label.casefold() == text.casefold()]
    return alike[0] if len(alike) == 1 else 0
