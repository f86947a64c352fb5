"""Scratch git repositories, isolated from the user's and the machine's git configuration."""

import os
import subprocess

ISOLATED = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


def git(directory, *args, check=True):
    """Return what git printed."""
    identity = ("-c", "user.name=Ada", "-c", "user.email=ada@example.com")
    done = subprocess.run(
        ["git", "-C", directory, *identity, "-c", "core.quotePath=false", *args],
        env={"PATH": os.environ["PATH"], "LC_ALL": "C", **ISOLATED},
        capture_output=True,
        text=True,
        check=False,
    )
    assert not (check and done.returncode), done.stderr
    return done.stdout.strip()


def write(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def commit(directory, files, message="Change some files"):
    """Write and commit these files alone, and return the commit."""
    write(directory, files)
    git(directory, "add", "--force", "--", *files)
    git(directory, "commit", "-q", "--no-verify", "-m", message, "--", *files)
    return git(directory, "rev-parse", "HEAD")


def make_repository(directory, files=None, *, identity=True):
    """Make a repository on `main`, with one commit unless `files` is {}."""
    directory.mkdir(parents=True, exist_ok=True)
    git(directory, "init", "-q", "--initial-branch=main", "--template=")
    if identity:
        git(directory, "config", "user.name", "Ada")
        git(directory, "config", "user.email", "ada@example.com")
    if files != {}:
        commit(directory, files or {"README": "hello\n"}, "Begin")
    return directory


def add_origin(directory, path):
    """Give a repository a bare `origin` that has its `main`."""
    git(directory, "init", "-q", "--bare", "--initial-branch=main", "--template=", str(path))
    git(directory, "remote", "add", "origin", str(path))
    git(directory, "push", "-q", "origin", "main")
    return path


def add_hook(directory, name, script):
    write(directory, {f".git/hooks/{name}": f"#!/bin/sh\n{script}\n"})
    (directory / ".git/hooks" / name).chmod(0o755)


def files_at(directory, revision):
    return set(git(directory, "ls-tree", "-r", "--name-only", revision).splitlines())


def branches(directory):
    return set(git(directory, "branch", "--format=%(refname:lstrip=2)").splitlines())
