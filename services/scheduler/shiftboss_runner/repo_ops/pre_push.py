"""Pushes from a task's worktree, so that the `pre-push` hook sees the work that is pushed."""

import asyncio
import contextlib
import os
import shlex
import shutil
from collections.abc import AsyncIterator
from pathlib import Path

from shiftboss.internal.runner.v1.runner_pb2 import Assignment
from shiftboss_common.contracts.task_secrets import masker_of
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git import worktree_settings
from shiftboss_common.git.run import TIMEOUT_SECONDS, Git
from shiftboss_common.text.plain import plain
from shiftboss_runner.host import environment, projects, worktree_files
from shiftboss_runner.launch.exit_status import describe_exit
from shiftboss_runner.repo_ops import origin, teardowns
from shiftboss_runner.repos import occupancy, worktrees
from shiftboss_runner.repos.equipping import git_settings, hook_guard
from shiftboss_runner.repos.manager import Repos
from shiftboss_runner.repos.supplied import copies, ignored, side_effects
from shiftboss_runner.repos.work import HEADS, Work
from shiftboss_runner.sandbox.git import lending, loans, settings

_QUOTED_CHARACTERS = 1500
_SET_BY_US = (worktree_settings.VARIABLE, "LC_ALL")  # For the push, and not for the hook.
# How the user reaches and logs in to origin, which a hook that uploads LFS files needs too.
_LOG_IN = (
    *("GIT_SSH", "GIT_ASKPASS", "GIT_SSL_", "GIT_PROXY_", "GIT_CONFIG_VALUE_", "GIT_CONFIG_SYSTEM"),
    *("SSL_CERT_", "CURL_CA_BUNDLE", "NETRC", "GCM_", "KRB5"),
)
# Git gives a hook in a linked worktree GIT_DIR, and a test suite that makes scratch repositories
# then changes the user's instead.
_WRAPPER = """#!/bin/sh
unset GIT_DIR {names}
{variables} {hook} "$@" >{output} 2>&1 || {{ echo $? >{status}; exit 1; }}
"""
_IN_SANDBOX = """hook={hook}
[ -x "$hook" ] || exit 0
printf '%s\\n' {update} | GIT_LFS_SKIP_PUSH=1 "$hook" origin {url}
"""


async def push(repos: Repos, work: Work) -> None:
    """Push the task's saved branch."""
    git = repos.git(work).at(work.checkout)
    has_hooks_path = git_settings.HOOKS_PATH in await git_settings.read(git)
    if not (has_hooks_path or repos.has_worktree(work) or await _hook_of(git)):
        await origin.push(git, work.task.branch)
        return
    async with _worktree(repos, work) as work:
        inside = git.at(work.task.worktree)
        await _set_up(repos, work, inside)
        hook = await _hook_of(inside)
        if repos.commands.needs_sandbox(work):
            await _push_sandboxed(repos, work, hook)
        elif hook:
            with repos.scratch() as folder:
                await _push_with(hook, await _as_in_a_run(inside, work), work, folder)
        else:
            await origin.push(inside, work.task.branch)


@contextlib.asynccontextmanager
async def _worktree(repos: Repos, work: Work) -> AsyncIterator[Work]:
    """Yield the work with a worktree, which is temporary if it is archived or ran elsewhere."""
    is_temporary = not repos.has_worktree(work)
    work = await repos.ensure(work)
    inside = repos.git(work).at(work.task.worktree)
    is_untouched = not await occupancy.why_wanted(inside, work.task.end_time.ToMicroseconds() / 1e6)
    try:
        await copies.copy_in(repos.git(work), work, projects.settings(work.repository).copy)
        yield work
    finally:
        await hook_guard.protect(repos.git(work), repos.lock(work.repository))
        if is_untouched:  # What the hook wrote is not a person's.
            occupancy.mark_left(inside.directory)
        if is_temporary:
            await teardowns.clear_worktree(repos, work, [])


async def _set_up(repos: Repos, work: Work, git: Git) -> None:
    """Run a set-up that the worktree has not had, if a hook may need what it installs."""
    is_set_up = (worktrees.git_folder(git.directory) / worktrees.SET_UP).exists()
    if is_set_up or not projects.settings(work.repository).set_up:
        return
    if not await _hook_of(git):
        return
    command = repos.hook_settings(work).set_up
    before = await ignored.untracked(git)
    await side_effects.begin_set_up(git, await repos.snapshot(work))
    status, output = await repos.run_hook(work, command, TIMEOUT_SECONDS, is_set_up=True)
    await repos.record_set_up(work)
    if status:
        what = "The set_up command in .shiftboss.toml, which the pre-push hook may need,"
        raise _refusal(work, what, status, output)
    await ignored.mark_set_up(git, before)


async def _hook_of(git: Git) -> Path | None:
    asked = ("rev-parse", "--git-path", "hooks/pre-push")
    hook = git.directory / (await git(*asked, hooks=True)).text
    return hook if hook.is_file() and os.access(hook, os.X_OK) else None


async def _push_sandboxed(repos: Repos, work: Work, hook: Path | None) -> None:
    """Run the hook in the task's sandbox, which has no log-in, and then push from the checkout."""
    git, branch = repos.git(work).at(work.checkout), work.task.branch
    ref, tip = HEADS + branch, await git.commit_of(HEADS + branch)
    url = (await git("remote", "get-url", "--push", "origin")).text
    theirs = (await origin.tips(git, branch)).get(branch, "0" * len(tip))
    update = f"{ref} {tip} {ref} {theirs}"
    private = worktree_files.sandbox_folder(Path(work.task.worktree))
    await lending.restore_hooks(private)
    command = _IN_SANDBOX.format(
        hook=shlex.quote(str(hook)) if hook else "$(git rev-parse --git-path hooks/pre-push)",
        update=shlex.quote(update),
        url=shlex.quote(settings.without_log_in(url)),
    )
    if hook or loans.folders(private):  # A set-up may have installed one in the sandbox alone.
        status, output = await repos.run_hook(work, command, TIMEOUT_SECONDS)
        if status:
            what = "The pre-push hook, which runs in the task's sandbox,"
            raise _refusal(work, what, status, output)
    if await git.commit_of(ref) != tip:
        raise FailedPrecondition(
            f"The pre-push hook changed {branch}, so it was not pushed; review the task, and run"
            f" `shiftboss pr {work.task.id}` again.",
            reason="PUSH_FAILED",
        )
    large_files = git.directory / (await git("rev-parse", "--git-common-dir")).text / "lfs/objects"
    if hook and large_files.is_dir() and shutil.which("git-lfs", path=git.env.get("PATH")):
        await git("lfs", "pre-push", "origin", url, input=f"{update}\n".encode(), hooks=True)
    await origin.push(git, branch, hooks_folder=Path(os.devnull))


async def _as_in_a_run(git: Git, work: Work) -> Git:
    assignment = Assignment(task=work.task, repository=str(work.repository))
    await asyncio.to_thread(environment.prepare, assignment, git.env)
    env = environment.variables(assignment, git.env, directory=work.task.worktree)
    env |= {name: value for name, value in git.env.items() if name.startswith(_LOG_IN)}
    return Git(git.directory, env, inherits=False)


async def _push_with(hook: Path, git: Git, work: Work, folder: Path) -> None:
    wrapper, output, status = folder / "pre-push", folder / "output", folder / "status"
    paths = {"hook": hook, "output": output, "status": status}
    quoted = {name: shlex.quote(str(path)) for name, path in paths.items()}
    env = {**git.env, **worktree_settings.variables(git.directory, git.env)}
    variables = " ".join(f"{name}={shlex.quote(env[name])}" for name in _SET_BY_US if name in env)
    wrapper.write_bytes(
        os.fsencode(_WRAPPER.format(names=" ".join(_SET_BY_US), variables=variables, **quoted))
    )
    wrapper.chmod(0o700)
    try:
        await origin.push(git, work.task.branch, hooks_folder=folder)
    except FailedPrecondition:
        if not status.exists():
            raise
        said = output.read_text(errors="replace")
        raise _refusal(work, "The pre-push hook", int(status.read_text()), said) from None


def _refusal(work: Work, what: str, status: int, output: str) -> FailedPrecondition:
    said = plain(masker_of(work.task).mask(output)).strip()[-_QUOTED_CHARACTERS:]
    return FailedPrecondition(
        f"{what} {describe_exit(status)}, so {work.task.branch} was not pushed; mend the cause, and"
        f" run `shiftboss pr {work.task.id}` again." + (f" It said:\n{said}" if said else ""),
        reason="PUSH_FAILED",
    )
