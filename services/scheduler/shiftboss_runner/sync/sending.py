"""Uploads what the depot lacks: a task's work and, from the project's own machine, its base."""

from functools import partial

from shiftboss.internal.runner.v1 import depot_pb2
from shiftboss.internal.runner.v1.depot_pb2 import Manifest, Purpose
from shiftboss.internal.runner.v1.repo_ops_pb2 import Predecessor
from shiftboss.scheduler.v1 import work_pb2
from shiftboss_common.git import bundles
from shiftboss_common.git.run import Git
from shiftboss_runner.host import projects
from shiftboss_runner.repos.history import branches, starts
from shiftboss_runner.repos.work import HEADS, ORIGIN, Facts, Work
from shiftboss_runner.sync import eligibility, local_files
from shiftboss_runner.sync.transfers import Transfer, flat, ids_in

SYNCED = "synced"  # A task's ref for the last local tip that the depot has processed.
CHECK = "check"  # A merge check's ref in the depot, for the commit that it checks.
TAGS = "refs/tags/"
_SHARED = ("root", "start", "given", "conflicts", "kept", "files", "merged", "unfinished", "turns")
_MOST_TAGS = 200


async def send(
    transfer: Transfer,
    purpose: Purpose.ValueType = depot_pb2.PURPOSE_UNSPECIFIED,
    *,
    with_base: bool = False,
    with_work: bool = True,
) -> bool:
    """Upload, and return whether the task's branch in the depot now matches the local one."""
    git = transfer.git
    async with transfer.lock:
        manifest = Manifest(purpose=purpose)
        if with_work:
            await _add_work(transfer, manifest)
        with transfer.repos.scratch() as folder:
            view = await bundles.scratch_repository(git, folder)
            if with_base:
                await _add_base(git, view, transfer.work, manifest)
                await local_files.check_trusted(transfer, view, manifest.home_refs["files"])
            listed = await transfer.list_refs()
            for name, id in list(manifest.home_refs.items()):
                if listed.home_refs.get(name, "") == id:
                    del manifest.home_refs[name]
            if not (wants := [*manifest.home_refs.values(), *manifest.task_refs.values()]):
                return False
            moved = await transfer.upload(manifest, await bundles.pack(view, wants, ids_in(listed)))
        if (moved or purpose) and (tip := manifest.task_refs.get("tip")):
            await git.change_refs(f"update {transfer.work.refs}{SYNCED} {tip}")
    return moved


async def tip_of(git: Git, work: Work) -> str:
    """Return the current or last local tip of the task's branch, or "" if it never had one here."""
    facts = await Facts.read(git, work)
    branch = work.task.branch or facts.made
    return facts.head and (await git.commit_of(HEADS + branch) or facts.head)


async def has_unsent_work(transfer: Transfer) -> bool:
    return await tip_of(transfer.git, transfer.work) != (await transfer.own_refs()).get(SYNCED, "")


async def has_arrived(git: Git, predecessor: Predecessor) -> bool:
    """Return whether the predecessor's latest work, as the scheduler knows it, has arrived here."""
    seen = await git.refs(*(f"refs/shiftboss/{predecessor.task}-*/{n}" for n in ("head", SYNCED)))
    return predecessor.changes.head_commit in seen.values()


async def _add_work(transfer: Transfer, manifest: Manifest) -> None:
    if not (tip := await tip_of(transfer.git, transfer.work)):
        return
    own = await transfer.own_refs()
    # During a run, the agent's commits may still have what saving will take out of them.
    cleaned = partial(transfer.repos.cleaned, transfer.work)
    manifest.task_refs["tip"], manifest.former_tip = await cleaned(tip), own.get(SYNCED, "")
    for name, id in own.items():
        kind, _, rest = name.partition("/")
        if kind == "made":
            manifest.task_refs[f"made/{flat(rest)}"] = id
        elif kind == "head":
            manifest.task_refs[name] = await cleaned(id)
        elif kind == "foreign":
            commit = await cleaned(id)
            manifest.task_refs[f"foreign/{commit}"] = commit
        elif kind in _SHARED:
            manifest.task_refs[name] = id


async def _add_base(git: Git, view: Git, work: Work, manifest: Manifest) -> None:
    task = work.task
    base = await branches.settle_base(git, work, projects.settings(work.repository).base)
    tips = [await starts.base_tip(git, work.having(base=base))]
    # Once a task has taken over a branch, the branch is sent as the task's work.
    names = [base] if task.HasField("changes") or not task.branch else [base, task.branch]
    found = await git.refs(*(prefix + name for name in names for prefix in (HEADS, ORIGIN)))
    for name in names:
        manifest.home_refs[f"heads/{flat(name)}"] = found.get(HEADS + name, "")
        manifest.home_refs[f"origin/{flat(name)}"] = found.get(ORIGIN + name, "")
    if checked := await git.commit_of(task.merge_check.commit):
        manifest.task_refs[CHECK] = checked
    if target := await git.commit_of(task.following.target_commit):
        manifest.task_refs[f"after/{target}"] = target
    await eligibility.check_repository(
        git, [*tips, *filter(None, [found.get(HEADS + task.branch), checked])]
    )
    # For `git describe`, from which builds take their version.
    newest = (f"--merged={tips[0]}", "--sort=-creatordate", f"--count={_MOST_TAGS}")
    for name, id in (await git.refs(*newest, TAGS)).items():
        manifest.home_refs[f"tags/{flat(name.removeprefix(TAGS))}"] = id
    manifest.home_refs.update(await local_files.pack(git, view, work))
    for predecessor in work.predecessors:
        manifest.task_refs.update(await _refs_of(git, predecessor))


async def _refs_of(git: Git, predecessor: Predecessor) -> dict[str, str]:
    """Return the refs to upload for a predecessor.

    Each is named after the commit that the scheduler knows, but includes any commits that a person
    added.
    """
    changes, refs = predecessor.changes, {}
    if merge := await git.commit_of(changes.merge_commit):
        refs[f"after/{merge}"] = merge
    if await has_arrived(git, predecessor):
        merged = changes.review_state == work_pb2.REVIEW_STATE_MERGED
        tip = "" if merged else await git.commit_of(HEADS + predecessor.branch)
        refs[f"after/{changes.head_commit}"] = tip or changes.head_commit
    return refs
