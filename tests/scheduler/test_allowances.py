"""A project's allowed hosts and paths, and the requests and reports that lead to them."""

from shiftboss.scheduler.v1 import approval_pb2, sandbox_pb2
from shiftboss.scheduler.v1 import workspaces_pb2 as pb
from shiftboss.scheduler.v1.approval_pb2 import Approval
from shiftboss.scheduler.v1.sandbox_pb2 import Blocked, SandboxAllowances
from tests.scheduler.test_approvals import APPROVED, DENIED, answer_to, ask
from tests.support.checks import refused


def for_host(id, host):
    kind = approval_pb2.APPROVAL_KIND_HOST
    return Approval(id=id, kind=kind, title=f"Connect to {host}", host=host, fingerprint=host)


def edit(rig, **change):
    return rig.spaces.EditProjectLists(pb.EditProjectListsRequest(id="1", **change))


async def test_the_lists_are_normalised_and_reach_runs_and_teardowns(rig):
    await rig.in_a_repository()
    await rig.finish()
    lists = {
        "allowed_hosts": ["Example.com", "example.com.", "old.test"],
        "allowed_read_paths": ["//data/./sets/"],
        "allowed_write_paths": ["~/models/"],
    }
    await edit(rig, add=lists)
    await edit(rig, remove={"allowed_hosts": ["OLD.test"]})
    await rig.begin()
    await rig.archive("1")

    wanted = SandboxAllowances(
        hosts=["example.com"], read_paths=["/data/sets"], write_paths=["~/models"]
    )
    assert (await rig.runner.assigned("2", 1)).allowances == wanted
    assert (await rig.runner.take_op("1", "TEARDOWN")).allowances == wanted


async def test_an_entry_that_is_wrong_or_opens_everything_is_refused(rig):
    await rig.start()
    await rig.create()
    for name, entries, message in [
        ("hosts", ["https://example.com/simple"], "as in example.com"),
        ("hosts", ["*"], "is not a host"),
        ("hosts", [f"h{n}.test" for n in range(201)], "at most 200"),
        ("read_paths", ["data"], "is relative"),
        ("read_paths", ["~root/x"], "is relative"),
        ("read_paths", ["/data/../etc"], 'holds ".."'),
        ("read_paths", ["/a\nb"], "printable"),
        ("read_paths", ["/proc/1/root"], "undo the sandbox"),
        ("write_paths", ["//"], "undo the sandbox"),
        ("write_paths", ["~/"], "undo the sandbox"),
        ("write_paths", [f"/{n}" for n in range(101)], "at most 100"),
    ]:
        with refused("INVALID_ARGUMENT", message):
            await edit(rig, add={f"allowed_{name}": entries})


async def test_a_host_is_granted_by_always_or_by_the_list_and_only_in_that_project(rig):
    await rig.start(slots=4)
    for host, directory in [("a.test", "/a")] * 2 + [("x.b.test", "/a"), ("a.test", "/b")]:
        id = (await rig.begin(directory=directory)).id
        await ask(rig, id, for_host(id, host))

    await rig.approve("1", "1", always=True)
    assert await rig.states() == ["RUNNING", "RUNNING", "NEEDS_INPUT", "NEEDS_INPUT"]
    project = await edit(rig, add={"allowed_hosts": ["*.b.test"]})
    assert await rig.states() == ["RUNNING", "RUNNING", "RUNNING", "NEEDS_INPUT"]
    assert (project.allowed_hosts, project.allowed_commands) == (["a.test", "*.b.test"], [])

    await ask(rig, "1", for_host("wide", "*.test"))
    with refused("FAILED_PRECONDITION", "just once"):
        await rig.approve("1", "wide", always=True)


async def test_an_unattended_task_gets_the_allowed_hosts_and_no_other(rig):
    await rig.start()
    await rig.begin(unattended=True)
    await edit(rig, add={"allowed_hosts": ["localhost:5432"]})
    for host, state in [("localhost:5432", APPROVED), ("localhost:22", DENIED)]:
        await rig.runner.report("1", "RUNNING", approval=for_host(host, host))
        assert (await answer_to(rig, "1", host)).approval.state == state


async def test_a_task_keeps_what_was_blocked_if_that_is_fit_to_show_and_to_allow(rig):
    await rig.start()
    await rig.begin(env={"API_TOKEN": "dummy-secret-value"})
    host, read = sandbox_pb2.BLOCKED_KIND_HOST, sandbox_pb2.BLOCKED_KIND_READ
    first = Blocked(kind=host, target="a.test")
    unfit = [
        Blocked(kind=host, target="*.com"),
        Blocked(kind=host, target="dummy-secret-value.a.test"),
        Blocked(kind=read, target="/x\x1b[2J"),
        Blocked(target="/no/kind"),
    ]
    await rig.runner.report("1", "RUNNING", sandboxed=True, blocked=[first, *unfit])
    assert (await rig.once("1", lambda task: task.sandboxed)).blocked == [first]

    many = [Blocked(kind=read, target=f"/data/{n}") for n in range(60)]
    await rig.runner.end("1", sandboxed=True, blocked=many)
    assert (await rig.get("1")).blocked == [first, *many[:49]]
