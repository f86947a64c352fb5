"""Usage: python -I own_terminal.py COMMAND...

Runs a command on a pseudo-terminal of its own. On the user's terminal, a sandboxed program could
type commands (with TIOCSTI) that their shell would run afterwards. Inside a sandbox, a command
needs one more, since it has no controlling terminal there for Ctrl-C and job control.
"""

import contextlib
import os
import pty
import select
import signal
import sys
import termios
import tty

_CTRL_Z = b"\x1a"
_CHUNK_BYTES = 1024
_RESIZE_SECONDS = 0.2  # The size is polled, since no SIGWINCH reaches into a sandbox.


def main(command: list[str]) -> int:
    size = termios.tcgetwinsize(0)
    pid, terminal = pty.fork()
    if not pid:
        termios.tcsetwinsize(0, size)
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, which is inherited.
        os.execv(command[0], command)
    tty.setraw(0)
    with contextlib.suppress(OSError, termios.error):  # Either terminal has closed.
        _relay(terminal)
    os.close(terminal)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return status if status >= 0 else 128 - status


def _relay(terminal: int) -> None:
    # A write that blocked on a long paste would stop the program's output, and so the program.
    os.set_blocking(terminal, False)
    typed = b""
    while True:
        writing = [terminal] if typed else []
        readable, writable, _ = select.select([0, terminal], writing, [], _RESIZE_SECONDS)
        termios.tcsetwinsize(terminal, termios.tcgetwinsize(0))
        if terminal in readable:
            if not (shown := os.read(terminal, _CHUNK_BYTES)):
                return
            sys.stdout.buffer.write(shown)
            sys.stdout.buffer.flush()
        if writable:
            with contextlib.suppress(BlockingIOError):
                typed = typed[os.write(terminal, typed) :]
        if 0 in readable:
            if not (keys := os.read(0, _CHUNK_BYTES)):
                return
            typed += keys.replace(_CTRL_Z, b"")  # No shell is there to resume it.


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
