"""Updates a task's local branch from the depot's, without losing a commit of either side."""

from collections.abc import Mapping
from dataclasses import replace

from shiftboss.internal.runner.v1 import depot_pb2
from shiftboss_common.contracts.restored import RESTORED_TIP
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git.run import Git
from shiftboss_runner.repos import unignored, worktrees
from shiftboss_runner.repos.equipping import submodules
from shiftboss_runner.repos.history import branches, checkpoints, earlier_work
from shiftboss_runner.repos.merging import switching
from shiftboss_runner.repos.merging.conflicts import Record
from shiftboss_runner.repos.saving import pod_files
from shiftboss_runner.repos.work import HEADS, Work
from shiftboss_runner.sync import sending
from shiftboss_runner.sync.sending import SYNCED
from shiftboss_runner.sync.transfers import Transfer, unflat

_FACTS = ("root", "start", "head", "given", "conflicts")
_MARKS = ("foreign/", earlier_work.PREFIX, checkpoints.PREFIX)  # These are only ever added.
_MADE = "made/"
_ASIDE = "aside/"


def made_name(refs: Mapping[str, str]) -> str:
    return next((unflat(n.removeprefix(_MADE)) for n in refs if n.startswith(_MADE)), "")


async def take_branch(transfer: Transfer, refs: Mapping[str, str]) -> None:
    """Update the task's branch and refs from `refs`, which are the depot's for the task.

    Their commits must have been downloaded, and the caller must hold the task's lock.
    """
    own = await transfer.own_refs()
    marks = {name: id for name, id in refs.items() if name.startswith(_MARKS)}
    if not (theirs := refs.get("tip")):
        return
    if theirs == own.get(SYNCED):
        if not transfer.work.is_mirrored:
            await _take_late_refs(transfer, refs, own)
        return
    synced = own.get(SYNCED)
    from_backup = theirs == refs.get(RESTORED_TIP)
    if synced and from_backup and not await transfer.git.contains(theirs, synced):
        # The depot has gone back in time, so the branch here is newer. The next upload sends it.
        await transfer.git.change_refs(f"update {transfer.work.refs}{SYNCED} {theirs}")
        return
    made = made_name(refs)
    work = transfer.work.having(branch=transfer.work.task.branch or made)
    transfer, git, ref = replace(transfer, work=work), transfer.git, HEADS + work.task.branch
    await transfer.repos.save(work)
    ours = await git.commit_of(ref)
    if "head" in own:
        common = own.get(SYNCED) or refs.get("given") or own.get("root", "")
    else:
        common = ours if work.is_mirrored else _check_is_its_own(work, refs, ours)
    tip = await _settle(transfer, ours, theirs, common)
    if ours and ours != tip:
        await _move_checkout(transfer, ours, tip)
    facts = {name: "" for name in own if name.startswith(_MADE)}
    facts |= {name: refs[name] for name in _FACTS if name in refs} | marks | {SYNCED: theirs}
    if made:
        facts[_MADE + made] = refs["root"]
    if (former := ours or own.get("head")) and not await git.contains(tip, former):
        facts[f"former/{former}"] = former
    await git.change_refs(
        # A checkout of the user's has moved its branch already.
        f"update {ref} {tip} {tip if await git.commit_of(ref) == tip else ours}",
        *(
            f"update {work.refs}{n} {id}" if id else f"delete {work.refs}{n}"
            for n, id in facts.items()
        ),
    )


async def _take_late_refs(
    transfer: Transfer, refs: Mapping[str, str], own: Mapping[str, str]
) -> None:
    """Take the refs that a run's last upload added or changed, after its tip had arrived."""
    git, work = transfer.git, transfer.work
    late = (name for name in refs if name.startswith(_MARKS) and name not in own)
    orders = [f"update {work.refs}{name} {refs[name]}" for name in late]
    if (stored := refs.get("conflicts")) and stored != own.get("conflicts"):
        ours, theirs = await Record.read(git, work), await Record.stored_in(git, work, stored)
        newer = ours if await sending.has_unsent_work(transfer) else theirs
        # Markers count only while the files have them, so those of both sides can stay.
        orders.append(await replace(newer, markers=(ours | theirs).markers).order(git, work))
    if orders:
        await git.change_refs(*orders)


async def take_side_work(transfer: Transfer, refs: Mapping[str, str]) -> None:
    """Create a branch for each piece of side work, only once, so that a deleted one stays gone."""
    git, work, own = transfer.git, transfer.work, await transfer.own_refs()
    branch = work.task.branch or made_name(refs) or f"shiftboss/{work.task.id}"
    for name, id in refs.items():
        if name in own or not name.startswith(("kept/", "unfinished/", _ASIDE)):
            continue
        orders = [f"create {work.refs}{name} {id}"]
        if not name.startswith("kept/"):
            suffix = name.partition("-")[2] or "unfinished"
            free = await branches.unused_name(git, f"{branch}-{suffix}")
            orders.append(f"create {HEADS}{free} {id}")
        await git.change_refs(*orders)
    if "tip" in refs and any(name.startswith("kept/") for name in refs):
        await submodules.hand_over(git, git, refs["tip"], work.refs)
    if packed := [id for name, id in refs.items() if name.startswith(pod_files.PREFIX)]:
        await pod_files.unpack(git, packed, transfer.repos.kept_folder(work))
    if collected := {name: "" for name in refs if name.startswith((_ASIDE, pod_files.PREFIX))}:
        await transfer.upload(depot_pb2.Manifest(task_refs=collected))


def _check_is_its_own(work: Work, refs: Mapping[str, str], ours: str) -> str:
    """Return the tip that a user's branch had when it was given to a task that never ran here.

    Raise if the local branch of that name is not the task's.
    """
    task = work.task
    if (ours and "given" not in refs) or task.branch == task.base:
        raise FailedPrecondition(
            f"Task {task.id} made the branch {task.branch} on another machine, and"
            f" {work.repository} has one of that name; rename yours with `git branch -m`."
        )
    return refs.get("given", "")


async def _settle(transfer: Transfer, ours: str, theirs: str, common: str) -> str:
    """Return the new tip. `common` is where the two sides last agreed."""
    git = transfer.git
    if ours in ("", common) or await git.contains(theirs, ours):
        return theirs
    was_rewound = common not in ("", theirs) and await git.contains(common, theirs)
    if not was_rewound and await git.contains(ours, theirs):
        return ours
    # On the project's own machine the local commits are a person's, so merge them. Do that only if
    # neither side rewrote history, since a merge would bring the rewritten work back.
    only_added = common and await git.contains(ours, common) and await git.contains(theirs, common)
    if only_added and not transfer.work.is_mirrored:
        tree, conflicts = await git.merged_tree(theirs, ours)
        if not conflicts:
            return await git.commit(tree, [theirs, ours], "Merge the work from another machine\n")
    if await sending.tip_of(git, transfer.work):
        await sending.send(transfer, depot_pb2.PURPOSE_ASIDE)
    else:  # A branch of the user's, on which the task has worked only on other machines.
        await _keep_as_branch(git, transfer.work, ours)
    return theirs


async def _keep_as_branch(git: Git, work: Work, commit: str) -> None:
    if not await git.refs(f"--points-at={commit}", f"{HEADS}{work.task.branch}-earlier*"):
        name = await branches.unused_name(git, f"{work.task.branch}-earlier")
        await git.change_refs(f"create {HEADS}{name} {commit}")


async def _move_checkout(transfer: Transfer, ours: str, tip: str) -> None:
    git, work = transfer.git, transfer.work
    own = transfer.repos.worktree_path(work)
    if transfer.repos.has_worktree(work):  # Everything in the worktree has been committed.
        if not await git.contains(tip, ours):  # As after a rewind.
            await switching.move_out(own, await unignored.files(transfer.repos, work, ours, tip))
            (worktrees.git_folder(own) / worktrees.SET_UP).unlink(missing_ok=True)
        await git.at(own)("read-tree", "--reset", "-u", tip)
        await submodules.fill(git.at(own), work.repository, transfer.repos.lock(work.repository))
        return
    for path, branch in (await worktrees.checkouts(git)).items():
        if branch != work.task.branch or path == own or not path.is_dir():
            continue
        can_move = not work.is_mirrored and await git.contains(tip, ours)
        if not can_move or (await worktrees.fast_forward(git.at(path), branch, tip)).code:
            raise FailedPrecondition(
                f"Task {work.task.id} has new work on {branch}, which is checked out in {path} and"
                " cannot be moved forward there; switch to another branch, and try again.",
                reason="UNCOMMITTED_CHANGES",
            )
