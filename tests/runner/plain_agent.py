"""An agent with the least of the protocol: no modes, no usage, no history, no ids for its text.

Each line of a prompt that is JSON is one step: {"say": TEXT}, {"ask": TOOL_CALL}, {"error": ERROR},
{"crash": FILE} (unless that exists, which it then does) or {"wait": null} (for a cancel).
With `--protocol=N` it speaks that version of the protocol.
With `--name=NAME` it says what it is, and with `--modes=A,B` or `--mode-option=A,B` it offers
modes, starts in the first, and takes the step {"mode": null} to say which it is in.
"""

import json
import sys
import uuid
from pathlib import Path

OPTIONS = [{"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_once", "reject_once")]
FLAGS = dict(flag.partition("=")[::2] for flag in sys.argv[1:])
MODES = (FLAGS.get("--modes") or FLAGS.get("--mode-option") or "").split(",")
state = {"mode": MODES[0]}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def say(id, text):
    update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
    send(method="session/update", params={"sessionId": id, "update": update})


def receive():
    return json.loads(sys.stdin.readline() or sys.exit())


def play(id, prompt):
    for line in prompt.split("\n"):
        match json.loads(line) if line.startswith("{") else None:
            case {"say": text}:
                say(id, text)
            case {"ask": call}:
                call = {"toolCallId": str(uuid.uuid4()), **call}
                params = {"sessionId": id, "toolCall": call, "options": OPTIONS}
                send(id="ask", method="session/request_permission", params=params)
                say(id, receive()["result"]["outcome"]["optionId"])
            case {"mode": _}:
                say(id, state["mode"])
            case {"error": error}:
                return {"error": error}
            case {"crash": mark} if not Path(mark).exists():
                Path(mark).touch()
                sys.exit(3)
            case {"wait": _}:
                receive()
                return {"result": {"stopReason": "cancelled"}}
    return {"result": {"stopReason": "end_turn"}}


def offered_modes():
    if "--modes" in FLAGS:
        modes = [{"id": mode, "name": mode} for mode in MODES]
        return {"modes": {"currentModeId": MODES[0], "availableModes": modes}}
    if "--mode-option" in FLAGS:
        option = {"id": "approvals", "name": "Approvals", "category": "mode", "type": "select"}
        options = [{"value": mode, "name": mode} for mode in MODES]
        return {"configOptions": [{**option, "currentValue": MODES[0], "options": options}]}
    return {}


def answer(method, params):
    if method == "initialize":
        about = {"agentInfo": {"name": FLAGS["--name"]}} if "--name" in FLAGS else {}
        return {"result": {"protocolVersion": int(FLAGS.get("--protocol", 1)), **about}}
    if method == "session/new":
        if "--lapsed" in sys.argv:
            print("Visit:\nhttps://accounts.google.com/o/oauth2\nEnter the code:", flush=True)
            sys.stdin.read()
        return {"result": {"sessionId": str(uuid.uuid4()), **offered_modes()}}
    if {"session/set_mode": "--modes", "session/set_config_option": "--mode-option"}.get(
        method
    ) in FLAGS:
        state["mode"] = params.get("modeId") or params["value"]  # Accept any mode name.
        return {"result": {}}
    if method == "session/prompt":
        return play(params["sessionId"], params["prompt"][0]["text"])
    return {"error": {"code": -32601, "message": "Method not found"}}


if __name__ == "__main__":
    while True:
        if "id" in (request := receive()):
            send(id=request["id"], **answer(request["method"], request["params"]))
