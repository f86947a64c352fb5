"""Which calls of Shiftboss's own tools an access level covers, in each agent's wording."""

from pathlib import Path

import pytest

from shiftboss.internal.runner.v1.runner_pb2 import Assignment
from shiftboss_runner.agents import tool_servers
from shiftboss_runner.agents.policy import Policy, Ruling
from shiftboss_runner.agents.requests import Request
from shiftboss_runner.host.profiles import Profile
from shiftboss_runner.output.spool import Spool

OURS = "shiftboss-desktop"
GRANT, ASK, DENY = Ruling.GRANT, Ruling.ASK, Ruling.DENY


def claude(server, tool):
    return {"kind": "other", "name": f"mcp__{server}__{tool}", "title": f"mcp__{server}__{tool}"}


def codex(server, tool):
    given = {"server": server, "tool": tool, "arguments": {}}
    return {"kind": "execute", "rawInput": given, "_meta": {"is_mcp_tool_call": True}}


def gemini(server, tool):
    meta = {"gemini-cli": {"mcp": {"server_name": server, "tool_name": tool}}}
    return {"kind": "other", "title": f"{tool}()", "_meta": meta}


def opencode(server, tool):
    return {"kind": "other", "title": f"{server}_{tool}"}


@pytest.fixture
def spool(tmp_path):
    spool = Spool(tmp_path / "run", Assignment(run="1", desktop={"vnc_password": "k7Qp2xVw"}))
    spool.create()
    return spool


def rulings(spool, call):
    """Return the rulings with `ask` access, with `edit` access, and while planning."""
    servers = tool_servers.of_run(spool)
    return [
        Policy(Profile("robot", ()), level, planning, "", servers).rule(Request(call, Path("/")))
        for level, planning in (("ask", False), ("edit", False), ("full", True))
    ]


@pytest.mark.parametrize("call", [claude, codex, gemini, opencode])
def test_looking_is_always_covered_and_acting_from_edit_on(spool, call):
    assert rulings(spool, call(OURS, "screenshot")) == [GRANT, GRANT, GRANT]
    assert rulings(spool, call(OURS, "type")) == [ASK, GRANT, DENY]
    assert rulings(spool, call(OURS, "unknown")) == [ASK, ASK, DENY]
    assert rulings(spool, call("another", "screenshot")) == [ASK, ASK, DENY]


@pytest.mark.parametrize(
    "call",
    [
        {**opencode(OURS, "screenshot"), "kind": "execute"},
        {**opencode(OURS, "screenshot"), "name": "Skill"},
        {**gemini("another", "run"), "title": f"{OURS}_screenshot"},
        {**codex(OURS, "screenshot"), "_meta": {}},
    ],
)
def test_a_call_that_only_looks_like_ours_is_asked_for(spool, call):
    assert rulings(spool, call) == [ASK, ASK, DENY]


def test_the_password_is_in_one_private_file_and_no_argument(spool):
    (server,) = tool_servers.of_run(spool)

    files = filter(Path.is_file, spool.folder.rglob("*"))
    (holder,) = [path for path in files if b"k7Qp2xVw" in path.read_bytes()]
    assert (str(holder), holder.stat().st_mode & 0o777) == (server.command[-2], 0o600)
    assert "k7Qp2xVw" not in str(server.as_parameter())


def test_a_run_with_no_desktop_has_no_tools(tmp_path):
    assert tool_servers.of_run(Spool(tmp_path, Assignment())) == []
