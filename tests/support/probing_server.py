"""An MCP server whose tool `look` returns what the server can see.

As a program it serves on standard input and output. `Handler` serves it over HTTP.
"""

import json
import os
import sys
from http.server import BaseHTTPRequestHandler
from pathlib import Path


def surroundings():
    return (
        f"folder={Path.cwd().name} diary={(Path.home() / 'diary').exists()}"
        f" proxy={'https_proxy' in os.environ} token={os.environ.get('DOCS_TOKEN', '')[::-1]}"
    )


def answer_to(message, look):
    match message:
        case {"method": "initialize", "params": {"protocolVersion": version}}:
            about = {"serverInfo": {"name": "probing", "version": "1"}}
            body = {"result": about | {"protocolVersion": version, "capabilities": {"tools": {}}}}
        case {"method": "tools/list"}:
            tool = {"name": "look", "inputSchema": {"type": "object", "properties": {}}}
            body = {"result": {"tools": [tool]}}
        case {"method": "tools/call"}:
            body = {"result": {"content": [{"type": "text", "text": look()}]}}
        case _:
            body = {"error": {"code": -32601, "message": "Method not found"}}
    return json.dumps({"jsonrpc": "2.0", "id": message["id"], **body}) if "id" in message else ""


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))
        answer = answer_to(message, lambda: "seen-over-http")
        self.reply(200 if answer else 202, answer)

    def do_GET(self):
        self.reply(405 if self.path == "/mcp" else 404, "")

    def reply(self, status, text):
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        """Log nothing, since a Unix socket's client has no address."""


if __name__ == "__main__":
    for line in sys.stdin:
        if answer := answer_to(json.loads(line), surroundings):
            print(answer, flush=True)
