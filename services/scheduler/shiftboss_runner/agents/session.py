"""Runs an agent's turns over the Agent Client Protocol, and handles its updates and requests."""

import contextlib
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from acp import RequestError, schema
from pydantic import ValidationError

from shiftboss.internal.runner.v1.runner_pb2 import RUN_STATE_LIMITED, RunReport
from shiftboss.scheduler.v1.approval_pb2 import Approval
from shiftboss.scheduler.v1.task_pb2 import Access, Usage
from shiftboss_common.clock import Clock, SystemClock, sleep
from shiftboss_common.loops import Signal, in_background
from shiftboss_runner.agents.connection import AgentConnection, parse
from shiftboss_runner.agents.controls import Controls
from shiftboss_runner.agents.failures import FailureClassifier, repeats_limit_error
from shiftboss_runner.agents.meter import Meter
from shiftboss_runner.agents.opencode_log import Log
from shiftboss_runner.agents.permissions import Permissions
from shiftboss_runner.agents.pipes import Pipes
from shiftboss_runner.agents.policy import Policy
from shiftboss_runner.agents.questions import Questions, is_question
from shiftboss_runner.agents.recorder import Recorder
from shiftboss_runner.agents.requests import Request, resolved
from shiftboss_runner.agents.reset_times import zone_named
from shiftboss_runner.agents.steering import Steering
from shiftboss_runner.agents.tool_servers import ToolServer
from shiftboss_runner.agents.turn import Turn
from shiftboss_runner.agents.windows import Windows
from shiftboss_runner.host import opencode
from shiftboss_runner.host.profiles import Profile, level_of
from shiftboss_runner.settings import ModelSettings

_TRUST_SECONDS = 2  # An error that is sent as text ends the turn within this time.
_MOST_REMINDERS = 3
_ONLY_PLAN = "That was refused, since you may change nothing yet. Finish the plan without it."


class Session:
    def __init__(
        self,
        pipes: Pipes,
        profile: Profile,
        recorder: Recorder,
        ask: Callable[[Approval], Awaitable[bool]],
        *,
        inherited: Mapping[str, str] = os.environ,
        clock: Clock | None = None,
        servers: Sequence[ToolServer] = (),
        state: Path | None = None,
        questions: Questions | None = None,
    ) -> None:
        self._questions = questions
        self.state = state  # The agent's own folder, if it has one of a sandbox's.
        self._connection = AgentConnection(pipes, profile, self._handle, servers)
        self._servers = servers
        self._recorder = recorder
        self._inherited = inherited
        self._clock = clock or SystemClock()
        self._controls = Controls(profile, self._connection.call)
        self._permissions = Permissions(Policy(profile), ask)
        self.meter = Meter()
        self.windows = Windows()
        self.steering = Steering(self._connection.call)
        self._turn = Turn()
        self.environment: Mapping[str, str] = {}
        # Updates before a prompt are only replayed history or set-up notices.
        self._recording = False
        self._announced: object = None
        self.model_answered = False
        self.changed = Signal()

    @property
    def profile(self) -> Profile:
        return self._connection.profile

    @property
    def id(self) -> str:
        return self._connection.id

    @property
    def takes_images(self) -> bool:
        return self._connection.takes_images

    @property
    def message_count(self) -> int:
        return self._connection.message_count

    @property
    def usage(self) -> Usage:
        return self.meter.usage

    @property
    def model(self) -> str:
        return self._controls.model

    @property
    def defaults(self) -> ModelSettings:
        return self.profile.defaults

    @property
    def servers_left_out(self) -> list[str]:
        return self._connection.servers_left_out

    @property
    def can_steer(self) -> bool:
        return self._connection.can_steer

    @property
    def own_model(self) -> str:
        return self._controls.own_model

    @own_model.setter
    def own_model(self, model: str) -> None:
        self._controls.own_model = model

    @property
    def answered_this_turn(self) -> bool:
        return self._turn.answered

    @property
    def turn_is_whole(self) -> bool:
        return not (self._turn.cancelled or self._turn.ended_early)

    @property
    def ended_early(self) -> bool:
        return self._turn.ended_early

    @property
    def plan(self) -> str:
        return self._turn.plan

    def limit_cost(self, remaining_usd: Callable[[], float]) -> None:
        """Have an agent that can do so stop by itself. Call this before `open`."""
        self._connection.remaining_usd = remaining_usd

    async def open(self, directory: str, environment: Mapping[str, str], earlier_id: str) -> None:
        """Resume an earlier conversation if the agent can load it, or else begin a new one."""
        self.environment = environment
        state = await self._connection.open(directory, environment, earlier_id)
        self._controls.profile = self.profile
        self._controls.take(state)
        if self.id != earlier_id:
            self.meter.begin_conversation()
            self.steering.forget_history()
        self._announce()

    async def begin_anew(self) -> None:
        """Begin another conversation in the same process."""
        self._recording = False
        self._controls.take(await self._connection.begin_anew())
        self.meter.begin_conversation()
        self.steering.forget_history()
        self._announce()

    async def configure(self, access: Access.ValueType, planning: bool, model: str) -> None:
        """Set the model and the mode, which an agent may forget with each conversation it opens."""
        self._recording = False
        self.profile.check(access, planning)
        await self._controls.set_model(model)
        level = level_of(access)
        mode = await self._controls.set_mode(level, planning=planning)
        self._permissions.policy = Policy(self.profile, level, planning, mode, self._servers)
        self._announce()

    async def set_effort(self, effort: str) -> None:
        await self._controls.set_effort(effort)

    async def prompt(self, text: str, images: Sequence[object] = ()) -> RunReport | None:
        """Run one turn. Return the run's final report, or None if the run can continue."""
        self._recording = True
        turn = self._turn = Turn()
        self._announce()
        try:
            stop_reason = await self._until_stop(text, images)
            for _ in range(_MOST_REMINDERS):  # Codex ends its turn at any denial.
                if stop_reason != "cancelled" or turn.cancelled or not turn.change_denied:
                    break
                turn.change_denied = False
                stop_reason = await self._until_stop(_ONLY_PLAN)
            return self._ending(stop_reason)
        except RequestError as error:
            ending = self.ending_for(error)
            if ending.state == RUN_STATE_LIMITED and not repeats_limit_error(
                turn.first_text, error
            ):
                turn.count_text_as_answer()
            # Some agents answer a cancel with an error. Usage limits and log-outs are still
            # reported.
            return self._ending("cancelled") if turn.cancelled and ending.failure_code else ending
        except BaseException:  # The agent is exiting, so no error response will follow.
            turn.count_text_as_answer()
            raise
        finally:
            self._withdraw_requests()
            self._announce()

    async def steer(self, text: str, images: Sequence[object] = ()) -> bool:
        """Add a message to the turn that is under way. Return whether the agent has queued it."""
        return await self.steering.send(_blocks(text, images))

    def ending_for(self, error: RequestError) -> RunReport:
        return self._classifier().classify_error(error)

    async def cancel(self) -> None:
        self._turn.cancelled = True
        await self._connection.cancel()
        self._withdraw_requests()

    async def close(self) -> None:
        await self._connection.close()

    def _withdraw_requests(self) -> None:
        self._permissions.withdraw()
        if self._questions:
            self._questions.withdraw()

    async def _until_stop(self, text: str, images: Sequence[object] = ()) -> str:
        async with in_background(self._notice_silent_limit, self._count_text_after_delay):
            answer = await self._connection.call("session/prompt", prompt=_blocks(text, images))
        self._controls.take(answer)
        response = parse(schema.PromptResponse, answer)
        if (written := self.meter.take_turn(answer, self.profile.like)) is not None:
            self._turn.answered |= written > 0
            self._turn.empty = not written
        return response.stop_reason

    def _ending(self, stop_reason: str) -> RunReport | None:
        planning = self._permissions.policy.planning
        return self._turn.ending(stop_reason, self._classifier(), planning=planning)

    async def _count_text_after_delay(self) -> None:
        await self._turn.spoke.wait()
        await sleep(self._clock, _TRUST_SECONDS)
        self._turn.count_text_as_answer()
        self._announce()

    async def _notice_silent_limit(self) -> None:
        if self.profile.like == opencode.NAME:
            log = Log(self.environment, self.id, self.state)
            self._turn.silent_error = await log.until_limit(self._clock, lambda: self.message_count)
            await self.cancel()

    def _classifier(self) -> FailureClassifier:
        zone = zone_named(name) if (name := self.environment.get("TZ")) else None
        reset = self._turn.announced_reset
        return FailureClassifier(self.profile, self._clock.now(), zone, self._inherited, reset)

    async def _handle(self, method: str, params: Any, is_notification: bool) -> Any:
        if method == "session/update":
            with contextlib.suppress(ValidationError):  # Ignore unknown kinds of update.
                self._take(parse(schema.SessionNotification, params), params["update"])
        elif method == "_claude/sdkMessage":
            self._take_claude_message(params)
        elif self._questions and is_question(method, params):
            return await self._questions.answer(self._turn, params)
        elif method == "session/request_permission":
            return await self._answer(parse(schema.RequestPermissionRequest, params), params)
        elif not is_notification:
            raise RequestError.method_not_found(method)
        return None

    def _take(self, notification: schema.SessionNotification, raw: object) -> None:
        if self._connection.is_replaced(notification.session_id):
            return
        self._controls.take(raw)
        self.steering.take(raw)
        if isinstance(notification.update, schema.UsageUpdate):
            self.meter.take_update(notification.update, is_live=self._recording)
            meta = notification.update.field_meta or {}
            self.windows.take_claude(meta.get("_claude/rateLimit"), self._clock.now())
        if self._recording:
            self._turn.take(raw)
            # An agent reports a call as failed when its request is cancelled, though nobody denied
            # it.
            call_id = getattr(notification.update, "tool_call_id", None)
            if not (self._turn.cancelled and call_id in self._turn.unanswered):
                self._recorder.take(notification.update)
        self._announce()

    def _take_claude_message(self, params: object) -> None:
        match params:
            case {"sessionId": str(id)} if self._connection.is_replaced(id):
                pass
            case {"message": {"type": "result", **result}}:
                self.meter.take_claude_result(result)
            case {"message": {"rate_limit_info": limit}}:
                self.windows.take_claude(limit, self._clock.now())
        self._announce()

    async def _answer(self, request: schema.RequestPermissionRequest, raw: Any) -> object:
        turn = self._turn
        self._recorder.take(request.tool_call)
        call = turn.take_call(raw["toolCall"])
        turn.answered |= self._recording
        self._announce()
        directory = resolved(Path(self._connection.directory), "")
        path = self.environment.get("PATH", "")
        asked = Request(call, directory, self.profile.title_is_command, path)
        outcome = await self._permissions.answer(turn, asked, request.options)
        # Close the call, since an open one would delay stall detection.
        if asked.id in turn.refused:
            turn.refused.discard(asked.id)
            self._recorder.take(schema.ToolCallUpdate(tool_call_id=asked.id, status="failed"))
        if turn.submitted_plan and not turn.cancelled:
            # Otherwise the agent takes the refusal as a request for a better plan.
            await self.cancel()
        return {"outcome": outcome}

    def _announce(self) -> None:
        self.model_answered |= self._turn.answered
        state = (self._turn.answered, self.model, self.usage.SerializeToString())
        if state != self._announced:
            self._announced = state
            self.changed.fire()


def _blocks(text: str, images: Sequence[object]) -> list[object]:
    return [{"type": "text", "text": text}, *images]
