"""The server's handle on the worker process, which runs only while batches keep arriving."""

import asyncio
import pickle
import signal
import sys
from collections import deque
from pathlib import Path

from shiftboss_chat.histories.frames import HEADER, framed
from shiftboss_chat.importing.plans import Plan
from shiftboss_common.errors import InvalidArgument, Unavailable
from shiftboss_common.processes import signals

_PIPE_BUFFER_BYTES = 1 << 20


class WorkerProcess:
    """Starts the worker on demand and sends it batches. Not safe for concurrent callers."""

    def __init__(self, database: Path) -> None:
        self._database = database
        self._process: asyncio.subprocess.Process | None = None

    @property
    def running(self) -> bool:
        return self._process is not None

    async def plan(self, machine: str, pieces: deque[bytes]) -> Plan:
        """Return the plan for a batch.

        This empties `pieces`, so that a large batch and its plan are not in memory together.
        """
        pieces.appendleft(b"".join(framed(machine.encode())))
        try:
            answer = await self._ask(pieces)
        except (OSError, EOFError) as error:
            await self.stop()
            raise Unavailable(
                "The server's import worker ended, perhaps for want of memory; import again to go"
                " on from there.",
                reason="IMPORT_WORKER_ENDED",
            ) from error
        except asyncio.CancelledError:
            await self.stop()  # Else the next caller would get this one's answer.
            raise
        if isinstance(answer, str):
            raise InvalidArgument(
                f"The batch is malformed ({answer}); import with the server's version of Shiftboss."
            )
        return answer

    async def stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            signals.send(process, signal.SIGKILL)  # It only reads, so it has nothing to finish.
            await process.communicate()

    async def _ask(self, pieces: deque[bytes]) -> Plan | str:
        if self._process is None or self._process.returncode is not None:
            self._process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", f"{__package__}.worker", self._database),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                limit=_PIPE_BUFFER_BYTES,
                start_new_session=True,  # Ctrl-C is for the server, which then ends it.
            )
        requests, answers = self._process.stdin, self._process.stdout
        assert requests and answers
        requests.write(HEADER.pack(sum(map(len, pieces))))
        while pieces:
            requests.write(pieces.popleft())
            await requests.drain()
        (size,) = HEADER.unpack(await answers.readexactly(HEADER.size))
        pickled = bytearray(size)
        for start in range(0, size, _PIPE_BUFFER_BYTES):
            end = min(start + _PIPE_BUFFER_BYTES, size)
            pickled[start:end] = await answers.readexactly(end - start)
        answer: Plan | str = pickle.loads(pickled)
        return answer
