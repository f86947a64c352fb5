"""Uploading files, attaching them, and erasing them."""

from datetime import timedelta

import grpc
import pytest

from shiftboss.access.v1.roles_pb2 import ROLE_MACHINE
from shiftboss.internal.runner.v1.runner_pb2 import DownloadFileRequest
from shiftboss.internal.runner.v1.runner_pb2_grpc import RunnerServiceStub
from shiftboss.scheduler.v1.attached_file_pb2 import UploadFileRequest
from shiftboss.scheduler.v1.scheduler_pb2 import DeleteMessageRequest
from shiftboss.scheduler.v1.schedules_pb2 import DeleteScheduleRequest
from shiftboss_common.text.units import MIB
from tests.scheduler.test_deletion import SECRET, delete, files_with
from tests.scheduler.test_follow_ups import handed
from tests.scheduler.test_schedules import Planner
from tests.support.attached_files import upload
from tests.support.checks import eventually, refused


async def download(rig, task, file, machine="laptop"):
    stub = RunnerServiceStub(rig.host.link("scheduler", ROLE_MACHINE, machine).channel)
    call = stub.DownloadFile(DownloadFileRequest(task=task, id=file.id))
    return b"".join([piece.content async for piece in call])


async def is_erased(rig, file):
    try:  # A piece past the end is refused in any case, and so does not keep the file longer.
        await rig.api.UploadFile(UploadFileRequest(id=file.id, offset=MIB, content=b"x"))
    except grpc.RpcError as error:
        return error.code() == grpc.StatusCode.NOT_FOUND


async def test_a_file_comes_in_pieces_that_may_be_repeated_and_goes_only_to_its_run(rig):
    await rig.start()
    first = UploadFileRequest(
        name="a\u202fb\x1b[2J.log", size_bytes=4, content=b"ab", request_id="k"
    )
    file = await rig.api.UploadFile(first)
    assert (await rig.api.UploadFile(first), file.name) == (file, "a b.log")
    with refused("INVALID_ARGUMENT", "Only 2 of the 4 bytes"):
        await rig.create(agent="codex", attached_files=[file])
    for offset, content in [(3, b"d"), (2, b"cde"), (-1, b"a"), (2, b"")]:
        with refused("INVALID_ARGUMENT", "from that offset"):
            await rig.api.UploadFile(UploadFileRequest(id=file.id, offset=offset, content=content))
    for _ in range(2):
        await rig.api.UploadFile(UploadFileRequest(id=file.id, offset=2, content=b"cd"))

    task = await rig.begin(attached_files=[{"id": file.id, "name": "../forged"}] * 2)
    other = await rig.begin()

    assert list(task.attached_files) == [file]
    assert await download(rig, task.id, file) == b"abcd"
    for id, machine in [(task.id, "attic"), (other.id, "laptop"), ("x", "laptop")]:
        with refused("PERMISSION_DENIED"):
            await download(rig, id, file, machine)


async def test_what_is_past_a_limit_or_has_no_agent_is_refused(rig):
    await rig.start()
    for fields, cause in [
        *(({"name": name}, "name") for name in ("", "..", "a/b", "é" * 128)),
        ({"content": b""}, "is empty"),
        ({"size_bytes": 20 * MIB + 1}, "over 20 MiB"),
        ({"content": bytes(2 * MIB + 1)}, "over 2 MiB"),
    ]:
        with refused("INVALID_ARGUMENT", cause):
            await rig.api.UploadFile(UploadFileRequest(**{"name": "a", "content": b"x"} | fields))
    with refused("INVALID_ARGUMENT", "at most 20"):
        await rig.create(agent="codex", attached_files=[{"id": str(n)} for n in range(21)])
    with refused("INVALID_ARGUMENT", "no uploaded file"):
        await rig.create(agent="codex", attached_files=[{"id": "lost"}])
    with refused("INVALID_ARGUMENT", "shell task"):
        await rig.create(attached_files=[await upload(rig.api, "a")])


@pytest.mark.slow
@pytest.mark.parametrize(("count", "size"), [(20, 1), (1, 20 * MIB)])
async def test_a_task_holds_so_much_and_no_more(rig, count, size):
    await rig.start()
    id = (await rig.begin()).id
    for _ in range(5):
        files = [await upload(rig.api, "a", bytes(size)) for _ in range(count)]
        await rig.send(id, "more", attached_files=files)

    with refused("INVALID_ARGUMENT", "at most 100 attached files, of 100 MiB"):
        await rig.send(id, "more", attached_files=[await upload(rig.api, "b")])
    await rig.send(id, "again", attached_files=files)


async def test_a_later_run_gets_the_files_of_the_messages_that_were_delivered(rig):
    await rig.start()
    id = (await rig.begin()).id
    taken, dropped = [await upload(rig.api, name) for name in ("taken", "dropped")]
    await rig.send(id, "first", attached_files=[taken])
    await rig.send(id, "second", attached_files=[dropped])
    await rig.api.DeleteMessage(DeleteMessageRequest(task=id, id="2"))
    await rig.runner.report(id, "RUNNING", between_turns=True)
    await rig.runner.end(id, taken_message=await handed(rig, "first"))
    await rig.until(id, "SUCCEEDED")

    await rig.send(id, "third")

    await rig.runner.assigned(id, 2)
    assert list(rig.runner.assignments[-1].handover.attached_files) == [taken]
    assert await is_erased(rig, dropped)


async def test_a_file_is_erased_with_its_last_task_or_when_an_edit_drops_it(rig):
    await rig.start(slots=0)
    file, replaced = await upload(rig.api, SECRET, SECRET.encode()), await upload(rig.api, "old")
    await rig.create(agent="codex", attached_files=[file])
    await rig.create(agent="codex", attached_files=[replaced], after=["1"])
    await rig.edit("2", attached_files=[file])
    assert await is_erased(rig, replaced)

    await delete(rig, "2")
    assert not await is_erased(rig, file)
    await delete(rig, "1")

    assert files_with(rig.home.path, SECRET) == []


async def test_a_schedule_keeps_its_files_and_one_that_nothing_has_expires(rig):
    await rig.start()
    kept, unused = [await upload(rig.api, name) for name in ("kept", "unused")]
    planner = Planner(rig)
    await planner.add({"agent": "codex", "attached_files": [kept]}, cron="@yearly")

    async def has_expired():
        rig.clock.advance(timedelta(hours=13))
        return await is_erased(rig, unused)

    await eventually(has_expired)
    assert not await is_erased(rig, kept)
    [id] = await planner.run()
    assert list((await rig.get(id)).attached_files) == [kept]
    await rig.runner.end(id)
    await delete(rig, id)
    assert not await is_erased(rig, kept)
    await planner.api.DeleteSchedule(DeleteScheduleRequest(id="nightly"))
    assert await is_erased(rig, kept)
