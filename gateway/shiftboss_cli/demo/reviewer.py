"""The stand-in as a reviewer. It gives its verdict through Shiftboss's tool, as a real one does."""

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path

from shiftboss_cli.demo.connection import Message
from shiftboss_cli.demo.scripts import WHAT_I_AM, script_for
from shiftboss_common.contracts.verdicts import RANKING_TOOL, TOOL_SERVER, VERDICT_TOOL

_GREETING = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "stand-in", "version": "1"},
}


def server_among(servers: Sequence[Message]) -> Message | None:
    return next((server for server in servers if server["name"] == TOOL_SERVER), None)


def judge(prompt: str, server: Message) -> str:
    """Give a verdict on the diff in this directory, or rank the diffs. Return what to say."""
    diffs = {path.name.split("-")[1]: path.read_text("utf-8") for path in Path().glob("*.diff")}
    if len(diffs) > 1:
        ranking = [
            {"task": int(id), "reason": f"Its diff has {len(diffs[id]):,} characters."}
            for id in sorted(diffs, key=lambda id: len(diffs[id]))
        ]
        _call(server, RANKING_TOOL, ranking=ranking)
        return f"{WHAT_I_AM} I put the shortest diff first."
    script, (diff,) = script_for(prompt), diffs.values()
    if "finding" in script and script["mended"] not in diff:
        summary, findings = str(script["objection"]), [script["finding"]]
        _call(server, VERDICT_TOOL, verdict="request_changes", summary=summary, findings=findings)
    else:
        summary = "The stand-in's script has nothing against it."
        _call(server, VERDICT_TOOL, verdict="approve", summary=summary)
    return summary


def _call(server: Message, tool: str, **arguments: object) -> None:
    messages: list[Message] = [
        {"id": 1, "method": "initialize", "params": _GREETING},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": tool, "arguments": arguments}},
    ]
    command = [server["command"], *server["args"]]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as mcp:
        assert mcp.stdout
        for message in messages:
            print(json.dumps({"jsonrpc": "2.0", **message}), file=mcp.stdin, flush=True)
            if "id" in message:
                mcp.stdout.readline()
