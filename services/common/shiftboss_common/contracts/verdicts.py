"""A reviewer's verdict: its limits, which work it holds for, and how it is put to people."""

from collections.abc import Callable

from shiftboss.scheduler.v1 import agent_review_pb2
from shiftboss.scheduler.v1.agent_review_pb2 import AgentReview, Finding, Reviewing, Verdict
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.text.plain import listing, one_line, plain

MAX_FINDINGS = 50
SUMMARY_CHARACTERS = 2000
TEXT_CHARACTERS = 1000  # Of a finding, of its path, and of the reason for a rank.
TOOL_SERVER = "shiftboss-review"
VERDICT_TOOL, RANKING_TOOL = "submit_verdict", "submit_ranking"
_OUTCOMES = {
    agent_review_pb2.AGENT_REVIEW_STATE_PENDING: "is reviewing it",
    agent_review_pb2.AGENT_REVIEW_STATE_APPROVED: "approves",
    agent_review_pb2.AGENT_REVIEW_STATE_CHANGES_REQUESTED: "objects",
}


def tool_for(reviewing: Reviewing) -> str:
    return RANKING_TOOL if reviewing.ranks else VERDICT_TOOL


def problem_with(verdict: Verdict, reviewing: Reviewing) -> str:
    """Return why a verdict does not answer what was asked, or ""."""
    if not reviewing.ranks:
        return "" if plain(verdict.summary).strip() else "The summary is empty; give your reasons."
    ids = [work.task for work in reviewing.works]
    if sorted(one.task for one in verdict.ranking) != sorted(ids):
        return f"The ranking must have each of the tasks {listing(ids)} exactly once."
    return ""


def tidied(verdict: Verdict, mask: Callable[[str], str]) -> Verdict:
    """Return a verdict as plain, masked text within the limits."""

    def line(text: str) -> str:
        return one_line(mask(plain(text)), TEXT_CHARACTERS)

    summary = mask(plain(verdict.summary)).strip()[:SUMMARY_CHARACTERS]
    tidy = Verdict(approved=verdict.approved, summary=summary)
    for one in verdict.findings[:MAX_FINDINGS]:
        tidy.findings.add(path=line(one.path), line=max(one.line, 0), text=line(one.text))
    for ranked in verdict.ranking[:MAX_FINDINGS]:
        tidy.ranking.add(task=line(ranked.task), reason=line(ranked.reason))
    return tidy


def is_outdated(task: Task) -> bool:
    """Return whether the task's work has changed since the commit that its review is of."""
    return bool(task.agent_review.state) and task.agent_review.commit != task.changes.head_commit


def outcome_of(review: AgentReview) -> str:
    """Return "codex approves"."""
    return f"{review.agent} {_OUTCOMES.get(review.state, 'gave no verdict')}"


def describe_finding(finding: Finding) -> str:
    place = f"{finding.path}:{finding.line}" if finding.path and finding.line else finding.path
    return f"{place}: {finding.text}" if place else finding.text
