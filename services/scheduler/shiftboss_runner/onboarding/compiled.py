"""Proposals for Cargo, Go and make."""

import re

from shiftboss_runner.onboarding.proposals import Folder, Part, Proposal

_MAKEFILES = ("GNUmakefile", "makefile", "Makefile")  # In the order that make looks for them.
_MAKE_TARGETS = ("test", "tests", "check")
_RULE = re.compile(r"^ *([^\s:=#][^:=#\n]*)::?(?![:=])", re.MULTILINE)


def cargo(folder: Folder) -> Part:
    is_workspace = "workspace" in folder.toml("Cargo.toml")
    locked = " --locked" if "Cargo.lock" in folder else ""
    # Cargo compares files' times, so in a shared target folder it could run another worktree's
    # build.
    test = f"cargo test{locked} --target-dir target"
    checks = [f"{test} --workspace", test] if is_workspace else [test]
    checks.append(f"{checks[0]} --all-features")
    return Part("Cargo", [Proposal(f"cargo fetch{locked}", one) for one in checks], is_workspace)


def go(folder: Folder) -> Part:
    # It needs no set-up: `go test` downloads what is missing, and leaves go.mod and go.sum alone.
    return Part("Go", [Proposal(check="go test ./..."), Proposal(check="go test -short ./...")])


def make_checks(folder: Folder) -> list[str]:
    text = next((folder.text(name) for name in _MAKEFILES if name in folder), "")
    targets = {target for names in _RULE.findall(text) for target in names.split()}
    phony = " ".join(re.findall(r"^\.PHONY\s*:((?:.*\\\r?\n)*.*)", text, re.MULTILINE)).split()
    # make takes a target that is also a folder's name for up to date, and would run nothing.
    return [
        f"make {'-B ' if name not in phony and folder.matching(name, f'{name}/*') else ''}{name}"
        for name in _MAKE_TARGETS
        if name in targets
    ]
