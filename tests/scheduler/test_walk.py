"""Seeded walks of verbs, reports and crashes, with the queue's promises checked at every step.

Messages to and from the machine are delivered late, so that verbs and reports cross on the way.
"""

import contextlib
import random
from collections import deque

import pytest
from google.protobuf.json_format import MessageToDict

from shiftboss.internal.runner.v1 import runner_pb2 as wire
from shiftboss.internal.runner.v1.runner_pb2 import Hello, RunReport
from shiftboss.load.v1 import load_pb2
from shiftboss.scheduler.v1 import approval_pb2, pause_pb2, task_pb2
from shiftboss.scheduler.v1 import scheduler_pb2 as pb
from shiftboss.scheduler.v1.machines_pb2 import Machine
from shiftboss.scheduler.v1.scheduler_pb2 import ListTasksRequest, PauseTaskRequest
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss.scheduler.v1.workspaces_pb2 import Workspace
from shiftboss_common.contracts.task_states import ENDED
from shiftboss_common.db.storage import open_database
from shiftboss_common.errors import FailedPrecondition, InvalidArgument, PermissionDenied
from shiftboss_common.text.units import GIB
from shiftboss_common.times import to_timestamp
from shiftboss_scheduler.change import admission, approvals, editing, follow_ups, projects, reports
from shiftboss_scheduler.decide.model import Policy, Shape
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.fleet.registry import Fleet
from shiftboss_scheduler.operations import controls, queries
from shiftboss_scheduler.service import MIGRATIONS
from shiftboss_scheduler.store import messages, pauses, runs
from shiftboss_scheduler.validate import task_fields
from shiftboss_scheduler.validate.preflight import ValidatedTask

SLOTS, NARROW_SLOTS, STEPS = 2, 1, 250
MACHINE = Machine(name="laptop", own=True, max_running=SLOTS, sandbox_enabled=True)
LIVE = (wire.RUN_STATE_RUNNING, wire.RUN_STATE_FROZEN)
ACTIVE = (task_pb2.TASK_STATE_STARTING, task_pb2.TASK_STATE_RUNNING)


class Walk:
    def __init__(self, database, clock, seed):
        self.dice, self.clock, self.fleet = random.Random(seed), clock, Fleet([MACHINE], clock)
        self.dispatcher = Dispatcher(database, self.fleet, clock, Policy())
        self.connection_scope = contextlib.ExitStack()
        self.tasks, self.succeeded = [], set()
        # The machine's side.
        self.boots, self.begun, self.said = 0, set(), deque()
        self.held, self.orders, self.shells = {}, {}, set()
        self.asked, self.sent, self.taken = {}, 0, set()
        self.dropped = set()

    async def connect(self):
        self.connection_scope.close()
        self.connection = self.connection_scope.enter_context(
            self.fleet.register_connection("laptop")
        )
        hello = Hello(machine=MACHINE, boot_id=str(self.boots), runs=self.held)
        await self.dispatcher.change(lambda tx: reports.handle_hello(tx, hello))
        self.fleet.admit("laptop", hello.boot_id, self.connection)
        self.said.clear()
        for run, state in self.held.items():
            self.say(run, state)
        await self.dispatcher.change(lambda _tx: None)

    async def reboot(self):
        self.boots += 1
        self.held.clear()
        await self.connect()

    def say(self, run, state, **more):
        self.held[run], order = state, self.orders[run]
        report = RunReport(run=run, state=state, order_number=order.number, **more)
        if run not in self.shells:
            report.agent_conversation_id, report.taken_message = "talk", order.message.id
            self.taken |= {order.message.id} - {""}
            if run in self.asked and self.asked[run].id != order.answer.approval.id:
                report.approval.CopyFrom(self.asked[run])
        self.said.append(report)

    async def act_as_agent(self):
        live = [run for run, state in self.held.items() if state in LIVE and run not in self.shells]
        if not live:
            return
        run, act = self.dice.choice(live), self.dice.randrange(8)
        if act < 3:
            self.asked[run] = approval_pb2.Approval(id=str(self.dice.random()), title="May I?")
            self.say(run, wire.RUN_STATE_RUNNING)
        elif act == 3:
            self.say(run, wire.RUN_STATE_RUNNING, between_turns=True, model_answered=True)
        elif act == 4:
            self.say(run, wire.RUN_STATE_FAILED, failure_code=task_pb2.FAILURE_CODE_CRASHED)
        else:
            ends = (wire.RUN_STATE_SUSPENDED, wire.RUN_STATE_LIMITED, wire.RUN_STATE_LOGGED_OUT)
            self.say(run, ends[act - 5])

    async def send(self):
        def send(tx, id):
            request = pb.SendMessageRequest(id=id, text="more", now=self.dice.random() < 0.3)
            follow_ups.send(tx, request, pause_pb2.ACTOR_PERSON)
            self.sent += 1

        await self.apply(send)

    def approve(self, tx, id):
        approval_id = self.tasks[int(id) - 1].pending_approval.id
        approvals.approve(tx, pb.ApproveTaskRequest(id=id, approval_id=approval_id))

    async def answer(self):
        await self.apply(self.approve, [task_pb2.TASK_STATE_NEEDS_INPUT])

    async def obey(self):
        while not self.connection.outbox.empty():
            message = self.connection.outbox.get_nowait()
            for new in (a for a in message.assignments if a.run not in self.held):
                assert new.run not in self.begun, "a run began twice"
                self.begun.add(new.run)
                self.shells |= {new.run} if new.task.agent == "shell" else set()
                self.orders[new.run] = new.order
                self.say(new.run, wire.RUN_STATE_RUNNING)
            for order in (o for o in message.orders if self.held.get(o.run) in LIVE):
                self.orders[order.run] = order
                self.say(order.run, self.state_for(order))
            for run in message.recorded_runs:
                self.held.pop(run, None)

    def state_for(self, order):
        if order.desired_state == wire.DESIRED_STATE_STOP:
            return wire.RUN_STATE_STOPPED
        if order.desired_state and order.run in self.shells:
            return wire.RUN_STATE_FROZEN
        hurried = order.desired_state > wire.DESIRED_STATE_PAUSE_AFTER_TURN
        return wire.RUN_STATE_SUSPENDED if hurried else wire.RUN_STATE_RUNNING

    async def hear(self):
        heard, self.said = self.said, deque()
        await self.dispatcher.change(
            lambda tx: [reports.handle_report(tx, "laptop", r) for r in heard]
        )

    async def finish(self):
        if live := [run for run, state in self.held.items() if state in LIVE]:
            end = self.dice.choice([wire.RUN_STATE_SUCCEEDED, wire.RUN_STATE_FAILED])
            self.say(self.dice.choice(live), end)

    async def sample(self, *, calm=False):
        red = not calm and self.dice.random() < 0.2
        level = load_pb2.LEVEL_RED if red else load_pb2.LEVEL_GREEN
        self.clock.advance(1)
        reading = load_pb2.Reading(
            machine="laptop",
            create_time=to_timestamp(self.clock.now()),
            memory_level=level,
            gate={"state": load_pb2.GATE_STATE_RED if red else load_pb2.GATE_STATE_OPEN},
            memory_total_bytes=16 * GIB,
            memory_available_bytes=GIB // 2 if red else 12 * GIB,
            tasks=[
                {"task": run.partition("-")[0], "memory_growth_bytes": GIB} for run in self.held
            ],
        )
        self.fleet.note_readings([reading])
        await self.dispatcher.change(lambda _tx: None)

    async def wait(self, seconds=None):
        self.clock.advance(seconds or self.dice.choice([5, 70, 700]))
        await self.dispatcher.change(lambda _tx: None)

    def draft(self):
        choice = self.dice.choice
        task = Task(
            prompt="true",
            directory="/a",
            agent=choice(["shell", "codex"]),
            priority=choice(task_pb2.Priority.values()),
            workspace=choice(["", "", "narrow"]),
            max_retries=choice([0, 0, 2]),
            memory_bytes=choice([0, GIB, 6 * GIB]),
            heavy=self.dice.random() < 0.1,
            after_any=self.dice.random() < 0.1,
            after=[choice(self.tasks).id] if self.tasks and self.dice.random() < 0.2 else [],
        )
        return ValidatedTask(task_fields.validated_copy(task), None)

    async def create(self):
        entries = [admission.Entry(self.draft())]
        await self.dispatcher.change(lambda tx: admission.create(tx, entries, None))
        self.tasks.append(entries[0].validated.task)

    async def apply(self, change, likely=ACTIVE):
        apt = [task for task in self.tasks if task.state in likely] or self.tasks
        id = self.dice.choice(self.dice.choice([apt, apt, self.tasks])).id
        with contextlib.suppress(FailedPrecondition, InvalidArgument, PermissionDenied):
            await self.dispatcher.change(lambda tx: change(tx, id))

    async def pause(self):
        terms = self.dice.choice([{}, {"duration": {"seconds": 60}}])
        request = PauseTaskRequest(now=self.dice.random() < 0.5, **terms)
        actor = self.dice.choice([pause_pb2.ACTOR_PERSON, pause_pb2.ACTOR_ORCHESTRATOR])
        await self.apply(controls.pause(request, actor).apply)

    async def resume(self):
        await self.apply(
            controls.resume(pause_pb2.ACTOR_PERSON).apply, [task_pb2.TASK_STATE_PAUSED]
        )

    async def cancel(self):
        def cancel(tx, id):
            waiting = {str(message.id) for message in messages.queue_of(tx.db, id)}
            controls.cancel(pause_pb2.ACTOR_PERSON).apply(tx, id)
            self.dropped |= waiting

        await self.apply(cancel)

    async def retry(self):
        await self.apply(lambda tx, id: controls.retry({id: None}).apply(tx, id), ENDED)

    async def edit(self):
        draft = self.draft()
        name = self.dice.choice(["priority", "after", "after_any", "workspace", "memory_bytes"])
        await self.apply(
            lambda tx, id: editing.apply(tx, id, editing.Edit(draft, {name})), likely=()
        )

    def check(self, tx):
        found = queries.page_of_tasks(tx, ListTasksRequest(page_size=1000)).tasks
        assert len(found) == len(self.tasks), "a task was lost"
        self.tasks = list(found)
        self.succeeded |= {t.id for t in found if t.state == task_pb2.TASK_STATE_SUCCEEDED}
        waiting = {str(m.id) for task in found for m in messages.queue_of(tx.db, task.id)}
        assert len(waiting | self.taken | self.dropped) == self.sent, "a message was lost"
        assert not waiting & self.dropped, "a message outlived a cancel"
        open_runs = {str(run.task_id): run for run in runs.all_runs(tx.db)}
        spaces = [Shape.from_key(r.shape).workspace for r in open_runs.values() if not r.frozen]
        assert len(spaces) <= SLOTS and spaces.count("narrow") <= NARROW_SLOTS
        for task in found:
            run = open_runs.get(task.id)
            asks = task.state == task_pb2.TASK_STATE_NEEDS_INPUT
            assert asks or (task.state in ACTIVE) == bool(run and not run.frozen), task
            if task.state != task_pb2.TASK_STATE_PAUSED:
                assert asks == task.HasField("pending_approval"), task
            assert task.queued_message_count == len(messages.queue_of(tx.db, task.id))
            if task.state in ENDED:
                assert task.HasField("cancel_time") == (task.state == task_pb2.TASK_STATE_CANCELLED)
                assert not (run or task.wait_code or task.HasField("pause")), task
            elif task.HasField("cancel_time"):
                assert run.desired_state == wire.DESIRED_STATE_STOP, task
            elif task.state in ACTIVE:
                assert bool(run.desired_state) == task.HasField("pause"), task
                assert set(task.after) <= self.succeeded, task
            else:
                assert task.wait_code and task.wait_reason != "its turn has just come", task
                paused = task.pause.state == pause_pb2.PAUSE_STATE_PAUSED
                assert paused == (task.state == task_pb2.TASK_STATE_PAUSED), task

    def check_pause_records(self, tx):
        for task in self.tasks:
            MessageToDict(task)
            for pause in pauses.page(tx.db, task.id, past=0, size=STEPS):
                assert pause.state == pause_pb2.PAUSE_STATE_ENDED or pause == task.pause

    async def drain(self):
        """Lift every pause, and let all runs succeed until nothing more starts."""
        resume = controls.resume(pause_pb2.ACTOR_PERSON).apply
        unfinished = [
            t.id for t in self.tasks if t.state not in ENDED and not t.cancel_time.seconds
        ]
        await self.dispatcher.change(lambda tx: [resume(tx, id) for id in unfinished])
        await self.sample(calm=True)
        while True:
            await self.wait(3600)
            await self.dispatcher.read(self.check)
            for task in (task for task in self.tasks if task.HasField("pending_approval")):
                await self.dispatcher.change(lambda tx, id=task.id: self.approve(tx, id))
            await self.obey()
            if not (self.held or self.said):
                break
            for run, state in list(self.held.items()):
                if state == wire.RUN_STATE_RUNNING:
                    self.say(run, wire.RUN_STATE_SUCCEEDED)
            await self.hear()
        await self.dispatcher.read(self.check)


@pytest.mark.parametrize("seed", range(6))
async def test_no_task_is_lost_stuck_run_twice_or_started_past_a_limit(tmp_path, clock, seed):
    async with open_database(tmp_path / "scheduler.db", MIGRATIONS, ["synchronous = OFF"]) as db:
        walk = Walk(db, clock, seed)
        narrow = Workspace(id="narrow", max_running=NARROW_SLOTS)
        await walk.dispatcher.change(lambda tx: projects.create_workspace(tx, narrow))
        for step in (walk.connect, walk.sample, walk.create):
            await step()
        weights = {
            **dict.fromkeys([walk.obey, walk.hear], 20),
            **dict.fromkeys([walk.create, walk.pause, walk.resume, walk.sample], 10),
            **dict.fromkeys([walk.finish, walk.wait, walk.cancel, walk.retry, walk.edit], 5),
            **dict.fromkeys([walk.act_as_agent, walk.send, walk.answer], 8),
            walk.connect: 2,
            walk.reboot: 1,
        }
        for step in walk.dice.choices(list(weights), list(weights.values()), k=STEPS):
            await step()
            await walk.dispatcher.read(walk.check)
        await walk.dispatcher.read(walk.check_pause_records)
        await walk.drain()
    may_stay = (
        task_pb2.WAIT_CODE_DEPENDENCY,
        task_pb2.WAIT_CODE_DEPENDENCY_FAILED,
        task_pb2.WAIT_CODE_AFTER_ANY,
    )
    assert [t for t in walk.tasks if t.state not in ENDED and t.wait_code not in may_stay] == []
