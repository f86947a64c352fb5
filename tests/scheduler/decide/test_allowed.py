"""Which command lines a project's allowed commands cover."""

import random
import subprocess

import pytest

from shiftboss_scheduler.decide.allowed import is_allowed, without_false_wildcard

ALLOWED = ["npm test", "git diff *", "make a > log", "head *"]


@pytest.mark.parametrize(
    "line",
    [
        "npm test",
        " npm  test\n",
        "npm test 2>&1 | head -5",
        "git diff",
        "git diff --stat 'a; b' \"c d\" src/*.py && npm test",
        "make a > log",
    ],
)
def test_a_line_is_allowed_if_all_of_it_is(line):
    assert is_allowed(line, ALLOWED)


@pytest.mark.parametrize(
    "line",
    [
        "",
        "npm test; rm -r .",
        "npm test\nrm -r .",
        "npm test & rm -r .",
        "npm test --watch",
        "npm testing",
        "npm test &&",
        "X=1 npm test",
        "git difftool",
        "git diff $(rm x)",
        'git diff "`rm x`"',
        "git diff > ~/.bashrc",
        "git diff 2>&1x",
        "git diff <(rm x)",
        "git diff \\' ; rm x ; \\'",
        "git diff # '\nrm x\n'",
        "make a > log; npm test",
        "git diff " + "a" * 30_000 + "$",
    ],
)
def test_a_line_with_anything_more_is_not(line):
    assert not is_allowed(line, ALLOWED)


def test_no_allowed_line_makes_a_real_shell_run_or_write_anything_else(tmp_path):
    pieces = ["ok", "ok ", " ", "bad", " bad ", "2>&1", "&&", "||", *"'\";|&$()`\\\n#<>*={}!"]
    dice = random.Random(1)
    lines = {"ok " + "".join(dice.choices(pieces, k=dice.randint(1, 7))) for _ in range(20_000)}
    allowed = [line for line in lines if is_allowed(line, ["ok *"])]
    script = """ok() { :; }; command_not_found_handle() { echo "$line" >&3; }; exec 3>&1
        while IFS= read -r -d '' line; do eval "$line"; done"""
    ran = subprocess.run(
        ["bash", "-c", script],
        input="\0".join(allowed) + "\0",
        cwd=tmp_path,
        text=True,
        capture_output=True,
    )
    assert len(allowed) > 200
    assert (ran.stdout, list(tmp_path.iterdir())) == ("", [])


@pytest.mark.parametrize(
    ("entry", "meant"),
    [
        ("echo star*", "echo star *"),
        ("npm run test:*", "npm run test *"),
        ("git * main", "git *"),
        ("git diff *", None),
        ("rm -r build/*", None),
        ("wc -l *.py", None),
        ("git add 'src*'", None),
    ],
)
def test_a_star_that_only_looks_like_a_wildcard_is_recognised(entry, meant):
    assert without_false_wildcard(entry) == meant
