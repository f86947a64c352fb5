"""Works out a task's flags: those of its diff, which the runner found, and those of its run."""

import re
from collections.abc import Iterable, Iterator, Sequence

from shiftboss.scheduler.v1 import agent_review_pb2, flag_pb2, task_pb2
from shiftboss.scheduler.v1.approval_pb2 import Assumptions
from shiftboss.scheduler.v1.flag_pb2 import Evidence, Flag, FlagKind
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.flags import EVIDENCE_CHARACTERS, MAX_EVIDENCE, flag
from shiftboss_common.contracts.task_states import ENDED
from shiftboss_common.contracts.verdicts import is_outdated
from shiftboss_common.text.plain import counted, files_named, one_line
from shiftboss_scheduler.decide.model import SHELL

_SUMMARY_CHARACTERS = 80
_FAILURE = re.compile(r"\b(FAIL|FAILED|ERROR)\b")
_HAVE_OWN_FLAG = (task_pb2.FAILURE_CODE_CHECK_FAILED, task_pb2.FAILURE_CODE_UNRESOLVED_CONFLICT)


def flags_of(task: Task, *, project_has_check: bool) -> list[Flag]:
    found = [Flag.FromString(one.SerializeToString()) for one in task.changes.scan.flags]
    if task.state in ENDED:
        found += _of_run(task)
        found += _of_work(task, project_has_check) if task.changes.file_count else ()
    for one in found:
        one.accepted = one.kind in task.accepted_flags
    return sorted(found, key=lambda one: one.kind)


def added_to(known: Iterable[Flag], present: Iterable[Flag]) -> list[Flag]:
    """Return the flags that have evidence which the `known` ones lack. Lines may have moved."""
    before = {one.kind: one for one in known}

    def is_new(one: Flag) -> bool:
        old = before.get(one.kind)
        if old is None or one.evidence_count > old.evidence_count:
            return True
        # The evidence of a large change gives its size, which any edit alters.
        return one.kind != flag_pb2.FLAG_KIND_LARGE and not _places(one) <= _places(old)

    return list(filter(is_new, present))


def _places(one: Flag) -> set[tuple[str, str]]:
    return {(evidence.path, evidence.text) for evidence in one.evidence}


def _of_run(task: Task) -> Iterator[Flag]:
    if denials := task.denials:
        more = f" and {len(denials) - 1} more" if denials[1:] else ""
        summary = f"was denied {one_line(denials[0], _SUMMARY_CHARACTERS)}{more}"
        yield _quoting(flag_pb2.FLAG_KIND_DENIED, summary, denials)
    if task.assumptions.questions:
        yield _assumed(task.assumptions)
    if task.state != task_pb2.TASK_STATE_SUCCEEDED and task.failure_code not in _HAVE_OWN_FLAG:
        how = "failed" if task.state == task_pb2.TASK_STATE_FAILED else "was cancelled"
        yield _quoting(flag_pb2.FLAG_KIND_INTERRUPTED, f"its run {how}", [task.end_reason])
    if not (changes := task.changes).file_count:
        summary = "changed nothing"
        if changes.ignored_paths or changes.kept_folder:
            names = files_named([*changes.ignored_paths, *changes.left_out_paths])
            summary = f"wrote only {one_line(names, _SUMMARY_CHARACTERS)}, which no commit holds"
        yield _quoting(flag_pb2.FLAG_KIND_NO_CHANGE, summary, _last_lines(task.last_message))


def _assumed(assumptions: Assumptions) -> Flag:
    asked = [f"Asked: {text}" for text in assumptions.questions]
    said = [f"Assumed: {text}" for text in assumptions.statements]
    more = f" and {len(asked) - 1} more" if asked[1:] else ""
    summary = f'had to decide "{one_line(assumptions.questions[0], _SUMMARY_CHARACTERS)}"{more}'
    said = said or ["It did not say what it assumed."]
    room = max(MAX_EVIDENCE - len(said), MAX_EVIDENCE // 2)  # So that both are among the first.
    return _quoting(flag_pb2.FLAG_KIND_ASSUMED, summary, [*asked[:room], *said, *asked[room:]])


def _of_work(task: Task, project_has_check: bool) -> Iterator[Flag]:
    changes, result, refusal = task.changes, task.check_result, _refusal_of_this_work(task)
    if paths := changes.unresolved_paths or changes.conflicting_paths:
        summary = f"conflicts with {task.base} in {counted(len(paths), 'file')}"
        summary = "left a conflict unresolved" if changes.unresolved_paths else summary
        yield flag(flag_pb2.FLAG_KIND_CONFLICT, summary, [Evidence(path=path) for path in paths])
    if task.HasField("check_result") and not result.passed:
        lines = _failures_in(result.output)
        yield _quoting(flag_pb2.FLAG_KIND_CHECK_FAILED, "fails its check", lines)
    elif refusal == "CHECK_FAILED":
        summary, output = f"fails the check once merged with {task.base}", task.merge.check_output
        yield _quoting(flag_pb2.FLAG_KIND_CHECK_FAILED, summary, _failures_in(output))
    # A command never has a check of its own, so the merge queue's stands in for it.
    elif not (result.passed or (task.agent == SHELL and project_has_check)):
        why = "Its run did not reach the check."
        if not task.check:
            why = "It was queued without one." if project_has_check else "Its project has none."
        yield _quoting(flag_pb2.FLAG_KIND_UNCHECKED, "no check ran", [why])
    yield from _of_reviewer(task)


def _of_reviewer(task: Task) -> Iterator[Flag]:
    review, kind = task.agent_review, flag_pb2.FLAG_KIND_REVIEWER
    if review.state == agent_review_pb2.AGENT_REVIEW_STATE_NO_VERDICT:
        yield _quoting(kind, f"{review.agent} gave no verdict", [review.summary])
    elif review.state == agent_review_pb2.AGENT_REVIEW_STATE_CHANGES_REQUESTED:
        found = [Evidence(path=one.path, line=one.line, text=one.text) for one in review.findings]
        yield flag(kind, f"{review.agent} objects", found or [Evidence(text=review.summary)])
    elif review.state == agent_review_pb2.AGENT_REVIEW_STATE_APPROVED and is_outdated(task):
        way_out = f"`shiftboss review {task.id} --by {review.agent}` has it reviewed again."
        yield _quoting(kind, f"changed since {review.agent} approved it", [way_out])
    elif task.reviewer and not review.state and task.state == task_pb2.TASK_STATE_SUCCEEDED:
        way_out = f"`shiftboss review {task.id} --by {task.reviewer}` has it reviewed."
        yield _quoting(kind, f"{task.reviewer} has not reviewed it", [way_out])


def _refusal_of_this_work(task: Task) -> str:
    is_same = task.merge.work.head_commit == task.changes.head_commit and not task.merge.revert
    return task.merge.refusal_code if is_same else ""


def _quoting(kind: FlagKind.ValueType, summary: str, texts: Sequence[str]) -> Flag:
    return flag(kind, summary, [Evidence(text=text) for text in texts if text])


def _failures_in(output: str) -> list[str]:
    """Return the lines of a check's output that name what failed, or else its end."""
    return [line for line in output.splitlines() if _FAILURE.search(line)] or _last_lines(output)


def _last_lines(text: str) -> list[str]:
    return [line for line in text.splitlines() if one_line(line, EVIDENCE_CHARACTERS)][-3:]
