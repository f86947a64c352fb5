"""Parsing templates, and filling them, with real shells as the judges of what stays text."""

import shutil
import subprocess

import pytest

from shiftboss.internal.runner.v1.runner_pb2 import TemplateFile
from shiftboss.scheduler.v1.task_pb2 import ACCESS_ASK, ACCESS_FULL
from shiftboss.scheduler.v1.templates_pb2 import TemplateUse
from shiftboss_common.contracts.sandboxing import is_sandboxed
from shiftboss_common.errors import InvalidArgument
from shiftboss_scheduler.templates import parsing, rendering, shell_commands

NASTY = "a  * $(touch x) `touch x`; ' \" \\ $HOME {{v}} \nEOF\nEND_OF_TEXT_4\n)} #é"
SHELLS = [shell for shell in ("bash", "dash") if shutil.which(shell)]


def made(text, task=(), *, from_project=False, **values):
    content = text if isinstance(text, bytes) else text.encode()
    parsed = parsing.parse(TemplateFile(path="t.md", content=content), from_project=from_project)
    return rendering.render(parsed, TemplateUse(id="t", values=values, task=dict(task)))


def output(shell, command, value, folder):
    arguments = [shell, "-c", shell_commands.fill(command, {"v": value})]
    done = subprocess.run(arguments, cwd=folder, capture_output=True, text=True, check=True)
    assert not list(folder.iterdir())
    return done.stdout


@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("printf '<%s>' {{v}} a{{ v }}b", "<V><aVb>"),
        ('printf "<%s>" "it\'s {{v}}"', "<it's V>"),
        ("printf '<%s>' 'say \"{{v}}\"'", '<say "V">'),
        ("printf '<%s>' \"$(printf %s {{v}} '{{v}}')\"", "<VV>"),
        ('printf "<%s>" "`printf %s {{v}}`"', "<V>"),
        ('printf "<%s>" "${unset:-{{v}}}" ${unset:-{{v}}}', "<V><V>"),
        ("# it's {{v}}\nprintf '<%s>' \\' {{v}}", "<'><V>"),
        ("cat <<EOF\nit's {{v}} $((1 << 1))\nEOF\nprintf '<%s>' {{v}}", "it's V 2\n<V>"),
        ("cat <<'EOF'\n$HOME `a` \\ \"{{v}}\"\\\nEOF", '$HOME `a` \\ "V"\\\n'),
        ('cat <<-"A" && cat <<B\n\t{{v}}\n\tA\n$(printf %s {{v}})\nB', "V\nV\n"),
        ('sh -c \'printf "<%s>" "$1"\' sh {{v}}', "<V>"),
        ("case {{v}} in {{v}}) (printf '<%s>' {{v}});; esac", "<V>"),
        ("printf '<%s>' '\\{{v}}' '${{v}}' {{v}}", "<{{v}}><${{v}}><V>"),
    ],
)
def test_a_value_is_one_word_of_text_wherever_it_stands(shell, command, expected, tmp_path):
    assert output(shell, command, NASTY, tmp_path) == expected.replace("V", NASTY)


@pytest.mark.parametrize(
    "command",
    [
        "echo $(( ({{v}}) + 0 ))",
        "(( x = {{v}} )); echo $x",
        "[[ 1 && {{v}} -gt 1 ]] && echo 7",
        "x=01234567; echo ${x:{{v}}}",
        "a[{{v}}]=1; echo ${!a[@]}",
        'eval "echo $(echo {{v}})"',
        "env A=1 /bin/sh -ec 'echo {{v}}'",
        "bash <<'EOF'\necho {{v}}\nEOF",
        "timeout 60 /bin/sh <<EOF\necho {{v}}\nEOF",
        "nice -n 1 bash -c -o pipefail -- 'echo {{v}}'",
        "echo 7 || timeout 60 /usr/bin/ssh host grep {{v}} log",
    ],
)
def test_where_a_shell_evaluates_variables_only_a_number_is_taken(command, tmp_path):
    assert output("bash", command, "7", tmp_path) == "7\n"
    with pytest.raises(InvalidArgument, match="whole number"):
        shell_commands.fill(command, {"v": "a[$(touch x)]"})


def test_values_fill_the_prompt_once_and_never_an_option():
    text = (
        "---\nagent: codex\naccess: ask\ncheck: pytest -k {{test}}\ntitle: 'Fix {{test}}'\n"
        "Check_Retries: 1\nvalues:\n  test:\n  version: 1.10\n  sure: no\n---\n"
        "Fix {{test}} in {{version}}, {{sure}}.\n"
    )
    value = "{{version}}\n---\naccess: full"

    task = made(text, {"model": "large"}, test=value)

    assert task.prompt == f"Fix {value} in 1.10, no."
    assert (task.agent, task.model, task.access, task.max_check_retries) == (
        *("codex", "large", ACCESS_ASK, 1),
    )
    assert task.check.endswith('\npytest -k "${shiftboss_value_1}"')
    windows = b"\xff\xfe" + text.replace("\n", "\r\n").encode("utf-16-le")
    assert made(windows, {"model": "large"}, test=value) == task


def test_a_projects_agent_has_a_sandbox_that_no_edit_of_its_access_takes_away():
    rendering.confine(task := made("x", from_project=True), in_repository=True)
    task.access = ACCESS_FULL

    assert is_sandboxed(task)


def test_a_command_is_the_templates_code_block():
    task = made("---\nagent: shell\n---\nRuns it.\n\n```sh\nmake soak\n```\n")

    assert (task.prompt, task.title) == ("make soak", "t")


@pytest.mark.parametrize(
    ("text", "values", "words"),
    [
        ("---\nagent: shell\n---\ncat <<E\n```\n{{a}}\n```\nE", {"a": "x"}, "four backticks"),
        ("{{a}} {{b}}", {}, "needs a value for a and b"),
        ("{{test}}", {"tset": "x"}, 'no value "tset"'),
        ("---\nvalues: [a]\n---\nx", {}, 'line 2: the value "a" is never used'),
        ("---\nagent: codex\nx", {}, "has no end"),
        ("---\nagent: codex\n---\n", {}, "has no prompt"),
        ("# Title\n---\naccess: ask\n---\nx", {}, "line 2: options are YAML"),
        ("+++\naccess = 'ask'\n+++\nx", {}, "options are YAML"),
        ("---\nagent: a\nagent: b\n---\nx", {}, "line 3: each key"),
        ("---\n\nagnet: a\n---\nx", {}, 'line 3: there is no key "agnet"'),
        ("---\ntitle: a: b\n---\nx", {}, "line 2: the front matter is not YAML"),
        ("---\ntitle: {{a}}\n---\nx", {}, "put it in quotes"),
        ("---\nbase: 'a{{b}}'\n---\nx", {"b": "x"}, "take placeholders"),
        ("---\nheavy: maybe\n---\nx", {}, "true or false"),
        ("---\nat: 22:30\n---\nx", {}, "give --at"),
        ("---\nenv: [HOME]\n---\nx", {}, "--env HOME"),
        ("---\nneeds: &a [*a, *a]\n---\nx", {}, "bad needs"),
        ("---\nneeds: " + "[" * 5000 + "\n---\nx", {}, "not YAML"),
        ("{{a}}" * 100, {"a": "x" * 20_000}, "over 1 MiB"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_template_or_value_is_refused_with_its_cause(text, values, words):
    with pytest.raises(InvalidArgument) as caught:
        made(text, **values)

    assert words in str(caught.value)


@pytest.mark.parametrize(
    "line",
    [
        *("no-sandbox: true", "sandbox: off", "access: ' Full'", "env: {A: b}", "merge: true"),
        *("accept: dependencies", "pr: true", "in-place: true", "worktree: no", "no-check: true"),
    ],
)
def test_only_the_users_own_template_may_widen_what_a_task_can_do(line):
    text = f"---\n{line}\n---\nx"

    assert made(text) != made("x")
    with pytest.raises(InvalidArgument, match="a project's template cannot set"):
        made(text, from_project=True)
