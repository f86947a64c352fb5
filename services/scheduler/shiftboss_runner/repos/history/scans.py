"""Gives a branch status the flags of its diff, scanning only what has not been scanned."""

import hashlib
import json
from collections.abc import Sequence

from shiftboss.scheduler.v1.flag_pb2 import FLAG_KIND_TESTS_WEAKENED, Evidence
from shiftboss.scheduler.v1.merge_pb2 import CommitRange
from shiftboss.scheduler.v1.work_pb2 import Changes, DiffScan
from shiftboss_common.contracts.flags import MAX_EVIDENCE, flag
from shiftboss_common.contracts.task_secrets import masker_of
from shiftboss_common.git.run import Git
from shiftboss_common.logs import log
from shiftboss_common.loops import expected_cause
from shiftboss_common.text.plain import encodable, one_line
from shiftboss_runner.repos import base_settings
from shiftboss_runner.repos.work import Work

_RULES_VERSION = 2  # Raise it to have waiting work scanned again.
_PROBLEM_CHARACTERS = 300


async def fill_in(git: Git, work: Work, changes: Changes) -> None:
    """Set `changes.scan` or, if that fails, `changes.scan_problem`."""
    try:
        changes.scan.CopyFrom(await _scan(git, work, changes) if changes.file_count else DiffScan())
    except Exception as error:  # Whatever it is, the work is safe, and only not ready.
        cause = encodable(masker_of(work.task).mask(str(error) or type(error).__name__))
        changes.scan_problem = one_line(cause, _PROBLEM_CHARACTERS)
        if changes.scan_problem != work.task.changes.scan_problem:
            trace = expected_cause(error) is None
            log.warning("could not scan a diff", task=work.task.id, cause=cause, exc_info=trace)


async def _scan(git: Git, work: Work, changes: Changes) -> DiffScan:
    # The rules compile many patterns, which an idle runner need not hold.
    from shiftboss_runner.scan import rework, scanning

    known, masker = work.task.changes, masker_of(work.task)
    start, head = changes.start_commit, changes.head_commit
    is_same = known.HasField("scan") and (start, head) == (known.start_commit, known.head_commit)
    if is_same and known.merge_commit:
        return known.scan
    project = await base_settings.read(git, work)
    # A run has the task's check as it was given, and a repository operation has it masked.
    checks = [masker.mask_excerpts(work.task.check), project.check]
    before = _before_round(work, head)
    inputs = json.dumps([_RULES_VERSION, project.protect, checks, *["round"] * bool(before)])
    digest = hashlib.sha256(inputs.encode()).hexdigest()[:16]
    if is_same and known.scan.settings_digest == digest:
        return known.scan
    settings = scanning.Settings(project.protect, checks, masker)
    scan = DiffScan(flags=await scanning.scan(git, start, head, settings), settings_digest=digest)
    after = CommitRange(start_commit=start, head_commit=head)
    if before and (paths := await rework.weakened_files(git, before, after)):
        _add_own_tests(scan, paths)
    return scan


def _before_round(work: Work, head: str) -> CommitRange | None:
    """Return the work that a pull request has, while a round's fix is not pushed to it."""
    start, pushed = work.task.following.start_commit, work.task.pull_request.pushed_commit
    is_unpushed = start and pushed not in ("", head)
    return CommitRange(start_commit=start, head_commit=pushed) if is_unpushed else None


def _add_own_tests(scan: DiffScan, paths: Sequence[str]) -> None:
    """Flag the loss of tests that the task itself added, which no diff from the base shows."""
    evidence = [Evidence(path=encodable(path), text="weakened since the push") for path in paths]
    own = flag(FLAG_KIND_TESTS_WEAKENED, "weakens tests that were pushed", evidence)
    if known := next((one for one in scan.flags if one.kind == own.kind), None):
        known.evidence_count += own.evidence_count
        known.evidence.extend(own.evidence[: MAX_EVIDENCE - len(known.evidence)])
    else:
        scan.flags.insert(0, own)
