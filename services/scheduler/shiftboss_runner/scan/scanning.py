"""Runs the rules over a diff, and turns what they find into flags."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from shiftboss.scheduler.v1 import flag_pb2
from shiftboss.scheduler.v1.flag_pb2 import Evidence, Flag, FlagKind
from shiftboss_common.contracts.flags import MAX_EVIDENCE, flag
from shiftboss_common.git.run import Git
from shiftboss_common.text.masking import TOKENS_ONLY, Masker
from shiftboss_common.text.plain import counted, encodable, listing
from shiftboss_runner.scan import (
    check_commands,
    check_set_up,
    credentials,
    dependencies,
    protected,
    reading,
    size,
    weakened_tests,
)
from shiftboss_runner.scan.diff import Diff, Finding
from shiftboss_runner.scan.suites.tokens import Budget, TooMuch

_STEPS = 5_000_000
_MAX_PATH_CHARACTERS = 1000


@dataclass(frozen=True)
class Settings:
    protect: Sequence[str] = ()
    checks: Sequence[str] = ()
    masker: Masker = TOKENS_ONLY  # It knows the task's secrets.


async def scan(git: Git, start: str, head: str, settings: Settings) -> list[Flag]:
    watched, recipes = protected.watched(settings.protect), check_commands.RECIPE_FILES
    diff = await reading.read(git, start, head, watched=watched, recipes=recipes)
    return await asyncio.to_thread(flags_of, diff, settings)


def flags_of(diff: Diff, settings: Settings) -> list[Flag]:
    rules = {
        flag_pb2.FLAG_KIND_TESTS_WEAKENED: _weakened(diff, settings.checks),
        flag_pb2.FLAG_KIND_PROTECTED_PATH: protected.find(diff, settings.protect),
        flag_pb2.FLAG_KIND_SECRET: credentials.find(diff, settings.masker),
        flag_pb2.FLAG_KIND_DEPENDENCIES: dependencies.find(diff),
        flag_pb2.FLAG_KIND_LARGE: size.find(diff),
    }
    found: dict[FlagKind.ValueType, list[Finding]] = {kind: [] for kind in rules}
    for kind, findings in rules.items():
        try:
            found[kind].extend(findings)
        except TooMuch:
            text = "Its tests or settings are too large, or too deeply nested, to compare."
            # Whoever accepts a large change has not accepted what it may hide.
            found[kind].append(size.not_scanned("", text))
            found[flag_pb2.FLAG_KIND_LARGE].append(size.not_scanned("", text))
    return [_flag(kind, findings, settings.masker) for kind, findings in found.items() if findings]


def _weakened(diff: Diff, checks: Sequence[str]) -> Iterator[Finding]:
    budget = Budget(_STEPS)
    reach = check_commands.reach_of(checks, diff.recipes, budget)
    yield from check_set_up.find(diff, reach, budget)
    yield from weakened_tests.find(diff, reach.test_paths, budget)


def _flag(kind: FlagKind.ValueType, findings: Sequence[Finding], masker: Masker) -> Flag:
    counts = Counter((one.phrase, one.noun) for one in findings)
    summary = listing(phrase.format(counted(n, noun)) for (phrase, noun), n in counts.items())
    evidence = [
        Evidence(
            path=encodable(credentials.scrubbed(one.path, masker))[:_MAX_PATH_CHARACTERS],
            line=one.line,
            removed=one.removed,
            text=encodable(credentials.scrubbed(one.text, masker)),
        )
        for one in findings[:MAX_EVIDENCE]
    ]
    made = flag(kind, summary, evidence)
    made.evidence_count = len(findings)
    return made
