"""The current caller, and the guard that checks each change that the caller makes."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from shiftboss.access.v1.roles_pb2 import ROLE_ORCHESTRATOR
from shiftboss.scheduler.v1.pause_pb2 import ACTOR_ORCHESTRATOR, ACTOR_PERSON, Actor
from shiftboss_common.auth.guard import current_caller
from shiftboss_scheduler.change.transaction import Transaction

T = TypeVar("T")
# Wraps a change: runs its work, and raises if the result is not allowed.
ChangeGuard = Callable[[Callable[[Transaction], Any], Transaction], Any]

_guard: ContextVar[ChangeGuard | None] = ContextVar("restraint", default=None)


def current_actor() -> Actor.ValueType:
    """Return the actor of the current call. This does not work on a database thread."""
    return ACTOR_ORCHESTRATOR if current_caller().role == ROLE_ORCHESTRATOR else ACTOR_PERSON


def set_guard(guard: ChangeGuard) -> None:
    """Make every change in the current call go through `guard`."""
    _guard.set(guard)


def guarded(work: Callable[[Transaction], T]) -> Callable[[Transaction], T]:
    guard = _guard.get()
    return partial(guard, work) if guard else work
