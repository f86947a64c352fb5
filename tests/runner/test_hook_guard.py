"""A relative `core.hooksPath`, as husky sets it, stays with whoever installed it."""

import asyncio

import pytest

from shiftboss_common.git import worktree_settings
from shiftboss_common.git.run import Git
from shiftboss_runner.host import layouts
from shiftboss_runner.repos.equipping import hook_guard
from tests.support.repositories import ISOLATED, git, make_repository, write

HOOKS = ".husky/_"


@pytest.fixture
async def checkout(tmp_path):
    checkout = make_repository(tmp_path.resolve() / "app")
    await protect(checkout)
    return checkout


async def protect(checkout):
    await hook_guard.protect(Git(checkout, ISOLATED), asyncio.Lock())


def add_worktree(checkout, name, *, is_tasks=True):
    git(checkout, "worktree", "add", "-q", "--detach", f"../{name}")
    if is_tasks:
        write(checkout / ".git/worktrees" / name, {layouts.OWNER_FILE: name})
    return checkout.with_name(name)


def install(top):
    git(top, "config", "core.hooksPath", HOOKS)
    write(top, {f"{HOOKS}/pre-commit": ""})


def have_the_setting(checkout):
    """Return "shared" or the names of the worktrees that have it in their own settings."""
    files = {path.parent.name: path for path in checkout.glob(f".git/*/*/{worktree_settings.OWN}")}
    files["shared"] = checkout / ".git/config"
    return {name for name, file in files.items() if HOOKS in file.read_text()}


async def test_an_install_in_another_worktree_of_the_users_stays(checkout):
    install(add_worktree(checkout, "feat", is_tasks=False))
    await protect(checkout)

    install(add_worktree(checkout, "1"))
    await protect(checkout)

    assert have_the_setting(checkout) == {"shared"}


async def test_every_task_that_installed_the_hooks_keeps_them(checkout):
    add_worktree(checkout, "without")
    for name in ("1", "2", "3"):
        install(add_worktree(checkout, name))

    await protect(checkout)

    assert have_the_setting(checkout) == {"1", "2", "3"}
