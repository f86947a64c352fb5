"""Elicitations in the forms that the real agents send, for the scripted agent and for parsers."""

import json
import signal
import subprocess

from shiftboss_common.processes import signals
from shiftboss_runner.agents.forms import Form
from tests.support import asking_server
from tests.support.real_agents import model_requests


def _options(*labels):
    return [{"const": label, "title": label, "description": f"Use {label}."} for label in labels]


_OTHER = {"type": "string", "title": "Other"}
CLAUDE = {
    "toolCallId": "call",
    "message": "Please answer the following questions.",
    "requestedSchema": {
        "type": "object",
        "properties": {
            "question_0": {
                "type": "string",
                "title": "Database",
                "description": "Which database?",
                "oneOf": _options("Postgres", "SQLite"),
            },
            "question_0_custom": _OTHER,
            "question_1": {
                "type": "array",
                "title": "Formats",
                "description": "Which formats?",
                "items": {"anyOf": _options("CSV", "JSON", "XML")},
            },
            "question_1_custom": _OTHER,
        },
    },
}
CODEX = {
    "toolCallId": "call",
    "message": "Codex needs your input to continue.",
    "requestedSchema": {
        "type": "object",
        "properties": {
            "db": {
                "type": "string",
                "title": "Which database?",
                "description": "Database",
                "oneOf": _options("Postgres", "SQLite", "None of the above"),
                "_meta": {"codex": {"isOther": True, "isSecret": False}},
            },
            "db_note": {
                "type": "string",
                "_meta": {"codex": {"questionId": "db", "role": "user_note"}},
            },
        },
        "required": ["db"],
    },
}
VIBE = {
    "toolCallId": "call",
    "message": "User input required",
    "requestedSchema": {
        "properties": {
            "q0": CLAUDE["requestedSchema"]["properties"]["question_0"],
            "q1": CLAUDE["requestedSchema"]["properties"]["question_1"],
        },
        "required": ["q0", "q1"],
    },
}
CODEX_ASYNC = CODEX | {"_meta": {"codex": {"delivery": "async"}}}
TOOL = {"message": asking_server.MESSAGE, "requestedSchema": asking_server.SCHEMA}


def elicit(form, **replacements):
    """Return the scripted agent's directive for a form, with some of its words replaced."""
    text = json.dumps(form)
    for old, new in replacements.items():
        text = text.replace(old, json.dumps(new)[1:-1])
    return f"elicit {text}"


def approval_of(form, id="ask-1", **fields):
    """Return the request that the runner makes of a form."""
    approval = Form({"mode": "form", **form}).approval(**fields)
    approval.id = id
    return approval


def tool_call(agent):
    """Return the mock model's directive that has a real agent ask "Which database?"."""
    options = [{"label": label, "description": f"Use {label}."} for label in ("Postgres", "SQLite")]
    question = {"question": "Which database?", "header": "Database", "options": options}
    tool, more = {
        "claude": ("AskUserQuestion", {"multiSelect": False}),
        "codex": ("request_user_input", {"id": "db"}),
        "qwen": ("ask_user_question", {"multiSelect": False}),
        "vibe": ("ask_user_question", {}),
    }[agent]
    return f"CALL: {tool} {json.dumps({'questions': [question | more]})}"


def asking(boss, agent, *arguments):
    """Run a task, and return its id once `wait` says that it needs input."""
    id = boss("run", "-a", agent, *arguments).stdout.strip()
    with boss.background("wait", id, stderr=subprocess.PIPE) as waiting:
        asks = any("needs input" in line for line in waiting.stderr)
        signals.send(waiting, signal.SIGTERM)
    assert asks, boss("logs", id).stdout
    return id


def heard(boss, *texts):
    """Return whether a request to the mock model had all these texts."""
    requests = map(json.dumps, model_requests(boss))
    return any(all(text in request for text in texts) for request in requests)
