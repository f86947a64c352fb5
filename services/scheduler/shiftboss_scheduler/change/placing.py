"""Places a task on its machine: creates the run, and sends the assignment to the runner."""

import secrets
from dataclasses import replace

from shiftboss.internal.runner.v1 import runner_pb2
from shiftboss.internal.runner.v1.runner_pb2 import Assignment, ConnectResponse, RunReport
from shiftboss.scheduler.v1 import pause_pb2, scheduler_pb2, task_pb2
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss.scheduler.v1.work_pb2 import CHECKOUT_IN_PLACE
from shiftboss_common.times import to_micros, to_timestamp
from shiftboss_scheduler.change import (
    attached_files,
    depots,
    handing_over,
    lifecycle,
    repo_sync,
    saving,
    work,
)
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.decide.model import SHELL, Shape, Start
from shiftboss_scheduler.fleet.registry import own_name
from shiftboss_scheduler.store import claims, handovers, machines, messages, runs, tasks
from shiftboss_scheduler.store.runs import Run


def place(tx: Transaction, start: Start) -> None:
    task = tasks.get(tx.db, start.waiter.task_id)
    if start.shape.frozen_on:
        thaw(tx, task, start.note)
        return
    if not task.agent_conversation_id:  # A resumed agent's peak is that of all its runs.
        task.ClearField("peak_memory_bytes")
    task.run_count += 1
    run = Run(
        # The random part keeps a spool left by another database from being mistaken for this run's.
        f"{task.id}-{task.run_count}-{secrets.token_hex(3)}",
        start.waiter.task_id,
        start.machine,
        tx.machines[start.machine].boot_id,
        is_shell=task.agent == SHELL,
        shape=start.shape.key,
        queue_time=to_micros(start.waiter.queue_time),
        start_time=to_micros(tx.now),
    )
    note = "Resumed." if task.run_count > 1 and task.HasField("pause") else ""
    if not run.is_shell:
        note = _take_agent(tx, task, start) or note
        run.handed_message = _opening_message(tx, task)
        run.heard = RunReport(agent_conversation_id=task.agent_conversation_id).SerializeToString()
    lifecycle.close_pause(tx, task, pause_pb2.PAUSE_OUTCOME_RESUMED)
    lifecycle.forget_last_end(task)
    task.ClearField("check_result")
    task.state = task_pb2.TASK_STATE_STARTING
    if task.machine != start.machine:
        repo_sync.release(tx, task)
    _note_copy(tx, task, start.machine)
    task.machine = start.machine
    task.placement_note = start.note
    task.start_time.CopyFrom(to_timestamp(tx.now))
    runs.save(tx.db, run)
    saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_PLACED, note)
    assign(tx, run, task)


def assign(tx: Transaction, run: Run, task: Task) -> None:
    assignment = Assignment(
        run=run.id,
        task=depots.as_given_to(tx, task, run.machine),
        boot_id=run.boot_id,
        depot=depots.depot_for(tx, task, run.machine),
        allowances=work.allowances_for(tx, task),
    )
    if not run.is_shell:
        assignment.order.CopyFrom(tx.order_for(run))
        assignment.handover.CopyFrom(handing_over.for_runner(tx, task))
        attached_files.add_to_handover(tx, task, assignment.handover)
        if task.agent_conversation_id and not assignment.handover.history_machine:
            assignment.handover.history_machine = own_name(tx.machines)
    if task.orchestrator and tx.briefer:
        assignment.briefing.CopyFrom(tx.briefer(tx, task))
    if task.checkout != CHECKOUT_IN_PLACE:
        assignment.repository = work.repository_of(tx, task)
        assignment.predecessors.extend(work.predecessors(tx, task))
    if claim := claims.get(tx.db, task.id) if task.desktop else None:
        assignment.desktop.CopyFrom(claim.desktop)
    tx.tell(run.machine, ConnectResponse(assignments=[assignment]))


def thaw(tx: Transaction, task: Task, note: str) -> None:
    run = runs.of_task(tx.db, task.id)
    assert run is not None
    run.frozen = run.for_memory = False
    run.shape = replace(Shape.from_key(run.shape), priority=task.priority).key
    tx.set_desired_state(run, runner_pb2.DESIRED_STATE_UNSPECIFIED)
    lifecycle.close_pause(tx, task, pause_pb2.PAUSE_OUTCOME_RESUMED)
    task.state = task_pb2.TASK_STATE_RUNNING
    saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_PLACED, note)


def _note_copy(tx: Transaction, task: Task, name: str) -> None:
    if name == tx.home_of(task) or task.project in tx.machines[name].machine.copied_projects:
        return
    if machine := machines.find(tx.db, name):
        machine.copied_projects.append(task.project)
        tx.save_machine(machine)


def _take_agent(tx: Transaction, task: Task, start: Start) -> str:
    """Set the task's agent and account. Return a note if a fallback agent was chosen."""
    first, chosen = task.agent, start.shape.agent
    if chosen != first and task.agent_conversation_id:
        handing_over.at_limit(tx, task)
    task.fallback_agents[:] = [name for name in (first, *task.fallback_agents) if name != chosen]
    task.agent = chosen
    task.account = tx.machines[start.machine].machine.accounts.get(chosen, chosen)
    return "" if chosen == first else f"{chosen} takes the task, since {first} is not free."


def _opening_message(tx: Transaction, task: Task) -> int:
    """Return the id of the message that opens the run, or 0 if a turn must be finished first."""
    if not task.queued_message_count:
        return 0
    handover = handovers.get(tx.db, task.id)
    if not (task.agent_conversation_id or task.orchestrator or handover.former.agent):
        return 0
    message = messages.get(tx.db, messages.queue_of(tx.db, task.id)[0].id)
    # A message that someone sent during their pause is meant to be read as the task resumes.
    held = task.pause.actor in (pause_pb2.ACTOR_PERSON, pause_pb2.ACTOR_ORCHESTRATOR) and (
        message.create_time.ToMicroseconds() >= task.pause.create_time.ToMicroseconds()
    )
    turn_open = handover.mid_turn or handover.HasField("answer")
    return int(message.id) if message.now or held or not turn_open else 0
