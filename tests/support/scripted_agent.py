"""A small agent that speaks the Agent Client Protocol, and whose prompt is its script.

Run it with `command()`. It keeps each conversation's prompts under `$HOME/.scripted-agent`, so that
`session/load` works. A script has one directive on each line; any other line is said back. So a
prompt from Shiftboss ("go on…") is echoed and ends well, unless `later` or `always` adds to it.

    say A|B|C         say a text, in chunks that end at each "|"
    think A|B|C       the same, as reasoning
    run COMMAND       run a shell command as a tool call, in a process group of its own
    ask COMMAND       ask for permission first; if refused, the call fails
    ask_all A|B       ask for several commands at once, and run those that are allowed
    insist COMMAND    as `ask`, but if refused, end the turn as cancelled
    edit PATH TEXT    make TEXT a file's content, as a tool call with a diff
    ask_edit PATH TEXT  the same, but ask first, with the diff
    ask_fetch URL     ask to fetch a page, but fetch nothing, whatever the answer
    call TOOL JSON    call a tool of the client's MCP server, asking first as Claude does
    plan TEXT         ask to leave the planning mode with this plan, as Claude does
    elicit JSON       send `elicitation/create` with these parameters, and say the response
    todos +A|>B|C     send a to-do list: "+" is done, ">" in progress, the rest pending
    wait PATH         wait until a file exists, or until `session/cancel`
    listen            play the messages that came in mid-turn, as a new call to the model
    absorb            only add those messages to the conversation
    deaf              turn such messages away from here on, as if the turn were over
    hang              never answer again, not even to `session/cancel`
    env NAME          say "NAME=VALUE", or "NAME is unset"
    mode              say the mode that the client set
    model             say the model that the client set
    recall            say the earlier prompts of this conversation
    usage IN OUT ALL  report the turn's input and output tokens, and the context's size
    cost DOLLARS      add to the conversation's running total of cost, and report that
    limit [SECONDS]   meet a usage limit in Claude's form, which resets so much later if given
    logged_out        answer the prompt with "Authentication required"
    stream COUNT GAP  say COUNT messages "item N of COUNT", each in two chunks, GAP seconds apart
    flood BYTES       write so much to standard error
    update JSON       send any `session/update`
    include PATH      play the lines of a file, which can be longer than a prompt
    raw TEXT          write a line to standard output as it is
    stderr TEXT       write a line to standard error
    error JSON        answer the prompt with this JSON-RPC error
    stop REASON       end the turn with this reason, in place of "end_turn"
    crash CODE        exit at once
    later LINE        play LINE at the start of this conversation's next turn, in any process
    always LINE       play LINE now, and at the start of each later turn of this conversation
    once LINE         play LINE only the first time that any agent with this HOME comes to it
    unless PATH LINE  play LINE if the file does not exist
    resumable         if this turn is cut short, play its unfinished lines at the end of the next

In the text of `say`, `think`, `edit` and `plan`, "\\n" is a line break. With `--logged-out` it
refuses to open a conversation, until `authenticate` is called with OPENAI_API_KEY set. With
`--cannot-load` it does not offer `session/load`, and with `--late-replay` it answers that first.
With `--takes-images` it declares that, and reads an image as the line "[MEDIA TYPE]".
With `--steers` it takes messages in mid-turn, and makes the file `offered` for each.
The variable SCRIPT holds lines to play at the start of every turn, as for a reviewer.
"""

import base64
import hashlib
import itertools
import json
import os
import queue
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path

# The modes of all four built-in agents, so that this agent can stand in for any of them.
MODES = (
    *("default", "acceptEdits", "bypassPermissions", "plan"),
    *("read-only", "workspace-write", "agent-full-access"),
    *("autoEdit", "yolo", "build"),
)
TODO_MARKS = {"+": "completed", ">": "in_progress"}
OPTIONS = [
    {"optionId": f"option-{kind}", "name": kind, "kind": kind}
    for kind in ("reject_once", "allow_always", "allow_once")
]


def command(*flags):
    """Return the command line for `[agents.NAME]`."""
    return [sys.executable, "-I", "-S", __file__, *flags]


class Refusal(Exception):
    """Holds a JSON-RPC error."""


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text_block(text):
    return {"type": "text", "text": text}


class ToolServer:
    """An MCP server on standard input and output, which starts when it is first called."""

    def __init__(self, given):
        self.name = given["name"]
        self.command = [given["command"], *given["args"]]
        self.variables = {variable["name"]: variable["value"] for variable in given["env"]}
        self.process = None

    def call(self, tool, arguments):
        if not self.process:
            env = os.environ | self.variables
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self.process = subprocess.Popen(self.command, text=True, env=env, **pipes)
            client = {"name": "scripted", "version": "1"}
            self.ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
            self.tell(method="notifications/initialized")
        return self.ask("tools/call", name=tool, arguments=arguments)

    def tell(self, **message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.process.stdin, flush=True)

    def ask(self, method, **params):
        self.tell(id=str(uuid.uuid4()), method=method, params=params)
        return json.loads(self.process.stdout.readline())["result"]


def as_text(block):
    return block["text"] if block["type"] == "text" else f"[{block.get('mimeType')}]"


class Agent:
    def __init__(self, logged_in):
        self.logged_in = logged_in
        self.requests = queue.SimpleQueue()
        self.answers = queue.SimpleQueue()
        self.cancelled = threading.Event()
        self.numbers = itertools.count(1)
        self.steered, self.is_deaf = [], False
        self.mode = MODES[0]
        self.options = {"model": "scripted-1"}

    def listen(self):
        for line in sys.stdin.buffer:
            message = json.loads(line)
            if message.get("method") == "session/cancel":
                self.cancelled.set()
            elif message.get("method") == "_session/steering":
                self.steered += [] if self.is_deaf else [message["params"]["prompt"][0]["text"]]
                outcome = "promptRequired" if self.is_deaf else "injected"
                send(id=message["id"], result={"outcome": outcome})
                Path("offered").touch()
            elif "method" not in message:
                self.answers.put(message)
            elif "id" in message:
                if message["method"] == "session/prompt":
                    self.cancelled.clear()  # Cleared here, so that an immediate cancel is not lost.
                self.requests.put(message)
        os._exit(0)

    def serve(self):
        while request := self.requests.get():
            try:
                send(id=request["id"], result=self.answer(request["method"], request["params"]))
            except Refusal as refusal:
                send(id=request["id"], error=refusal.args[0])
            if request["method"] == "session/load" and "--late-replay" in sys.argv:
                self.replay()

    def answer(self, method, params):
        match method:
            case "initialize":
                offers = {"loadSession": "--cannot-load" not in sys.argv}
                offers["promptCapabilities"] = {"image": "--takes-images" in sys.argv}
                meta = {"steering": {"supported": "--steers" in sys.argv}}
                return {"protocolVersion": 1, "agentCapabilities": offers, "_meta": meta}
            case "authenticate":
                self.logged_in = "OPENAI_API_KEY" in os.environ
                return {}
            case "session/new" | "session/load":
                self.servers = [ToolServer(server) for server in params.get("mcpServers", ())]
                return self.open(params["cwd"], params.get("sessionId"))
            case "session/set_mode" if params["modeId"] in MODES:
                self.mode = params["modeId"]
                return {}
            case "session/set_model":
                self.options["model"] = params["modelId"]
                return {}
            case "session/set_config_option":
                self.options[params["configId"]] = params["value"]
                return {"configOptions": self.config_options()}
            case "session/prompt":
                return Turn(self).play("\n".join(map(as_text, params["prompt"])))
        raise Refusal({"code": -32601, "message": "Method not found"})

    def open(self, directory, known_id):
        if not self.logged_in:
            raise Refusal({"code": -32000, "message": "Authentication required"})
        os.chdir(directory)
        self.id = known_id or f"scripted-{uuid.uuid4()}"
        self.memory = Path.home() / ".scripted-agent" / self.id
        if known_id and not self.memory.exists():
            raise Refusal({"code": -32002, "message": "Resource not found"})
        self.memory.parent.mkdir(parents=True, exist_ok=True)
        self.memory.touch()
        if "--late-replay" not in sys.argv:
            self.replay()
        modes = [{"id": mode, "name": mode} for mode in MODES]
        state = {"modes": {"currentModeId": self.mode, "availableModes": modes}}
        state["configOptions"] = self.config_options()
        return state if known_id else {"sessionId": self.id, **state}

    def config_options(self):
        return [
            {
                "id": id,
                "name": id,
                "category": id,
                "type": "select",
                "currentValue": value,
                "options": [{"value": value, "name": value}],
            }
            for id, value in self.options.items()
        ]

    def kept(self, name):
        """Return what the conversation has kept under a name, in this process or another."""
        path = self.memory.with_suffix(f".{name}")
        return json.loads(path.read_text()) if path.exists() else []

    def keep(self, name, values):
        draft = self.memory.with_suffix(".draft")  # So that a kill leaves no half of a file.
        draft.write_text(json.dumps(values))
        draft.replace(self.memory.with_suffix(f".{name}"))

    def replay(self):
        for prompt in self.earlier_prompts():
            self.update("user_message_chunk", content=text_block(prompt))
            self.update("agent_message_chunk", content=text_block("(replayed)"))

    def earlier_prompts(self):
        return [json.loads(line) for line in self.memory.read_text().splitlines()]

    def update(self, name, /, **fields):
        update = {"sessionUpdate": name, **fields}
        send(method="session/update", params={"sessionId": self.id, "update": update})


class Turn:
    """Each `do_NAME` is a directive."""

    def __init__(self, agent):
        self.agent = agent
        self.earlier = agent.earlier_prompts()
        self.result = {}
        self.calls = {}
        self.context = 0

    def play(self, script):
        with self.agent.memory.open("a") as memory:
            print(json.dumps(script), file=memory)
        own = os.environ.get("SCRIPT", "").split("\n")
        left_over = own + self.agent.kept("always") + self.agent.kept("later")
        self.agent.keep("later", [])
        unfinished = self.agent.kept("unfinished")
        lines = list(filter(str.strip, left_over + script.split("\n") + unfinished))
        is_resumable = bool(unfinished) or "resumable" in lines
        for done, line in enumerate(lines, 1):
            self.play_line(line)
            if is_resumable:
                self.agent.keep("unfinished", lines[done:])
            if self.agent.cancelled.is_set():
                self.do_stop("cancelled")
            if "stopReason" in self.result:
                break
        return {"stopReason": "end_turn", **self.result}

    def play_line(self, line):
        name, _, rest = line.lstrip().partition(" ")
        if directive := getattr(self, f"do_{name}", None):
            directive(rest)
        else:
            self.speak([line])

    def speak(self, chunks, kind="agent_message_chunk"):
        message = f"message-{next(self.agent.numbers)}"
        for chunk in chunks:
            self.agent.update(kind, messageId=message, content=text_block(chunk))

    def begin_call(self, title, kind, given):
        call = f"call-{next(self.agent.numbers)}"
        self.calls[call] = {"toolCallId": call, "title": title, "kind": kind, "rawInput": given}
        self.agent.update(
            "tool_call", toolCallId=call, title=title, kind=kind, status="pending", rawInput=given
        )
        return call

    def change_call(self, call, status, **fields):
        self.agent.update("tool_call_update", toolCallId=call, status=status, **fields)

    def permitted(self, *calls, **fields):
        """Ask for all the calls at once, fail those that are refused, and return the others."""
        for call in calls:
            asked = {**self.calls[call], **fields}
            params = {"sessionId": self.agent.id, "toolCall": asked, "options": OPTIONS}
            send(id=call, method="session/request_permission", params=params)
        allowed = []
        for _ in calls:
            answer = self.agent.answers.get()
            outcome = answer.get("result", {}).get("outcome", {})
            if outcome.get("optionId", "").startswith("option-allow"):
                allowed.append(answer["id"])
            else:
                self.change_call(answer["id"], "failed", rawOutput="permission refused")
        return allowed

    def do_say(self, text):
        self.speak(text.replace("\\n", "\n").split("|"))

    def do_think(self, text):
        self.speak(text.replace("\\n", "\n").split("|"), "agent_thought_chunk")

    def begin_command(self, line):
        return self.begin_call(line, "execute", {"command": line})

    def do_run(self, line):
        self.execute(self.begin_command(line))

    def execute(self, call):
        self.change_call(call, "in_progress")
        done = subprocess.run(
            self.calls[call]["title"],
            shell=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        output = text_block(done.stdout.decode(errors="replace"))
        self.change_call(
            call,
            "failed" if done.returncode else "completed",
            content=[{"type": "content", "content": output}],
            _meta={"terminal_exit": {"exit_code": done.returncode}},
        )

    def do_ask(self, *lines):
        allowed = self.permitted(*map(self.begin_command, lines))
        for call in allowed:
            self.execute(call)
        return allowed

    def do_ask_all(self, lines):
        self.do_ask(*lines.split("|"))

    def do_insist(self, line):
        if not self.do_ask(line):
            self.do_stop("cancelled")

    def do_plan(self, text):
        plan = {"plan": text.replace("\\n", "\n")}
        if self.permitted(call := self.begin_call("Ready to code?", "switch_mode", plan)):
            self.change_call(call, "completed")

    def do_elicit(self, text):
        params = {"sessionId": self.agent.id, "mode": "form", **json.loads(text)}
        send(id=f"form-{next(self.agent.numbers)}", method="elicitation/create", params=params)
        response = self.agent.answers.get()
        self.speak([json.dumps(response.get("result") or response["error"])])

    def do_call(self, rest):
        """A picture is also saved, as `picture-N.png` beside the conversation's prompts."""
        tool, _, given = rest.partition(" ")
        (server,), arguments = self.agent.servers, json.loads(given or "{}")
        name = f"mcp__{server.name}__{tool}"
        call = self.begin_call(name, "other", arguments)
        if not self.permitted(call):
            return
        result = server.call(tool, arguments)
        for block in result["content"]:
            if block["type"] == "image":
                count = len(list(self.agent.memory.parent.glob("picture-*")))
                picture = self.agent.memory.with_name(f"picture-{count + 1}.png")
                picture.write_bytes(base64.b64decode(block["data"]))
        content = [{"type": "content", "content": block} for block in result["content"]]
        self.change_call(call, "failed" if result.get("isError") else "completed", content=content)

    def do_ask_fetch(self, url):
        if self.permitted(call := self.begin_call(f"Fetch {url}", "fetch", {"url": url})):
            self.change_call(call, "completed")

    def do_ask_edit(self, rest):
        self.do_edit(rest, ask=True)

    def do_edit(self, rest, ask=False):
        name, _, text = rest.partition(" ")
        path, new = Path(name).absolute(), text.replace("\\n", "\n")
        call = self.begin_call(f"Edit {name}", "edit", {"path": name})
        old = path.read_text() if path.exists() else None
        diff = {"type": "diff", "path": str(path), "oldText": old, "newText": new}
        if not ask or self.permitted(call, content=[diff]):
            path.write_text(new)
            self.change_call(call, "completed", content=[diff])

    def do_todos(self, text):
        entries = [
            {
                "content": entry.lstrip("+>"),
                "priority": "medium",
                "status": TODO_MARKS.get(entry[:1], "pending"),
            }
            for entry in text.split("|")
        ]
        self.agent.update("plan", entries=entries)

    def do_wait(self, path):
        while not (Path(path).exists() or self.agent.cancelled.wait(0.01)):
            pass

    def do_absorb(self, _):
        Path("offered").unlink()
        with self.agent.memory.open("a") as memory:
            print(json.dumps(message := self.agent.steered.pop(0)), file=memory)
        return message

    def do_listen(self, _):
        message = self.do_absorb("")
        time.sleep(0.05)  # A model takes longer than the client does to read the agent's answer.
        self.report_usage()
        for line in filter(None, message.split("\n")):
            self.play_line(line)

    def do_deaf(self, _):
        self.agent.is_deaf = True

    def do_hang(self, _):
        threading.Event().wait()

    def do_env(self, name):
        self.speak([f"{name}={os.environ[name]}" if name in os.environ else f"{name} is unset"])

    def do_mode(self, _):
        self.speak([self.agent.mode])

    def do_model(self, _):
        self.speak([self.agent.options["model"]])

    def do_recall(self, _):
        self.speak(["\n".join(self.earlier) or "nothing"])

    def do_usage(self, figures):
        sent, written, self.context = map(int, figures.split())
        self.report_usage()
        usage = {"inputTokens": sent, "outputTokens": written, "totalTokens": sent + written}
        self.result["usage"] = usage

    def report_usage(self, **fields):
        self.agent.update("usage_update", used=self.context, size=200_000, **fields)

    def do_cost(self, dollars):
        self.agent.keep("costs", costs := [*self.agent.kept("costs"), float(dollars)])
        self.report_usage(cost={"amount": sum(costs), "currency": "USD"})

    def do_limit(self, seconds):
        words = "You've hit your 5-hour limit"
        if seconds:
            reset = round(time.time() + float(seconds))
            limit = {"status": "rejected", "resetsAt": reset, "rateLimitType": "five_hour"}
            self.report_usage(_meta={"_claude/rateLimit": limit})
            clock = time.strftime("%I:%M%p", time.gmtime(reset)).lstrip("0").lower()
            words += f" · resets {clock} (UTC)"
        self.speak([words])
        data = {"errorKind": "rate_limit"}
        raise Refusal({"code": -32603, "message": f"Internal error: {words}", "data": data})

    def do_logged_out(self, _):
        raise Refusal({"code": -32000, "message": "Authentication required"})

    def do_stream(self, figures):
        count, gap = figures.split()
        for number in range(1, int(count) + 1):
            self.speak([f"item {number}", f" of {count}"])
            time.sleep(float(gap))

    def do_flood(self, size):
        for _ in range(int(size) // 1000):
            print("x" * 999, file=sys.stderr)

    def do_later(self, line):
        self.agent.keep("later", [*self.agent.kept("later"), line])

    def do_always(self, line):
        self.agent.keep("always", [*self.agent.kept("always"), line])
        self.play_line(line)

    def do_once(self, line):
        mark = self.agent.memory.with_name(f"once-{hashlib.sha256(line.encode()).hexdigest()}")
        if not mark.exists():
            mark.touch()
            self.play_line(line)

    def do_unless(self, rest):
        path, _, line = rest.partition(" ")
        if not Path(path).exists():
            self.play_line(line)

    def do_resumable(self, _):
        """`play` looks for this line."""

    def do_update(self, text):
        fields = json.loads(text)
        self.agent.update(fields.pop("sessionUpdate"), **fields)

    def do_include(self, path):
        for line in Path(path).read_text().split("\n"):
            self.play_line(line)

    def do_raw(self, text):
        print(text, flush=True)

    def do_stderr(self, text):
        print(text, file=sys.stderr, flush=True)

    def do_error(self, text):
        raise Refusal(json.loads(text))

    def do_stop(self, reason):
        self.result["stopReason"] = reason

    def do_crash(self, code):
        os._exit(int(code or 1))


if __name__ == "__main__":
    agent = Agent(logged_in="--logged-out" not in sys.argv)
    threading.Thread(target=agent.listen, daemon=True).start()
    agent.serve()
