"""How far a person has read a task's diff."""

from shiftboss.scheduler.v1.comments_pb2 import MarkSeenRequest, Seen
from shiftboss_common.errors import InvalidArgument, ResourceExhausted
from shiftboss_common.text.units import MIB
from shiftboss_scheduler.change import work
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.store import comments, tasks
from shiftboss_scheduler.validate import diff_places

_MAX_FILES = 5000
_MAX_VERSION_CHARACTERS = 100


def get(tx: Transaction, id: str) -> Seen:
    return comments.seen(tx.db, tasks.get(tx.db, id).id)


def mark(tx: Transaction, request: MarkSeenRequest) -> Seen:
    work.check_has_branch(task := tasks.get(tx.db, request.task))
    seen = comments.seen(tx.db, task.id)
    for path, version in request.files.items():
        diff_places.check_path(path)
        if len(version) > _MAX_VERSION_CHARACTERS:
            raise InvalidArgument(
                f"A file's version has at most {_MAX_VERSION_CHARACTERS} characters."
            )
        seen.files[path] = version
    for path in request.unseen_paths:
        seen.files.pop(path, "")
    if len(seen.files) > _MAX_FILES or seen.ByteSize() > MIB:
        raise ResourceExhausted(
            f"At most {_MAX_FILES:,} files of a task can be marked as seen, with 1 MiB of paths;"
            " unmark some.",
            reason="TOO_MANY_FILES",
        )
    if request.commit and request.commit != seen.commit:
        diff_places.check_commit(request.commit)
        seen.previous_commit, seen.commit = seen.commit, request.commit
    comments.save_seen(tx.db, task.id, seen)
    return seen
