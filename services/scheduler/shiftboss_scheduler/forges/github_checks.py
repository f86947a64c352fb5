"""CI on GitHub, which reports in two ways: check runs, and the older commit statuses."""

import re
from collections.abc import Awaitable, Callable
from urllib.parse import quote

from shiftboss_common.text.plain import one_line
from shiftboss_scheduler.forges import github_shapes as shapes
from shiftboss_scheduler.forges.contract import Check, ForgeError, Outcome
from shiftboss_scheduler.forges.http import Api

_OUTCOMES = {
    "success": Outcome.PASSED,
    "neutral": Outcome.PASSED,
    "skipped": Outcome.PASSED,
    "failure": Outcome.FAILED,
    "error": Outcome.FAILED,
    "timed_out": Outcome.FAILED,
    "startup_failure": Outcome.FAILED,
    "pending": Outcome.PENDING,
}
_LOG_CHARACTERS = 8000
_LINE_TIME = re.compile(r"^\ufeff?\d{4}-\d\d-\d\dT[\d:.]+Z ", re.MULTILINE)
IsOwn = Callable[[shapes.WorkflowRun], Awaitable[bool]]


async def checks(api: Api, root: str, commit: str, is_own: IsOwn) -> list[Check]:
    """`root` is the repository's path in the API."""
    path = f"{root}/commits/{quote(commit, safe='')}"
    runs = await api.get_linked(f"{path}/check-runs", shapes.CheckRun, key="check_runs")
    statuses = await api.get_linked(f"{path}/status", shapes.Status, key="statuses")
    return [
        *map(_from_run, await _latest(api, root, commit, runs, is_own)),
        *map(_from_status, statuses),
    ]


async def log_end(api: Api, root: str, check: Check) -> str:
    if not (job := re.fullmatch(r"job-([0-9]+)", check.id)):
        return ""
    try:
        log = await api.text_end(f"{root}/actions/jobs/{job[1]}/logs", 30 * _LOG_CHARACTERS)
    except ForgeError as error:
        if error.reason in ("FORGE_NOT_FOUND", "FORGE_REFUSED"):
            return ""
        raise
    # The clean-up that follows the last error can fill the whole allowance.
    before, mark, after = _LINE_TIME.sub("", log).rpartition("##[error]")
    return (before + mark + after.partition("\n")[0] if mark else after)[-_LOG_CHARACTERS:]


async def _latest(
    api: Api, root: str, commit: str, runs: list[shapes.CheckRun], is_own: IsOwn
) -> list[shapes.CheckRun]:
    """Drop the jobs of strangers' runs, and those that a later run of their workflow has replaced.

    Each run of a workflow is a suite of its own, and two workflows can have jobs of one name.
    """
    jobs = [run for run in runs if _is_job(run)]
    has_failure = any(_from_run(job).outcome == Outcome.FAILED for job in jobs)
    if not has_failure and len({job.name for job in jobs}) == len(jobs):
        return runs
    try:
        found = await api.get_linked(
            f"{root}/actions/runs", shapes.WorkflowRun, key="workflow_runs", head_sha=commit
        )
    except ForgeError as error:
        # The token may not read Actions, so the repository is private, and no log can be read.
        if error.reason == "FORGE_REFUSED":
            return runs
        raise
    own = [run for run in found if await is_own(run)]
    suites = sorted((run.check_suite_id or 0, run.workflow_id, run.event) for run in own)
    latest = {(workflow, event): suite for suite, workflow, event in suites}
    kept = set(latest.values())
    return [r for r in runs if not _is_job(r) or (r.check_suite and r.check_suite.id in kept)]


def _is_job(run: shapes.CheckRun) -> bool:
    return run.app is not None and run.app.slug == "github-actions"


def _from_run(run: shapes.CheckRun) -> Check:
    ended = _OUTCOMES.get(run.conclusion or "", Outcome.CANCELLED)
    return Check(
        # A job of Actions has the id of its check run.
        id=f"{'job' if _is_job(run) else 'run'}-{run.id}",
        name=run.name,
        outcome=ended if run.status == "completed" else Outcome.PENDING,
        description=one_line(": ".join(filter(None, [run.output.title, run.output.summary])), 1000),
        url=_link(run.html_url),
    )


def _from_status(status: shapes.Status) -> Check:
    return Check(
        id=f"status-{status.id}",
        name=status.context,
        outcome=_OUTCOMES[status.state],
        description=status.description or "",
        url=_link(status.target_url),
    )


def _link(url: str | None) -> str:
    return url if url and re.fullmatch(r"https?://[!-~]{1,2000}", url) else ""
