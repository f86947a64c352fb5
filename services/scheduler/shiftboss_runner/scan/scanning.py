"""Runs the rules over a diff, and turns what they find into flags."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from shiftboss.scheduler.v1 import flag_pb2
from shiftboss.scheduler.v1.flag_pb2 import Evidence, Flag, FlagKind
from shiftboss_common.contracts.flags import flag
from shiftboss_common.git.run import Git
from shiftboss_common.text.masking import TOKENS_ONLY, Masker
from shiftboss_common.text.plain import counted, encodable, listing
from shiftboss_runner.scan import protected, reading
from shiftboss_runner.scan.diff import Diff, Finding


@dataclass(frozen=True)
class Settings:
    protect: Sequence[str] = ()
    checks: Sequence[str] = ()
    masker: Masker = TOKENS_ONLY


async def scan(git: Git, start: str, head: str, settings: Settings) -> list[Flag]:
    watched = protected.watched(settings.protect)
    diff = await reading.read(git, start, head, watched=watched, recipes=())
    return await asyncio.to_thread(flags_of, diff, settings)


def flags_of(diff: Diff, settings: Settings) -> list[Flag]:
    found = {flag_pb2.FLAG_KIND_PROTECTED_PATH: list(protected.find(diff, settings.protect))}
    return [_flag(kind, findings, settings.masker) for kind, findings in found.items() if findings]


def _flag(kind: FlagKind.ValueType, findings: Sequence[Finding], masker: Masker) -> Flag:
    counts = Counter((one.phrase, one.noun) for one in findings)
    summary = listing(phrase.format(counted(n, noun)) for (phrase, noun), n in counts.items())
    evidence = [
        Evidence(path=encodable(masker.mask(one.path)), text=encodable(masker.mask(one.text)))
        for one in findings
    ]
    return flag(kind, summary, evidence)
