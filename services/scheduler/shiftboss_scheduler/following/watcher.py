"""Polls one task's pull request, and takes the next step that it calls for.

Each poll decides from the task and the forge as they are. What is in memory only saves requests.
"""

from functools import partial

from shiftboss.internal.runner.v1 import repo_ops_pb2
from shiftboss.internal.runner.v1.repo_ops_pb2 import ForgeComparison, RepoOp, RepoOpResult
from shiftboss.scheduler.v1.following_pb2 import ROUND_STATE_DELIVERED, ForgeStatus
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.following import has_open_pull_request, is_watched
from shiftboss_common.errors import FailedPrecondition, ShiftbossError
from shiftboss_common.logs import log
from shiftboss_common.loops import Signal
from shiftboss_common.text.plain import one_line
from shiftboss_scheduler.change import following, work
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.decide import following as rules
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.following import answers, messages
from shiftboss_scheduler.following.feedback import Feedback, Reader
from shiftboss_scheduler.following.other_pulls import doubt_about_ci
from shiftboss_scheduler.forges.contract import ForgeError, Pull
from shiftboss_scheduler.forges.registry import Forges
from shiftboss_scheduler.forges.remotes import parse_page
from shiftboss_scheduler.loops.repo_jobs import send_now
from shiftboss_scheduler.store import following as ledgers
from shiftboss_scheduler.store import tasks, workspaces
from shiftboss_scheduler.store.following import Ledger
from shiftboss_scheduler.validate import secret_values, task_fields

# These three are in poll intervals.
_SLOWEST_UNFOLLOWED = 8
_LONGEST_CI_WAIT = 10
_MEMORY = 10
_PROBLEM_CHARACTERS = 2000


class Watcher:
    def __init__(self, dispatcher: Dispatcher, forges: Forges, id: str) -> None:
        self._dispatcher = dispatcher
        self._forges = forges
        self._id = id
        self._now = dispatcher.clock.awake_seconds
        self._interval = dispatcher.policy.settings.forge_poll_interval.total_seconds()
        self._forget_at = 0.0
        self._quiet_reviews: set[str] = set()
        self._comparisons: dict[object, ForgeComparison] = {}
        self._failures_seen: dict[str, float] = {}  # When each was first seen, by id.

    async def run(self, changed: Signal) -> None:
        """Poll until the task has no open pull request. `changed` fires when it is saved."""
        polled: object = None
        due, intervals = 0.0, 1
        while True:
            woken = changed.next()
            task = await self._dispatcher.read(lambda tx: tasks.find(tx.db, self._id))
            if not (task and is_watched(task)):
                if not woken.is_set():
                    return
                continue
            is_new = rules.essence(task) != polled
            if is_new or self._now() >= due:
                polled, has_news = rules.essence(task), await self._poll(task)
                is_lively = task.follow or is_new or has_news
                intervals = 1 if is_lively else min(2 * intervals, _SLOWEST_UNFOLLOWED)
                due = self._now() + intervals * self._interval
            await self._dispatcher.clock.wait(woken, due - self._now())

    async def _poll(self, task: Task) -> bool:
        """Return whether the task's status or its hold has changed."""
        if self._now() >= self._forget_at:
            self._forget_at = self._now() + _MEMORY * self._interval
            self._quiet_reviews.clear()
            self._comparisons.clear()
        status = ForgeStatus.FromString(task.forge_status.SerializeToString())
        status.problem = ""
        try:
            hold = await self._advance(task, status)
        except Exception as error:  # Whatever it is, the other pull requests must go on.
            status.problem = _problem(task, error)
            hold = self._hold_without_forge(task)
        if (status, hold) == (task.forge_status, task.following.hold):
            return False
        await self._dispatcher.change(lambda tx: following.record_poll(tx, task, status, hold))
        return True

    def _hold_without_forge(self, task: Task) -> str:
        if not _takes_part(task) or rules.is_busy(task, self._dispatcher.clock.now()):
            return ""
        return task.following.hold or rules.hold_on_work(task)

    async def _advance(self, task: Task, status: ForgeStatus) -> str:
        """Fill in `status`, take at most one step, and return the task's hold."""
        is_busy = rules.is_busy(task, self._dispatcher.clock.now())
        if not has_open_pull_request(task):
            return "" if is_busy else await self._abandon_round(task)
        url = task.pull_request.url
        project, ledger = await self._dispatcher.read(
            lambda tx: (
                workspaces.get_project(tx.db, task.project),
                ledgers.get(tx.db, task.id, url),
            )
        )
        forge = await self._forges.of_url(url, project)
        pull = await forge.pull(parse_page(url).number)
        if not pull.is_open:
            if not is_busy:  # This records its end, and archives the task if it is merged.
                await self._operate(RepoOp(kind=repo_ops_pb2.REPO_OP_KIND_SURVEY))
            return ""
        reader = await Reader.of(forge, pull)
        status.CopyFrom(reader.status())
        if is_busy or not _takes_part(task):
            return ""
        is_ours = pull.head_commit == task.pull_request.pushed_commit
        if not is_ours and (await self._compare(task, pull)).has_foreign_commits:
            return rules.hold_for_foreign_commits(task)
        if not is_ours:  # The comparison has brought the task up to date, or the forge lags.
            return task.following.hold
        if (hold := rules.hold_on_work(task)) or task.pull_request.HasField("push"):
            return hold
        if task.following.round_state:
            return await self._end_round(task, reader, ledger)
        feedback = await reader.feedback(ledger, self._quiet_reviews)
        # Gitea cannot say whether a draft conflicts, so git has the last word.
        if pull.conflicts is not False:
            feedback.comparison = await self._compare(task, pull)
            status.conflicts = bool(feedback.comparison.conflicting_paths)
        has_more = feedback.remarks or feedback.comparison.conflicting_paths
        if feedback.failures and (doubt := await doubt_about_ci(forge, pull)):
            if not has_more:
                return rules.hold_for_doubtful_ci(task, doubt)
            feedback.failures, feedback.withheld = [], feedback.failures
        if not (has_more or feedback.failures):
            return await self._hold_without_feedback(task, reader, ledger)
        return await self._act_on(task, reader, feedback)

    async def _hold_without_feedback(self, task: Task, reader: Reader, ledger: Ledger) -> str:
        unverified = rules.hold_for_unverified_reviews(task)
        if set(reader.unverified) - set(ledger.unverified_reviews):
            tell = partial(following.tell_of_unverified, polled=task, reviews=reader.unverified)
            await self._dispatcher.change(tell)
            return unverified
        if task.following.hold == unverified:  # It stands until a person acts.
            return unverified
        return rules.hold_for_failing_ci(task) if reader.failed and not reader.is_ci_running else ""

    async def _act_on(self, task: Task, reader: Reader, feedback: Feedback) -> str:
        if problem := await self._dispatcher.read(lambda tx: following.sandbox_problem(tx, task)):
            return f"needs a sandbox to deal with its pull request's feedback, and {problem}"
        if hold := rules.hold_on_round(task, self._dispatcher.clock.now()):
            return hold
        if self._has_ci_settled(reader, feedback):
            round = await messages.compose(reader, feedback)
            await self._dispatcher.change(lambda tx: following.begin_round(tx, task, round))
        return ""

    def _has_ci_settled(self, reader: Reader, feedback: Feedback) -> bool:
        """Return whether no more failures are to be expected soon, so that all share a round."""
        now = self._now()
        seen = {one.id: self._failures_seen.get(one.id, now) for one in feedback.failures}
        self._failures_seen = seen
        if not seen or now - min(seen.values()) >= _LONGEST_CI_WAIT * self._interval:
            return True
        return not reader.is_ci_running and now - max(seen.values()) >= self._interval

    async def _end_round(self, task: Task, reader: Reader, ledger: Ledger) -> str:
        if task.follow and task.following.round_state == ROUND_STATE_DELIVERED:
            masker = await self._dispatcher.read(lambda tx: secret_values.masker_for(tx.db, task))
            try:
                await answers.post(reader.forge, reader.pull, ledger, masker)
            except ForgeError as error:
                if error.reason != "FORGE_REFUSED":
                    raise
                return rules.hold_for_refused_answer(task, _problem(task, error))
        await self._dispatcher.change(lambda tx: following.end_round(tx, task))
        return ""

    async def _abandon_round(self, task: Task) -> str:
        hold = ""
        if task.changes.head_commit != task.pull_request.pushed_commit:
            hold = (
                "has a fix that was not pushed, since its pull request was over by then;"
                f" `shiftboss pr {task.id}` opens a new one"
            )
        await self._dispatcher.change(lambda tx: following.end_round(tx, task, hold))
        return hold

    async def _compare(self, task: Task, pull: Pull) -> ForgeComparison:
        if (key := (pull, rules.essence(task))) not in self._comparisons:
            task_fields.check_branch_name("target", pull.target)
            op = RepoOp(kind=repo_ops_pb2.REPO_OP_KIND_COMPARE_WITH_FORGE, target=pull.target)
            self._comparisons = {key: (await self._operate(op)).forge_comparison}
        return self._comparisons[key]

    async def _operate(self, asked: RepoOp) -> RepoOpResult:
        def complete(tx: Transaction) -> RepoOp:
            op = work.checked_op(tx, tasks.get(tx.db, self._id), asked.kind)
            op.MergeFrom(asked)
            return op

        op = await self._dispatcher.read(complete)
        result = await send_now(self._dispatcher, op)
        await self._dispatcher.change(partial(work.record_result, sent=op, result=result))
        if result.problem:
            raise FailedPrecondition(result.problem)
        return result


def _takes_part(task: Task) -> bool:
    return task.follow or bool(task.following.round_state)


def _problem(task: Task, error: Exception) -> str:
    if isinstance(error, ShiftbossError):
        return one_line(str(error), _PROBLEM_CHARACTERS)
    log.warning("could not poll a pull request", task=task.id, exc_info=error)
    return "The server failed; its log has the cause."
