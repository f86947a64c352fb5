"""Decides what `shiftboss init` will try in a project."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.text.toml_files import read_toml
from shiftboss_runner.host import environment, layouts, projects
from shiftboss_runner.onboarding import detection
from shiftboss_runner.onboarding.project_file import Settings
from shiftboss_runner.onboarding.proposals import Part, Proposal
from shiftboss_runner.onboarding.scratch import Scratch
from shiftboss_runner.onboarding.trials import Given


@dataclass(frozen=True)
class Plan:
    file: Path
    existing: Settings
    base: str
    given: Given
    parts: Sequence[Part]
    copy: list[str]

    @property
    def first_choice(self) -> Proposal:
        return self.given.whole([part.proposals[0] for part in self.parts])

    def changes(self, chosen: Proposal) -> Settings:
        """Return what the file lacks. An empty command is written only to replace another."""
        commands = {"set_up": self.given.set_up, "check": self.given.check}
        wanted: Settings = {"set_up": chosen.set_up, "check": chosen.check, "copy": self.copy}
        return {
            key: value
            for key, value in wanted.items()
            if (value or commands.get(key) == "") and self.existing.get(key) != value
        }


def locate(directory: str) -> tuple[Path, Path]:
    """Return the top of the directory's checkout, and its project."""
    checkout, project = layouts.locate(environment.working_directory(directory))
    if checkout is None:
        raise FailedPrecondition(
            f"{directory} is not in a git repository, so its tasks get no worktrees; run"
            " `git init` there, and commit the project's files."
        )
    return checkout, project


async def plan(scratch: Scratch, checkout: Path, project: Path, flags: Given) -> Plan:
    settings, file = projects.settings(project), projects.settings_file(project)
    existing = read_toml(file)
    base = await scratch.choose_base(checkout, settings.base)
    given = Given(
        existing.get("set_up") if flags.set_up is None else flags.set_up,
        existing.get("check") if flags.check is None else flags.check,
    )
    parts = []
    if given.set_up is None or given.check is None:
        async with scratch.worktree(teardown=False) as worktree:
            parts = detection.parts_of(await scratch.folder(worktree))
    if not parts and given.set_up is None and given.check is None:
        raise FailedPrecondition(
            f"Among the files committed to {base} is no project of uv, pip, Poetry, npm, pnpm,"
            " yarn, Bun, Cargo or Go, and no Makefile with a test target; commit it, or give the"
            " commands with --set-up and --check."
        )
    copy = settings.copy
    if "copy" not in existing:
        copy = await detection.local_files(scratch.git.at(layouts.checkout(project)))
    return Plan(file, existing, base, given, given.applied_to(parts), copy)
