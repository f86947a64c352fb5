"""The worker process. It reads batches on standard input, and answers each with its plan."""

import contextlib
import os
import pickle
import sqlite3
import sys
from pathlib import Path
from typing import BinaryIO

from google.protobuf.message import DecodeError

from shiftboss_chat.histories.frames import HEADER, framed, frames
from shiftboss_chat.importing.planning import plan_batch
from shiftboss_chat.importing.plans import Plan
from shiftboss_chat.importing.snapshot import Snapshot

_NICENESS = 5


def main(database: Path, requests: BinaryIO, answers: BinaryIO) -> None:
    """Answer requests until end of input.

    A request is one frame that contains further frames: the machine's name, then the batch.
    """
    os.nice(_NICENESS)
    uri = f"{database.absolute().as_uri()}?mode=ro"
    with contextlib.closing(sqlite3.connect(uri, uri=True, isolation_level=None, timeout=30)) as db:
        while len(header := requests.read(HEADER.size)) == HEADER.size:
            (size,) = HEADER.unpack(header)
            # The plan is not bound to a variable, so it is freed before the server loads its copy.
            answer = pickle.dumps(_answer(db, requests, size), pickle.HIGHEST_PROTOCOL)
            answers.writelines(framed(answer))
            answers.flush()
            del answer


def _answer(db: sqlite3.Connection, requests: BinaryIO, size: int) -> Plan | str:
    """Return the plan, or what is wrong with the batch."""
    batch = frames(requests, size)
    db.execute("BEGIN")
    try:
        return plan_batch(Snapshot(db), next(batch).decode(), batch)
    except (ValueError, DecodeError) as error:
        return str(error)
    finally:
        db.execute("ROLLBACK")
        with contextlib.suppress(ValueError):
            for _ in batch:  # Drain the rest of this request, to reach the next one.
                pass


if __name__ == "__main__":
    # Closed here, since flushing at exit would complain in the log of a server that was killed.
    with contextlib.suppress(BrokenPipeError), sys.stdout.buffer as output:
        main(Path(sys.argv[1]), sys.stdin.buffer, output)
