"""Opens a run's conversation, prepares each turn's text, and replaces an oversized conversation."""

from shiftboss.chat.v1 import item_pb2
from shiftboss.chat.v1.item_pb2 import Item, Text
from shiftboss.scheduler.v1 import approval_pb2
from shiftboss.scheduler.v1.pause_pb2 import ACTOR_SCHEDULER
from shiftboss_common.contracts.origins import origin_of
from shiftboss_common.contracts.task_states import is_reviewer
from shiftboss_common.errors import FailedPrecondition
from shiftboss_runner.agents import model_roles, resuming, taking_on
from shiftboss_runner.agents.asking import Asker
from shiftboss_runner.agents.attached_files import AttachedFiles, Block
from shiftboss_runner.agents.recorder import Recorder
from shiftboss_runner.agents.resuming import Opening
from shiftboss_runner.agents.session import Session
from shiftboss_runner.keeper.contract import Job
from shiftboss_runner.runs.run import Run

OPEN_SECONDS = 180


class Dialogue:
    def __init__(
        self, run: Run, job: Job, session: Session, recorder: Recorder, asker: Asker
    ) -> None:
        self._run = run
        self._job = job
        self._session = session
        self._recorder = recorder
        self._asker = asker
        self._handover = run.spool.assignment.handover
        self._files = AttachedFiles(run, recorder)
        self._follow_ups = list(self._handover.later_messages)
        self._loaded_tokens = 0  # The context's size, until the agent reports it.
        self._resolving = False
        self.planning = run.task.plan_only and not self._handover.plan_approved

    async def open(self) -> Opening:
        """Load the agent's conversation or begin one, and return the opening of the first turn."""
        run, task, session = self._run, self._run.task, self._session
        opening = resuming.of_run(run.spool.assignment)
        earlier_id = task.agent_conversation_id or task.continuation.agent_conversation_id
        tokens = task.usage.context_tokens
        # The plan is in the conversation, and a new one would not know what was approved.
        plan_is_new = self._handover.answer.approval.kind == approval_pb2.APPROVAL_KIND_PLAN
        outgrown = self._handover.context_full or (self._is_over(tokens) and not plan_is_new)
        former = self._handover.history_machine
        is_here = former == run.context.settings.name
        if earlier_id and former and (run.context.in_pod or not is_here):
            earlier_id = ""
            opening = resuming.moved(opening, run.spool.assignment, same_pool=is_here)
        elif task.agent_conversation_id and outgrown:
            earlier_id = ""
            opening = (
                resuming.from_the_digest(opening, task.prompt, resuming.growth(tokens))
                if task.orchestrator
                else resuming.afresh(opening, task.prompt, tokens, task.last_message)
            )
        elif task.agent_conversation_id:
            session.meter.continue_from(self._handover)
        elif self._handover.former.agent:
            opening = taking_on.from_former_agent(opening, run.spool.assignment)
        async with self._asker.timeout(OPEN_SECONDS):
            await session.open(self._job["directory"], self._job["environment"], earlier_id)
            if session.id == task.agent_conversation_id:
                session.own_model = self._handover.own_model
            await self._configure()
        for name in session.servers_left_out:
            run.note(f"The MCP server {name} is left out, since {task.agent} takes no url.")
        if session.id == earlier_id:
            self._loaded_tokens = tokens
            planner = model_roles.choose(task, session.defaults, "plan").model
            if plan_is_new and planner != self._choice().model:
                opening = resuming.with_plan(opening, self._handover.answer.approval.detail)
        elif earlier_id and task.orchestrator:
            opening = resuming.from_the_digest(opening, task.prompt, "could not be loaded")
        elif earlier_id:
            opening = resuming.without_history(opening, run.spool.assignment)
        briefing = run.spool.assignment.briefing
        return resuming.briefed(opening, briefing) if task.orchestrator else opening

    async def make_room(self, opening: Opening) -> Opening:
        """Begin a new conversation if the context is too large, and adapt the opening to it."""
        tokens = self._session.usage.context_tokens or self._loaded_tokens
        # An orchestrator's briefing is current only at the start of its run.
        if self._run.task.orchestrator or not self._is_over(tokens):
            return opening
        async with self._asker.timeout(OPEN_SECONDS):
            await self._session.begin_anew()
            await self._configure()
        self._loaded_tokens = 0
        return resuming.afresh(opening, self._run.task.prompt, tokens, self._recorder.last_message)

    async def choose_model(self, *, resolving: bool) -> None:
        """Change the model, if the next turn's role has another."""
        before, self._resolving = self._choice(), resolving
        if self._choice() != before:
            async with self._asker.timeout(OPEN_SECONDS):
                await self._configure()

    async def record(self, opening: Opening) -> tuple[str, list[Block]]:
        """Record the opening, except for the task's prompt. Return the agent's text and images."""
        if opening.message and self._session.steering.in_history(opening.message):
            opening = resuming.without_message(opening, opening.message)
        await self._files.fetch(opening)
        if opening.brief:
            await self._files.record(None)
        self._follow_ups += self._asker.take_outcomes()
        opening = taking_on.with_follow_ups(opening, self._follow_ups)
        if opening.message and opening.message.actor != ACTOR_SCHEDULER:
            self._follow_ups.append(opening.message.text)
        if self.planning:
            opening = resuming.for_planning(opening)
        opening = resuming.with_desktop(opening, self._run.spool.assignment.desktop)
        if opening.note:
            self._recorder.add(Item(note=Text(text=opening.note)))
        if system_text := opening.system_text:
            self._recorder.add(Item(user=Text(text=system_text), origin=item_pb2.ORIGIN_SYSTEM))
        if message := opening.message:
            origin = origin_of(message.actor)
            # The fixed id prevents a duplicate item if a later run delivers the message again.
            id = f"message-{message.id}"
            self._recorder.add(Item(id=id, user=Text(text=message.text), origin=origin))
            await self._files.record(message)
        listed, images = await self._files.present(opening, takes_images=self._session.takes_images)
        return "\n\n".join(filter(None, (opening.text, listed))), images

    def _is_over(self, context_tokens: int) -> bool:
        return not self.planning and 0 < self._run.order.fresh_start_tokens < context_tokens

    async def _configure(self) -> None:
        choice = self._choice()
        await self._session.configure(self._run.task.access, self.planning, choice.model)
        if choice.effort:
            try:
                await self._session.set_effort(choice.effort)
            except FailedPrecondition:
                if choice.needs_effort:
                    raise
                self._run.note(f'{choice.model} has no effort "{choice.effort}" to set.')

    def _choice(self) -> model_roles.Choice:
        task = self._run.task
        role: model_roles.Role = "conflict" if self._resolving else "work"
        role = "review" if is_reviewer(task) else "plan" if self.planning else role
        return model_roles.choose(task, self._session.defaults, role)
