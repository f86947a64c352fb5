"""Checks a task on its machine before it is queued. If that is disconnected, errors show later."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, replace

from shiftboss.internal.runner.v1.runner_pb2 import Findings, Inspection
from shiftboss.scheduler.v1.task_pb2 import ACCESS_ASK, Task
from shiftboss.scheduler.v1.work_pb2 import CHECKOUT_IN_PLACE, CHECKOUT_WORKTREE
from shiftboss.scheduler.v1.workspaces_pb2 import OpenProjectRequest
from shiftboss_common.contracts import sandboxing
from shiftboss_common.errors import FailedPrecondition, InvalidArgument, NotFound
from shiftboss_scheduler.decide.model import SHELL
from shiftboss_scheduler.fleet.registry import Fleet, MachineEntry, machine_named, own_name
from shiftboss_scheduler.validate import accounts, task_fields

_AGENT_MISSING = ("AGENT_NOT_INSTALLED", "AGENT_UNKNOWN")


@dataclass(frozen=True)
class ValidatedTask:
    task: Task
    findings: Findings | None  # None if the runner was not connected.
    # For a command whose checkout depends on its `after`: what comes of giving it a worktree.
    in_worktree: "ValidatedTask | InvalidArgument | FailedPrecondition | None" = None


class Preflight:
    """The preflight checks of one request. Each distinct inspection is sent to a runner once."""

    def __init__(self, fleet: Fleet) -> None:
        self._machines = fleet.machines
        self._own = own_name(fleet.machines)
        self._found: dict[tuple[str, bytes], Findings | None] = {}
        self._asking = defaultdict[tuple[str, bytes], asyncio.Lock](asyncio.Lock)

    async def task(self, sent: Task) -> ValidatedTask:
        validated = await self._task(sent)
        if not (validated.task.default_checkout and sent.after):
            return validated
        other = Task()
        other.CopyFrom(sent)
        other.checkout = CHECKOUT_WORKTREE
        try:
            return replace(validated, in_worktree=await self._task(other))
        except (InvalidArgument, FailedPrecondition) as error:
            return replace(validated, in_worktree=error)

    async def _task(self, sent: Task) -> ValidatedTask:
        task = task_fields.validated_copy(sent)
        if task.HasField("continuation"):
            # Only the machine that the conversation ran on has its history.
            task.origin_machine = task.pinned_machine or task.origin_machine
        home = self._machine_named(task.origin_machine)
        pinned = self._machine_named(task.pinned_machine) if task.pinned_machine else home
        if pinned is not home and not await self._would_travel(task, home):
            home, task.submitter_path = pinned, ""
        task.origin_machine = _stored_name(home)
        if task.desktop:
            await self._check_reaches_desktops(task, home)
        # A task that already has its branch has it checked out, which is no error.
        branch = "" if sent.HasField("changes") and sent.id else task.branch
        if findings := await self._inspect_agent(task, home, task.agent, branch):
            task.directory, task.agent = findings.directory, findings.agent
        elif not (task.directory.startswith("/") and task.agent and (home or task.agent == SHELL)):
            raise self._no_runner(home, "the task's directory and agent")
        for agent in task.fallback_agents:
            await self._inspect_agent(task, home, agent)
        accounts.check(self._machines, task)
        self._check_sandbox(task, home, findings)
        await self._check_reviewer_of(task, findings)
        return ValidatedTask(task, findings)

    async def reviewer(self, author: Task, agent: str) -> None:
        """Check that an agent can review the work of a task, which has its inputs."""
        task_fields.check_reviewer(agent)
        path = author.env.get("PATH", author.submitter_path)
        task = Task(agent=agent, access=ACCESS_ASK, sandbox=author.sandbox, submitter_path=path)
        task.directory, task.base, task.checkout = author.directory, author.base, CHECKOUT_WORKTREE
        home = self._machine_named(author.origin_machine)
        self._check_sandbox(task, home, await self._inspect_agent(task, home, agent))

    async def _check_reviewer_of(self, task: Task, findings: Findings | None) -> None:
        if task.reviewer:
            await self.reviewer(task, task.reviewer)
        if task.HasField("reviewer") or task.agent == SHELL or task.checkout == CHECKOUT_IN_PLACE:
            return
        if findings and findings.repository and findings.project_reviewer:
            try:
                await self.reviewer(task, findings.project_reviewer)
            except (InvalidArgument, FailedPrecondition) as error:
                raise type(error)(
                    f"The project's reviewer cannot review it. {error} With --no-review the task"
                    " has no reviewer.",
                    reason=error.reason,
                ) from None

    async def project(self, request: OpenProjectRequest) -> tuple[str, Findings]:
        """Return the machine's name as a project stores it, and the findings in the directory."""
        if not request.directory:
            raise InvalidArgument("directory is empty; give the absolute path of the project.")
        task_fields.check_directory(request.directory)
        home = self._machine_named(request.machine)
        if (findings := await self._look_at(home, request.directory)) is None:
            raise self._no_runner(home, "the project")
        return _stored_name(home), findings

    async def templates(self, machine: str, directory: str) -> Findings:
        """Return the findings in a directory, with its project's templates."""
        task_fields.check_directory(directory)
        home = self._machine_named(machine)
        inspection = Inspection(
            directory=directory, agent=SHELL, checkout=CHECKOUT_IN_PLACE, templates=True
        )
        if (findings := await self._inspect(home, inspection)) is None:
            raise self._no_runner(home, "the project's templates")
        return findings

    def _no_runner(self, home: MachineEntry | None, what: str) -> FailedPrecondition:
        runner = f"The runner of {name}" if (name := _stored_name(home)) else "The runner"
        message = (
            f"{runner} is not connected, so {what} cannot be found; start it with"
            " `shiftboss up -d`."
        )
        if home is None and self._machines:
            message = (
                f"The server has no runner of its own, so {what} cannot be found; name one of"
                " `shiftboss machines` with --machine, or ask from a machine that has joined."
            )
        return FailedPrecondition(message, reason="NO_RUNNER")

    def _machine_named(self, name: str) -> MachineEntry | None:
        try:
            return machine_named(self._machines, name or self._own) if name or self._own else None
        except NotFound as error:
            raise InvalidArgument(str(error), reason=error.reason) from None

    async def _would_travel(self, task: Task, home: MachineEntry | None) -> bool:
        if task.checkout:
            return task.checkout == CHECKOUT_WORKTREE
        try:
            findings = await self._look_at(home, task.directory)
        except InvalidArgument:
            return False
        return bool(findings and findings.repository)

    async def _check_reaches_desktops(self, task: Task, home: MachineEntry | None) -> None:
        if task.pinned_machine not in ("", self._own):
            cause = f"is pinned to {task.pinned_machine}; leave the pin out"
        elif task.origin_machine and not await self._would_travel(task, home):
            cause = (
                f"has a directory that cannot leave {task.origin_machine}; give it a worktree, or"
                " queue it on the server"
            )
        else:
            return
        raise InvalidArgument(
            f"Only the server's own machine has desktops, and the task {cause}.",
            reason="NO_DESKTOPS",
        )

    def _check_sandbox(
        self, task: Task, home: MachineEntry | None, findings: Findings | None
    ) -> None:
        """Refuse a task if each machine that could run it needs a sandbox, and can make none."""
        if not (home and findings):
            return

        def problem_on(entry: MachineEntry) -> str:
            machine = entry.machine
            enabled = sandboxing.is_enabled_on(machine)
            if not (entry.connection and sandboxing.is_sandboxed(task, enabled=enabled)):
                return ""
            # The findings are newer than the machine's record, as just after `setup`.
            is_inspected = entry is home and machine.HasField("sandbox_enabled")
            return findings.sandbox_problem if is_inspected else sandboxing.problem_on(machine)

        in_worktree = task.checkout == CHECKOUT_WORKTREE or (
            not task.checkout and findings.repository
        )
        entries = list(self._machines.values()) if in_worktree else [home]
        if in_worktree and task.pinned_machine:
            entries = [machine_named(self._machines, task.pinned_machine)]
        if all(map(problem_on, entries)):
            entry = next((one for one in entries if one is home), entries[0])
            raise FailedPrecondition(
                f"The task needs a sandbox, and none can be made on {entry.machine.name}:"
                f" {problem_on(entry)}. With --no-sandbox it runs without one, and can"
                " reach all that you can.",
                reason="NO_SANDBOX",
            )

    async def _inspect_agent(
        self, task: Task, home: MachineEntry | None, agent: str, branch: str = ""
    ) -> Findings | None:
        """Inspect the task's directory and agent on its home machine.

        For a task that can travel, it is enough that some other machine has the agent.
        """
        inspection = Inspection(
            directory=task.directory,
            agent=agent,
            path=task.env.get("PATH", task.submitter_path),
            access=task.access,
            plan_only=task.plan_only,
            checkout=task.checkout,
            base=task.base,
            branch=branch,
            open_pull_request=task.open_pull_request,
            sandbox=task.sandbox,
            limits_cost=task.HasField("max_cost_usd"),
        )
        try:
            if home:
                task_fields.check_agent(agent, home.machine.agents)
            return await self._inspect(home, inspection)
        except (InvalidArgument, FailedPrecondition) as error:
            elsewhere = self._installed_elsewhere(agent, home)
            if not (error.reason in _AGENT_MISSING and elsewhere):
                raise
            if not await self._would_travel(task, home):
                raise
        inspection.MergeFrom(Inspection(agent=SHELL, checkout=CHECKOUT_WORKTREE))
        inspection.plan_only = False
        if (found := await self._inspect(home, inspection)) is None:
            return None
        findings = Findings()
        findings.CopyFrom(found)
        findings.agent = elsewhere
        return findings

    def _installed_elsewhere(self, agent: str, home: MachineEntry | None) -> str:
        """Return `agent` if another machine has it, or "".

        If `agent` is empty, return the first agent that another machine has.
        """
        others = (entry.machine for entry in self._machines.values() if entry is not home)
        installed = (name for m in others for name in m.agents if name in m.installed_agents)
        wanted = (name for name in installed if agent in ("", name))
        return next(
            (n for n in wanted if agent or not accounts.added_among(self._machines, [n])), ""
        )

    async def _look_at(self, home: MachineEntry | None, directory: str) -> Findings | None:
        inspection = Inspection(directory=directory, agent=SHELL, checkout=CHECKOUT_IN_PLACE)
        return await self._inspect(home, inspection)

    async def _inspect(self, home: MachineEntry | None, inspection: Inspection) -> Findings | None:
        if not (home and home.connection):
            return None
        name = home.machine.name
        key = name, inspection.SerializeToString()
        async with self._asking[key]:
            if key not in self._found:
                self._found[key] = await home.connection.inspect(Inspection.FromString(key[1]))
        findings, where = self._found[key], f"On {name}: " * (len(self._machines) > 1)
        if findings and findings.directory_problem:
            raise InvalidArgument(where + findings.directory_problem, reason="DIRECTORY_UNUSABLE")
        if findings and findings.agent_problem:
            raise FailedPrecondition(where + findings.agent_problem, reason="AGENT_NOT_INSTALLED")
        if findings and findings.access_problem:
            raise InvalidArgument(findings.access_problem, reason="ACCESS_NOT_HONOURED")
        return findings


def _stored_name(home: MachineEntry | None) -> str:
    return "" if home is None or home.machine.own else home.machine.name
