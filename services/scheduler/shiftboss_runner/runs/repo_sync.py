"""Syncs a run's code with the depot: before it starts, while it runs, and before it reports."""

import asyncio
import contextlib
from functools import partial
from pathlib import Path

from shiftboss.internal.runner.v1 import depot_pb2
from shiftboss_common.errors import ShiftbossError
from shiftboss_common.logs import log
from shiftboss_common.loops import expected_cause
from shiftboss_common.text.plain import encodable, files_named
from shiftboss_common.text.units import MIB
from shiftboss_runner.repos import worktrees
from shiftboss_runner.repos.saving import pod_files
from shiftboss_runner.repos.work import HEADS, Work
from shiftboss_runner.runs.run import Run
from shiftboss_runner.runs.stopping import unless_stopped
from shiftboss_runner.sync import fetching, sending
from shiftboss_runner.sync.transfers import CannotTravel, Transfer, with_retries

_POLL_SECONDS = 0.5
_RETRY_SECONDS = 30


async def fetch(run: Run, work: Work) -> Work | None:
    """Fetch what the run needs from the depot. Return None if the run was stopped meanwhile."""
    if not (work.depot.key and await _may_lack_work(run, work)):
        return work
    return await unless_stopped(
        run, with_retries(partial(fetching.fetch, _transfer(run, work)), wait_for_server=True)
    )


async def fetch_check(run: Run, work: Work) -> Work:
    """Fetch a merge check's commit into a mirror."""
    return await with_retries(partial(fetching.fetch, _transfer(run, work)), wait_for_server=True)


async def send_new_branch(run: Run, work: Work) -> None:
    """Upload a new branch, so that any machine can continue it once the scheduler knows of it."""
    with contextlib.suppress(ShiftbossError):  # It is sent again as the run goes.
        await with_retries(partial(sending.send, _transfer(run, work)))


async def follow(run: Run) -> None:
    """Upload the branch whenever it moves, so that little is lost if the machine fails.

    On the project's own machine the first upload can be the whole history, so the run does not wait
    for it.
    """
    while run.work is None:
        await asyncio.sleep(_POLL_SECONDS / 10)
    transfer, seen, lacks_base = _transfer(run, run.work), None, not run.work.is_mirrored
    while True:
        try:
            if (state := _state_on_disk(run.work)) != seen:
                if lacks_base or await sending.has_unsent_work(transfer):
                    send = partial(sending.send, transfer, with_base=lacks_base)
                    if not await with_retries(send, wait_for_server=True):
                        return  # The run has been replaced.
                seen, lacks_base = state, False
            await asyncio.sleep(_POLL_SECONDS)
        except CannotTravel:
            return
        except Exception as error:  # Whatever it is, the run must go on.
            log.warning("could not send a run's work", run=run.id, cause=str(error))
            await asyncio.sleep(_RETRY_SECONDS)


async def send_final_work(run: Run, work: Work | None) -> bool:
    """Upload the final work, and return whether the depot has it all. Waits for the server."""
    machine = run.context.settings.name
    if work is None:  # The run had no worktree.
        return run.task.unsent_machine != machine
    transfer, at_home = _transfer(run, work), not work.is_mirrored
    if run.context.in_pod:
        await _pack_files(run, work)
    try:
        send = partial(sending.send, transfer, depot_pb2.PURPOSE_LAST, with_base=at_home)
        return await run.with_space(partial(with_retries, send, wait_for_server=True))
    except CannotTravel:
        return False
    except Exception as error:  # Whatever it is, the run must still end.
        trace = expected_cause(error) is None
        log.warning("could not return a run's work", run=run.id, cause=str(error), exc_info=trace)
        fate = "is lost with its pod" if run.context.in_pod else f"stays on {machine}"
        run.note(f"The task's work could not be sent to the server, and {fate}. {error}")
        return False


async def _pack_files(run: Run, work: Work) -> None:
    """Add the files that no commit holds to the last upload, since the pod will not keep them."""
    repos = run.context.repos
    try:
        with repos.scratch() as folder:
            commit, lost = await pod_files.pack(
                repos.git(work), await repos.uncommitted(work), folder
            )
        if commit:
            await repos.git(work).change_refs(
                f"update {work.refs}{pod_files.PREFIX}{commit} {commit}"
            )
    except (ShiftbossError, OSError) as error:  # The commits must still be sent.
        run.note(encodable(f"What no commit holds is lost with the pod. {error}"))
        return
    if lost:
        limit = f"{pod_files.MAX_FILES:,} regular files and {pod_files.MAX_BYTES // MIB} MiB"
        note = f"Of what no commit holds, only {limit} are kept. These are lost with the pod:"
        run.note(encodable(f"{note} {files_named(lost)}."))


async def _may_lack_work(run: Run, work: Work) -> bool:
    if work.is_mirrored or work.depot.fetch:
        return True
    git = run.context.repos.git(work)
    return not all([await sending.has_arrived(git, before) for before in work.predecessors])


def _transfer(run: Run, work: Work) -> Transfer:
    return Transfer(run.context.repos, run.context.server, work, run.id)


def _state_on_disk(work: Work) -> list[tuple[int, int]]:
    """Return a value that changes when the branch moves. Polling with git would cost too much."""
    folder, found = _git_folder(work.repository), []
    for name in (HEADS + work.task.branch, "packed-refs", "reftable/tables.list"):
        with contextlib.suppress(OSError):
            status = (folder / name).stat()
            found.append((status.st_ino, status.st_mtime_ns))
    return found


def _git_folder(repository: Path) -> Path:
    if (repository / ".git").is_file():
        return worktrees.git_folder(repository)
    return repository / ".git" if (repository / ".git").exists() else repository
