"""What is known of an agent before it starts, and what it then needs in its sandbox."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from shiftboss_runner.sandbox.agents.log_ins import LogIn
from shiftboss_runner.sandbox.spec import Grant


@dataclass(frozen=True)
class Start:
    command: Sequence[str]
    directory: Path
    variables: Mapping[str, str]  # The environment that the agent would have outside.
    home: Path
    checkout: Path
    writable: Sequence[Path]  # The folders that the task can change.
    users_path: str
    models: Sequence[str] = ()

    def place(self, variable: str, in_home: str) -> Path:
        """Return the folder that a variable names, or its usual place below the home."""
        moved = self.variables.get(variable, "")
        return Path(os.path.normpath(moved)) if moved.startswith("/") else self.home / in_home

    def with_prefix(self, *prefixes: str) -> dict[str, str]:
        return {name: value for name, value in self.variables.items() if name.startswith(prefixes)}

    def trusts(self, path: Path) -> bool:
        """Return whether the task has no say in where a path leads, or in what is there."""
        steps = {Path(os.path.realpath(step)) for step in (path, *path.parents)}
        tops = {Path(os.path.realpath(top)) for top in self.writable}
        return not any(step.is_relative_to(top) for step in steps for top in tops)


@dataclass(frozen=True)
class Needs:
    folder: Path  # Where the agent keeps its state. Inside, one of the run's own is at this path.
    copies: Mapping[str, bytes]  # The files that the run's folder starts with.
    log_in_files: Sequence[str]  # These are copied without their refresh tokens.
    log_ins: Sequence[LogIn]  # Those in them that the runner can refresh.
    grant: Grant = field(default_factory=Grant)
    history: str = ""  # Where in it the agent keeps the conversations of the task's directory.
    # Other paths inside, each with the name of what it shows of the run's folder.
    also_at: Mapping[Path, str] = field(default_factory=dict)
    certificates: Sequence[str] = ()  # Files of authorities that the user has the agent trust.
