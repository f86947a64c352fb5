"""Validates the `[mcp_servers.NAME]` tables of a .shiftboss.toml."""

import re
from typing import Any

from shiftboss_common.text.plain import one_line

Servers = dict[str, dict[str, str]]  # By name, each with either its "command" or its "url".

# Agents see this before each name, so that a project's server cannot pass for one of the user's or
# of Shiftboss's own, and take over its permissions or its log-in.
PREFIX = "project-"
_MAX_SERVERS = 20
_MAX_CHARACTERS = 10_000
# Short, since vendors limit a tool's name, of which it is a part, to 64 characters.
_NAME = re.compile(r"[a-z][a-z0-9-]{0,19}")
# With no "$", since Claude Code would put the value of a variable there.
_URL = re.compile(r"https?://[^\x00-\x20\x7f/?#@$]+([/?][^\x00-\x20\x7f$]*)?")


def problem_with(servers: Any) -> str | None:
    if not isinstance(servers, dict):
        return "mcp_servers must have a table for each server, like [mcp_servers.docs]."
    if len(servers) > _MAX_SERVERS:
        return f"mcp_servers has more than {_MAX_SERVERS} servers; name fewer."
    return next(filter(None, (_problem(name, server) for name, server in servers.items())), None)


def _problem(name: str, server: Any) -> str | None:
    if not _NAME.fullmatch(name):
        return (
            f'an MCP server cannot be named "{one_line(name, 70)}"; use up to 20 small letters,'
            " digits and dashes, beginning with a letter."
        )
    table = f"[mcp_servers.{name}]"
    if not isinstance(server, dict) or not server or {"command", "url"} <= server.keys():
        return f"{table} must be a table with either a command or a url."
    for key, value in server.items():
        if key not in ("command", "url"):
            return (
                f'{table} has no setting "{one_line(key, 70)}"; put arguments and variables in its'
                " command, and the project's other settings above the first table."
            )
        if isinstance(value, str) and len(value) > _MAX_CHARACTERS:
            return f"the {key} of {table} is over {_MAX_CHARACTERS:,} characters; shorten it."
        text = value if isinstance(value, str) else ""
        if key == "command" and (not text.strip() or "\0" in text):
            return f'{table} needs a shell command; write it like command = "node tools/mcp.js".'
        if key == "url" and not _URL.fullmatch(text):
            return (
                f"the url of {table} must be an http:// or https:// URL with no log-in or variable;"
                " for a server that needs a token, use a command."
            )
    return None
