"""The commands for a task's sandbox, and for what its project allows it."""

from pathlib import Path

import pytest

from shiftboss.scheduler.v1 import approval_pb2, sandbox_pb2, task_pb2
from shiftboss.scheduler.v1.sandbox_pb2 import Blocked
from shiftboss.scheduler.v1.scheduler_pb2 import ListPausesResponse
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss.scheduler.v1.workspaces_pb2 import Project, ProjectLists
from tests.cli.test_approvals import RUNNING, asking, listed


@pytest.mark.parametrize(
    ("flag", "mode"),
    [("--sandbox", sandbox_pb2.SANDBOX_MODE_ON), ("--no-sandbox", sandbox_pb2.SANDBOX_MODE_OFF)],
)
def test_edit_sets_the_mode_and_names_the_flag_that_was_given(terminal, flag, mode):
    terminal.start("edit", "3", flag)
    terminal.answer("GetTask", Task(id="3"))
    sent = terminal.answer("UpdateTask", Task(id="3", sandbox=mode))

    assert (sent.task.sandbox, sent.update_mask.paths) == (mode, ["sandbox"])
    assert f"Changed {flag} of" in terminal.result().stderr


def test_hosts_and_paths_are_allowed_and_disallowed_as_the_project_lists_them(terminal):
    flags = ("--host", "Example.com", "--read", "data/", "--write", "~/models/")
    lists = {
        "allowed_hosts": ["example.com"],
        "allowed_read_paths": [str(Path.cwd() / "data")],
        "allowed_write_paths": ["~/models"],
    }
    terminal.start("project", "allow", *flags)
    terminal.answer("OpenProject", Project(id="1"))
    terminal.answer("ListTasks", listed(asking(command="", kind=approval_pb2.APPROVAL_KIND_HOST)))
    assert terminal.answer("EditProjectLists", Project(id="1", **lists)).add == ProjectLists(
        **lists
    )
    terminal.answer("ListTasks", listed())
    said = terminal.result().stderr
    assert "now allows: connecting to example.com" in said and "That answers task 3." in said

    terminal.start("project", "disallow", *flags)
    terminal.answer("OpenProject", Project(id="1", **lists))
    assert terminal.answer("EditProjectLists", Project(id="1")).remove == ProjectLists(**lists)
    assert "no longer lists: writing ~/models" in terminal.result().stderr

    terminal.start("project", "allow", "--write", str(Path.home()))
    terminal.answer("OpenProject", Project(id="1"))
    terminal.answer("ListTasks", listed())
    assert terminal.answer("EditProjectLists", Project(id="1")).add.allowed_write_paths == ["~"]
    terminal.result()

    terminal.start("project", "allow", "--host", "a.test", "b.test")
    assert "before each host or path" in terminal.result().stderr


def test_show_has_the_command_for_each_block_and_names_a_requested_host(terminal):
    task = asking(command="", kind=approval_pb2.APPROVAL_KIND_HOST, host="c.test")
    task.MergeFrom(Task(state=RUNNING, run_count=1, sandboxed=True, access=task_pb2.ACCESS_EDIT))
    task.blocked.append(Blocked(kind=sandbox_pb2.BLOCKED_KIND_HOST, target="a.test"))
    task.blocked.append(Blocked(kind=sandbox_pb2.BLOCKED_KIND_READ, target="/my $(data)"))
    terminal.start("show", "3")
    terminal.answer("GetTask", task)
    terminal.answer("ListPauses", ListPausesResponse())
    terminal.answer("GetProject", Project(id="1", directory="/a b", allowed_hosts=["*.test"]))

    shown = " ".join(terminal.result().stdout.split())
    assert "Sandbox on Blocked a connection to a.test, allowed since" in shown
    assert "shiftboss project allow --read '/my $(data)' -C '/a b'" in shown
    assert "asks to connect to:" in shown and "c.test" in shown and "--always" in shown
