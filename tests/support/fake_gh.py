"""A stand-in for GitHub's `gh`, over a bare repository. It keeps its pull requests in a file.

It implements a subset of the real commands and flags, and refuses the rest. A slow test checks that
subset against the real program's manual.
"""

import argparse
import contextlib
import fcntl
import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

# Each flag, and whether it takes a value.
FLAGS = {
    "pr create": {
        "--base": True,
        "--body-file": True,
        "--draft": False,
        "--head": True,
        "--title": True,
    },
    "pr list": {"--head": True, "--json": True, "--state": True},
    "pr view": {"--json": True},
    "repo view": {"--json": True},
    "api": {"--hostname": True, "--input": True},
}
JSON_FIELDS = (
    *("baseRefName", "body", "headRefName", "headRefOid", "isCrossRepository", "isDraft"),
    *("headRepositoryOwner", "mergeCommit", "number", "state", "title", "url"),
)
_NOT_LOGGED_IN = 4
_MAX_BODY_CHARACTERS = 65536


class FakeGh:
    """Puts `gh` into the folder `bin`. `remote` is the bare repository that stands for GitHub's."""

    def __init__(self, bin, remote):
        self.program = Path(bin) / "gh"
        self._file = Path(bin) / "gh.json"
        state = {"git": shutil.which("git"), "remote": str(remote), "logged_in": True}
        self._file.write_text(json.dumps({**state, "pulls": [], "calls": [], "organisations": []}))
        command = shlex.join([sys.executable, "-IS", __file__, str(self._file)])
        self.program.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        self.program.chmod(0o755)

    @property
    def pull_requests(self):
        """Return the pull requests, numbered from 1. Each has the keys of JSON_FIELDS."""
        with _opened(self._file) as state:
            return state["pulls"]

    @property
    def calls(self):
        with _opened(self._file) as state:
            return state["calls"]

    def log_out(self):
        with _opened(self._file) as state:
            state["logged_in"] = False

    def add_organisation(self, name):
        with _opened(self._file) as state:
            state["organisations"].append(name)

    def close(self, number):
        with _opened(self._file) as state:
            state["pulls"][number - 1]["state"] = "CLOSED"

    def merge(self, number, squash=False):
        """Merge a pull request in the remote, as GitHub does, and return the new commit."""
        with _opened(self._file) as state:
            pull = state["pulls"][number - 1]
            base, head = _tip(state, pull["baseRefName"]), pull["headRefOid"]
            tree = _git(state, "merge-tree", "--write-tree", base, head)
            parents = ["-p", base] if squash else ["-p", base, "-p", head]
            commit = _git(state, "commit-tree", *parents, "-m", f"Merge #{number}", tree)
            _git(state, "update-ref", f"refs/heads/{pull['baseRefName']}", commit, base)
            pull.update(state="MERGED", mergeCommit={"oid": commit})
            return commit


@contextlib.contextmanager
def _opened(path):
    with path.open("r+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        state = json.load(file)
        for pull in state["pulls"]:
            if pull["state"] == "OPEN" and (tip := _tip(state, pull["headRefName"])):
                pull["headRefOid"] = tip
                _git(state, "update-ref", f"refs/pull/{pull['number']}/head", tip)
        try:
            yield state
        finally:
            file.seek(0)
            json.dump(state, file)
            file.truncate()


def _git(state, *arguments):
    identity = ["-c", "user.name=GitHub", "-c", "user.email=noreply@example.com"]
    command = [state["git"], "-C", state["remote"], *identity, *arguments]
    return subprocess.check_output(command, env={}, text=True).strip()


def _tip(state, branch):
    return _git(state, "for-each-ref", "--format=%(objectname)", f"refs/heads/{branch}")


def _parse(arguments):
    command = "api" if arguments[0] == "api" else " ".join(arguments[:2])
    if command not in FLAGS:
        sys.exit(f'unknown command "{command}" for "gh"')
    parser = argparse.ArgumentParser(f"gh {command}", allow_abbrev=False, add_help=False)
    for flag, takes_value in FLAGS[command].items():
        parser.add_argument(flag, action="store" if takes_value else "store_true")
    if command in ("pr view", "api"):
        parser.add_argument("which")
    return command, parser.parse_args(arguments[len(command.split()) :])


def _shown(pull, fields):
    return {field: pull[field] for field in fields.split(",")}


def _create(state, given):
    if not (given.title and given.body_file and given.head and given.base):
        sys.exit("must provide `--title` and `--body` when not running interactively")
    body = sys.stdin.read() if given.body_file == "-" else Path(given.body_file).read_text()
    if given.head.rpartition(":")[0] in state["organisations"]:
        sys.exit("pull request create failed: GraphQL: Head ref must be a branch")
    return _open(state, given, body)


def _api(state, given):
    if given.hostname != "github.example":
        sys.exit(f"error connecting to {given.hostname}")
    if not given.input:
        is_organisation = given.which.split("/")[1] in state["organisations"]
        return {"owner": {"type": "Organization" if is_organisation else "User"}}
    fields = argparse.Namespace(**json.load(sys.stdin))
    if given.which != "repos/acme/app/pulls" or fields.maintainer_can_modify:
        sys.exit("gh: Validation Failed (HTTP 422)")
    return {"html_url": _open(state, fields, fields.body)}


def _open(state, given, body):
    owner, _, branch = given.head.rpartition(":")
    base, head = _tip(state, given.base), _tip(state, branch)
    source = {"headRefName": branch, "headRepositoryOwner": {"login": owner or "acme"}}
    if len(body) > _MAX_BODY_CHARACTERS:
        sys.exit("pull request create failed: GraphQL: Body is too long")
    if not (base and head):
        sys.exit("pull request create failed: GraphQL: Head and base refs must be branches")
    if not _git(state, "rev-list", f"{base}..{head}"):
        sys.exit(f"pull request create failed: No commits between {given.base} and {branch}")
    if any(source.items() <= p.items() and p["state"] == "OPEN" for p in state["pulls"]):
        sys.exit(f'a pull request for branch "{branch}" already exists')
    number = len(state["pulls"]) + 1
    url = f"https://github.example/acme/app/pull/{number}"
    state["pulls"].append(
        {"number": number, "url": url, "title": given.title, "body": body, "state": "OPEN"}
        | {"baseRefName": given.base, "headRefOid": head, **source}
        | {"isDraft": given.draft, "isCrossRepository": bool(owner), "mergeCommit": None}
    )
    return url


def _answer(state, arguments):
    state["calls"].append(arguments)
    command, given = _parse(arguments)
    asked = given.json.split(",") if "--json" in FLAGS[command] else ()
    if unknown := set(asked) - set(JSON_FIELDS):
        sys.exit(f'Unknown JSON field: "{unknown.pop()}"')
    if not state["logged_in"]:
        print("To get started with GitHub CLI, please run:  gh auth login", file=sys.stderr)
        sys.exit(_NOT_LOGGED_IN)
    if command == "pr create":
        return _create(state, given)
    if command == "api":
        return json.dumps(_api(state, given))
    if command == "repo view":
        return json.dumps(_shown({"url": "https://github.example/acme/app"}, given.json))
    if command == "pr list":
        if (wanted := given.state or "open") not in ("open", "closed", "merged", "all"):
            sys.exit(f'invalid argument "{wanted}" for "-s, --state" flag')
        found = [
            _shown(pull, given.json)
            for pull in reversed(state["pulls"])
            if wanted in ("all", pull["state"].lower())
            and given.head in (None, pull["headRefName"])
        ]
        return json.dumps(found)
    for pull in state["pulls"]:
        if given.which in (pull["url"], str(pull["number"])):
            return json.dumps(_shown(pull, given.json))
    sys.exit("GraphQL: Could not resolve to a PullRequest")


if __name__ == "__main__":
    with _opened(Path(sys.argv[1])) as opened:
        print(_answer(opened, sys.argv[2:]))
