"""Stands in for the runner, so that generated tasks pass through every state and none is run."""

import contextlib
import queue
import threading
from pathlib import PurePath

import grpc

from shiftboss.internal.runner.v1 import repo_ops_pb2, runner_pb2
from shiftboss.internal.runner.v1.repo_ops_pb2 import RepoOpResult
from shiftboss.internal.runner.v1.runner_pb2 import ConnectRequest, Findings, Hello, RunReport
from shiftboss.internal.runner.v1.runner_pb2_grpc import RunnerServiceStub
from shiftboss.scheduler.v1.approval_pb2 import APPROVAL_KIND_COMMAND, Approval
from shiftboss_common.contracts.protocol import REVISION
from tests.scheduler.branch_statuses import branch_status

AGENTS = ["scripted", "codex"]
_FATES = ("RUNNING", "RUNNING", "SUCCEEDED", "FAILED")
_ONE_CONFLICT_IN = 3


class IdleRunner:
    def __init__(self, channel, token, directory):
        self._directory = str(directory)
        self._tasks = {}  # By run.
        self._outbox = queue.SimpleQueue()
        machine = {"max_running": 1000, "agents": AGENTS, "installed_agents": AGENTS}
        machine["sandbox_enabled"] = True
        self._say(hello=Hello(machine=machine, boot_id="boot", protocol=REVISION))
        self._call = RunnerServiceStub(channel).Connect(
            iter(self._outbox.get, None), metadata=[("authorization", f"Bearer {token}")]
        )
        self._obey(next(self._call))
        self._listener = threading.Thread(target=self._listen)
        self._listener.start()

    @property
    def is_connected(self):
        return self._listener.is_alive()

    def close(self):
        self._call.cancel()
        self._outbox.put(None)
        self._listener.join()

    def _listen(self):
        with contextlib.suppress(grpc.RpcError):
            for orders in self._call:
                self._obey(orders)

    def _obey(self, orders):
        for asked in orders.inspections:
            directory = str(PurePath(asked.directory or self._directory))
            found = Findings(id=asked.id, directory=directory, agent=asked.agent or AGENTS[0])
            found.repository, found.current_branch = True, "main"
            self._say(findings=[found])
        for op in orders.ops:
            self._say(results=[_result_of(op)])
        for given in orders.assignments:
            self._start(given)
        for order in orders.orders:
            if order.desired_state == runner_pb2.DESIRED_STATE_STOP:
                self._report(order.run, "STOPPED", order_number=order.number)
            elif order.desired_state and order.run in self._tasks:
                state = "FROZEN" if self._tasks[order.run].agent == "shell" else "SUSPENDED"
                self._report(order.run, state, order_number=order.number)
            else:
                self._report(order.run, "RUNNING", order_number=order.number)

    def _start(self, given):
        task = self._tasks[given.run] = given.task
        fate = _FATES[len(self._tasks) % len(_FATES)]
        fields = {"branch_status": branch_status(task.id, "a.txt")} if task.base else {}
        if task.agent != "shell":
            fields["agent_conversation_id"] = f"talk-{task.id}"
            if len(self._tasks) % len(_FATES) == 0:
                fields["approval"] = Approval(id="1", kind=APPROVAL_KIND_COMMAND, command="make")
        self._report(given.run, fate, **fields)

    def _report(self, run, state, **fields):
        self._say(reports=[RunReport(run=run, state=f"RUN_STATE_{state}", **fields)])

    def _say(self, **fields):
        self._outbox.put(ConnectRequest(**fields))


def _result_of(op):
    done = RepoOpResult(id=op.id, base_commit="b" * 40, base_tree="base")
    if not op.entries:
        done.branch_status.CopyFrom(branch_status(op.task.id, "a.txt"))
        done.commit, done.size.file_count = "c" * 40, 1
    for task in (entry.task for entry in op.entries):
        step = done.steps.add()
        if op.kind == repo_ops_pb2.REPO_OP_KIND_LAND_MERGES:
            step.branch_status.CopyFrom(branch_status(task.id, "a.txt"))
            field = "revert_commit" if task.merge.revert else "merge_commit"
            setattr(step.branch_status.changes, field, "d" * 40)
        elif int(task.id) % _ONE_CONFLICT_IN:
            step.commit, step.tree = "e" * 40, f"tree-{task.id}"
        else:
            step.conflicting_paths.append("a.txt")
    return done
