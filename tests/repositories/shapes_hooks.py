"""Repositories with hooks, filters and settings that git keeps beside the files."""

import json
import os
import shutil
import subprocess
from functools import partial

import pytest

from tests.repositories.shapes import Shape
from tests.support import programs
from tests.support.repositories import ISOLATED, add_hook, commit, git, make_repository, write

NEW = {"new.txt": "work"}
SHELL_TOOLS = ("basename", "dirname", "grep", "sed", "uname")
FILTER = '#!/bin/sh\nkey=$(cat "$(git rev-parse --git-dir)/vault/key") && tr a-z "$key"\n'


def link_tools(life, *names):
    """Put programs on the PATH of tasks and of `as_user`."""
    for name in names:
        try:
            program = programs.installed(name)
        except programs.Unavailable as why:
            pytest.skip(str(why))
        if not (link := life.fleet.boss.bin / name).exists():
            link.symlink_to(program)


def as_user(life, command):
    """Run a command in the checkout, and return what it printed."""
    path = f"{life.fleet.boss.bin}{os.pathsep}{os.defpath}"
    env = {"PATH": path, "HOME": life.fleet.boss.environment["HOME"], **ISOLATED}
    done = subprocess.run(
        ["sh", "-ec", command], cwd=life.checkout, env=env, capture_output=True, check=False
    )
    assert not done.returncode, done.stdout + done.stderr
    return done.stdout.decode().strip()


def hooks_and_settings(life):
    paths = (life.checkout / ".git/config", *life.checkout.glob(".git/hooks/*"))
    return {path.name: path.read_text() for path in paths}


def guarded(name, script, lands, arrange, after_merge=lambda life: None, **more):
    """Return a shape that also requires the user's hooks and settings to stay as they are."""
    before = {}

    def remember(life):
        arrange(life)
        before["files"] = hooks_and_settings(life)

    def unchanged(life):
        assert hooks_and_settings(life) == before["files"]

    def at_the_end(life):
        unchanged(life)
        after_merge(life)

    steps = {"arrange": remember, "after_run": unchanged, "after_merge": at_the_end}
    return Shape(name, script, lands, **steps, **more)


def succeeds(*commands):
    """Return a script that writes new.txt only if all the commands pass."""
    return [f"run {' && '.join(commands)} && echo work > new.txt"]


def commits(*then):
    """Return a script that commits, and writes new.txt only if the commands then pass."""
    return succeeds("git commit -q --allow-empty -m Work", *then)


def ignored_hooks(life):
    write(life.checkout, {".hooks/pre-commit": "#!/bin/sh\ntouch hook-ran\n"})
    (life.checkout / ".hooks/pre-commit").chmod(0o755)
    git(life.checkout, "config", "core.hooksPath", ".hooks")


def hooks_in_the_git_folder(life):
    add_hook(life.checkout, "pre-commit", "touch hook-ran")
    git(life.checkout, "config", "core.hooksPath", ".git/hooks")


def key_in_the_git_folder(checkout):
    """Encrypt as git-crypt does, with a script that is not tracked either."""
    write(checkout, {".git/vault/key": "n-za-m", ".git/info/attributes": "*.secret filter=vault\n"})
    write(checkout, {"tools/vault": FILTER, ".git/info/exclude": "tools\nhook-ran\n"})
    for step in ("clean", "smudge"):
        git(checkout, "config", f"filter.vault.{step}", "sh tools/vault")
    git(checkout, "config", "filter.vault.required", "true")
    commit(checkout, {"old.secret": "plain\n"})


def is_encrypted(life):
    assert git(life.checkout, "show", "main:new.secret") == "cynva"


def conditional_settings(life):
    """Sign as another person, by settings that apply only to this very checkout and branch."""
    as_user(life, "ssh-keygen -q -t ed25519 -N '' -f .git/../../key")
    identity = "[user]\nemail = ada@work.example\n"
    signing = "[user]\nsigningKey = ../key\n[gpg]\nformat = ssh\n[commit]\ngpgSign = true\n"
    write(life.folder, {"identity": identity, "signing": signing})
    for condition, file in (
        (f"gitdir:{life.checkout}/.git", "identity"),
        ("onbranch:main", "signing"),
    ):
        git(life.checkout, "config", f"includeIf.{condition}.path", str(life.folder / file))
    git(life.checkout, "config", "extensions.worktreeConfig", "true")
    git(life.checkout, "config", "--worktree", "user.name", "Ada at work")
    git(life.checkout, "clone", "-q", "--bare", ".", "../origin.git")
    git(life.checkout, "remote", "add", "origin", "../origin.git")


def has_the_identity(life):
    authors = git(life.checkout, "log", "--format=%an %ae", f"{life.task.changes.start_commit}..")
    assert set(authors.splitlines()) == {"Ada at work ada@work.example"}


def submodules(life):
    """Add one submodule with a filter, a hook and an identity, and one that is not checked out."""
    allowed = ("-c", "protocol.file.allow=always")
    for name in ("lib", "unused"):
        origin = make_repository(life.folder / name)
        git(life.checkout, *allowed, "clone", "-q", "--template=", str(origin), name)
        git(life.checkout, "submodule", "add", "-q", str(origin), name)
    key_in_the_git_folder(lib := life.checkout / "lib")
    add_hook(lib, "pre-commit", "touch hook-ran")
    git(lib, "config", "user.name", "Ada in lib")
    git(lib, "config", "user.email", "ada@lib.example")
    git(life.checkout, "commit", "-qam", "Add submodules")
    git(life.checkout, "config", "--remove-section", "submodule.unused")
    shutil.rmtree(life.checkout / "unused")
    (life.checkout / "unused").mkdir()
    life.fields["env"] = {"GIT_ALLOW_PROTOCOL": "file"}


def husky(life, *, package, prepare, script, installed):
    link_tools(life, "node", "npm")
    source = shutil.copytree(programs.installed(package), life.folder / "husky")
    own = json.loads((source / "package.json").read_text())
    # For a folder, npm would run the scripts that build the package.
    (source / "package.json").write_text(json.dumps(own | {"scripts": {}}))
    manifest = {"scripts": {"prepare": prepare}, "devDependencies": {"husky": f"file:{source}"}}
    write(life.checkout, {".husky/pre-commit": script})
    (life.checkout / ".husky/pre-commit").chmod(0o755)
    commit(life.checkout, {"package.json": json.dumps(manifest), ".husky/pre-commit": script})
    if installed:
        as_user(life, NPM_INSTALL)
    else:
        add_hook(life.checkout, "post-commit", "true")  # The user's, which husky would turn off.


def pre_commit(life):
    """Install the hook. A project's own environment has the Python that installs it again."""
    link_tools(life, "pre-commit")
    python = programs.installed("pre-commit").with_name("python")
    set_up = (
        f"{python} -m venv --without-pip --system-site-packages .venv"
        " && .venv/bin/python -m pre_commit install"
    )
    commit(life.checkout, {".shiftboss.toml": f'set_up = "{set_up}"\ncheck = "true"\n'})
    as_user(life, "pre-commit install")


def lefthook(life):
    link_tools(life, "lefthook")
    as_user(life, "lefthook install")
    life.fields["env"] = {"LEFTHOOK_PROGRAM": str(programs.installed("lefthook"))}


def users_hook_runs(life):
    as_user(life, "git commit -q --allow-empty -m Mine && test -e hook-ran")


def large_files(life):
    link_tools(life, "git-lfs")
    as_user(life, "git lfs install --local && git lfs track '*.bin' && echo old > old.bin")
    as_user(life, "git add . && git commit -qm 'Add a large file'")


def are_pointers(life):
    for name in ("old.bin", "new.bin"):
        assert git(life.checkout, "show", f"main:{name}").startswith("version https://git-lfs")


def under_lfs(life):
    large_files(life)
    # The table's own git has no LFS on its PATH.
    program = life.fleet.boss.bin / "git-lfs"
    git(life.checkout, "config", "filter.lfs.process", f"{program} filter-process")


NPM_INSTALL = "npm install --offline --no-audit --no-fund --no-package-lock"
IGNORED = {".gitignore": "hook-ran\n.hooks\n.venv\nnode_modules\nlefthook-local.yml\n"}
HUSKY_9 = {"package": "husky", "prepare": "husky", "script": "touch hook-ran\n"}
HUSKY_8 = {
    "package": "husky-8",
    "prepare": "husky install",
    "script": '#!/usr/bin/env sh\n. "$(dirname -- "$0")/_/husky.sh"\ntouch hook-ran\n',
}
PRE_COMMIT = """repos:
- repo: local
  hooks: [{id: mark, name: mark, language: system, entry: touch hook-ran, always_run: true}]
"""
HOOK_RUNS = commits("test -e hook-ran")
REAL = {"tools": (*SHELL_TOOLS, "cp", "mkdir"), "slow": True}

SHAPES = [
    guarded("ignored hooks path", HOOK_RUNS, NEW, ignored_hooks, files=IGNORED),
    guarded(
        "hooks path in .git", HOOK_RUNS, NEW, hooks_in_the_git_folder, files=IGNORED, slow=True
    ),
    guarded(
        "filter with a key in the git folder",
        ["run cat old.secret > new.secret"],
        {"new.secret": "plain"},
        lambda life: key_in_the_git_folder(life.checkout),
        is_encrypted,
        settings={"check": 'test "$(cat new.secret)" = plain'},
    ),
    guarded(
        "conditional and relative settings",
        commits("git cat-file commit HEAD | grep -q gpgsig", "git fetch -q origin"),
        NEW,
        conditional_settings,
        has_the_identity,
        tools=("grep", "ssh-keygen"),
        slow=True,
    ),
    guarded(
        "submodules with settings of their own",
        succeeds(
            'test "$(cat lib/old.secret)" = plain && test -e unused/README',
            "git -C lib commit -q --allow-empty -m Work && test -e lib/hook-ran",
            'test "$(git -C lib log -1 --format=%ae)" = ada@lib.example',
            "git -C lib reset -q HEAD^",
        ),
        NEW,
        submodules,
        **REAL,
    ),
    guarded(
        "agent installs a hook and a filter",
        succeeds(
            'hook="$(git rev-parse --git-path hooks)/pre-commit"',
            'cp "$hook" "$hook.old" && echo "$PWD/.venv/bin/lint" > "$hook"',
            'git config filter.strip.clean "$PWD/.venv/bin/strip"',
            "git config filter.strip.required true",
        ),
        NEW,
        lambda life: add_hook(life.checkout, "pre-commit", "touch hook-ran"),
        users_hook_runs,
        tools=("cp",),
        slow=True,
    ),
    *(
        guarded(
            f"{kind['package']} {name}",
            HOOK_RUNS,
            NEW,
            partial(husky, **kind, installed=installed),
            files=IGNORED,
            settings=settings,
            **REAL,
        )
        for name, kind, installed, settings in (
            ("without set-up", HUSKY_8, True, {}),
            ("without set-up", HUSKY_9, True, {}),
            ("installed again", HUSKY_9, True, {"set_up": NPM_INSTALL}),
            ("installed only by set-up", HUSKY_9, False, {"set_up": NPM_INSTALL, "check": "true"}),
        )
    ),
    guarded(
        "pre-commit installed again",
        HOOK_RUNS,
        NEW,
        pre_commit,
        users_hook_runs,
        files=IGNORED,
        untracked={".pre-commit-config.yaml": PRE_COMMIT},
        **REAL,
    ),
    guarded(
        "lefthook installed again",
        HOOK_RUNS,
        NEW,
        lefthook,
        users_hook_runs,
        files={**IGNORED, "lefthook.yml": "post-commit:\n  commands:\n    mark: {run: 'false'}\n"},
        untracked={
            "lefthook-local.yml": "post-commit:\n  commands:\n    mark: {run: touch hook-ran}\n"
        },
        settings={
            "set_up": "mkdir .venv && cp $LEFTHOOK_PROGRAM .venv/ && .venv/lefthook install -f"
        },
        **REAL,
    ),
    guarded(
        "Git LFS",
        ["run cat old.bin > new.bin && git add new.bin && git commit -qm Add", "edit old.bin new"],
        {"new.bin": "old", "old.bin": "new"},
        under_lfs,
        are_pointers,
        settings={"check": 'test "$(cat old.bin)" = new'},
        **REAL,
    ),
]
