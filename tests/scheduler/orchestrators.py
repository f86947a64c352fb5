"""Helpers for tests of orchestrators."""

from shiftboss.scheduler.v1 import orchestrator_pb2 as pb
from shiftboss.scheduler.v1.pause_pb2 import ACTOR_SCHEDULER
from shiftboss_common.text.plain import enum_word


class Chief:
    """Plays the orchestrator's runs."""

    def __init__(self, rig, workspace="default"):
        self.rig, self.workspace, self.runs = rig, workspace, 0

    async def start(self, message="", request_id="", **settings):
        request = pb.StartOrchestratorRequest(
            id=self.workspace,
            orchestrator={"agent": "codex", "directory": "/a", **settings},
            message=message,
            request_id=request_id,
        )
        started = await self.rig.spaces.StartOrchestrator(request)
        self.id = started.task
        return started

    async def idle(self, **settings):
        await self.start(**settings)
        await self.turn()

    async def begin_turn(self):
        self.runs += 1
        self.assignment = await self.rig.runner.assigned(self.id, self.runs)
        return self.assignment

    async def end_turn(self, state="SUCCEEDED", **report):
        taken = {"taken_message": self.assignment.order.message.id, "agent_conversation_id": "talk"}
        await self.rig.runner.end(self.id, state, **taken | report)

    async def turn(self):
        await self.begin_turn()
        await self.end_turn()
        return self.assignment

    async def news(self):
        message = (await self.turn()).order.message
        assert message.actor == ACTOR_SCHEDULER
        return without_marks(message.text).splitlines()[2:]

    async def get(self):
        return await self.rig.spaces.GetOrchestrator(pb.GetOrchestratorRequest(id=self.workspace))

    async def state(self):
        return enum_word(pb.OrchestratorState, (await self.get()).state)

    async def set(self, **settings):
        request = pb.UpdateOrchestratorRequest(
            orchestrator={"workspace": self.workspace, **settings}, update_mask={"paths": settings}
        )
        return await self.rig.spaces.UpdateOrchestrator(request)

    async def stop(self):
        return await self.rig.spaces.StopOrchestrator(pb.StopOrchestratorRequest(id=self.workspace))

    async def digest(self):
        return (await self.rig.spaces.GetDigest(pb.GetDigestRequest(id=self.workspace))).text


def without_marks(text):
    return text.replace("<data>", "").replace("</data>", "")
