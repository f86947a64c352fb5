import contextlib
import json
import re
from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from shiftboss_cli.daemon.serve.config import Config, load_config
from shiftboss_common.errors import InvalidArgument
from shiftboss_scheduler.notify.settings import TargetSettings

SAMPLE = """\
[load]
settle = "90s"
[machine]
name = "café"
[services]
chat = "127.0.0.1:7433"
[agents.mine]
command = ["mine", "--acp"]
"""
MANUAL = Path(__file__).parents[2] / "docs" / "configuration.md"


def test_no_file_means_the_defaults(home):
    config = load_config(home)

    assert (config.server.port, config.server.http_port, config.apart) == (7420, 7421, {})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(home, encoding, newline):
    home.config.write_text(SAMPLE, encoding=encoding, newline=newline)

    config = load_config(home)

    assert config.load.settle == timedelta(seconds=90)
    assert config.machine.name == "café"
    assert config.apart == {"chat": "127.0.0.1:7433"}
    assert config.agents["mine"].command == ["mine", "--acp"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("[machin]", 'there is no setting machin; did you mean "machine"?'),
        ("[load]\nsetle = '1m'", 'load.setle; did you mean "settle"?'),
        ("max_running = 2", "put it under [machine]"),
        ("[desktops]\nmemory = '1GiB'", "put it under [desktops.container]"),
        ("[desktops.container]\nmemroy = '1GiB'", 'did you mean "memory"?'),
        ("[desktops]\nprovider = 'docker'", "must be 'local' or 'container'"),
        ("[machine]\nmax_running = '2'", "must be a whole number, with no quotes."),
        ("[machine]\ncapabilities = 'gpu'", "must be a list"),
        ("[machine]\ncapabilities = [1]", "each entry of machine.capabilities must be text"),
        ("[load]\nenabled = 'no'", "must be true or false"),
        ("[load]\nsettle = 5", "write it like 30s"),
        ("[server]\nport = 70000", "server.port must be less than or equal to 65535."),
        ("load = 1", "load must be a table."),
        ("[services]\nchat = 'chat.invalid:1'", "is not a loopback address"),
        ("[services]\nchat = '127.0.0.1'", 'write it like "127.0.0.1:7433"'),
        ("[agents.shell]\ncommand = ['sh']", "the name shell is taken"),
        ("[agents.codx]", 'did you mean "codex"?'),
        ("[agents.mine]\ncomand = ['x']", 'agents.mine.comand; did you mean "command"?'),
        ("[notifications.a]", "notifications.a: give it either a url or a command"),
        ("[notifications.a]\nurl = 'http://a'\ncommand = ['a']", "either a url or a command"),
        ("[notifications]\nurl = 'http://a'", "put it under [notifications.NAME]"),
        ("url = 'http://a'", "put it under [notifications.NAME]"),
        ("[notifications.a]\nurl = 'ntfy.sh/a'", "it is not a web address"),
        ("[notifications.a]\ncommand = 'echo a'", "must be a list"),
        ("[notifications.a]\ncommand = []", "give a program and its arguments"),
        ("[notifications.a]\ncommand = ['a']\nheaders.A = 'b'", "only with a url"),
        ("[notifications.a]\nevents = ['done']", "each entry of notifications.a.events must be"),
        ("[notifications.a]\ntimeout = '0'", "more than 0"),
        ("[load]\n[load]", "line 2"),
        ("[load]\nsettle =\u00a0'1m'", "retype the no-break space (U+00A0)"),
        ("[load]\nsettle = “1m”", "retype the left double quotation mark"),
        (b"\n# caf\xe9", "line 2, is not UTF-8"),
        pytest.param("a = " + "[" * 9000, "nested too deeply", id="deep"),
        pytest.param("a = " + "9" * 9000, "too long", id="long number"),
        pytest.param("#" * (2 << 20), "larger than 1 MiB", id="large"),
    ],
)
def test_a_mistake_gets_one_line_that_names_the_file_and_the_way_out(home, content, words):
    home.config.write_bytes(content if isinstance(content, bytes) else content.encode())

    with pytest.raises(InvalidArgument) as caught:
        load_config(home)

    [line] = str(caught.value).splitlines()
    assert line.startswith(str(home.config)) and words in line


@pytest.mark.parametrize(
    "line",
    [
        'agents.codex.env = "SECRET"',
        'agents.codex.env.KEY = ["SECRET"]',
        "agents.codex.env.KEY = SECRET",
        'notifications.a = "https://a/SECRET"',
        'notifications.a.url = "ftp://a/SECRET"',
        'notifications.a.url = "https://a:SECRET/"',
        'notifications.a.headers = ["Key: SECRET"]',
        'notifications.a.headers = { "Key: SECRET" = "" }',
        'notifications.a.headers.Key = "SECRET\\nOther: a"',
    ],
)
def test_a_misplaced_secret_is_not_echoed(home, line):
    home.config.write_text(line)

    with pytest.raises(InvalidArgument) as caught:
        load_config(home)

    assert "SECRET" not in str(caught.value)


KEYS = [f"{table}.{key}" for table, keys in Config().model_dump().items() for key in keys]
KEYS += [f"agents.codex.{key}" for key in ("command", "env", "pass_api_key", "account")]
KEYS += [f"notifications.phone.{key}" for key in TargetSettings.model_fields]
VALUES = st.recursive(
    st.booleans() | st.integers() | st.floats() | st.text(), st.lists, max_leaves=3
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(key=st.sampled_from(KEYS), value=VALUES)
def test_any_value_is_taken_or_refused_in_words(home, key, value):
    home.config.write_text(f"{key} = {json.dumps(value, ensure_ascii=False).lower()}", "utf-8")

    with contextlib.suppress(InvalidArgument):
        assert isinstance(load_config(home), Config)


def test_the_manual_has_a_valid_example_and_every_setting(home):
    manual = MANUAL.read_text()
    home.config.write_text(re.search(r"```toml\n(.*?)```", manual, re.DOTALL)[1])

    assert load_config(home).machine.name == "laptop"
    assert [key for key in KEYS if f"`{key.rpartition('.')[2]}`" not in manual] == []


def test_the_examples_of_notification_targets_are_valid(home):
    manual = MANUAL.with_name("dashboard.md").read_text()
    home.config.write_text("".join(re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)))

    assert list(load_config(home).notifications) == ["phone", "desktop", "team"]
