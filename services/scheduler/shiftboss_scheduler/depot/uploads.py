"""Decides which refs an upload changes. A tip that loses to another is kept on a side branch."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from shiftboss.internal.runner.v1 import depot_pb2
from shiftboss.internal.runner.v1.depot_pb2 import Manifest
from shiftboss_common.contracts.restored import RESTORED_TIP
from shiftboss_common.errors import InvalidArgument, PermissionDenied
from shiftboss_common.git.run import Git
from shiftboss_common.text.plain import one_line
from shiftboss_scheduler.depot.permissions import Rights
from shiftboss_scheduler.depot.repositories import CHECK

ASIDE = "aside/"
ID = re.compile(r"[0-9a-f]{40}")
_NAME = r"[A-Za-z0-9_%.-]+"
_OF_HOME = re.compile(rf"files|settings|(heads|origin|tags)/{_NAME}")
_OF_BRANCH = re.compile(rf"tip|root|start|head|given|conflicts|made/{_NAME}")
# These refs are named after their commits, and so never move.
_KEPT = re.compile(rf"(kept|unfinished|foreign|files|turns|merged/{ID.pattern})/{ID.pattern}")
# What a task starts from: its predecessors' work, or the commit that a merge check runs on.
_INPUT = re.compile(rf"after/{ID.pattern}|{CHECK}")
# The project's own machine deletes these once it has them.
_COLLECTED = re.compile(rf"{ASIDE}{_NAME}|files/{ID.pattern}")
_SPAWNED = re.compile(rf"{ASIDE}({ID.pattern})-task-([0-9]{{1,18}})")


@dataclass
class Plan:
    task_refs: dict[str, str] = field(default_factory=dict)  # An empty value deletes.
    moved: bool = False
    note: str = ""


def check(manifest: Manifest, rights: Rights) -> None:
    """Refuse refs that the sender may not write, before its bundle is read."""
    for id in (*manifest.home_refs.values(), *manifest.task_refs.values(), manifest.former_tip):
        if id and not ID.fullmatch(id):
            raise InvalidArgument(f'"{one_line(id, 70)}" is not the id of a commit.')
    refused = [n for n in manifest.home_refs if not (rights.at_home and _OF_HOME.fullmatch(n))]
    for name, id in manifest.task_refs.items():
        if _OF_BRANCH.fullmatch(name):
            allowed = bool(id)
        elif id and _KEPT.fullmatch(name):
            allowed = name.endswith(f"/{id}")
        elif id and (spawned := _SPAWNED.fullmatch(name)):
            allowed = spawned[1] == id
        else:
            allowed = rights.at_home and bool((_INPUT if id else _COLLECTED).fullmatch(name))
        refused += [] if allowed else [name]
    if refused:
        raise PermissionDenied(f'{rights.machine} may not write "{one_line(refused[0], 70)}".')


async def plan(git: Git, manifest: Manifest, rights: Rights, before: Mapping[str, str]) -> Plan:
    """Return the ref changes for an upload. `before` has the task's current refs."""
    sent, machine = manifest.task_refs, rights.machine
    result = Plan({name: id for name, id in sent.items() if not _OF_BRANCH.fullmatch(name)})
    tip, present = sent.get("tip", ""), before.get("tip", "")
    if not tip:
        names = (name for name in sent if sent[name] and name not in before)
        result.note = " ".join(
            f"Task {spawned[2]}, which it queued on {machine}, was not merged. Its work is kept on"
            f' a side branch, named like this task\'s with "-task-{spawned[2]}".'
            for spawned in filter(None, map(_SPAWNED.fullmatch, names))
        )
        return result
    as_expected = present in ("", manifest.former_tip)
    may_move = rights.moves or (rights.offers and as_expected)
    if may_move and manifest.purpose != depot_pb2.PURPOSE_ASIDE:
        result.moved = True
        outdated = [name for name in before if _OF_BRANCH.fullmatch(name) or name == RESTORED_TIP]
        result.task_refs |= dict.fromkeys(outdated, "") | {**sent}
        if not (as_expected or await git.contains(tip, present)):
            why = f"{machine} went on from an earlier commit than the server had."
            _set_aside(result, before, present, "earlier", f"{why} The later work")
    elif manifest.purpose and await _is_new(git, manifest, present):
        why = (
            f"The task's branch on {machine} had gone another way than the work that came. Its work"
            if manifest.purpose == depot_pb2.PURPOSE_ASIDE
            else f"{machine} is back with work from a run that no longer counts. That work"
        )
        _set_aside(result, before, tip, "from-" + re.sub(r"[^A-Za-z0-9_-]", "-", machine), why)
    return result


async def _is_new(git: Git, manifest: Manifest, present: str) -> bool:
    tip = manifest.task_refs["tip"]
    if tip in (manifest.former_tip, manifest.task_refs.get("root")):
        return False
    return not (present and await git.contains(present, tip))


def _set_aside(result: Plan, before: Mapping[str, str], tip: str, suffix: str, why: str) -> None:
    if (name := f"{ASIDE}{tip}-{suffix}") not in before:
        result.task_refs[name] = tip
        result.note = f'{why} is kept on a side branch, named like the task\'s with "-{suffix}".'
