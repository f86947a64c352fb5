"""Tries proposals, each in a new worktree, until every part of the project has one that passes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from shiftboss_runner.onboarding.proposals import Part, Proposal, in_turn
from shiftboss_runner.onboarding.scratch import Ending, Scratch

Key = Literal["set_up", "check"]
# A task's check runs in the task's directory, which may be a subfolder.
_TO_TOP = 'cd "$(git rev-parse --show-toplevel)"'


@dataclass(frozen=True)
class Given:
    """The commands that the user has chosen. None leaves one to detection."""

    set_up: str | None
    check: str | None

    def applied_to(self, parts: Sequence[Part]) -> list[Part]:
        """Return the parts to try. A given command is for the whole project, so they become one."""
        if self.set_up is None and self.check is None:
            return [Part(part.name, _distinct(part.proposals)) for part in parts]
        proposals = []
        for rank in range(max((len(part.proposals) for part in parts), default=1)):
            ranked = [part.proposals[rank if rank < len(part.proposals) else 0] for part in parts]
            set_up = in_turn(one.set_up for one in ranked) if self.set_up is None else self.set_up
            check = in_turn(one.check for one in ranked) if self.check is None else self.check
            proposals.append(Proposal(set_up, check, any(one.other_installer for one in ranked)))
        return [Part(", ".join(part.name for part in parts), _distinct(proposals))]

    def whole(self, proposals: Sequence[Proposal]) -> Proposal:
        """Return the project's commands, given one proposal for each part."""
        check = in_turn(one.check for one in proposals)
        if check and self.check is None:
            check = in_turn([_TO_TOP, check])
        return Proposal(in_turn(one.set_up for one in proposals), check)


@dataclass(frozen=True)
class Attempt:
    key: Key
    command: str
    ending: Ending


@dataclass(frozen=True)
class Outcome:
    passing: Proposal  # Without the commands that failed.
    failing_check: str  # The whole check, if some of it fails after a set-up that passes.
    failed_parts: list[str]


@dataclass
class Trials:
    scratch: Scratch
    given: Given
    copy: Sequence[str]
    seconds: float  # For each command.
    on_start: Callable[[Key, str], None]
    on_end: Callable[[Attempt], None]
    attempts: list[Attempt] = field(default_factory=list)

    async def choose(self, parts: Sequence[Part]) -> Outcome:
        passing: list[Proposal] = []
        installed: list[Proposal] = []
        failed = []
        for part in parts:
            # A part may need the ones before it, as a Makefile does.
            best, passed = await self._best_of(part, in_turn(one.set_up for one in passing))
            if best:
                installed.append(best)
                passing.append(best if passed else Proposal(best.set_up))
            if not passed:
                failed.append(part.name)
        whole = self.given.whole(passing)
        if whole.check and len(passing) > 1 and await self._try(whole):
            return Outcome(Proposal(whole.set_up), whole.check, [part.name for part in parts])
        failing = self.given.whole(installed).check
        return Outcome(whole, "" if failing == whole.check else failing, failed)

    async def _best_of(self, part: Part, before: str) -> tuple[Proposal | None, bool]:
        """Return the proposal that passes and True, or the first whose set-up does and False."""
        installed: Proposal | None = None
        broken: set[str] = set()
        for proposal in part.proposals:
            if proposal.set_up in broken or (installed and proposal.other_installer):
                continue
            failure = await self._try(self.given.whole([Proposal(before), proposal]))
            if failure is None:
                return proposal, True
            if failure.key == "set_up":
                broken.add(proposal.set_up)
            else:
                installed = installed or proposal
            if failure.ending.timed_out:
                break  # The next one would most likely take as long.
        return installed, False

    async def _try(self, proposal: Proposal) -> Attempt | None:
        """Return the attempt that failed, if one did."""
        commands: dict[Key, str] = {"set_up": proposal.set_up, "check": proposal.check}
        async with self.scratch.worktree(self.copy, teardown=True) as worktree:
            for key in filter(commands.get, commands):
                self.on_start(key, commands[key])
                # What a set-up changes is kept out of commits, but what a check changes is not.
                ending = await self.scratch.run(
                    worktree, commands[key], self.seconds, is_set_up=key == "set_up"
                )
                self.attempts.append(attempt := Attempt(key, commands[key], ending))
                self.on_end(attempt)
                if ending.problem:
                    return attempt
        return None


def _distinct(proposals: Sequence[Proposal]) -> list[Proposal]:
    first: dict[tuple[str, str], Proposal] = {}
    for proposal in proposals:
        first.setdefault((proposal.set_up, proposal.check), proposal)
    return list(first.values())
