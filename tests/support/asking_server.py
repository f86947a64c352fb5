"""An MCP server whose tool `deploy` asks the user to fill in a form, and returns the reply."""

import json
import sys

MESSAGE = "Where should this be deployed?"
SCHEMA = {
    "type": "object",
    "properties": {
        "region": {"type": "string", "enum": ["eu", "us"], "enumNames": ["Europe", "America"]},
        "replicas": {"type": "integer", "title": "Replicas", "minimum": 1, "maximum": 5},
        "notify": {"type": "boolean", "description": "Tell the team"},
    },
    "required": ["region", "replicas"],
}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def main():
    call = None
    for message in map(json.loads, sys.stdin):
        match message:
            case {"method": "initialize", "params": {"protocolVersion": version}}:
                about = {"serverInfo": {"name": "asking", "version": "1"}}
                offers = {"protocolVersion": version, "capabilities": {"tools": {}}}
                send(id=message["id"], result=about | offers)
            case {"method": "tools/list"}:
                tool = {"name": "deploy", "inputSchema": {"type": "object", "properties": {}}}
                send(id=message["id"], result={"tools": [tool]})
            case {"method": "tools/call", "id": call}:
                form = {"message": MESSAGE, "requestedSchema": SCHEMA}
                send(id="form", method="elicitation/create", params=form)
            case {"id": "form"}:
                reply = message.get("result", {})
                given = sorted((reply.get("content") or {}).items())
                text = f"The reply: {reply.get('action')} {given}"
                send(id=call, result={"content": [{"type": "text", "text": text}]})
            case {"method": _, "id": id}:
                send(id=id, error={"code": -32601, "message": "Method not found"})


if __name__ == "__main__":
    main()
