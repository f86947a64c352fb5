"""What a request for permission is shown as, and which requests an access level covers."""

import os
from dataclasses import replace

import pytest

from shiftboss.scheduler.v1 import approval_pb2
from shiftboss.scheduler.v1.task_pb2 import ACCESS_ASK, ACCESS_EDIT, ACCESS_FULL
from shiftboss_common.errors import FailedPrecondition
from shiftboss_runner.agents.policy import Policy, Ruling
from shiftboss_runner.agents.requests import Request
from shiftboss_runner.agents.turn import Turn
from shiftboss_runner.host.profiles import BUILT_IN, Profile

ROBOT = Profile("robot", ())
CLAUDE = BUILT_IN[0]
GRANT, ASK, DENY = Ruling.GRANT, Ruling.ASK, Ruling.DENY


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work" / ".git").mkdir(parents=True)
    work = (tmp_path / "work").resolve()
    (work / "out").symlink_to(tmp_path)
    (work / "innocent").symlink_to(".git/config")
    (work / ".claude").symlink_to("shared")
    return work


def command(**given):
    return {"kind": "execute", "title": "npm test", "rawInput": given}


def edit(*paths, old="a\n", new="b\n"):
    diffs = [{"type": "diff", "path": path, "oldText": old, "newText": new} for path in paths]
    return {"kind": "edit", "title": "Edit files", "content": diffs}


@pytest.mark.parametrize(
    ("given", "line"),
    [
        ({"command": "npm  test\nrm -r ."}, "npm  test\nrm -r ."),
        ({"command": "/bin/bash -lc 'npm test'"}, "npm test"),
        ({"command": "bash -lc 'npm test'; rm 'x'"}, "bash -lc 'npm test'; rm 'x'"),
        ({"command": "./bash -lc 'npm test'"}, "./bash -lc 'npm test'"),
        ({"command": ["bash", "-lc", "echo 'a b'"]}, "echo 'a b'"),
        ({"command": ["bash", "-c", "$0", "rm"]}, "bash -c '$0' rm"),
        ({"command": ["npm test"]}, "'npm test'"),
        ({"command": "rm", "args": ["a b"]}, "rm 'a b'"),
        ({"command": "npm test", "cwd": "sub"}, "npm test"),
        ({"command": "npm test", "cwd": "/no such"}, "cd '/no such' && npm test"),
        ({"command": "npm test", "env": {"PATH": "."}}, ""),
        ({"script": "rm -r ."}, ""),
        ({}, ""),
    ],
)
def test_a_command_is_the_whole_line_or_nothing(work, given, line):
    approval = Request(command(**given), work).approval()

    assert approval.command == line
    assert (approval.kind == approval_pb2.APPROVAL_KIND_COMMAND) == bool(line)


def test_another_tools_command_is_not_one_that_a_project_could_allow(work):
    approval = Request({**command(command="npm test"), "kind": "other"}, work).approval()

    assert (approval.kind, approval.command) == (approval_pb2.APPROVAL_KIND_TOOL, "")
    assert '"command": "npm test"' in approval.detail


def test_geminis_command_is_its_title_and_its_description_does_not_count(work):
    def asked(text):
        content = [{"type": "content", "content": {"type": "text", "text": text}}]
        return Request({**command(), "content": content}, work, title_is_command=True).approval()

    assert asked("[in sub] (Test it)").command == "npm test"
    assert asked("[in sub] (Test it)") == asked("[in sub] (Run the tests)") != asked("[in other]")


def test_an_edit_is_a_diff_of_the_file_that_would_really_change(work):
    approval = Request(edit(str(work / "innocent")), work).approval()

    assert (approval.kind, approval.title) == (approval_pb2.APPROVAL_KIND_EDIT, "Edit .git/config")
    assert approval.detail == "--- .git/config\n+++ .git/config\n@@ -1 +1 @@\n-a\n+b\n"


def test_a_request_takes_in_what_earlier_reports_said(work):
    turn = Turn()
    turn.take({"sessionUpdate": "tool_call", "toolCallId": "1", **edit("a.txt")})

    call = turn.take_call({"toolCallId": "1", "content": [], "locations": [{"path": "b.txt"}]})

    approval = Request(call, work).approval()
    assert approval.title == "Edit a.txt and b.txt"
    assert "+b\n" in approval.detail


def test_a_long_request_is_cut_but_its_fingerprint_covers_all_of_it(work):
    first, second = (
        Request(command(command="é\n" * 20_000 + end), work).approval() for end in "ab"
    )

    assert first.truncated
    assert 32 * 1024 - 2 < len(first.command.encode()) <= 32 * 1024
    assert len(first.title) <= 200
    assert "\n" not in first.title
    assert first.command == second.command
    assert first.fingerprint != second.fingerprint


def test_a_fingerprint_is_equal_for_identical_requests_and_for_no_others(work):
    def fingerprint(call):
        return Request(call, work).approval().fingerprint

    def tool(title, **given):
        return {"kind": "other", "title": title, "rawInput": given}

    again = {**command(command="ls", description="Look", call_id="2"), "title": "Look"}
    assert fingerprint(command(command="ls")) == fingerprint(again)
    different = [
        *(command(command="ls"), command(command="ls "), command(command="ls", cwd="sub")),
        command(command="ls", dangerouslyDisableSandbox=True),
        *(edit("a"), edit("b"), edit("a", new="b"), {**edit("a"), "kind": "delete"}),
        *(
            tool("open", description="x"),
            tool("open", description="y"),
            tool("shut", description="x"),
        ),
    ]
    assert len(set(map(fingerprint, different))) == len(different)


@pytest.mark.parametrize(
    ("call", "ask", "edit", "planning"),
    [
        ({"kind": "read"}, GRANT, GRANT, GRANT),
        ({"kind": "search"}, GRANT, GRANT, GRANT),
        ({"kind": "read", "rawInput": {"command": "cat a; rm a"}}, ASK, ASK, DENY),
        ({"kind": "fetch"}, ASK, ASK, GRANT),
        ({"kind": "switch_mode"}, ASK, ASK, DENY),
        ({}, ASK, ASK, DENY),
        (command(command="ls"), ASK, ASK, DENY),
        (edit("new/file", ".gitignore", ".github/CODEOWNERS", "src/hooks/a"), ASK, GRANT, DENY),
        (edit(), ASK, GRANT, DENY),
        ({"kind": "edit"}, ASK, ASK, DENY),
        ({"kind": "edit", "title": "Edit `../x`"}, ASK, ASK, DENY),
        ({"kind": "edit", "title": "Write: .git/config"}, ASK, ASK, DENY),
        ({"kind": "edit", "title": "Edit", "rawInput": {"patch": "…"}}, ASK, ASK, DENY),
        ({"kind": "delete", "title": "Delete files"}, ASK, ASK, DENY),
        ({**edit("a"), "kind": "move", "rawInput": {"destination": "/a"}}, ASK, ASK, DENY),
        *(
            pytest.param(edit("plain", path), ASK, ASK, DENY, id=path)
            for path in (
                *("../x", "../work2/x", "~/x", ".", "out/x", "out/../x", "innocent"),
                *(".git/hooks/x", "sub/.GIT/config", ".claude/settings.json", ".robot/rules"),
                *(".shiftboss.toml", "data/shiftboss/config.toml", "data"),
                *(".github/hooks/a.json", ".github/mcp.json", ".github"),
            )
        ),
    ],
)
def test_a_level_covers_only_what_it_says(work, call, ask, edit, planning):
    profile, request = replace(ROBOT, shiftboss_home=work / "data/shiftboss"), Request(call, work)

    assert Policy(profile, "ask").rule(request) == ask
    assert Policy(profile, "edit").rule(request) == edit
    assert Policy(profile, "full").rule(request) == GRANT
    assert Policy(profile, "full", planning=True).rule(request) == planning


def test_an_edit_that_an_agent_asks_for_even_in_its_own_edit_mode_goes_to_a_person(work):
    request = Request(edit(".husky/pre-commit"), work)

    assert Policy(CLAUDE, "edit", mode="acceptEdits").rule(request) == ASK


def test_what_an_agent_has_no_mode_for_is_refused_by_name():
    for profile in (*BUILT_IN, ROBOT):
        for access in (ACCESS_ASK, ACCESS_EDIT, ACCESS_FULL):
            profile.check(access, plan_only=True)
    bold = replace(ROBOT, modes={"edit": ["a"], "full": ["b"]})

    with pytest.raises(FailedPrecondition, match="robot cannot keep to --access ask; use edit or"):
        bold.check(ACCESS_ASK, plan_only=False)
    with pytest.raises(FailedPrecondition, match="robot cannot keep to --plan-only; use"):
        bold.check(ACCESS_FULL, plan_only=True)


def test_a_file_that_is_named_in_two_ways_is_one_file(work):
    call = {**edit(str(work / "notes.txt")), "rawInput": {"path": "notes.txt"}}

    assert Request(call, work).approval().title == "Edit notes.txt"


@pytest.mark.parametrize(
    ("title", "is_command"),
    [
        *((title, True) for title in ("cat a; rm a", "cd sub && make", "/bin/sh x")),
        *((title, False) for title in ("", "sh", "Run it", "run_shell", "cat a…", "cat\0")),
    ],
)
def test_a_bare_title_is_the_command_if_it_starts_with_a_program(work, title, is_command):
    request = Request({"kind": "execute", "title": title}, work, search_path=os.defpath)

    assert request.approval().command == (title if is_command else "")


@pytest.mark.parametrize(
    ("path", "ruling"),
    [
        *((path, GRANT) for path in ("a.txt", "{home}/worktrees/1/src/a.py")),
        *((path, ASK) for path in (".git", ".shiftboss.toml", "../2/a.txt", "{home}/config.toml")),
        ("{home}/worktrees/1/.claude/settings.json", ASK),
    ],
)
def test_in_the_home_only_the_tasks_own_directory_may_be_edited(tmp_path, path, ruling):
    directory = (tmp_path / "home/worktrees/1").resolve()
    directory.mkdir(parents=True)
    (directory / ".git").write_text("gitdir: elsewhere")
    (directory / ".claude").symlink_to("shared")
    (home := tmp_path / "link").symlink_to("home")
    policy = Policy(replace(ROBOT, shiftboss_home=home), "edit")

    assert policy.rule(Request(edit(path.format(home=home)), directory)) == ruling
