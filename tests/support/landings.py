"""Judges what a merge queue did to `main`, from git alone and with none of the product's code.

The repository's content is a set of lines, each written as "PATH:TEXT". That loses nothing as long
as no file holds a line twice, so every piece of work in these tests writes lines of its own.
"""

import functools
import itertools
import json

from tests.support.repositories import git

# Each file named needs-* holds the name of a file that must exist.
CHECK = 'for name in $(cat needs-* 2>&-); do test -e "$name" || exit 1; done'
SETTINGS = {".shiftboss.toml": f"check = {json.dumps(CHECK)}\n"}
_BY_THE_USER = ("commit", "reset")


def change_in(patch):
    """Return the lines that a unified diff adds and removes."""
    change, path = {"added": [], "removed": []}, ""
    for line in patch.splitlines():
        if line.startswith("diff --git "):
            path = line.rpartition(" b/")[2]
        elif line.startswith(("+", "-")) and not line.startswith(("+++ ", "--- ")):
            change["added" if line[0] == "+" else "removed"].append(f"{path}:{line[1:]}")
    return change


def reflog(repository):
    return (repository / ".git/logs/refs/heads/main").read_text().splitlines()


def read(repository):
    """Return each move of `main` that the user did not make, as plain data."""

    @functools.cache
    def lines_at(commit):
        found = git(repository, "grep", "-e", "", commit, "--").splitlines()
        return {line.removeprefix(f"{commit}:") for line in found}

    def commits(*revisions):
        return git(repository, "rev-list", *revisions, "--").split()

    def lines_in(commits):
        return set().union(*map(lines_at, commits))

    landings = []
    for number, entry in enumerate(reflog(repository)):
        if entry.partition("\t")[2].startswith(_BY_THE_USER):
            continue
        old, new = entry.split()[:2]
        steps, before, gained = [], old, commits(new, f"^{old}")
        for (task, revert), group in itertools.groupby(named(repository, f"{old}..{new}"), _of):
            *_, (after, _, _) = group
            trees = {"before": sorted(lines_at(before)), "after": sorted(lines_at(after))}
            steps.append({"task": task, "revert": revert, **trees})
            before = after
        landing = {"number": number, "commit": new, "steps": steps, "gained": gained}
        landing["lost"], landing["lines"] = commits(old, f"^{new}"), sorted(lines_at(new))
        landing["new_in_history"] = sorted(lines_in(gained) - lines_in(commits(old)))
        landings.append(landing)
    return landings


def named(repository, span):
    """Yield each first-parent commit, the task that it names, and whether it is a revert."""
    shape = "--format=%H|%(trailers:key=Shiftboss-Task,valueonly,separator=%x2C)|%s"
    for line in git(repository, "log", "--first-parent", "--reverse", shape, span).splitlines():
        commit, task, subject = line.split("|", 2)
        yield commit, task, subject.startswith("Revert ")


def _of(commit):
    return commit[1:]


def failing(landings):
    """Yield a sentence for each landing on which the check fails."""
    for landing in landings:
        lines = [line.partition(":")[::2] for line in landing["lines"]]
        needed = {text for path, text in lines if path.startswith("needs-")}
        if missing := needed - {path for path, _ in lines}:
            yield f"main moved to {landing['commit']}, which lacks {sorted(missing)}"


def unshown(landings, shown):
    """Yield a sentence for each way in which a landing differs from the diffs of its tasks.

    `shown` has, by id, the changes that were read of each task that was allowed to land.
    """
    undoing = {}
    for landing in landings:
        commit, allowed = landing["commit"], set()
        if landing["lost"]:
            yield f"the move to {commit} took {landing['lost']} out of main"
        for step in landing["steps"]:
            task, before, after = step["task"], set(step["before"]), set(step["after"])
            if not (changes := (undoing if step["revert"] else shown).get(task)):
                yield f"the move to {commit} has task {task!r}, which was not to land"
                continue
            expected = [before - set(one["removed"]) | set(one["added"]) for one in changes]
            if after not in expected:
                extra, missing = sorted(after - expected[-1]), sorted(expected[-1] - after)
                yield f"task {task} landed in {commit} with {extra} and without {missing}"
            if not step["revert"]:
                undoing[task] = [{"added": before - after, "removed": after - before}]
            allowed.update(*(one["added"] for one in changes))
        if strange := set(landing["new_in_history"]) - allowed:
            yield f"the history of {commit} has gained {sorted(strange)}, which no diff showed"
