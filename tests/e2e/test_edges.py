"""Each limit exactly at its edge and past it, against real processes under a cap on memory."""

import contextlib
import json
import subprocess

import grpc
import pytest

from shiftboss.scheduler.v1.scheduler_pb2 import CreateTaskRequest
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.text.units import MIB
from tests.chat.importing.histories import Claude, talk
from tests.support import scripted_agent
from tests.support.checks import refused, require, wait_until
from tests.support.instance import Instance
from tests.support.memory_group import MemoryGroup
from tests.support.programs import Unavailable

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

CAP_BYTES = 640 * MIB  # For the server, the runner, the tasks and the commands together.
FAR_PAST_BYTES = CAP_BYTES + 64 * MIB  # A process that buffered this much would be killed.
MESSAGE_BYTES = 4 * MIB
SHELL_TASK = {"agent": "shell", "prompt": "true"}


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        try:
            group = stack.enter_context(MemoryGroup("edges", CAP_BYTES))
        except Unavailable as error:
            require(False, f"a cap on memory: {error}")
        boss = stack.enter_context(contextlib.closing(Instance(tmp_path_factory.mktemp("edges"))))
        boss.launch_through(group.launcher)
        boss.configure(f"[agents.scripted]\ncommand = {json.dumps(scripted_agent.command())}\n")
        yield boss.up(), group


@pytest.fixture
def boss(capped):
    boss, group = capped
    kills = group.oom_kills()
    yield boss
    assert group.oom_kills() == kills
    assert "Traceback" not in boss.logs(), boss.logs()


@pytest.fixture
def http(boss):
    with boss.http() as http:
        http.timeout = 300
        yield http


def task_count(http):
    return http.get("/v1/tasks", params={"pageSize": 1}).json()["totalSize"]


def assert_refused(response, status, limit):
    assert response.status_code == status, response.text
    assert limit in response.json()["error"]["message"]


def body_of(size):
    """Yield a task's JSON in pieces, padded with spaces."""
    yield (start := json.dumps(SHELL_TASK).encode())
    for at in range(len(start), size, MIB):
        yield b" " * min(MIB, size - at)


def message_of(size):
    """Return a request for a task, padded with a field that the server does not know."""
    start = CreateTaskRequest(task=Task(**SHELL_TASK)).SerializeToString() + b"\xfa\x7f"
    padding = size - len(start) - 5
    length = bytes(padding >> 7 * place & 0x7F | 0x80 * (place < 4) for place in range(5))
    return (start + length).ljust(size, b"\0")


def printed(boss, *arguments):
    """Return a command's output as bytes, with no timeout."""
    process = boss.background(*arguments, stdout=subprocess.PIPE, encoding=None)
    output = process.communicate()[0]
    assert process.returncode == 0
    return output


@pytest.mark.parametrize("chunked", [False, True], ids=["announced", "chunked"])
def test_an_http_body(http, chunked):
    def post(size):
        headers = {} if chunked else {"Content-Length": str(size)}
        return http.post("/v1/tasks", content=body_of(size), headers=headers)

    assert post(MESSAGE_BYTES).status_code == 200
    before = task_count(http)
    for size in (MESSAGE_BYTES + 1, FAR_PAST_BYTES):
        assert_refused(post(size), 413, "4 MiB")
    assert task_count(http) == before


@pytest.mark.parametrize("compression", [None, grpc.Compression.Gzip], ids=["plain", "gzip"])
def test_a_grpc_message(boss, http, compression):
    with grpc.insecure_channel(boss.endpoints["grpc"], compression=compression) as channel:
        create = channel.unary_unary("/shiftboss.scheduler.v1.SchedulerService/CreateTask")
        token = [("authorization", f"Bearer {boss.token}")]

        assert Task.FromString(create(message_of(MESSAGE_BYTES), metadata=token)).id
        before = task_count(http)
        for size in (MESSAGE_BYTES + 1, FAR_PAST_BYTES):
            # The message is gRPC's own, which gives no size for a decompressed request.
            with refused("RESOURCE_EXHAUSTED", "larger than max" if compression else "4194304"):
                create(message_of(size), metadata=token)
    assert task_count(http) == before


def test_the_depth_of_json(http):
    def post(depth):
        return http.post("/v1/tasks", content=f'{{"env": {"[" * (depth - 1)}{"]" * (depth - 1)}}}')

    before = task_count(http)
    assert_refused(post(100), 400, "env must be")  # It was read, and no field goes so deep.
    for depth in (101, MESSAGE_BYTES // 2 - 10):
        assert_refused(post(depth), 400, "100 deep")
    assert task_count(http) == before


def test_a_command(boss, http):
    start, end = "text='", "'; echo ${#text}"
    filling = (MIB - len(start + end)) // 2
    command = start + "é" * filling + end
    assert len(command.encode()) == MIB

    id = boss("run", "-a", "shell", "-", input=command).stdout.strip()

    assert boss("logs", "-f", id).stdout.endswith(f"\n{filling}\n")
    before = task_count(http)
    assert "1 MiB" in boss.refusal("run", "-a", "shell", "-", input=command + " ")
    task = SHELL_TASK | {"prompt": command + " "}
    assert_refused(http.post("/v1/tasks", json=task), 400, "1 MiB")
    assert task_count(http) == before


def test_an_agents_prompt_and_message(boss, http):
    id = boss("run", "-a", "scripted", "--access", "full", "-", input="Y" * MIB).stdout.strip()
    boss("wait", id)
    boss("send", id, "-", input="Z" * MIB)
    boss("wait", id)

    said = boss("logs", id).stdout  # The agent says each back.
    assert (said.count("Y"), said.count("Z")) == (2 * MIB, 2 * MIB)
    before = boss.task(id)
    assert "1 MiB" in boss.refusal("send", id, "-", input="Z" * (MIB + 1))
    assert_refused(http.post(f"/v1/tasks/{id}:send", json={"text": "Z" * (MIB + 1)}), 400, "1 MiB")
    assert boss.task(id) == before


def test_a_query(boss, http):
    (boss.work / "query.jsonl").write_bytes(talk("😀" * 201, session="query"))
    boss("import", "query.jsonl")

    def search(characters):
        return http.get("/v1/search", params={"query": "😀" * characters})

    assert [search(characters).json()["total"] for characters in (2, 200)] == [100, 1]
    for characters in (0, 1, 201, 2000):
        assert_refused(search(characters), 400, "2 to 200 characters")


def test_a_page_of_a_timeline(boss, http):
    histories = {"many": ["a"] * 1001, "long": ['"\x01' * 2000] * 1000, "one": ["a" * 3 * MIB]}
    for name, texts in histories.items():
        (boss.work / f"{name}.jsonl").write_bytes(talk(*texts, session=name))
        boss("import", f"{name}.jsonl")

    def page(name, **query):
        response = http.get(f"/v1/conversations/claude-{name}/items", params=query)
        assert len(response.content) <= 2 * MIB
        return response

    counts = [len(page("many", pageSize=n).json()["items"]) for n in (0, 1000, 1001, 2**31 - 1)]
    assert counts == [200, 1000, 1000, 1000]
    trimmed = page("long", pageSize=1000)
    assert len(trimmed.content) > 1.9 * MIB and trimmed.json()["hasOlder"]
    [item] = page("one").json()["items"]
    whole = http.get(f"/v1/conversations/claude-one/items/{item['id']}").json()
    assert item["truncated"] and whole["user"]["text"] == histories["one"][0]


@pytest.mark.parametrize("over", [0, 1, FAR_PAST_BYTES])
def test_a_line_of_a_history(boss, over):
    claude, path = Claude(f"line{over}"), boss.work / "line.jsonl"
    with path.open("wb") as file:
        file.write(claude.runs("c", "cat big"))
        start, end = claude.result("c", f"FILLING the end of {over}.").split(b"FILLING")
        file.write(start)
        for left in range(64 * MIB + over + len(b"\n") - len(start + end), 0, -MIB):
            file.write(b"." * min(left, MIB))
        file.write(end + claude.says("It is big."))

    report = json.loads(printed(boss, "import", path, "--json"))

    path.unlink()
    skipped = [(skip["line"], skip["reason"]) for skip in report["skipped"]]
    assert skipped == ([(2, "The line is over the limit of 64 MiB.")] if over else [])
    assert report["items"] == 2
    assert boss.json("find", f"the end of {over}.")["total"] == (0 if over else 1)
    exported = printed(boss, "export", f"claude-line{over}")
    assert (len(exported) > 63 * MIB, b"It is big." in exported) == (not over, True)


@pytest.mark.parametrize("over", [0, 1])
def test_the_output_of_a_run(boss, over):
    line, last = f"{'x' * 1023}\n", f"{'y' * 1023}\n"
    size = 256 * MIB + over - len(last)
    id = boss.shell(f"yes {line[:-1]} | head -c {size}; echo {last[:-1]}")
    printed(boss, "wait", id)
    while any(boss.home.glob("spool/*")):
        printed(boss, "ps")

    shown = printed(boss, "logs", id).partition(b"\n")[2]  # After the command.

    assert shown.startswith(line.encode()) and shown.endswith(last.encode())
    assert (b"1 B of output is left out here. A run keeps 256 MiB" in shown) == bool(over)
    assert shown.count(b"x" * 1023) >= size // len(line) - over


def test_the_queue(boss, http):
    """This test comes last, since it leaves the queue full."""

    def add(count):
        batch = {"defaults": SHELL_TASK, "entries": [{"task": {}}] * count}
        return http.post("/v1/tasks:batchCreate", json=batch)

    failed = boss.shell("false")
    boss("wait", failed, status=1)
    wait_until(lambda: not boss.json("ps", "--state", "queued")["tasks"])
    boss("drain", "laptop")
    for count in (*[10_000] * 9, 9_999):
        assert add(count).status_code == 200
    assert_refused(add(2), 429, "100,000")

    last = boss.shell("true")

    before = task_count(http)
    assert "100,000" in boss.refusal("run", "-a", "shell", "true")
    assert "100,000" in boss.refusal("retry", failed)
    assert (task_count(http), boss.task(failed)["state"]) == (before, "TASK_STATE_FAILED")
    listed = boss("ps")
    assert f"{before - len(listed.stdout.splitlines()[1:]):,} more" in listed.stderr
    boss("cancel", last)
    boss.shell("true")
