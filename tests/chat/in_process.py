"""Writes, indexes and searches on a connection, with no server."""

import math

from google.protobuf.timestamp_pb2 import Timestamp

from shiftboss_chat.search import finder
from shiftboss_chat.search.deadline import Deadline
from shiftboss_chat.search.rarity import Samples
from shiftboss_chat.store import trigrams
from shiftboss_chat.store.commands import folded_commands_of
from shiftboss_chat.store.writing import store
from tests.chat.harness import batch


def write(db, conversation, *writes):
    store(db, batch(conversation, *writes), Timestamp(), describe=False)


def search(db, request):
    return finder.search(db, request, Samples(), Deadline(math.inf))


def index_a_step(db):
    """Run one step of the indexer, and return whether any item was pending."""
    waiting = trigrams.waiting(db, after=0)
    step = waiting[: trigrams.batch_size(entry.size for entry in waiting)]
    commands = folded_commands_of(db, [entry.item for entry in step if not entry.slices])
    trigrams.add_slices(db, step, commands)
    return bool(waiting)


def index_all(db):
    while trigrams.has_stale(db):
        trigrams.remove_stale(db)
    while index_a_step(db):
        pass
