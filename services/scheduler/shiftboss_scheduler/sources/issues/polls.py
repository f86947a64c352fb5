"""One repository's polls. Each compares the forge with the database, and is safe to repeat.

Only a poll writes status comments, so a busy task costs at most one write in each.
"""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

from shiftboss.scheduler.v1.source_pb2 import Source
from shiftboss.scheduler.v1.work_pb2 import PULL_REQUEST_STATE_OPEN
from shiftboss_common.errors import ShiftbossError
from shiftboss_common.logs import log
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.forges.contract import Forge, ForgeError, Issue
from shiftboss_scheduler.forges.registry import Forges
from shiftboss_scheduler.operations.reviews import Reviews
from shiftboss_scheduler.sources.issues import labels, prompts, status_comments, tracking
from shiftboss_scheduler.sources.issues.status import status_of
from shiftboss_scheduler.store import issues, sources, workspaces
from shiftboss_scheduler.store.issues import TrackedIssue

# An issue that has not changed is examined again after this long, since access can change.
_EXAMINE_AGAIN_SECONDS = 3600


@dataclass(frozen=True)
class Finding:
    """What came of examining an issue."""

    version: int  # A hash of the issue as it was.
    title: str
    passed_over: str
    expires: float


@dataclass
class Outcome:
    """What a source's latest poll found. Storing it would cost a write in each poll."""

    time: datetime | None = None
    problem: str = ""
    findings: dict[int, Finding] = field(default_factory=dict)

    def passed_over(self) -> dict[int, Finding]:
        # A copy, since a database thread reads this while a poll goes on.
        return {number: one for number, one in self.findings.copy().items() if one.passed_over}


class Poller:
    def __init__(self, dispatcher: Dispatcher, forges: Forges, repository: str) -> None:
        self._dispatcher = dispatcher
        self._forges = forges
        self._repository = repository
        self.outcomes: dict[str, Outcome] = {}  # By source.
        # The first problem of each source in this poll. Issues that were named have the source "".
        self._problems: dict[str, str] = {}
        self._logged = ""

    async def poll(self) -> bool:
        """Return whether the repository has anything to be polled for."""
        began, database = self._dispatcher.clock.now(), self._dispatcher.database
        own = await database.read(partial(sources.of_repository, repository=self._repository))
        active = await self._active()
        if not (own or active):
            return False
        self.outcomes = {one.id: self.outcomes.get(one.id) or Outcome() for one in own}
        self._problems = {}
        try:
            if active or not all(source.paused for source in own):
                await self._poll(own, active)
        except ShiftbossError as error:
            self._problems = dict.fromkeys(("", *self.outcomes), str(error))
        for id, outcome in self.outcomes.items():
            outcome.time, outcome.problem = began, self._problems.get(id, "")
        if (problem := next(iter(self._problems.values()), "")) not in ("", self._logged):
            log.warning("polling issues failed", repository=self._repository, cause=problem)
        self._logged = problem
        return True

    async def _poll(self, own: list[Source], active: list[TrackedIssue]) -> None:
        first = own[0] if own else active[-1]
        project = await self._dispatcher.read(
            lambda tx: workspaces.get_project(tx.db, first.project)
        )
        forge = await self._forges.of_url(first.repository_url, project)
        taking = [source for source in own if not source.paused]
        listed = {source.label: await forge.labelled_issues(source.label) for source in taking}
        known = {issue.number: issue for found in listed.values() for issue in found}
        for tracked in active:
            if tracked.watched:
                with self._contained(tracked.source, tracked.number):
                    await self._watch(forge, tracked, known)
        for source in taking:
            await self._take(forge, source, listed[source.label])
        for tracked in await self._active():
            with self._contained(tracked.source, tracked.number):
                await self._report(forge, tracked)

    async def _active(self) -> list[TrackedIssue]:
        return await self._dispatcher.read(lambda tx: issues.active(tx.db, self._repository))

    @contextlib.contextmanager
    def _contained(self, source: str, number: int) -> Iterator[None]:
        """Keep one issue's failure from holding up the others."""
        try:
            yield
        except ShiftbossError as error:
            if error.reason in ("FORGE_LIMITED", "FORGE_TOKEN"):
                raise
            problem = self._problems.setdefault(source, f"Issue {number}: {error}")
            if outcome := self.outcomes.get(
                source
            ):  # With a slow forge, the poll's end is far off.
                outcome.problem = problem

    async def _watch(self, forge: Forge, tracked: TrackedIssue, known: Mapping[int, Issue]) -> None:
        issue = known.get(tracked.number)
        if not (issue and _stands(tracked, issue)):
            # Only the issue itself proves a change: a list can shift between its pages.
            issue = await forge.issue(tracked.number)
        if _stands(tracked, issue):
            return
        attempts = await self._dispatcher.read(partial(tracking.tasks_of, tracked=tracked))
        reason = labels.removal_of(tracked.label) if issue.is_open else "Its issue was closed."
        await self._dispatcher.change(lambda tx: tracking.withdraw(tx, tracked, reason))
        # The merge of a pull request is the likeliest cause.
        await Reviews(self._dispatcher).look_again(
            [task.id for task in attempts if task.pull_request.state == PULL_REQUEST_STATE_OPEN]
        )

    async def _take(self, forge: Forge, source: Source, listed: list[Issue]) -> None:
        outcome, now = self.outcomes[source.id], self._dispatcher.clock.awake_seconds()
        numbers = {issue.number for issue in listed}
        findings = outcome.findings = {n: f for n, f in outcome.findings.items() if n in numbers}
        for issue in sorted(listed, key=lambda issue: issue.number):
            version = hash((issue.title, issue.body, issue.update_time))
            before = findings.get(issue.number)
            is_same = before is not None and before.version == version
            if before and is_same and now < before.expires:
                continue
            with self._contained(source.id, issue.number):
                why = await labels.examine(self._dispatcher, forge, source, issue)
                # Forges count whole seconds, so a second change can hide behind one just seen.
                expires = now + _EXAMINE_AGAIN_SECONDS * is_same
                findings[issue.number] = Finding(version, prompts.title_of(issue), why, expires)

    async def _report(self, forge: Forge, tracked: TrackedIssue) -> None:
        attempts = await self._dispatcher.read(partial(tracking.tasks_of, tracked=tracked))
        status, is_over = status_of(attempts), tracking.is_over(attempts)
        change = self._dispatcher.change_without_pass
        note = partial(tracking.note_comment, seen=tracked)
        if text := status_comments.text_to_post(tracked, status):
            if tracked.posted:
                # If the write's answer is lost, what the comment says is not known.
                await change(partial(note, id=tracked.comment_id, text="", has_ended=False))
            try:
                id = await status_comments.post(forge, tracked, text)
            except ForgeError as error:
                # An issue that is deleted or locked would otherwise be tried for ever.
                if not (is_over and error.reason in ("FORGE_NOT_FOUND", "FORGE_REFUSED")):
                    raise
            else:
                await change(partial(note, id=id, text=text, has_ended=status.has_ended))
        if tracked.settled != is_over:
            await change(lambda tx: tracking.set_settled(tx, tracked, is_over))


def _stands(tracked: TrackedIssue, issue: Issue) -> bool:
    return issue.is_open and tracked.label in ("", *issue.labels)
