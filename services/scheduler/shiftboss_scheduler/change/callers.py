"""Who is calling, and what their changes are held to."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from shiftboss.access.v1.roles_pb2 import ROLE_ORCHESTRATOR
from shiftboss.scheduler.v1.pause_pb2 import ACTOR_ORCHESTRATOR, ACTOR_PERSON, Actor
from shiftboss_common.auth.guard import current_caller
from shiftboss_scheduler.change.transaction import Transaction

T = TypeVar("T")
# Does a change's work, and raises if it should not have been done.
Restraint = Callable[[Callable[[Transaction], Any], Transaction], Any]

_restraint: ContextVar[Restraint | None] = ContextVar("restraint", default=None)


def current_actor() -> Actor.ValueType:
    """Return who acts in the call that is being served. A transaction's thread cannot ask."""
    return ACTOR_ORCHESTRATOR if current_caller().role == ROLE_ORCHESTRATOR else ACTOR_PERSON


def restrain(restraint: Restraint) -> None:
    """Have every change that the present call makes go through this."""
    _restraint.set(restraint)


def restrained(work: Callable[[Transaction], T]) -> Callable[[Transaction], T]:
    restraint = _restraint.get()
    return partial(restraint, work) if restraint else work
