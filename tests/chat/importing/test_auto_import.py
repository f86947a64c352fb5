import sys

from shiftboss.access.v1.roles_pb2 import ROLE_MACHINE, ROLE_VIEWER
from shiftboss.chat.v1.imports_pb2 import GetImportSettingsRequest, UpdateImportSettingsRequest
from shiftboss.chat.v1.imports_pb2_grpc import ImportServiceStub
from shiftboss_chat.histories.auto_import import INTERVAL_SECONDS, AutoImporter
from shiftboss_common.home import Home
from shiftboss_common.loops import in_background
from tests.support.checks import eventually, refused
from tests.support.clock import FakeClock


class CountingClock(FakeClock):
    naps = 0

    async def wait(self, event, seconds):
        self.naps += 1
        return await super().wait(event, seconds)


async def set_keep_up(link, on, mask=("keep_up",)):
    request = UpdateImportSettingsRequest(
        import_settings={"keep_up": on}, update_mask={"paths": mask}
    )
    await ImportServiceStub(link.channel).UpdateImportSettings(request)


async def test_the_setting_is_the_owner_s_and_outlasts_a_restart(chat, host):
    viewer = host.link("chat", ROLE_VIEWER)
    get = ImportServiceStub(viewer.channel).GetImportSettings
    assert not (await get(GetImportSettingsRequest())).keep_up
    with refused("PERMISSION_DENIED"):
        await set_keep_up(viewer, True)
    with refused("INVALID_ARGUMENT", "keep_up"):
        await set_keep_up(host.link("chat"), True, ["keep"])

    await set_keep_up(host.link("chat"), True)
    await chat.stop()
    await chat.start()
    assert (await get(GetImportSettingsRequest())).keep_up


async def test_an_update_that_sets_nothing_changes_nothing(chat, host):
    stub = ImportServiceStub(host.link("chat").channel)
    assert (await stub.GetImportSettings(GetImportSettingsRequest())).HasField("keep_up")
    await set_keep_up(host.link("chat"), True)

    unchanged = await stub.UpdateImportSettings(UpdateImportSettingsRequest(import_settings={}))
    await set_keep_up(host.link("chat"), False, mask=())

    assert unchanged.keep_up
    assert not (await stub.GetImportSettings(GetImportSettingsRequest())).keep_up


async def test_a_runner_imports_only_while_it_is_on_and_something_has_changed(chat, host, tmp_path):
    async def next_round():
        await eventually(lambda: clock.sleepers)
        naps = clock.naps
        clock.advance(INTERVAL_SECONDS)
        await eventually(lambda: clock.naps > naps)

    history = tmp_path / ".claude/projects/app/s1.jsonl"
    history.parent.mkdir(parents=True)
    history.write_text("one")
    clock, runs = CountingClock(), tmp_path / "runs"
    command = [sys.executable, "-c", f"open({str(runs)!r}, 'a').write('x')"]
    importer = AutoImporter(
        host.link("chat", ROLE_MACHINE), clock, command, {"HOME": str(tmp_path)}, Home(tmp_path)
    )
    async with in_background(importer.run):
        await set_keep_up(host.link("chat"), True)
        await next_round()
        assert runs.read_text() == "x"

        history.write_text("one more")
        await next_round()
        assert runs.read_text() == "xx"

        await set_keep_up(host.link("chat"), False)
        await eventually(lambda: not clock.sleepers)
