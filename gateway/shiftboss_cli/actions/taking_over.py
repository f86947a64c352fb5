"""Implements `attach`: pauses a task, opens its agent's own interface, and stores what was said."""

import contextlib
import os
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager

import grpc

from shiftboss.chat.v1.chat_pb2 import Conversation, GetConversationRequest
from shiftboss.internal.runner.v1.runner_pb2 import Assignment
from shiftboss.scheduler.v1.task_pb2 import TASK_STATE_PAUSED, Task
from shiftboss_chat.histories.attach_sessions import AttachSession
from shiftboss_cli import USER_ENVIRONMENT
from shiftboss_cli.actions import attach_sandboxes, attach_sessions
from shiftboss_cli.actions.attach_sandboxes import Launch
from shiftboss_cli.actions.attachment import Attachment, with_working_directory
from shiftboss_cli.actions.foreground import Foreground, safe_remark
from shiftboss_cli.daemon.serve.config import Config, load_config
from shiftboss_cli.render.tasks import describe_status
from shiftboss_client import Client
from shiftboss_client.outages import RETRY_SECONDS
from shiftboss_common.contracts.sandboxing import is_sandboxed
from shiftboss_common.contracts.task_states import ENDED
from shiftboss_common.errors import FailedPrecondition, Unavailable
from shiftboss_runner.host import environment
from shiftboss_runner.host.profiles import SHELL, Agents
from shiftboss_runner.host.terminals import terminal_command
from shiftboss_runner.keeper.contract import RUN_VARIABLE

_NOTE_TIMEOUT_SECONDS = 5


def take_over(
    client: Client, task: Task, *, after_turn: bool, keep_paused: bool, no_sandbox: bool = False
) -> Task:
    """Run the attach session, and return the task's state after the user has quit the agent."""
    config = load_config(client.home)
    _check_is_here(client, config, task)
    task = with_working_directory(client, task)
    sandboxed = not no_sandbox and is_sandboxed(task, enabled=config.sandbox.enabled)
    # Validate first, so that a refusal does not leave the task paused.
    _launch_for(client, config, task, {}, sandboxed)
    attach_sessions.deliver_abandoned(client)
    attachment = Attachment(client, task, after_turn=after_turn)
    with Foreground() as foreground, attachment.held(keep_paused=keep_paused):
        attachment.await_stop()
        if os.path.lexists(attachment.task.worktree):
            environment.prepare(_assignment(attachment.task, attachment.env), USER_ENVIRONMENT)
        # Build the command again: the task may have begun a new conversation while stopping.
        launch = _launch_for(client, config, attachment.task, attachment.env, sandboxed)
        place: AbstractContextManager[Launch] = contextlib.nullcontext(launch)
        if sandboxed:
            with_env = _assignment(attachment.task, attachment.env).task
            folder = client.home.folder(attach_sessions.FOLDER)
            place = attach_sandboxes.confined(client, config, with_env, launch, folder)
        status = _run_session(client, attachment, launch, place, foreground)
    task = attachment.task
    state = "stays as it ended" if task.state in ENDED else "goes on"
    safe_remark(
        f"Task {task.id} {describe_status(task) if task.state == TASK_STATE_PAUSED else state}."
    )
    if status:
        how = f"exited with status {status}" if status > 0 else f"was ended by signal {-status}"
        raise FailedPrecondition(f"{task.agent} {how}; see what it printed above.")
    return task


def _check_is_here(client: Client, config: Config, task: Task) -> None:
    if task.agent == SHELL:
        raise FailedPrecondition(
            f"Task {task.id} is a command, with no agent to talk to;"
            f" `shiftboss logs -f {task.id}` follows it."
        )
    if not task.agent_conversation_id:
        raise FailedPrecondition(
            f"Task {task.id} has no conversation to take over yet; wait until it has started."
        )
    if task.machine != config.machine.name or (client.remote and not client.membership):
        raise FailedPrecondition(
            f"Task {task.id} ran on {task.machine}, where its agent keeps the conversation;"
            f" run `shiftboss attach {task.id}` there."
        )


def _launch_for(
    client: Client, config: Config, task: Task, env: Mapping[str, str], sandboxed: bool
) -> Launch:
    _check_is_here(client, config, task)
    agents = Agents(client.home, config.agents)
    profile = agents.profiles.get(task.agent)
    assignment = _assignment(task, env)
    variables = environment.variables(assignment, USER_ENVIRONMENT, profile)
    del variables[RUN_VARIABLE]  # A keeper kills the processes that have this variable.
    # The agent's program may be installed in the checkout, which the worktree's PATH leaves out.
    path = environment.search_path(assignment.task, USER_ENVIRONMENT)
    either = {"PATH": os.pathsep.join([path, variables["PATH"]])} if task.worktree else {}
    # This runs the program for its help, so not with paths that lead to a sandboxed task's files.
    outside = {**USER_ENVIRONMENT, "PATH": path} if sandboxed else variables | either
    command = terminal_command(agents, task, outside)
    command = environment.with_interpreter(command, variables["PATH"], path)
    return Launch(command, environment.working_directory(task.directory), variables)


def _assignment(task: Task, env: Mapping[str, str]) -> Assignment:
    assignment = Assignment(task=task)
    assignment.task.env.update(env)
    return assignment


def _run_session(
    client: Client,
    attachment: Attachment,
    launch: Launch,
    place: AbstractContextManager[Launch],
    foreground: Foreground,
) -> int:
    task = attachment.task
    conversation = Conversation(
        id=task.conversation_id, task=task.id, agent_conversation_id=task.agent_conversation_id
    )
    folder = client.home.folder(attach_sessions.FOLDER)
    session = AttachSession.begin(folder, conversation, launch.environment, attachment.secrets)
    attachment.on_renewal = session.keep_alive
    with contextlib.closing(session):
        try:
            safe_remark(
                f"Opening {task.agent} in {launch.directory}; quit it to give the task back."
            )
            with place as placed:
                return foreground.run(placed.command, placed.directory, placed.environment)
        finally:
            session.keep_alive()
            _await_first_note(client, task)
            attach_sessions.deliver(client, session)


def _await_first_note(client: Client, task: Task) -> None:
    """Wait briefly for chat, which can lag behind the scheduler, to record the attachment."""
    begun = task.attachment.create_time.ToMicroseconds()
    request = GetConversationRequest(id=task.conversation_id)
    deadline = time.monotonic() + _NOTE_TIMEOUT_SECONDS
    with contextlib.suppress(grpc.RpcError, Unavailable):
        while (left := deadline - time.monotonic()) > 0:
            stored = client.chat.GetConversation(request, timeout=left)
            if stored.update_time.ToMicroseconds() >= begun:
                return
            time.sleep(RETRY_SECONDS)
