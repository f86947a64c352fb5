"""A local desktop beside its programs started by hand, and the cost of a pass over 200 records."""

import asyncio
import contextlib
import secrets
import shutil
import signal
import statistics
import subprocess
import time

from shiftboss.desktops.v1 import desktops_pb2 as pb
from shiftboss_client import Client
from shiftboss_common.home import Home
from shiftboss_common.processes import signals
from shiftboss_desktops.providers import local_displays
from shiftboss_desktops.reconciler import PASS_SECONDS
from tests.benchmarks.report import CannotRun, Row, duration
from tests.benchmarks.timing import PATIENCE_SECONDS, interleaved, pause_at_random
from tests.support.checks import eventually
from tests.support.clock import FakeClock
from tests.support.desktops import DesktopsRig
from tests.support.hosting import Host
from tests.support.instance import Instance

TRIALS = 11
TIMES_AS_LONG = 2
RECORDS = 200
PROGRAMS = ("Xtigervnc", "tigervncpasswd", "xauth", "xprop", "openbox", "xterm")
_POLL_SECONDS = 0.005


def measure(folder):
    yield from _readiness(folder)
    yield asyncio.run(_one_pass(folder))


def _readiness(folder):
    if missing := [name for name in PROGRAMS if not shutil.which(name)]:
        raise CannotRun(f"this machine lacks {missing[0]}")
    instance = Instance(folder / "ours")
    client = Client(instance.home)
    for name in PROGRAMS:
        (instance.bin / name).symlink_to(shutil.which(name))

    def trial(side):
        pause_at_random()
        return side()

    sides = (lambda: _through_shiftboss(client), lambda: _by_hand(folder, instance.environment))
    try:
        instance.up()
        interleaved(1, trial, *sides)  # To warm up.
        ours, peer = map(statistics.median, interleaved(TRIALS, trial, *sides))
    finally:
        instance.close()
    yield Row(
        "A local desktop, asked for to ready",
        met=ours <= TIMES_AS_LONG * peer,
        figure=f"{duration(ours)}, {ours / peer:.2f} times",
        peer=f"By hand {duration(peer)}",
        target=f"{duration(TIMES_AS_LONG * peer)} ({TIMES_AS_LONG} times)",
    )


def _through_shiftboss(client):
    watch = client.desktops.WatchDesktops(pb.WatchDesktopsRequest(), timeout=PATIENCE_SECONDS)
    next(watch)
    events = (event for batch in watch for event in batch.events)
    began = time.perf_counter()
    id = client.desktops.CreateDesktop(pb.CreateDesktopRequest(desktop={})).id
    try:
        ends = (pb.DESKTOP_STATE_RUNNING, pb.DESKTOP_STATE_FAILED)
        desktop = next(event.desktop for event in events if event.desktop.state in ends)
        if desktop.state == pb.DESKTOP_STATE_FAILED:
            raise CannotRun(desktop.state_message)
        return time.perf_counter() - began
    finally:
        client.desktops.DeleteDesktop(pb.DeleteDesktopRequest(id=id))
        next(event for event in events if event.deleted)
        watch.cancel()


def _by_hand(folder, environment):
    def start(command):
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        process = stack.enter_context(subprocess.Popen(command, env=environment, **quiet))
        stack.callback(signals.send, process, signal.SIGTERM)

    def run(*command, **options):
        return subprocess.run(command, env=environment, capture_output=True, **options).stdout

    def until_root_has(name, words):
        while words not in (shown := run("xprop", "-root", name)) or shown.endswith(b" 0x0\n"):
            if time.perf_counter() - began > PATIENCE_SECONDS:
                raise TimeoutError(f"the desktop that was started by hand never had {name}")
            time.sleep(_POLL_SECONDS)

    claim = local_displays.claim(local_displays.DISPLAYS)
    with claim as (number, _), contextlib.ExitStack() as stack:
        password, xauthority = folder / "password", folder / "xauthority"
        environment = environment | {"DISPLAY": f":{number}", "XAUTHORITY": str(xauthority)}
        began = time.perf_counter()
        password.write_bytes(run("tigervncpasswd", "-f", input=secrets.token_hex(4).encode()))
        xauthority.write_bytes(b"")
        run("xauth", "add", f":{number}", ".", secrets.token_hex(16))
        server = ["Xtigervnc", f":{number}", "-geometry", "1280x800", "-depth", "24", "-noreset"]
        server += ["-localhost", "-nolisten", "tcp", "-auth", xauthority]
        start([*server, "-SecurityTypes", "VncAuth", "-PasswordFile", password])
        until_root_has("WM_NAME", b"WM_NAME")
        start(["openbox"])
        until_root_has("_NET_SUPPORTING_WM_CHECK", b"window id")
        start(["xterm"])
        until_root_has("_NET_ACTIVE_WINDOW", b"window id")
        return time.perf_counter() - began


async def _one_pass(folder):
    home, clock = Home(folder / "many"), FakeClock()
    home.create()
    host = Host(home)
    try:
        desks = await DesktopsRig(host, home, clock).up(max_running=RECORDS // 2)
        for _ in range(RECORDS):
            await desks.create()
        await desks.until(*["RUNNING"] * (RECORDS // 2), *["QUEUED"] * (RECORDS // 2))
        await desks.tick(0)
        await eventually(lambda: clock.sleepers)
        desks.engine.calls.clear()
        began = time.process_time()
        clock.advance(PASS_SECONDS)
        await eventually(lambda: desks.engine.calls and clock.sleepers)
        spent = time.process_time() - began
    finally:
        await host.close()
    calls = desks.engine.calls
    return Row(
        f"A pass over {RECORDS} desktops",
        met=calls == {"list_desktops": 1},
        figure=f"{calls['list_desktops']} listing,"
        f" {calls.total() - calls['list_desktops']} other calls",
        target="1 listing call",
        note=f"It took {duration(spent)} of processor time.",
    )
