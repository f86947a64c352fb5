"""Gives a sandboxed agent a folder of state of its own, and brings back what should last.

The folder is beside the command's keeper, where no other sandbox of the task can see it. It starts
with the user's settings and log-in, and one conversation. Only conversations come back.
"""

import asyncio
import contextlib
import json
import re
import time
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import replace
from pathlib import Path

from shiftboss.scheduler.v1.pause_pb2 import ACTOR_ORCHESTRATOR
from shiftboss_common.contracts import hosts
from shiftboss_common.contracts.task_models import AGENTS_MODELS
from shiftboss_common.home import UNSAVED, Home
from shiftboss_runner.host import layouts
from shiftboss_runner.host.profiles import Profile
from shiftboss_runner.sandbox import secret_files
from shiftboss_runner.sandbox.agents import (
    claude,
    codex,
    copilot,
    gemini,
    named_files,
    opencode,
    qwen,
    saving,
    untrusted,
    vibe,
)
from shiftboss_runner.sandbox.agents.histories import Places
from shiftboss_runner.sandbox.agents.needs import Needs, Start
from shiftboss_runner.sandbox.agents.token_endpoints import TokenEndpoints
from shiftboss_runner.sandbox.spec import Grant, Mount, Request

_NEEDS: dict[str, Callable[[Start], Needs]] = {
    "claude": claude.needs,
    "codex": codex.needs,
    "gemini": gemini.needs,
    "opencode": opencode.needs,
    "copilot": copilot.needs,
    "qwen": qwen.needs,
    "vibe": vibe.needs,
}
# The agent reports the id. Part of one, or a pattern, would match other conversations.
_WHOLE_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|ses_[0-9A-Za-z]+")


def inside(folder: Path) -> Path:
    """Return the agent's folder of state, given that of its keeper."""
    return folder / saving.FOLDER / saving.STATE


@contextlib.asynccontextmanager
async def lend(
    request: Request,
    profile: Profile,
    command: Sequence[str],
    directory: str,
    *,
    home: Home,
    conversation_id: str | None,
    on_problem: Callable[[str], None],
    with_space: saving.WithSpace = saving.once,
) -> AsyncIterator[Grant]:
    """Yield what an agent needs. With None for the conversation's id, no history is kept."""
    passed = profile.env.keys() - {claude.REFRESH_TOKEN}
    given = (name for name in passed if not name.upper().endswith("_PROXY"))
    grant = Grant(
        programs=[Path(word) for word in command if word.startswith("/")],
        variables={name: request.variables[name] for name in given if name in request.variables},
        hosts=profile.hosts,
    )
    if profile.installation:  # Its command may be only a script that starts this.
        grant += Grant(programs=[profile.installation.program])
    if profile.may_be("opencode"):  # These hold it to the task's access.
        names = ("OPENCODE_PERMISSION", "OPENCODE_CONFIG_CONTENT")
        grant += Grant(variables={n: v for n, v in request.variables.items() if n in names})
    if profile.expected_like == "codex":  # Its own sandbox is what makes it ask.
        grant += Grant(nests=not profile.runs_unasked or request.task.plan_only)
    if not ((like := profile.expected_like) or profile.files):
        yield grant
        return
    # These choose hosts, files and keys, which is not for an orchestrator to do.
    is_users = request.task.creator != ACTOR_ORCHESTRATOR
    models = [getattr(profile.defaults, name) for name in (*AGENTS_MODELS, "review_model")]
    models += [getattr(request.task, name) for name in AGENTS_MODELS if is_users]
    start = Start(
        command,
        Path(directory),
        {n: v for n, v in request.variables.items() if is_users or n not in request.task.env},
        request.home,
        layouts.checkout(request.project),
        [request.top, *map(Path, request.allowances.write_paths)],
        request.users_path,
        models,
    )
    # As for the sandbox's other connections, a task does not choose the proxy.
    proxies = {n: v for n, v in request.variables.items() if n not in request.task.env}
    is_over, endpoints = True, TokenEndpoints(start, proxies)
    try:
        if like:
            terms = (request, home, like, start, conversation_id, endpoints)
            grant += await asyncio.to_thread(_lend, *terms)
        if profile.files:
            tokens = secret_files.of_shiftboss(home.path, (), request.variables)
            copies = request.folder / saving.FOLDER / "files"
            grant += await asyncio.to_thread(named_files.lend, profile.files, start, tokens, copies)
        yield grant
    except asyncio.CancelledError:  # The agent may still write, so the next runner collects.
        is_over = False
        raise
    finally:
        endpoints.close()
        if is_over and (problem := await saving.collect(request.folder, with_space)):
            on_problem(problem)
        if is_over and conversation_id is not None:
            for problem in endpoints.problems():
                on_problem(problem)


def _lend(
    request: Request, home: Home, like: str, start: Start, id: str | None, endpoints: TokenEndpoints
) -> Grant:
    lent = request.folder / saving.FOLDER
    needs, own = _NEEDS[like](start), lent / saving.STATE
    # Made now, since it is needed when the disk is full.
    (unsaved := home.path / UNSAVED).mkdir(mode=0o700, parents=True, exist_ok=True)
    saving.try_again(unsaved, needs.folder, start.directory)
    lent.mkdir(mode=0o700, parents=True)
    own.mkdir(mode=0o700)
    for name, content in needs.copies.items():
        (own / name).parent.mkdir(parents=True, exist_ok=True)
        (own / name).write_bytes(content)
    log_ins = endpoints.lend(needs, own)
    record: dict[str, object] = {"like": like, "users": str(needs.folder)}
    record |= {"unsaved": str(unsaved), "task": request.task.id}
    if id is not None and start.trusts(needs.folder):
        where = {"directory": str(start.directory), "checkout": str(start.checkout)}
        places = Places(needs.folder, own, needs.history, where["directory"], where["checkout"])
        copied = saving.HISTORIES[like].lend(start, places, id if _WHOLE_ID.fullmatch(id) else "")
        now = int(time.time() * 1000)
        record["places"] = where | {"history": needs.history, "lent": copied, "lent_at_ms": now}
    untrusted.replace(lent / saving.RECORD, json.dumps(record).encode())
    shown_at = {needs.folder: "", **needs.also_at}
    mounts = [Mount(path, own / name, writable=True) for path, name in shown_at.items()]
    valid = [str(host) for host in hosts.parse_valid(needs.grant.hosts) if not host.is_wildcard]
    return Grant(mounts) + replace(needs.grant, hosts=valid) + log_ins
