"""Writes the commits that bring an entry into the base, in the style that was asked for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from shiftboss.scheduler.v1 import merge_pb2
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_runner.repo_ops.merges.entries import Entry, Tip, applied
from shiftboss_runner.repo_ops.merges.signing import Committer
from shiftboss_runner.repos.saving import commit_messages

_STYLES = {
    merge_pb2.MERGE_STYLE_MERGE: "merge",
    merge_pb2.MERGE_STYLE_SQUASH: "squash",
    merge_pb2.MERGE_STYLE_REBASE: "rebase",
}
_FIELDS = ("%H", "%P", "%an", "%ae", "%ad", "%B")


@dataclass(frozen=True)
class _Commit:
    id: str
    parents: list[str]
    author: dict[str, str]
    message: str


async def write(entry: Entry, committer: Committer, project_style: str, tip: Tip, tree: str) -> str:
    """Return a descendant of `tip` that has `tree`, which is `tip` with the entry."""
    task, head = entry.task, entry.task.merge.work.head_commit
    if task.merge.revert:
        return await committer.commit(tree, [tip.commit], _revert_message(task))
    style = _STYLES.get(task.merge.options.style, project_style)
    marked = await _marked(entry)
    others = list(marked)
    own = await _own_commits(entry, others)
    if style != "squash" and not committer.signs and await _can_enter(entry, own, others, tip):
        if _continues(task, own, tip) and await entry.git.tree_of(head) == tree:
            return head
        if style == "merge":
            message = _summary(task, own) if _was_sent_back(task, own) else ""
            message = message or commit_messages.for_task(task)
            return await committer.commit(tree, [tip.commit, head], message)
    if style != "squash" and (replayed := await _replay(entry, committer, own, tip, tree)):
        return replayed
    return await committer.commit(tree, [tip.commit], await _summary_of(entry, own, marked))


async def _marked(entry: Entry) -> dict[str, str]:
    """Return the commits that the branch must not bring along, each with the task that it names.

    They are the commits that it began at, and those of its own that hold conflict markers.
    """
    refs, work = entry.work.refs, entry.task.merge.work
    named = f"%(trailers:key={commit_messages.TRAILER},valueonly,unfold,separator=%x2C)"
    options = (f"--merged={work.head_commit}", f"--format=%(objectname) {named}")
    listed = await entry.git("for-each-ref", *options, f"{refs}root", f"{refs}foreign/")
    lines = filter(None, listed.text.split("\n"))
    return dict(line.partition(" ")[::2] for line in lines) | {work.start_commit: ""}


async def _summary_of(entry: Entry, own: Sequence[_Commit], marked: Mapping[str, str]) -> str:
    others = [commit for commit, task in marked.items() if task != entry.task.id]
    if len(others) < len(marked):  # What it did before a conflict still tells of its work.
        own = await _own_commits(entry, others)
    return _summary(entry.task, own)


async def _own_commits(entry: Entry, others: Sequence[str]) -> list[_Commit]:
    """Return the task's commits, oldest first."""
    shape = "--format=" + "".join(f"{field}%x00" for field in _FIELDS)
    options = ("--no-commit-header", "--topo-order", "--reverse", "--date=raw", "--encoding=UTF-8")
    head = entry.task.merge.work.head_commit
    listed = await entry.git("rev-list", shape, *options, head, "--not", *others, "--")
    fields, commits = listed.stdout.decode(errors="replace").split("\0")[:-1], []
    for at in range(0, len(fields), len(_FIELDS)):
        id, parents, name, email, date, message = fields[at : at + len(_FIELDS)]
        author = {"GIT_AUTHOR_NAME": name, "GIT_AUTHOR_EMAIL": email, "GIT_AUTHOR_DATE": f"@{date}"}
        commits.append(_Commit(id.strip(), parents.split(), author if name else {}, message))
    return commits


async def _can_enter(entry: Entry, own: Sequence[_Commit], others: Sequence[str], tip: Tip) -> bool:
    """Return whether the branch's history would give the base its own commits, and no others."""
    if not own or any(
        commit_messages.is_outdated(one.message)
        or commit_messages.has_secret(entry.task, one.message)
        for one in own
    ):
        return False
    new = await entry.git("rev-list", own[-1].id, *others, f"^{tip.commit}", "--")
    return set(new.text.split()) == {commit.id for commit in own}


def _continues(task: Task, own: Sequence[_Commit], tip: Tip) -> bool:
    """Return whether the commits follow `tip` in a line, and each names the task."""
    before = [tip.commit, *(commit.id for commit in own)]
    return all(
        commit.parents == [parent] and commit_messages.tasks_named(commit.message) == [task.id]
        for commit, parent in zip(own, before, strict=False)
    )


async def _replay(
    entry: Entry, committer: Committer, own: Sequence[_Commit], tip: Tip, tree: str
) -> str:
    """Make the task's commits again on `tip`. Return the last, or "" if it lacks `tree`."""
    steps, reached = [], tip.tree
    for commit in (one for one in own if len(one.parents) == 1):
        after, conflicts = await applied(
            entry.git, commit.parents[0], commit.id, Tip(reached, reached)
        )
        if conflicts:
            return ""
        if after != reached:
            steps.append((commit, after))
        reached = after
    if reached != tree:
        return ""
    last = tip.commit
    for commit, after in steps:
        message = commit_messages.with_trailer(entry.task, commit.message)
        last = await committer.commit(after, [last], message, commit.author)
    return last


def _was_sent_back(task: Task, own: Sequence[_Commit]) -> bool:
    """Return whether the task's last message may be only about an update from the base."""
    return bool(task.merge.send_back_count or (own and len(own[-1].parents) > 1))


def _summary(task: Task, own: Sequence[_Commit]) -> str:
    """Return one message for all of the task's work."""
    subject = commit_messages.subject_of(task)
    told = [
        commit_messages.without_trailer(commit_messages.with_trailer(task, commit.message)).strip()
        for commit in own
        if len(commit.parents) == 1
    ]
    paragraphs = [text.removeprefix(f"{subject}\n\n") for text in told if text != subject]
    # Shiftboss's own commit at the end of a run has the account already.
    has_account = own and commit_messages.tasks_named(own[-1].message) == [task.id]
    if not (has_account or _was_sent_back(task, own)):
        paragraphs.insert(0, commit_messages.wrapped(commit_messages.account_of(task)))
    return commit_messages.compose(task, subject, *dict.fromkeys(paragraphs))


def _revert_message(task: Task) -> str:
    landed = f", which landed as {task.changes.merge_commit}" * bool(task.changes.merge_commit)
    body = commit_messages.wrapped(f"This takes back the work of task {task.id}{landed}.")
    return commit_messages.compose(task, f'Revert "{commit_messages.subject_of(task)}"', body)
