"""Mutations of the files and values that people write. Each is accepted, or clearly refused."""

import contextlib
import json
import re
import tomllib
from collections import Counter
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest
import yaml

from shiftboss_cli.actions.submission import batch_request
from shiftboss_cli.args.task_files.reading import read_task_file
from shiftboss_cli.daemon.serve.config import Config, load_config
from shiftboss_common.contracts.task_defaults import with_defaults
from shiftboss_common.contracts.task_options import OPTIONS
from shiftboss_common.errors import ShiftbossError
from shiftboss_common.home import Home
from shiftboss_common.text.units import (
    TIB,
    format_duration,
    format_size,
    parse_duration,
    parse_size,
)
from shiftboss_common.text.when import parse_time
from shiftboss_runner.host import projects
from shiftboss_scheduler.kubernetes.kubeconfigs import load_kubeconfig
from shiftboss_scheduler.kubernetes.templates import read_template
from shiftboss_scheduler.validate.task_fields import validated_copy
from tests.fuzz.effort import time_limit, trials
from tests.fuzz.misfits import TEXTS, damaged, mutated, spliced
from tests.scheduler.kubernetes.test_kubeconfigs import KUBECONFIG, NAMED
from tests.scheduler.kubernetes.test_manifests import TEMPLATE, job_with

pytestmark = time_limit(180)

DOCS = Path(__file__).parents[2] / "docs"
DATES = [date.min, date.max, time(23, 59, 59, 999), datetime.max.replace(tzinfo=UTC), 10**400]
SYNTAX = [*"[]{}=.,#\"'\\\n\r\t:-&*!|>%", '"""', "'''", "[[task]]\n", "\\u0000", "\\ud800", "\xa0"]
SYNTAX += ["!!set ", "!!int ", "!!float ", "&a ", "*a", "<<: ", "? ", "---\n", "0x", "a.b = 1\n"]
TASK = tomllib.loads("""
prompt = "Mend it"
name = "first"
agent = ["codex", "claude"]
model = "big"
access = "full"
title = "A title"
directory = "."
base = "main"
check = "make"
check-retries = 2
parent = 1
env = { CI = "1" }
priority = "urgent"
column = "next"
after = [1, "second"]
at = "+2h"
until = 2190-01-01T07:00:00
machine = "mini"
needs = "gpu, linux"
workspace = "web"
desktop = true
screen = "800x600"
package = ["figlet"]
memory = "1GiB"
memory-limit = "2G"
timeout = "1h30m"
retries = 3
""")
PROJECT = {"needs": ["gpu"], "base": "main", "check": "make", "max_check_retries": 2}
PROJECT |= {"copy": ["*.env"], "set_up": "make", "teardown": "true", "copies_travel": True}


def toml_value(value):
    match value:
        case dict():
            return f"{{{', '.join(toml_lines(value))}}}"
        case list():
            return f"[{', '.join(map(toml_value, value))}]"
        case str() | bool():
            return json.dumps(value, ensure_ascii=False)
    return str(value)


def toml_lines(table):
    return [f"{toml_value(key)} = {toml_value(value)}" for key, value in table.items()]


def as_toml(document):
    lines = []
    for name, value in document.items():
        if isinstance(value, dict):
            lines += [f"[{name}]", *toml_lines(value)]
        elif name == "task" and isinstance(value, list) and {*map(type, value)} == {dict}:
            lines += [line for table in value for line in ("[[task]]", *toml_lines(table))]
        else:
            lines[:0] = toml_lines({name: value})
    return "\n".join(lines)


def some_of(table, random):
    return {key: table[key] for key in random.sample(list(table), min(len(table), 4))}


def a_task_file(random):
    tasks = [{"prompt": "Go"} | some_of(TASK, random) for _ in range(2)]
    tasks[0] |= {random.choice(list(OPTIONS)): True} if random.random() < 0.3 else {}
    return {"defaults": some_of(TASK, random), "task": tasks}


def _config_examples():
    names = ("configuration", "agents", "dashboard", "desktops", "kubernetes")
    pages = (DOCS / f"{name}.md" for name in names)
    blocks = (b for page in pages for b in re.findall(r"```toml\n(.*?)```", page.read_text(), re.S))
    defaults = Config().model_dump(exclude_none=True)
    written = json.dumps(defaults, default=format_duration)
    return [*map(tomllib.loads, blocks), json.loads(written)]


CONFIGS = _config_examples()


def a_config(random):
    name, table = random.choice(list(random.choice(CONFIGS).items()))
    return {name: some_of(table, random)}


def submit(path):
    """Run the input as far as the scheduler's validation. `continue` would need a server."""
    file = read_task_file(str(path))
    if not any("continuation" in entry.fields for entry in file.entries):
        client = SimpleNamespace(remote=None, machine_name="laptop")
        request = batch_request(client, file, {}, dry_run=True)
        for entry in request.entries:
            validated_copy(with_defaults(entry, request.defaults))


# For each name: what makes a document, what writes it as text, and what reads the file.
FILES = {
    "tasks.toml": (a_task_file, as_toml, submit),
    "tasks.txt": (
        lambda _: ["Mend it", "# Later", "#12 fails"],
        lambda lines: "\n".join(map(str, lines)),
        submit,
    ),
    "config.toml": (a_config, as_toml, lambda path: load_config(Home(path.parent))),
    projects.FILE: (lambda _: PROJECT, as_toml, lambda path: projects.settings(path.parent)),
    "pod.yaml": (
        lambda _: yaml.safe_load(TEMPLATE),
        yaml.dump,
        lambda path: json.dumps(job_with(read_template(path)), allow_nan=False),
    ),
    "config": (
        lambda _: yaml.safe_load(KUBECONFIG),
        yaml.dump,
        lambda path: load_kubeconfig(NAMED, path.parent, {}),
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_is_taken_or_refused_in_a_sentence(name, tmp_path):
    make, write, read = FILES[name]
    path, outcomes = tmp_path / name, Counter()
    for random in trials(150):
        document, way = make(random), random.random()
        text = write(mutated(document, random, DATES) if way < 0.7 else document)
        content = (spliced(text, random, SYNTAX) if way > 0.6 else text).encode()
        path.write_bytes(damaged(content, random) if way > 0.95 else content)
        try:
            read(path)
        except ShiftbossError as error:
            assert str(error).endswith((".", "?")), content[:2000]
            outcomes["refused"] += 1
        except Exception as error:
            error.add_note(f"The file was {path.read_bytes()[:2000]!r}")
            raise
        else:
            outcomes["taken"] += 1

    assert outcomes["taken"] and outcomes["refused"]


def texts_like(examples, pieces):
    for random in trials(3000):
        text = random.choice(examples)
        for _ in range(random.randrange(4)):
            text = spliced(text, random, random.choice((TEXTS, pieces, "0123456789")))
        yield text, random


@contextlib.contextmanager
def only_refused_in_words(text):
    try:
        yield
    except ValueError as error:
        assert "; " in str(error), text[:200]  # It names the way out.


def test_any_text_is_a_duration_that_can_be_written_or_is_refused():
    for text, _ in texts_like(["90s", "1h30m", "2 days", ".5w", "0"], [*"smhdw. ", "ms", "9" * 14]):
        with only_refused_in_words(text):
            duration = parse_duration(text)
            assert timedelta(0) <= duration <= timedelta(days=36_500)
            assert abs(parse_duration(format_duration(duration)) - duration) <= timedelta(hours=1)


def test_any_text_is_a_size_that_can_be_written_or_is_refused():
    for text, _ in texts_like(["512MiB", "2G", "1.5 GB", "0"], [*"kmgtib. ", "9" * 14]):
        with only_refused_in_words(text):
            size = parse_size(text)
            assert 0 <= size <= 1024 * TIB
            assert parse_size(format_size(size)) == pytest.approx(size, rel=0.05)


def test_any_text_is_a_time_to_come_or_is_refused():
    now = datetime(2027, 3, 27, 23, 30, tzinfo=UTC)  # The night on which Europe's clocks change.
    zones = [None, *map(ZoneInfo, ("Europe/Berlin", "Pacific/Kiritimati", "Etc/GMT+12"))]
    examples = ["22:30", "7am", "tomorrow at noon", "+2h", "in 3 days", "2027-03-28 02:30"]
    examples += ["2027-10-31T02:30:00.5+01:00", "9999-12-31 23:59", "0001-01-01", "20270401T0700z"]
    for text, random in texts_like(examples, [*"-+:/.,TZ ", "pm", "today", "24", "60", "99"]):
        with only_refused_in_words(text):
            assert now <= parse_time(text, now, random.choice(zones)) < now + timedelta(days=64_000)
