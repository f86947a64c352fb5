"""Checks the answers to a request's questions."""

from collections.abc import Sequence

from shiftboss.scheduler.v1.approval_pb2 import Question, QuestionAnswer
from shiftboss_common.contracts.questions import problem_with
from shiftboss_common.errors import InvalidArgument
from shiftboss_common.text.plain import counted


def checked(
    questions: Sequence[Question], answers: Sequence[QuestionAnswer]
) -> list[QuestionAnswer]:
    """Return the answers with their choices in order and their texts stripped, or raise."""
    if len(answers) != len(questions):
        raise InvalidArgument(
            f"The request has {counted(len(questions), 'question')}, and got"
            f" {counted(len(answers), 'answer')}; give one for each, in order. An empty one skips"
            " its question."
        )
    tidied = [QuestionAnswer(choices=sorted(set(a.choices)), text=a.text.strip()) for a in answers]
    for number, (question, answer) in enumerate(zip(questions, tidied, strict=True), 1):
        if problem := problem_with(question, answer):
            raise InvalidArgument(f"Question {number} {problem}.")
    if not any(answer.choices or answer.text for answer in tidied):
        raise InvalidArgument("Nothing is answered; give an answer, or deny the request.")
    return tidied
