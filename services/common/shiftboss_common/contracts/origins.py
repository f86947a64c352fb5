"""Maps a scheduler actor to a message's origin.

The runner and the chat service must agree on it.
"""

from shiftboss.chat.v1.item_pb2 import ORIGIN_ORCHESTRATOR, ORIGIN_PERSON, ORIGIN_SYSTEM, Origin
from shiftboss.scheduler.v1.pause_pb2 import ACTOR_ORCHESTRATOR, ACTOR_SCHEDULER, Actor

_ORIGINS = {ACTOR_ORCHESTRATOR: ORIGIN_ORCHESTRATOR, ACTOR_SCHEDULER: ORIGIN_SYSTEM}


def origin_of(actor: Actor.ValueType) -> Origin.ValueType:
    return _ORIGINS.get(actor, ORIGIN_PERSON)
