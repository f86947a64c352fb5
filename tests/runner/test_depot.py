"""What the depot lets a machine read and write, as seen by a client that makes its own calls."""

import random
from datetime import timedelta

import pytest

from shiftboss.access.v1.roles_pb2 import ROLE_MACHINE
from shiftboss.internal.runner.v1 import depot_pb2
from shiftboss.internal.runner.v1.depot_pb2 import Manifest, Ticket
from shiftboss.internal.runner.v1.depot_pb2_grpc import DepotServiceStub
from shiftboss_scheduler.depot import garbage_collection
from tests.support.checks import eventually, refused
from tests.support.repositories import commit, git


class DepotClient:
    """A task that has ended on mini, and a further commit that the depot lacks."""

    def __init__(self, stack, host, task, bundle):
        [self.depot] = stack.home.path.glob("depots/*.git")
        self.task, self._host = task, host
        self.tip = commit(stack.directory, {"more": "more\n"})
        git(stack.directory, "bundle", "create", "-q", str(bundle), "main^..main")
        self.bundle = bundle.read_bytes()

    @property
    def ticket(self):
        return Ticket(depot=self.depot.stem, task=self.task.id)

    @property
    def refs(self):
        return git(self.depot, "for-each-ref")

    def stub(self, machine):
        return DepotServiceStub(self._host.link("scheduler", ROLE_MACHINE, machine).channel)

    async def upload(self, machine, bundle=b"", **fields):
        manifest = Manifest(**{"ticket": self.ticket, "size_bytes": len(bundle), **fields})
        messages = [{"manifest": manifest}, {"piece": bundle}]
        requests = (depot_pb2.UploadBundleRequest(**message) for message in messages)
        return await self.stub(machine).UploadBundle(requests)


@pytest.fixture
async def client(stack, host, reviewer, join, tmp_path):
    stack.make_repository()
    await join("mini")
    task = await reviewer.done("touch a", pinned_machine="mini")
    return DepotClient(stack, host, task, tmp_path / "bundle")


async def test_a_machine_reaches_and_writes_only_what_is_its_own(client):
    before, tip, bundle = client.refs, client.tip, client.bundle
    strangers = [
        ("attic", client.ticket),
        ("mini", Ticket(depot="../scheduler", task=client.task.id)),
        ("mini", Ticket(depot=client.depot.stem, task="2")),
        ("mini", Ticket()),
    ]
    for machine, ticket in strangers:
        with refused("PERMISSION_DENIED", "no such task"):
            await client.stub(machine).ListRefs(depot_pb2.ListRefsRequest(ticket=ticket))
        with refused("PERMISSION_DENIED", "no such task"):
            request = depot_pb2.DownloadBundleRequest(ticket=ticket, wants=[tip])
            await client.stub(machine).DownloadBundle(request).read()
        with refused("PERMISSION_DENIED", "no such task"):
            await client.upload(machine, ticket=ticket)
    for refs in (
        {"home_refs": {"heads/main": tip}},
        {"task_refs": {f"after/{tip}": tip}},
        {"task_refs": {"../2/tip": tip}},
        {"task_refs": {"tip": ""}},
        {"task_refs": {"aside/any": ""}},
    ):
        with refused("PERMISSION_DENIED", "mini may not write"):
            await client.upload("mini", **refs)
    with refused("INVALID_ARGUMENT", "not the id of a commit"):
        await client.upload("laptop", home_refs={"files": "--all"})

    # The run is over, and the project's machine has not seen the tip that it would replace.
    assert not (await client.upload("mini", bundle, task_refs={"tip": tip})).moved
    assert not (await client.upload("laptop", bundle, task_refs={"tip": tip})).moved
    assert client.refs == before


async def test_a_damaged_bundle_changes_nothing(client):
    before, whole, chance = client.refs, client.bundle, random.Random(7)
    main = {"home_refs": {"heads/main": client.tip}}
    flipped = bytearray(whole)
    flipped[-30] ^= 1
    cuts = [whole[:size] for size in (0, *chance.sample(range(1, len(whole)), 4), len(whole) - 1)]

    for bundle in (*cuts, bytes(flipped)):
        for size in {len(bundle), len(whole)}:
            with refused("FAILED_PRECONDITION", "did not arrive whole"):
                await client.upload("laptop", bundle, size_bytes=size, **main)

    assert client.refs == before
    await client.upload("laptop", whole, **main)
    assert git(client.depot, "rev-parse", "refs/home/heads/main") == client.tip
    assert not git(client.depot, "fsck", "--no-dangling")


@pytest.mark.slow
async def test_the_refs_of_a_task_go_long_after_its_archive(stack, reviewer, client, monkeypatch):
    kept = await reviewer.done("touch b", pinned_machine="mini")
    await reviewer.archive(client.task)
    assert "refs/tasks/1/" in client.refs
    monkeypatch.setattr(garbage_collection, "KEPT_AFTER_ARCHIVE", timedelta(0))
    await stack.restart("scheduler")

    await client.upload("laptop")

    await eventually(lambda: "refs/tasks/1/" not in client.refs)
    assert f"refs/tasks/{kept.id}/tip" in client.refs
    assert "b/a" in (await reviewer.diff(client.task)).patch
