"""What only local desktops must do. test_providers.py has the rest."""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import sys
import uuid
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from shiftboss_common.processes import signals
from shiftboss_common.processes.boot import boot_id
from shiftboss_desktops.providers import local_displays
from shiftboss_desktops.providers.contract import DesktopError, ProviderDown, Spec
from shiftboss_desktops.providers.guest import layout
from shiftboss_desktops.providers.local import LocalProvider
from tests.support.checks import eventually, require_program
from tests.support.instance import is_gone
from tests.support.screens import in_terminal, xprop

ONE = Spec("1", 640, 480, "k7Qp2xVw")


@pytest.fixture
async def provider(tmp_path):
    require_program("Xtigervnc")
    provider = LocalProvider(tmp_path / "desktops")
    yield provider

    await provider.delete("1")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "desktops" / "1"


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Puts a script on the PATH, before the program of that name."""
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")

    def put(name, script):
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)

    return put


def leader_of(folder):
    return psutil.Process(int((folder / layout.LEADER).read_text().split()[0]))


@pytest.mark.slow
async def test_it_outlives_a_server_that_is_killed_with_its_whole_group(provider, folder):
    server = f"""
import asyncio, os, pathlib
from shiftboss_common.processes import signals
from shiftboss_desktops.providers.local import LocalProvider, Spec
asyncio.run(LocalProvider(pathlib.Path({str(folder.parent)!r})).start({ONE!r}))
signals.send_to_group(os.getpgrp(), 9)
"""
    done = subprocess.run([sys.executable, "-c", server], start_new_session=True)

    assert done.returncode == -signal.SIGKILL
    assert xprop((await provider.list_desktops())["1"], "-root")


async def test_a_launch_that_was_cut_short_does_not_become_a_second_session(provider, monkeypatch):
    launchers = []

    def stall(command, env, **_):
        launchers.append(subprocess.Popen(["sleep", "600"], env=env))
        raise RuntimeError("The server is killed here.")

    with monkeypatch.context() as patch, pytest.raises(RuntimeError):
        patch.setattr(subprocess, "run", stall)
        await provider.start(ONE)

    await provider.start(ONE)

    with launchers[0] as launcher:
        signals.send(launcher, signal.SIGTERM)
    assert launcher.returncode == -signal.SIGKILL


async def test_a_process_that_got_its_pid_is_neither_adopted_nor_touched(provider, folder):
    await provider.start(ONE)
    _, *when = (folder / layout.LEADER).read_text().split()
    await provider.stop("1")

    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        (folder / layout.LEADER).write_text(" ".join([str(other.pid), *when]))

        assert await provider.list_desktops() == {"1": None}
        await provider.delete("1")
        assert other.poll() is None


async def test_a_session_that_version_0_1_0_recorded_is_adopted_and_stopped(provider, folder):
    screen = await provider.start(ONE)
    leader = leader_of(folder)
    ticks = Path(f"/proc/{leader.pid}/stat").read_text().rpartition(")")[2].split()[19]
    (folder / layout.LEADER).write_text(f"{leader.pid} {ticks} {boot_id()}")

    assert await provider.list_desktops() == {"1": screen}
    await provider.stop("1")
    assert is_gone(leader)


@pytest.mark.slow
async def test_a_stop_finds_the_programs_of_a_session_that_was_killed(provider, folder):
    screen = await provider.start(ONE)
    detach = "setsid -f sh -c 'echo $$; exec sleep 999 >/dev/null 2>&1'"
    stray = psutil.Process(int(in_terminal(screen, ONE.password, detach)))

    signals.send(leader_of(folder), signal.SIGKILL)

    await eventually(lambda: xprop(screen, "-root") == "")
    assert await provider.list_desktops() == {"1": None}
    await provider.stop("1")
    assert is_gone(stray)


@pytest.mark.slow
async def test_closing_the_terminal_leaves_the_desktop_running(provider, folder):
    screen = await provider.start(ONE)
    [terminal] = [child for child in leader_of(folder).children() if child.name() == "xterm"]

    signals.send(terminal, signal.SIGTERM)

    await eventually(lambda: not terminal.is_running())
    assert await provider.list_desktops() == {"1": screen}
    assert xprop(screen, "-root")


@pytest.mark.slow
async def test_a_user_who_cannot_log_in_still_gets_a_shell(provider, monkeypatch):
    account = pwd.struct_passwd(("robot", "x", 1, 1, "", "/", "/usr/sbin/nologin"))
    monkeypatch.setattr(pwd, "getpwuid", lambda _: account)

    screen = await provider.start(ONE)

    assert in_terminal(screen, ONE.password, "echo $USER $SHELL") == "robot /bin/bash"


async def test_it_is_gone_only_when_its_folder_is(provider, folder):
    await provider.create(ONE)

    shutil.rmtree(folder / "home")
    assert await provider.list_desktops() == {"1": None}
    shutil.rmtree(folder)
    assert await provider.list_desktops() == {}


async def test_deleting_follows_no_link_out_of_its_home(provider, folder, tmp_path):
    await provider.create(ONE)
    (tmp_path / "project").mkdir(mode=0o750)
    (folder / "home" / "project").symlink_to(tmp_path / "project")
    (folder / "home" / "read-only" / "inner").mkdir(parents=True)
    (folder / "home" / "read-only").chmod(0o500)

    await provider.delete("1")

    assert not folder.exists()
    assert (tmp_path / "project").stat().st_mode & 0o777 == 0o750


async def test_the_lock_of_another_x_server_is_stepped_over_and_kept(
    provider, monkeypatch, tmp_path
):
    monkeypatch.setattr(
        local_displays,
        "display_files",
        lambda display: (tmp_path / f"lock{display}", tmp_path / f"socket{display}"),
    )
    locks = [tmp_path / f"lock{display}" for display in range(20, 60)]
    for lock in locks:
        lock.touch()

    assert int((await provider.start(ONE)).display[1:]) >= 60
    assert all(lock.exists() for lock in locks)


async def test_a_stopped_desktop_gets_its_display_back_and_no_other_takes_it(provider, monkeypatch):
    # Far from the numbers that other tests' desktops are taking meanwhile.
    monkeypatch.setattr(local_displays, "DISPLAYS", range(300 + os.getpid() % 600, 1000))
    two = replace(ONE, id="2")
    try:
        lower = await provider.start(ONE)
        await provider.stop("1")
        higher = await provider.start(two)
        await provider.stop("2")
        await provider.delete("1")

        assert higher.display != lower.display
        assert await provider.start(two) == higher
    finally:
        await provider.delete("2")


def test_the_displays_of_stopped_desktops_are_a_last_resort():
    order = local_displays.by_preference(22, {20, 22, None})

    assert (order[:3], order[-1]) == ([22, 21, 23], 20)


@pytest.mark.slow
async def test_a_port_that_is_taken_at_the_last_moment_is_stepped_over(provider, stand_in, folder):
    with socket.create_server(("127.0.0.1", 0)) as other:
        first_time = f'touch tried; set -- "$@" -rfbport={other.getsockname()[1]}'
        real = shutil.which("Xtigervnc")
        stand_in("Xtigervnc", f'[ -e tried ] || {{ {first_time}; }}\nexec {real} "$@"')

        screen = await provider.start(ONE)

    assert (folder / "home" / "tried").exists()
    assert in_terminal(screen, ONE.password, "echo works") == "works"


@pytest.mark.parametrize("program", ["openbox", "xterm"])
async def test_any_program_that_dies_at_the_start_fails_it(provider, stand_in, folder, program):
    words = uuid.uuid4().hex
    stand_in(program, f"printf '\\033[31m{words}\\n'; exit 3")

    with pytest.raises(DesktopError, match=f"\n{words}\n{program} ended with status 3"):
        await provider.start(ONE)

    homes = [(one.info["environ"] or {}).get("HOME") for one in psutil.process_iter(["environ"])]
    assert str(folder / "home") not in homes


async def test_a_missing_package_comes_with_the_command_that_installs_it(provider):
    require_program("dpkg-query")
    wanted = ("xterm", "x-window-manager", "no-such-one", "nor-this")

    with pytest.raises(DesktopError, match=r"sudo apt-get install no-such-one nor-this$"):
        await provider.start(Spec("1", 640, 480, "k7Qp2xVw", wanted))


async def test_without_its_programs_it_says_what_to_install(provider, monkeypatch, tmp_path):
    (tmp_path / "xterm").symlink_to(shutil.which("xterm"))
    monkeypatch.setenv("PATH", str(tmp_path))

    for call in (provider.list_desktops, lambda: provider.start(ONE)):
        with pytest.raises(ProviderDown, match=r"install tigervnc-standalone-server openbox$"):
            await call()


async def test_on_macos_it_points_to_containers(provider, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ProviderDown, match='"container"'):
        patch.setattr(sys, "platform", "darwin")
        await provider.list_desktops()
