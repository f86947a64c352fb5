"""The validation of requests, and the content of replies and events."""

import contextlib
import shutil
import sqlite3

import pytest

from shiftboss.access.v1.roles_pb2 import ROLE_MACHINE, ROLE_SERVICE, ROLE_VIEWER
from shiftboss.desktops.v1 import desktops_pb2 as pb
from shiftboss_common.db.schema import migrate
from shiftboss_desktops.api import desktops
from shiftboss_desktops.providers.contract import Spec
from shiftboss_desktops.records import State
from shiftboss_desktops.service import MIGRATIONS
from shiftboss_desktops.store import events
from shiftboss_desktops.store.tables import Base
from tests.support.checks import assert_migrations_match, refused
from tests.support.desktops import DesktopsRig


@pytest.fixture
async def desks(host, home, clock):
    return await DesktopsRig(host, home, clock).up()


@pytest.fixture
def skill(home):
    folder = home.path / "skills" / "figma"
    (folder / "scripts").mkdir(parents=True)
    (folder / "SKILL.md").write_text("Draw.")
    return folder


def test_the_migrations_match_the_tables(tmp_path):
    assert_migrations_match(Base.metadata, MIGRATIONS, tmp_path)


def test_a_container_that_was_made_without_a_firewall_does_not_count_as_sandboxed(tmp_path):
    path, earlier = tmp_path / "desktops.db", tmp_path / "migrations"
    earlier.mkdir()
    for file in MIGRATIONS.glob("*.py"):
        if file.stem <= "20270101T0315_sandboxed":
            shutil.copy(file, earlier)
    migrate(path, earlier)
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        columns = [column[1] for column in db.execute("PRAGMA table_info(desktops)")]
        for id, provider in enumerate(("local", "container"), start=1):
            row = dict.fromkeys(columns, id) | {"provider": provider, "sandboxed": True}
            db.execute(f"INSERT INTO desktops VALUES (:{', :'.join(columns)})", row)

    migrate(path, MIGRATIONS)

    with contextlib.closing(sqlite3.connect(path)) as db:
        found = dict(db.execute("SELECT provider, sandboxed FROM desktops"))
    assert found == {"local": True, "container": False}


async def test_a_desktop_has_defaults_and_is_found_by_id_or_name(desks):
    await desks.create("desktop-2")
    made = await desks.create()
    await desks.until("RUNNING", "RUNNING")

    found = await desks.get(made.name)

    assert found == await desks.get("2")
    assert (found.name, found.machine, found.provider) == ("desktop-2-2", "laptop", "local")
    assert desks.engine.specs["2"] == Spec("2", 1280, 800, found.vnc_password)
    assert len(found.vnc_password) == 8 and found.vnc_password != desks.engine.specs["1"].password
    assert found.vnc_port == desks.engine.screens["2"].vnc_port


async def test_bad_values_are_refused_and_nothing_is_made(desks, skill):
    names = ["7", "../x", "a b", "a\n", "-a", "é", "a" * 64, "$(id)"]
    packages = ["", "a", "-y", "vim-", "vim;id", "vim=1", "Vim", "./a.deb", "vim\n", "a" * 101]
    cases = [
        *(({"name": name}, "cannot name a desktop") for name in names),
        *(({"enabled_packages": [name]}, "cannot name a package") for name in packages),
        *(
            ({"enabled_skills": [n]}, "cannot name a skill")
            for n in ["", "..", "a/b", "/etc", "\0"]
        ),
        ({"enabled_skills": ["fgma"]}, 'did you mean "figma"?'),
        ({"enabled_packages": [f"p{n}" for n in range(101)]}, "at most 100 packages"),
        *(({"screen_width": n}, "320 to 7,680") for n in (-1, 319, 7681)),
        *(({"screen_height": n}, "200 to 4,320") for n in (199, 4321)),
        ({"task": "1"}, "Only the scheduler"),
    ]
    for fields, message in cases:
        with refused("INVALID_ARGUMENT", message):
            await desks.create(**fields)
    for limit in (-1, 1001):
        with refused("INVALID_ARGUMENT", "0 to 1,000"):
            await desks.limit(limit)
    for id in ("", "9" * 40, "²", "\0"):
        with refused("NOT_FOUND", "shiftboss desktop ls"):
            await desks.start(id)

    assert (await desks.all(), desks.engine.screens) == ([], {})
    await desks.create("a" * 63, screen_width=320, screen_height=4320, enabled_packages=["g++"])


async def test_a_repeated_request_makes_one_and_a_name_or_an_id_is_never_shared(desks, monkeypatch):
    monkeypatch.setattr(desktops, "MAX_DESKTOPS", 1)
    await desks.create("web", request_id="key")

    assert (await desks.create("web", request_id="key")).id == "1"
    with refused("ALREADY_EXISTS", '"web"'):
        await desks.create("web")
    with refused("RESOURCE_EXHAUSTED", "shiftboss desktop rm"):
        await desks.create()
    await desks.delete("web")
    await desks.until()
    assert (await desks.create("web")).id == "2"


async def test_an_edit_counts_from_the_next_start(desks):
    await desks.create("web", screen_height=600)
    await desks.until("RUNNING")

    await desks.edit("web", screen_width=640, enabled_packages=["vim", "vim"])
    with refused("INVALID_ARGUMENT", "name cannot change"):
        await desks.edit("web", name="other")

    assert desks.engine.specs["1"].width == 1280
    await desks.stop("web")
    await desks.until("STOPPED")
    await desks.start("web")
    await desks.until("RUNNING")
    spec = desks.engine.specs["1"]
    assert (spec.width, spec.height, spec.packages) == (640, 600, ("vim",))


async def test_an_edit_with_a_stale_etag_is_refused(desks):
    read, settings = await desks.create("web"), await desks.settings()
    await desks.until("RUNNING")

    await desks.edit("web", enabled_packages=["vim"], etag=read.etag)
    with refused("ABORTED", "Desktop web changed meanwhile"):
        await desks.edit("web", enabled_packages=["git"], etag=read.etag)

    settings.max_running += 1
    request = pb.UpdateDesktopSettingsRequest(desktop_settings=settings)
    await desks.api.UpdateDesktopSettings(request)
    with refused("ABORTED"):
        await desks.api.UpdateDesktopSettings(request)


async def test_the_desktop_of_a_task_takes_no_autostart(desks):
    await desks.stub(ROLE_SERVICE).CreateDesktop(pb.CreateDesktopRequest(desktop={"task": "4"}))

    with refused("FAILED_PRECONDITION", "with task 4"):
        await desks.edit("1", autostart=True)


async def test_one_that_is_being_removed_takes_no_other_change(desks):
    desks.engine.hold("delete")
    await desks.create()

    for _ in range(2):
        assert (await desks.delete("1")).state == State.DELETING
    for verb in (desks.start, desks.stop):
        with refused("FAILED_PRECONDITION", "being removed"):
            await verb("1")


async def test_each_start_copies_the_skills_anew_and_a_removal_takes_the_copies(desks, skill):
    (skill / "loop").symlink_to(".")
    (skill / "scripts").chmod(0o500)
    await desks.create(enabled_skills=["figma"])
    [desktop] = await desks.until("RUNNING")
    copy = desks.home.path / desktop.skills_directory / "figma"
    (copy / "SKILL.md").write_text("Spoiled.")
    (copy / "stray").touch()

    await desks.stop("1")
    await desks.until("STOPPED")
    await desks.start("1")
    await desks.until("RUNNING")

    assert sorted(path.name for path in copy.iterdir()) == ["SKILL.md", "loop", "scripts"]
    assert (copy / "SKILL.md").read_text() == "Draw."
    await desks.delete("1")
    await desks.until()
    assert not copy.parent.exists() and (skill / "SKILL.md").exists()


async def test_a_skill_that_has_gone_fails_the_start(desks, skill):
    await desks.limit(0)
    await desks.create(enabled_skills=["figma"])
    skill.rename(skill.with_name("sketch"))

    await desks.limit(1)

    assert 'no skill "figma"' in (await desks.until("FAILED"))[0].state_message


async def test_a_viewer_sees_no_password_and_changes_nothing(desks):
    password, viewer = (await desks.create()).vnc_password, desks.stub(ROLE_VIEWER)
    await desks.until("RUNNING")

    seen = [
        await viewer.GetDesktop(pb.GetDesktopRequest(id="1")),
        await viewer.ListDesktops(pb.ListDesktopsRequest()),
        await viewer.WatchDesktops(pb.WatchDesktopsRequest(after_revision=0)).read(),
    ]

    assert all(":1" in str(answer) and password not in str(answer) for answer in seen)
    changes = ("Create", "Update", "Start", "Stop", "Delete")
    for method in (*(f"{verb}Desktop" for verb in changes), "UpdateDesktopSettings"):
        with refused("PERMISSION_DENIED"):
            await getattr(viewer, method)(getattr(pb, f"{method}Request")())
    with refused("PERMISSION_DENIED"):
        await desks.stub(ROLE_MACHINE).GetDesktop(pb.GetDesktopRequest(id="1"))


async def test_only_a_running_desktop_has_a_screen(desks):
    await desks.limit(0)
    await desks.create("web")
    await desks.until("QUEUED")

    with refused("FAILED_PRECONDITION", "web is queued", "wait"):
        await desks.api.GetScreenshot(pb.GetScreenshotRequest(id="web"))
    await desks.stop("web")
    await desks.until("STOPPED")
    with refused("FAILED_PRECONDITION", "shiftboss desktop start web"):
        await desks.api.AttachDesktop(iter([pb.AttachDesktopRequest(id="web")])).read()
    with refused("INVALID_ARGUMENT", "names no desktop"):
        await desks.api.AttachDesktop(iter([])).read()


async def test_lists_come_in_pages(desks):
    for _ in range(3):
        await desks.create()

    first = await desks.api.ListDesktops(pb.ListDesktopsRequest(page_size=2))
    rest = await desks.api.ListDesktops(pb.ListDesktopsRequest(page_token=first.next_page_token))

    assert [[d.id for d in page.desktops] for page in (first, rest)] == [["1", "2"], ["3"]]
    assert not rest.next_page_token


async def test_a_watch_resumes_across_a_restart_with_no_gap_or_repeat(desks):
    async def read_until(after, last):
        seen = []
        watch = desks.api.WatchDesktops(pb.WatchDesktopsRequest(after_revision=after))
        while not (seen and last(seen[-1])):
            seen += (await watch.read()).events
        watch.cancel()
        return seen

    await desks.create()
    early = await read_until(0, lambda event: event.desktop.state == State.RUNNING)
    await desks.up()
    await desks.tick()
    await desks.delete("1")
    late = await read_until(early[-1].revision, lambda event: event.deleted)

    assert [event.revision for event in early + late] == [1, 2, 3, 4, 5, 6]
    assert [State(event.desktop.state).name for event in early + late] == [
        *("PENDING", "CREATING", "STARTING", "RUNNING", "DELETING", "DELETING")
    ]


@pytest.mark.parametrize("revision", [-1, 1, 5])
async def test_a_watch_from_a_revision_that_is_not_kept_is_told_so(desks, monkeypatch, revision):
    monkeypatch.setattr(events, "KEPT", 2)
    await desks.create()
    await desks.until("RUNNING")

    with refused("OUT_OF_RANGE", "2 to 4", "list the desktops again"):
        await desks.api.WatchDesktops(pb.WatchDesktopsRequest(after_revision=revision)).read()
