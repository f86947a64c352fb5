"""Chooses the program that enforces a sandbox on this machine."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.home import Home
from shiftboss_runner.sandbox import bubblewrap, macos
from shiftboss_runner.sandbox.spec import Spec

# Given a command and its directory, returns the command line and environment that confine it.
Backend = Callable[[Spec, Sequence[str], str], tuple[list[str], dict[str, str]]]


def ready_for(spec: Spec, inherited: Mapping[str, str], home: Home) -> Backend:
    """Return the backend. This may block, so that calling it with the same `spec` does not."""
    if macos.is_here():
        from shiftboss_runner.sandbox.macos import srt

        if program := srt.program(inherited, home):
            srt.enforcing(program, spec)
            return partial(srt.confined, program)
    elif bwrap := bubblewrap.program(inherited):
        return partial(bubblewrap.confined, bwrap)
    name = "srt" if macos.is_here() else "bubblewrap"
    raise FailedPrecondition(
        f"The task needs a sandbox, but {name} is not installed; run `shiftboss setup`."
    )
