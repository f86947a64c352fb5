"""Gives a reviewer its copy of the work, and reads the verdict that its tool has written.

The copy is plain files in a scratch folder, with no link to the repository. Each work is in a
subfolder, so that no file of an author's is at the top, where agents look for their settings.
"""

import asyncio
import os
from functools import partial
from pathlib import Path

from google.protobuf.message import DecodeError

from shiftboss.internal.runner.v1.runner_pb2 import RunReport
from shiftboss.scheduler.v1 import task_pb2
from shiftboss.scheduler.v1.agent_review_pb2 import ReviewedWork, Verdict
from shiftboss_common.contracts import verdicts
from shiftboss_common.disks import delete_folder, is_disk_full
from shiftboss_common.errors import FailedPrecondition, ShiftbossError
from shiftboss_common.git.run import Git
from shiftboss_common.home import Home
from shiftboss_common.text.plain import encodable
from shiftboss_common.text.quoting import as_data
from shiftboss_common.text.units import KIB, MIB
from shiftboss_common.text.verbatim import escape_invisible
from shiftboss_runner.output.spool import Spool
from shiftboss_runner.repos.commands import SCRATCH
from shiftboss_runner.runs import repo_sync
from shiftboss_runner.runs.run import Run, failure
from shiftboss_runner.sandbox.agents import untrusted
from shiftboss_runner.sync.transfers import CannotTravel

VERDICT_FILE = "verdict"
_DISARMED = ".under-review"
# Agents also load these from a subfolder, once they read a file in it.
_READ_BY_AGENTS = {
    *(".agents", ".claude", ".codex", ".gemini", ".opencode", ".mcp.json"),
    *("opencode.json", "opencode.jsonc", "agents.md", "agents.override.md"),
    *("claude.md", "claude.local.md", "context.md", "gemini.md"),
    *(".qwen", ".vibe", "qwen.md", "qwen.local.md", "copilot-instructions.md"),
}
_QUOTED_DIFF_BYTES = 100 * KIB  # For all the works together.
_MAX_VERDICT_BYTES = MIB


def verdict_folder(spool: Spool) -> Path:
    return _folder(spool) / "verdict"


async def prepare(run: Run) -> RunReport | None:
    """Make the copy, and add the diffs to the prompt. Return a final report if the run must end."""
    try:
        is_made = await run.with_space(partial(_make_copy, run))
    except (ShiftbossError, OSError) as error:
        if is_disk_full(error):
            return run.stop_report
        reason = encodable(f"The copy of the work could not be made. {error}")
        report = failure(reason, task_pb2.FAILURE_CODE_SET_UP_FAILED)
        report.cannot_travel = isinstance(error, CannotTravel)
        return report
    return None if is_made else run.stop_report


def read_verdict(run: Run) -> Verdict | None:
    try:
        with untrusted.opened(verdict_folder(run.spool), VERDICT_FILE, _MAX_VERDICT_BYTES) as file:
            verdict = verdicts.tidied(Verdict.FromString(file.read()), run.spool.masker.mask)
    except (OSError, DecodeError):
        return None
    return None if verdicts.problem_with(verdict, run.task.reviewing) else verdict


async def remove(run: Run) -> None:
    await asyncio.to_thread(delete_folder, _folder(run.spool))


def _folder(spool: Spool) -> Path:
    """It is the same in each run, since an agent that resumes knows its files by their paths."""
    home = Home(spool.folder.parents[1])
    return home.folder(SCRATCH).resolve() / f"review-{spool.assignment.task.id}"


async def _make_copy(run: Run) -> bool:
    repos, assignment = run.context.repos, run.spool.assignment
    wanted = repos.work_of(
        run.task, assignment.repository, assignment.depot, assignment.predecessors
    )
    async with repos.task_lock(run.task.id):
        if (work := await repo_sync.fetch(run, wanted)) is None:
            return False
    await remove(run)  # What an attempt that met a full disk has left.
    verdict_folder(run.spool).mkdir(mode=0o700, parents=True)
    top, works = _folder(run.spool) / "copy", run.task.reviewing.works
    paragraphs = [run.task.prompt]
    for one in works:
        diff = await _export(repos.git(work), one, top)
        paragraphs.append(_quoted(run, one, diff, _QUOTED_DIFF_BYTES // len(works)))
    if await asyncio.to_thread(_disarm, top):
        paragraphs.append(f"In the copy, agents' settings and instructions end in {_DISARMED}.")
    run.task.prompt, run.task.directory = "\n\n".join(paragraphs), str(top)
    assignment.repository = str(work.repository)
    return True


async def _export(git: Git, work: ReviewedWork, top: Path) -> Path:
    """Write a work's files and its diff under `top`, and return the diff's path."""
    for commit in (work.start_commit, work.head_commit):
        if not await git.commit_of(commit):
            raise FailedPrecondition(f"{git.directory} lacks commit {commit} of task {work.task}.")
    folder, diff = top / work.folder, top / f"{work.folder}.diff"
    folder.mkdir(parents=True)
    options = ("-r", "--patch", "--find-renames", f"--output={diff}")
    await git("diff-tree", *options, work.start_commit, work.head_commit)
    # A link becomes a file with its target's name, so that none leads out of the copy.
    settings = ("-c", "core.symlinks=false", "-c", "core.sparseCheckout=false")
    copying = git.using(
        GIT_INDEX_FILE=str(top.parent / f"{work.folder}.index"), GIT_LFS_SKIP_SMUDGE="1"
    )
    tree = (f"--work-tree={folder}", "read-tree", "--no-recurse-submodules")
    await copying(*settings, *tree, "--reset", "-u", work.head_commit)
    return diff


def _quoted(run: Run, work: ReviewedWork, diff: Path, limit: int) -> str:
    if diff.stat().st_size > limit:
        return (
            f"The diff of task {work.task} is too long to quote here, so read all of {diff.name}."
        )
    text = run.spool.masker.mask(diff.read_bytes().decode(errors="replace"))
    text = escape_invisible(text.replace("\r\n", "\n"))  # Or quoting would drop what they enclose.
    # No character takes more than six once it is escaped, so nothing is cut.
    return f"The diff of task {work.task}: {as_data(text, 6 * len(text))}"


def _disarm(top: Path) -> bool:
    """Rename what an agent would obey or run. Return whether there was any."""
    found = [
        Path(folder, name)
        for folder, folders, files in os.walk(top, topdown=False)
        for name in (*files, *folders)
        if name.casefold() in _READ_BY_AGENTS or name.casefold().endswith(".instructions.md")
    ]
    for path in found:
        target = path
        while target.exists():  # The work may have a file of that name too.
            target = target.with_name(target.name + _DISARMED)
        path.rename(target)
    return bool(found)
