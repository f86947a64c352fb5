"""Describes sources and their issues to callers."""

from typing import TYPE_CHECKING

from shiftboss.scheduler.v1 import source_pb2 as pb
from shiftboss_common.rpc.requests import page_size, read_page_token, write_page_token
from shiftboss_common.times import to_timestamp
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.sources.issues import prompts, status, tracking
from shiftboss_scheduler.sources.issues.pollers import Pollers
from shiftboss_scheduler.store import issues, sources, tasks

if TYPE_CHECKING:
    from shiftboss_scheduler.sources.issues.polls import Finding

_HELD = "The home was restored, and nothing is polled until `shiftboss resume --all`."


def described(tx: Transaction, source: pb.Source, pollers: Pollers) -> pb.Source:
    tasks.split_inputs(source.task)
    source.taken_count = issues.count_of(tx.db, source.id) if source.id else 0
    source.passed_over_count = len(_passed_over(source, pollers))
    if outcome := pollers.outcome(source):
        source.problem = outcome.problem
        if outcome.time:
            source.poll_time.CopyFrom(to_timestamp(outcome.time))
    if tx.policy.restored:
        source.problem = _HELD
    return source


def page_of_sources(
    tx: Transaction, request: pb.ListSourcesRequest, pollers: Pollers
) -> pb.ListSourcesResponse:
    size, [past] = page_size(request.page_size), read_page_token(request.page_token, [int]) or [0]
    rest = [source for source in sources.all_sources(tx.db) if int(source.id) > past]
    return pb.ListSourcesResponse(
        sources=[described(tx, source, pollers) for source in rest[:size]],
        next_page_token=write_page_token([int(rest[size - 1].id)]) if rest[size:] else "",
    )


def page_of_issues(
    tx: Transaction, request: pb.ListSourceIssuesRequest, pollers: Pollers
) -> pb.ListSourceIssuesResponse:
    source, size = sources.get(tx.db, request.id), page_size(request.page_size)
    passed_over = _passed_over(source, pollers)
    numbers = sorted(issues.numbers_of(tx.db, source.id) | passed_over.keys(), reverse=True)
    if position := read_page_token(request.page_token, [int], source.id):
        numbers = [number for number in numbers if number < position[0]]
    return pb.ListSourceIssuesResponse(
        issues=[_issue(tx, source, number, passed_over.get(number)) for number in numbers[:size]],
        next_page_token=write_page_token([numbers[size - 1]], source.id) if numbers[size:] else "",
    )


def _passed_over(source: pb.Source, pollers: Pollers) -> "dict[int, Finding]":
    outcome = pollers.outcome(source)
    return outcome.passed_over() if outcome else {}


def _issue(
    tx: Transaction, source: pb.Source, number: int, finding: "Finding | None"
) -> pb.SourceIssue:
    issue = pb.SourceIssue(number=number, url=prompts.url_of(source.repository_url, number))
    tracked = issues.get(tx.db, sources.repository_key(source.repository_url), number)
    if tracked.task_count:
        attempts = tracking.tasks_of(tx, tracked)
        issue.status = status.status_of(attempts).word
        if attempts:
            task = status.foremost(attempts)
            issue.task, issue.title = task.id, task.title
    if finding:
        issue.title, issue.passed_over = finding.title, finding.passed_over
    return issue
