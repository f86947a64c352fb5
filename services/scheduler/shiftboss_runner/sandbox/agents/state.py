"""Gives a sandboxed agent a folder of state of its own, and brings back what should last.

The folder is beside the command's keeper, where no other sandbox of the task can see it. It starts
with the user's settings and log-in, and one conversation. Only tokens and conversations come back.
"""

import asyncio
import contextlib
import json
import re
import shutil
import sqlite3
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from shiftboss.scheduler.v1.pause_pb2 import ACTOR_ORCHESTRATOR
from shiftboss_common.contracts import hosts
from shiftboss_common.logs import log
from shiftboss_common.loops import in_background
from shiftboss_common.text.plain import encodable
from shiftboss_runner.host import layouts
from shiftboss_runner.host.profiles import Profile
from shiftboss_runner.sandbox.agents import claude, codex, gemini, opencode, untrusted
from shiftboss_runner.sandbox.agents.histories import History, Places
from shiftboss_runner.sandbox.agents.log_ins import LogIn
from shiftboss_runner.sandbox.agents.needs import Needs, Start
from shiftboss_runner.sandbox.spec import Grant, Mount, Request

FOLDER = "agent"

_AGENTS: dict[str, tuple[Callable[[Start], Needs], History]] = {
    "claude": (claude.needs, claude.HISTORY),
    "codex": (codex.needs, codex.HISTORY),
    "gemini": (gemini.needs, gemini.HISTORY),
    "opencode": (opencode.needs, opencode.HISTORY),
}
_RECORD = "lent.json"
# The agent reports the id. Part of one, or a pattern, would match other conversations.
_WHOLE_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|ses_[0-9A-Za-z]+")
_POLL_SECONDS = 0.1
_ERRORS = (OSError, sqlite3.Error, LookupError, ValueError)


def inside(folder: Path) -> Path:
    """Return the agent's folder of state, given that of its keeper."""
    return folder / FOLDER / "state"


@contextlib.asynccontextmanager
async def lend(
    request: Request,
    profile: Profile,
    command: Sequence[str],
    directory: str,
    *,
    conversation_id: str | None,
    on_problem: Callable[[str], None],
) -> AsyncIterator[Grant]:
    """Yield what an agent needs. With None for the conversation's id, no history is kept."""
    given = (name for name in profile.env if not name.upper().endswith("_PROXY"))
    grant = Grant(
        programs=[Path(word) for word in command if word.startswith("/")],
        variables={name: request.variables[name] for name in given if name in request.variables},
    )
    if profile.may_be("opencode"):  # These hold it to the task's access.
        names = ("OPENCODE_PERMISSION", "OPENCODE_CONFIG_CONTENT")
        grant += Grant(variables={n: v for n, v in request.variables.items() if n in names})
    if profile.expected_like == "codex":  # Its own sandbox is what makes it ask.
        grant += Grant(nests=not profile.runs_unasked or request.task.plan_only)
    if not (like := profile.expected_like):
        yield grant
        return
    # These choose hosts, files and keys, which is not for an orchestrator to do.
    is_users = request.task.creator != ACTOR_ORCHESTRATOR
    start = Start(
        command,
        Path(directory),
        {n: v for n, v in request.variables.items() if is_users or n not in request.task.env},
        request.home,
        layouts.checkout(request.project),
        [request.top, *map(Path, request.allowances.write_paths)],
        request.users_path,
        request.task.model if is_users else "",
    )
    is_over = True
    try:
        own, log_ins = await asyncio.to_thread(_lend, request.folder, like, start, conversation_id)
        async with in_background(partial(_follow, log_ins)):
            yield grant + own
    except asyncio.CancelledError:  # The agent may still write, so the next runner collects.
        is_over = False
        raise
    finally:
        if is_over and (problem := await asyncio.to_thread(collect, request.folder)):
            on_problem(problem)


def collect(folder: Path) -> str:
    """Bring back the tokens and conversations, also after a crash. Return what failed, or ""."""
    problem = ""
    with contextlib.suppress(FileNotFoundError):
        record = json.loads((folder / FOLDER / _RECORD).read_bytes())
        users = Path(record["users"])
        steps = {f"log-in {n}": _log_in(folder, users, n).exchange for n in record["log_ins"]}
        if "places" in record:
            places = Places(users, inside(folder), **record["places"])
            steps["conversation"] = partial(_AGENTS[record["like"]][1].collect, places)
        for what, step in steps.items():
            try:
                step()
            except _ERRORS as error:
                problem = encodable(f"The agent's {what} could not be saved in {users}: {error}.")
        (folder / FOLDER / _RECORD).unlink()
    shutil.rmtree(folder / FOLDER, ignore_errors=True)
    return problem


def _lend(folder: Path, like: str, start: Start, id: str | None) -> tuple[Grant, list[LogIn]]:
    find_needs, history = _AGENTS[like]
    needs, own = find_needs(start), inside(folder)
    (folder / FOLDER).mkdir(mode=0o700, parents=True)
    own.mkdir(mode=0o700)
    for name, content in needs.copies.items():
        (own / name).parent.mkdir(parents=True, exist_ok=True)
        (own / name).write_bytes(content)
    names = [n for n in needs.log_ins if start.trusts(p := needs.folder / n) and p.is_file()]
    log_ins = [_log_in(folder, needs.folder, name) for name in names]
    for log_in in log_ins:
        log_in.lend()
    record: dict[str, object] = {"like": like, "users": str(needs.folder), "log_ins": names}
    if id is not None and start.trusts(needs.folder):
        where = {"directory": str(start.directory), "checkout": str(start.checkout)}
        places = Places(needs.folder, own, needs.history, where["directory"], where["checkout"])
        lent = history.lend(start, places, id if _WHOLE_ID.fullmatch(id) else "")
        record["places"] = where | {"history": needs.history, "lent": lent}
    untrusted.replace(folder / FOLDER / _RECORD, json.dumps(record).encode())
    mounts = [Mount(needs.folder, own, writable=True)]
    valid = [str(host) for host in hosts.parse_valid(needs.grant.hosts) if not host.is_wildcard]
    return Grant(mounts) + replace(needs.grant, hosts=valid), log_ins


def _log_in(folder: Path, users: Path, name: str) -> LogIn:
    return LogIn(users / name, inside(folder) / name, folder / FOLDER / f"agreed-{name}")


async def _follow(log_ins: Sequence[LogIn]) -> None:
    versions: dict[LogIn, object] = {}
    while log_ins:
        await asyncio.sleep(_POLL_SECONDS)
        for log_in in log_ins:
            if (version := log_in.version()) != versions.get(log_in):
                versions[log_in] = version
                try:
                    await asyncio.to_thread(log_in.exchange)
                except OSError as error:  # It is tried again when the run ends.
                    log.warning("a log-in was not saved", path=str(log_in.users), error=str(error))
