"""A session, against an agent whose every message the test writes."""

import asyncio
import json
from types import SimpleNamespace

import pytest

from shiftboss.internal.runner.v1.runner_pb2 import RUN_STATE_LIMITED
from shiftboss.scheduler.v1.task_pb2 import ACCESS_ASK, ACCESS_EDIT, ACCESS_FULL
from shiftboss_common.errors import FailedPrecondition
from shiftboss_runner.agents.session import Session
from shiftboss_runner.host.profiles import BUILT_IN
from tests.support.checks import eventually

PROFILES = {profile.name: profile for profile in BUILT_IN}
OPTIONS = [
    {"optionId": kind, "name": kind, "kind": kind}
    for kind in ("allow_always", "reject_always", "allow_once", "reject_once")
]
COMMAND = {"toolCallId": "1", "kind": "execute", "rawInput": {"command": "make"}}


class Wire:
    """A fake agent that accepts any mode not in `refused`. The test answers its prompts."""

    def __init__(self):
        self.sent, self.refused, self.asked = [], set(), []
        self.verdict = asyncio.get_running_loop().create_future()
        self.wants_log_in = asyncio.Event()
        self._incoming, self._prompts = asyncio.Queue(), asyncio.Queue()

    async def send(self, message):
        self.sent.append(message)
        if message.get("method") == "session/prompt":
            self._prompts.put_nowait(message)
        elif message.get("params", {}).get("modeId") in self.refused:
            self.put(id=message["id"], error={"code": -32602, "message": "No such mode"})
        elif "method" in message and "id" in message:
            anything = {
                "agentCapabilities": {"loadSession": True},
                "sessionId": f"s{len(self.sent)}",
            }
            self.put(id=message["id"], result=anything)

    async def receive(self):
        await asyncio.sleep(0)
        return await self._incoming.get()

    async def close(self):
        pass

    async def ask(self, approval):
        self.asked.append(approval)
        return await self.verdict

    def put(self, **message):
        self._incoming.put_nowait(message)

    def update(self, kind, /, **fields):
        update = {"sessionUpdate": kind, **fields}
        self.put(method="session/update", params={"sessionId": "s", "update": update})

    def say(self, text):
        self.update("agent_message_chunk", content={"type": "text", "text": text})

    async def request(self, call):
        id = f"request-{len(self.sent)}"
        params = {"sessionId": "s", "toolCall": call, "options": OPTIONS}
        self.put(id=id, method="session/request_permission", params=params)
        (answer,) = await eventually(lambda: [m for m in self.sent if m.get("id") == id])
        return answer["result"]["outcome"].get("optionId", "cancelled")

    async def begin(self):
        turn = asyncio.create_task(self.session.prompt("work"))
        await self.prompted()
        return turn

    async def prompted(self):
        self._prompt = await self._prompts.get()
        return self._prompt["params"]["prompt"][0]["text"]

    def end(self, reason="end_turn", **more):
        self.put(id=self._prompt["id"], result={"stopReason": reason, **more})


@pytest.fixture
async def opened(tmp_path, clock):
    wire = Wire()

    async def open(agent, earlier_id="", cost=None):
        recorder = SimpleNamespace(take=lambda _: None)
        wire.session = Session(wire, PROFILES[agent], recorder, wire.ask, clock=clock)
        wire.session.meter.conversation_cost_usd = cost
        await wire.session.open(str(tmp_path), {"HOME": str(tmp_path)}, earlier_id)
        return wire, wire.session

    yield open
    await wire.session.close()


async def test_a_mode_that_cannot_be_set_gives_way_only_to_a_stricter_one(opened):
    wire, session = await opened("claude")
    wire.refused = {"acceptEdits"}
    await session.configure(ACCESS_EDIT, False, "")
    assert wire.sent[-1]["params"]["modeId"] == "default"

    wire.refused = {"default", "plan", "bypassPermissions"}
    await session.configure(ACCESS_FULL, False, "")
    with pytest.raises(FailedPrecondition, match=r'claude .* "default" \(No such mode\).* ask'):
        await session.configure(ACCESS_ASK, False, "")
    with pytest.raises(FailedPrecondition, match="--plan-only"):
        await session.configure(ACCESS_FULL, True, "")


@pytest.mark.parametrize(("verdict", "option"), [(True, "allow_once"), (False, "reject_once")])
async def test_an_answer_is_never_a_lasting_rule(opened, verdict, option):
    wire, session = await opened("codex")
    turn = await wire.begin()
    wire.verdict.set_result(verdict)

    assert await wire.request(COMMAND) == option
    wire.end("cancelled")

    # An agent that cancels its own turn has failed, unless a request was denied.
    assert (await turn is None) == session.ended_early == (not verdict)


async def test_a_cancel_withdraws_the_open_request(opened):
    wire, session = await opened("claude")
    turn = await wire.begin()
    answer = asyncio.create_task(wire.request(COMMAND))
    await eventually(lambda: wire.asked)

    await session.cancel()

    assert await answer == "cancelled"
    assert wire.verdict.cancelled()
    wire.end("cancelled")
    assert await turn is None
    assert session.ended_early


async def test_planning_goes_on_past_a_denial_and_ends_with_the_plan(opened):
    wire, session = await opened("codex")
    await session.configure(ACCESS_FULL, True, "")
    turn = await wire.begin()

    assert await wire.request(COMMAND) == "reject_once"
    wire.end("cancelled")
    assert "Finish the plan" in await wire.prompted()
    plan = {"toolCallId": "2", "kind": "switch_mode", "rawInput": {"plan": "Paint it."}}
    assert await wire.request(plan) == "reject_once"
    wire.end("cancelled")

    assert await turn is None
    assert (session.plan, wire.asked) == ("Paint it.", [])


async def test_neither_notices_nor_compacting_prove_that_the_model_answered(opened):
    wire, session = await opened("codex")
    turn = await wire.begin()
    wire.say("Warning: old model.")
    wire.update("tool_call", toolCallId="1", kind="think", title="Compact conversation")
    wire.update("agent_thought_chunk", content={"type": "text", "text": "[Retry 1/4] Retrying"})
    wire.update("session_info_update", _meta={"codex": {"threadStatus": {"type": "systemError"}}})
    wire.say("exceeded retry limit, last status: 429 Too Many Requests")
    wire.end()

    assert (await turn).state == RUN_STATE_LIMITED
    assert not session.model_answered

    turn, changed = await wire.begin(), session.changed.next()
    wire.update("tool_call", toolCallId="2", kind="read", title="Read a file")
    await changed.wait()
    assert session.model_answered
    wire.end()
    assert await turn is None


async def test_a_turn_in_which_the_model_wrote_nothing_is_no_success(opened):
    wire, _ = await opened("gemini")
    turn = await wire.begin()

    wire.end(usage={"inputTokens": 9, "outputTokens": 0, "totalTokens": 9})

    assert (await turn).reason == "gemini got no answer from its model."


@pytest.mark.parametrize(
    ("usage", "counted"),
    [
        pytest.param({"cachedReadTokens": 5, "totalTokens": 17}, (15, 2), id="cache beside input"),
        pytest.param({"cachedReadTokens": 5, "totalTokens": 12}, (10, 2), id="cache within input"),
        pytest.param({"thoughtTokens": 1, "totalTokens": 12}, (10, 2), id="thought within output"),
        pytest.param(
            {"cachedReadTokens": 5, "thoughtTokens": 1, "totalTokens": 18},
            (15, 3),
            id="both beside",
        ),
        pytest.param(
            {"cachedReadTokens": 5, "thoughtTokens": 1, "totalTokens": 13}, (10, 3), id="one within"
        ),
        pytest.param({"cachedWriteTokens": None}, (10, 2), id="no total"),
        pytest.param({"inputTokens": "many"}, (0, 0), id="unreadable"),
    ],
)
async def test_a_turns_tokens_are_counted_once(opened, usage, counted):
    wire, session = await opened("claude")
    turn = await wire.begin()

    wire.end(usage={"inputTokens": 10, "outputTokens": 2, **usage})

    assert await turn is None
    assert (session.usage.input_tokens, session.usage.output_tokens) == counted


async def test_a_running_total_of_cost_is_counted_once(opened):
    wire, session = await opened("claude", "earlier", cost=2.0)

    async def spend(total):
        turn = await wire.begin()
        wire.update("usage_update", used=5, size=9, cost={"amount": total, "currency": "USD"})
        wire.end()
        await turn
        return session.usage.cost_usd

    assert [await spend(2.5), await spend(3.0)] == [0.5, 1.0]
    await session.begin_anew()
    assert (session.id != "earlier", session.usage.context_tokens) == (True, 0)
    assert await spend(4.0) == 5.0


@pytest.mark.parametrize(
    ("words", "seconds"), [("Usage limit reached.", 1), ("Rate limit reached.", 61)]
)
async def test_a_limit_that_opencode_waits_out_is_found_in_its_log(
    opened, tmp_path, clock, words, seconds
):
    def line(id, words):
        error = json.dumps(f"AI_APICallError: {words}")
        return f'message="stream error" session.id={id} small=false error.error={error}\n'

    wire, session = await opened("opencode")
    log = tmp_path / ".local/share/opencode/log/opencode.log"
    log.parent.mkdir(parents=True)
    log.write_text(line(session.id, "Yesterday's usage limit."))
    turn = await wire.begin()
    await eventually(lambda: clock.sleepers)
    log.write_text(log.read_text() + line(session.id, words) + line("other", "Its usage limit."))

    for _ in range(seconds):
        await eventually(lambda: clock.sleepers)
        assert wire.sent[-1]["method"] == "session/prompt"
        clock.advance(1)
        await asyncio.sleep(0.001)
    await eventually(lambda: wire.sent[-1]["method"] == "session/cancel")
    wire.end()

    assert (await turn).reason == f"opencode hit a usage limit: {words}"


@pytest.mark.parametrize(
    ("text", "counts"),
    [("Let me see.", True), ("Warning: old model.", False), ("**Model fallback:** Opus", False)],
)
async def test_text_is_an_answer_once_the_turn_has_outlasted_it(opened, clock, text, counts):
    wire, session = await opened("claude")
    turn = await wire.begin()
    wire.say(text)
    await asyncio.sleep(0.01)
    await eventually(lambda: bool(clock.sleepers) == counts)
    assert not session.model_answered

    clock.advance(2)
    await asyncio.sleep(0.01)

    await eventually(lambda: session.model_answered == counts)
    wire.end()
    await turn


@pytest.mark.parametrize(("text", "counts"), [("Step one.", True), ("Come back at 9.", False)])
async def test_text_before_a_limit_is_an_answer_unless_it_is_the_error(opened, text, counts):
    wire, session = await opened("claude")
    turn = await wire.begin()
    wire.say(text)

    wire.put(id=wire.sent[-1]["id"], error={"code": 429, "message": "Come back at 9."})

    assert ((await turn).state, session.model_answered) == (RUN_STATE_LIMITED, counts)


async def test_codexs_words_of_giving_up_need_no_other_sign(opened):
    wire, session = await opened("codex")
    turn = await wire.begin()
    wire.say("exceeded retry limit, last status: 429 Too Many Requests")
    wire.end()

    assert ((await turn).state, session.model_answered) == (RUN_STATE_LIMITED, False)


async def test_an_agent_that_chose_to_plan_may_still_edit_afterwards(opened):
    wire, session = await opened("claude")
    await session.configure(ACCESS_EDIT, False, "")
    turn = await wire.begin()
    wire.verdict.set_result(False)

    assert await wire.request({"toolCallId": "1", "kind": "switch_mode"}) == "allow_once"
    edit = {"toolCallId": "2", "kind": "edit", "rawInput": {"file_path": "a.txt"}}
    assert await wire.request(edit) == "allow_once"
    wire.end()
    await turn
