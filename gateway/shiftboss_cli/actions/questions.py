"""Asks the person at the terminal for the answers to an agent's questions."""

from collections.abc import Sequence

from shiftboss.scheduler.v1.approval_pb2 import Question, QuestionAnswer
from shiftboss_cli.actions.prompts import agrees, discard_earlier_keys, typed
from shiftboss_cli.args.answers import parse_answer
from shiftboss_cli.render.output import remark
from shiftboss_cli.render.verbatim import on_one_line
from shiftboss_common.contracts.questions import answer_in_words, problem_with
from shiftboss_common.errors import InvalidArgument


def ask_for_answers(questions: Sequence[Question]) -> list[QuestionAnswer]:
    """Return an answer for each question, or none at all if the person gives up."""
    discard_earlier_keys()
    answers = []
    for number, question in enumerate(questions, 1):
        answers.append(_ask(question, f"Answer {number}" if questions[1:] else "Your answer"))
        if question.required and not answers[-1].ListFields():
            return []
    if not any(answer.ListFields() for answer in answers):
        return []
    if not questions[1:]:
        return answers
    for number, (question, answer) in enumerate(zip(questions, answers, strict=True), 1):
        words = answer_in_words(Question(choices=question.choices, answer=answer))
        remark(f"  {number}: {on_one_line(words) or '(skipped)'}")
    return answers if agrees("Send these answers?") else []


def _ask(question: Question, prompt: str) -> QuestionAnswer:
    while text := typed(prompt):
        try:
            answer = parse_answer(question, text)
        except InvalidArgument as error:
            remark(str(error))
            continue
        if not (problem := problem_with(question, answer)):
            return answer
        remark(f"The question {problem}.")
    return QuestionAnswer()
