"""What the runner, the scheduler and their clients must agree on about flags."""

from collections.abc import Iterable, Sequence

from shiftboss.scheduler.v1 import flag_pb2
from shiftboss.scheduler.v1.flag_pb2 import Evidence, Flag, FlagKind
from shiftboss_common.text.plain import one_line

MAX_EVIDENCE = 10
EVIDENCE_CHARACTERS = 200
# The rest say that the work is unfinished or cannot land, which nobody can accept in advance.
ACCEPTABLE = (
    flag_pb2.FLAG_KIND_TESTS_WEAKENED,
    flag_pb2.FLAG_KIND_PROTECTED_PATH,
    flag_pb2.FLAG_KIND_SECRET,
    flag_pb2.FLAG_KIND_DEPENDENCIES,
    flag_pb2.FLAG_KIND_LARGE,
    flag_pb2.FLAG_KIND_DENIED,
    flag_pb2.FLAG_KIND_ASSUMED,
    flag_pb2.FLAG_KIND_UNCHECKED,
)


def flag(kind: FlagKind.ValueType, summary: str, evidence: Sequence[Evidence]) -> Flag:
    """Return a flag whose evidence is within the limits."""
    made = Flag(kind=kind, summary=summary, evidence_count=len(evidence))
    made.evidence.extend(evidence[:MAX_EVIDENCE])
    for one in made.evidence:
        one.text = one_line(one.text, EVIDENCE_CHARACTERS)
    return made


def word_for(kind: FlagKind.ValueType) -> str:
    """Return a kind as people read and type it, such as "tests-weakened"."""
    known = kind in FlagKind.values()
    name = FlagKind.Name(kind).removeprefix("FLAG_KIND_") if known else "flagged"
    return name.lower().replace("_", "-")


def standing(flags: Iterable[Flag]) -> list[Flag]:
    """Return the flags that keep a task from being ready."""
    return [one for one in flags if not one.accepted]


def summarised(flags: Iterable[Flag]) -> str:
    return "; ".join(one.summary for one in flags)
