"""Finds the parts of a project, and the untracked files that its worktrees will need."""

import glob
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import PurePosixPath

from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git.run import Git
from shiftboss_runner.onboarding import compiled, node, python
from shiftboss_runner.onboarding.proposals import Folder, Part, Proposal, in_folder, in_turn

_DETECTORS: dict[tuple[str, ...], Callable[[Folder], Part | None]] = {
    python.MANIFESTS: python.detect,
    node.MANIFESTS: node.detect,
    ("Cargo.toml",): compiled.cargo,
    ("go.mod",): compiled.go,
}
_MAX_DEPTH = 2
_MAX_PARTS = 20
# A manifest in one of these is not part of the product.
_SKIPPED = {
    *("doc", "docs", "example", "examples", "demo", "demos", "samples", "templates", "playground"),
    *("test", "tests", "testdata", "fixtures", "__fixtures__", "e2e", "fuzz"),
    *("bench", "benches", "benchmark", "benchmarks", "vendor", "third_party", "node_modules"),
}
# Files for production are left out, since a task's tests must not reach it.
_LOCAL_FILES = {
    *(".env", ".env.local", ".env.development", ".env.development.local"),
    *(".env.test", ".env.test.local", ".dev.vars", "local_settings.py"),
    *(".npmrc", ".nvmrc", ".python-version", ".tool-versions"),
}


def parts_of(top: Folder) -> list[Part]:
    found = [pair for manifests in _DETECTORS for pair in _of_kind(top, manifests)]
    at_top = [part for path, part in found if not path.parts]
    below = [_moved(path, part) for path, part in found if path.parts]
    if len(found) > _MAX_PARTS:
        raise FailedPrecondition(
            f"The project has more than {_MAX_PARTS} separate packages; give the commands with"
            " --set-up and --check."
        )
    makes = compiled.make_checks(top)
    if any(part.name in ("uv", "Poetry", "pip") for part in at_top):
        # Otherwise the Makefile would use the user's own Python, and might install into it.
        makes = [in_turn([python.ACTIVATE, check]) for check in makes]
    if not any(part.has_check for part in at_top):
        below += [Part("make", [Proposal(check=check) for check in makes])] if makes else []
    elif len(at_top) == 1:
        [part] = at_top
        last = [Proposal(part.proposals[0].set_up, check) for check in makes[:1]]
        at_top = [replace(part, proposals=[*part.proposals, *last])]
    return at_top + below


async def local_files(checkout: Git) -> list[str]:
    """Return a pattern for each untracked file of local settings."""
    # With --directory, git does not go into a folder that is wholly untracked, like node_modules.
    untracked = (await checkout("ls-files", "--others", "--directory", "-z")).fields
    return [
        glob.escape(name)
        for name in untracked
        if PurePosixPath(name).name in _LOCAL_FILES
        and name.isprintable()
        and (checkout.directory / name).is_file()
    ]


def _of_kind(top: Folder, manifests: tuple[str, ...]) -> Iterator[tuple[PurePosixPath, Part]]:
    files = map(PurePosixPath, top.matching(*manifests, *(f"*/{name}" for name in manifests)))
    covered: set[PurePosixPath] = set()
    for path in sorted({file.parent for file in files}, key=lambda path: path.parts):
        is_skipped = any(name in _SKIPPED or name.startswith(".") for name in path.parts)
        if is_skipped or len(path.parts) > _MAX_DEPTH or covered.intersection(path.parents):
            continue
        part = _DETECTORS[manifests](top.below(str(path)) if path.parts else top)
        if part and (part.has_check or part.covers_subfolders or not path.parts):
            yield path, part
            # pytest collects the tests of every subfolder.
            if part.covers_subfolders or (manifests == python.MANIFESTS and part.has_check):
                covered.add(path)


def _moved(path: PurePosixPath, part: Part) -> Part:
    proposals = [
        replace(one, set_up=in_folder(path, one.set_up), check=in_folder(path, one.check))
        for one in part.proposals
    ]
    return Part(f"{part.name} in {path}", proposals)
