import contextlib
import json
import os
import signal
import subprocess
import sys

import pytest

from shiftboss_cli.daemon.serve.log_files import KEPT_FILES, LogFile
from tests.support.small_disk import MIB, SmallDisk

FORGERY = "a\n2026-01-01T00:00:00.000000Z info    forged\r\x1b[2J\u2028b"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "server.log"


def log_in_a_process(path, code, **settings):
    setup = f"""
import logging, os, pathlib, warnings
from shiftboss_cli.daemon.serve.logs import LogSettings, log_to_standard_error
from shiftboss_common.logs import log
log_to_standard_error(LogSettings(**{settings!r}), pathlib.Path({str(path)!r}))
text = {FORGERY!r}
"""
    with path.open("ab") as file:
        return subprocess.run([sys.executable, "-c", setup + code], stderr=file, cwd=path.parent)


def test_the_newest_lines_are_kept_in_order_in_a_few_short_files(path):
    with path.open("wb") as file:  # Opened without O_APPEND, as by `2>` in a shell.
        log = LogFile(file.fileno(), path, max_bytes=100)
        for number in range(95):
            log.write(f"line {number:04}")

    files = sorted(path.parent.iterdir(), reverse=True)
    assert [file.name for file in files] == [*(f"server.log.{n}" for n in (3, 2, 1)), "server.log"]
    lines = "".join(file.read_text() for file in files).splitlines()
    assert lines == [f"line {number:04}" for number in range(90 - 10 * KEPT_FILES, 95)]


def test_a_child_that_was_started_before_a_rotation_writes_to_the_present_log(path):
    with path.open("ab") as file:
        child = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=file)
        log = LogFile(file.fileno(), path, max_bytes=3)
        log.write("old")
        log.write("new")
        child.communicate(b"stray\n")

    assert path.read_text() == "new\nstray\n"


def test_a_file_of_the_users_own_is_never_rotated(path):
    path.write_text("another process's\n")
    with (theirs := path.with_name("mine.txt")).open("ab") as file:
        log = LogFile(file.fileno(), path, max_bytes=1)
        log.write("one")
        log.write("two")

    assert (theirs.read_text(), path.read_text()) == ("one\ntwo\n", "another process's\n")


def test_a_full_disk_loses_no_earlier_line_and_the_log_goes_on_afterwards(tmp_path):
    with contextlib.closing(SmallDisk(tmp_path / "disk", MIB)) as disk:
        path = disk.outside / "server.log"
        with path.open("ab") as file:
            log = LogFile(file.fileno(), path, max_bytes=3000)
            log.write("a" * 3000)
            disk.fill()
            for _ in range(3):
                log.write("b" * 2000)
            assert path.read_text().startswith("a" * 3000 + "\n")
            disk.free()
            log.write("whole")
            log.write("c" * 300)  # A failed rotation is retried after another tenth of the limit.
            log.write("new")

        first, cut, *later = (disk.outside / "server.log.1").read_text().splitlines()
        assert (first, set(cut), later) == ("a" * 3000, {"b"}, ["whole", "c" * 300])
        assert path.read_text() == "new\n"
        assert sorted(file.name for file in disk.outside.glob("*.log*"))[1:] == ["server.log.1"]


def test_a_line_after_one_that_was_cut_short_starts_at_the_margin():
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    log = LogFile(writing, None)
    log.write("x" * (2 * MIB))
    log.write("dropped")
    assert set(os.read(reading, 2 * MIB)) == set(b"x")

    log.write("whole")

    assert os.read(reading, 100) == b"\nwhole\n"
    os.close(reading)
    log.write("to a reader that has left")
    os.close(writing)


LOG_IN_EVERY_WAY = """
log.debug("left out")
log.info("value", cause=text)
log.error("bug", exc_info=ValueError(text))
logging.getLogger("library").warning("%s", text)
logging.getLogger("library").info("left out")
warnings.warn(text)
"""


def test_no_text_can_forge_a_line_and_a_crash_is_in_the_log(path):
    done = log_in_a_process(path, f"{LOG_IN_EVERY_WAY}os.abort()")

    logged, _, crash = path.read_text().partition("Fatal Python error")
    at_the_margin = [line for line in logged.splitlines() if line and not line.startswith(" ")]
    assert [line.split()[1] for line in at_the_margin] == ["info", "error", "warning", "warning"]
    assert at_the_margin[0].endswith(f"value cause={FORGERY!r}") and "\x1b" not in logged
    assert done.returncode == -signal.SIGABRT and "most recent call first" in crash


def test_json_has_one_object_on_each_line_from_the_level_that_is_set(path):
    log_in_a_process(path, LOG_IN_EVERY_WAY, format="json", level="warning")

    bug, library, _ = map(json.loads, path.read_text().splitlines())
    assert (bug["level"], bug["exception"]) == ("error", f"ValueError: {FORGERY}")
    assert (library["logger"], library["event"]) == ("library", FORGERY)


@pytest.mark.parametrize("format", ["text", "json"])
def test_tokens_and_the_secrets_of_the_task_in_hand_are_masked(path, format):
    code = """
from shiftboss_common.text.masking import Masker, current_masker
from shiftboss_common.auth.tokens import Caller, Signer
token, secret = Signer(b"k" * 32).sign(Caller("owner", 1)), "dummy's \\\\ value"
logging.getLogger("library").warning("GET /login?code=%s", token)
current_masker.set(Masker([secret]))
log.error("failed", cause=secret, exc_info=ValueError(secret))
"""
    log_in_a_process(path, code, format=format)

    assert path.read_text().count("[masked]") == 3 and "dummy" not in path.read_text()
