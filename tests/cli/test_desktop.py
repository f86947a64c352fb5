import pytest
from click import testing

from shiftboss.desktops.v1 import desktops_pb2 as pb
from shiftboss.desktops.v1.desktops_pb2 import Desktop
from shiftboss.scheduler.v1.scheduler_pb2 import BatchCreateTasksResponse, ListPausesResponse
from shiftboss.scheduler.v1.task_pb2 import DesktopOptions, Task
from tests.support.batches import tasks_of

FULL_HD = {"screen_width": 1920, "screen_height": 1080}


def qa(state, **fields):
    return Desktop(id="3", name="qa", state=f"DESKTOP_STATE_{state}", **fields)


def test_create_prints_the_id_and_waits_for_the_screen(terminal):
    flags = "--screen 1920X1080 --package a,b --package c --skill s --autostart"
    terminal.start("desktop", "create", "qa", *flags.split())
    request = terminal.answer("CreateDesktop", qa("PENDING"))
    terminal.answer("GetDesktop", qa("STARTING"))
    terminal.answer("GetDesktop", qa("RUNNING"))

    result = terminal.result()
    assert request.request_id
    assert request.desktop == Desktop(
        name="qa", enabled_packages=[*"abc"], enabled_skills=["s"], autostart=True, **FULL_HD
    )
    assert (result.stdout, result.stderr.splitlines()[-1]) == ("3\n", "Desktop qa is running.")


def test_a_start_that_fails_exits_with_the_cause(terminal):
    terminal.start("desktop", "start", "qa")
    terminal.answer("StartDesktop", qa("FAILED", state_message="No \x1b[2Jfonts"))

    result = terminal.result()
    assert (result.exit_code, result.stderr) == (1, "Error: Desktop qa has failed: No fonts.\n")


def test_rm_waits_until_it_is_gone(terminal):
    terminal.start("desktop", "rm", "qa")
    terminal.answer("GetDesktop", qa("RUNNING"))
    assert terminal.answer("DeleteDesktop", qa("DELETING")).id == "qa"
    terminal.fail("GetDesktop", "NOT_FOUND")
    assert terminal.result().stderr == "Desktop qa is removed.\n"


@pytest.mark.parametrize("verb", ["stop", "rm"])
def test_a_person_is_asked_before_a_task_loses_its_screen(terminal, monkeypatch, verb):
    monkeypatch.setattr(testing._NamedTextIOWrapper, "isatty", lambda self: True, raising=False)
    terminal.start("desktop", verb, "qa", input="n\n")
    terminal.answer("GetDesktop", qa("RUNNING", task="7"))

    result = terminal.result()
    assert result.exit_code == 1 and "Task 7 is using it" in result.stderr


def test_a_script_that_stops_a_tasks_desktop_is_told_and_not_asked(terminal):
    terminal.start("desktop", "stop", "qa")
    terminal.answer("GetDesktop", qa("RUNNING", task="7"))
    terminal.answer("StopDesktop", qa("STOPPED"))

    result = terminal.result()
    assert result.exit_code == 0 and "Task 7 is using it" in result.stderr


def test_ls_says_why_each_waits_and_what_the_provider_lacks(terminal):
    waiting = qa("QUEUED", queue_position=2, state_message="it is full", task="7", **FULL_HD)
    settings = pb.DesktopSettings(max_running=3, provider="local", provider_problem="Get xterm.")
    terminal.start("desktop", "ls")
    terminal.answer("ListDesktops", pb.ListDesktopsResponse(desktops=[waiting]))
    terminal.answer("GetDesktopSettings", settings)

    result = terminal.result()
    row = " ".join(result.stdout.splitlines()[1].split())
    assert row == "3 qa queued 1920x1080 7 number 2 in line: it is full"
    assert result.stderr == "0 local desktops running, of at most 3.\nGet xterm.\n"


def test_set_changes_only_what_is_named(terminal):
    terminal.start("desktop", "set", "qa", "--no-autostart", "--package", "none")
    request = terminal.answer("UpdateDesktop", qa("RUNNING"))

    assert request.desktop == Desktop(id="qa")
    assert request.update_mask.paths == ["autostart", "enabled_packages"]
    assert "next start" in terminal.result().stderr


@pytest.mark.parametrize(("given", "limit"), [("0", 0), ("5", 5), ("default", None)])
def test_limit_sets_a_number_or_goes_back_to_the_settings(terminal, given, limit):
    terminal.start("desktop", "limit", given)
    request = terminal.answer("UpdateDesktopSettings", pb.DesktopSettings(max_running=3))

    assert request.desktop_settings == pb.DesktopSettings(max_running=limit)
    assert request.update_mask.paths == ["max_running"]
    assert terminal.result().exit_code == 0


def test_a_screenshot_can_go_to_standard_output(terminal):
    terminal.start("desktop", "screenshot", "qa", "-o", "-")
    terminal.answer("GetScreenshot", pb.Screenshot(png=b"\x89PNG\r\n"))
    assert terminal.result().stdout_bytes == b"\x89PNG\r\n"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("desktop create --screen 1920", "WIDTHxHEIGHT"),
        ("run --screen 0x0 go", "WIDTHxHEIGHT"),
        ("desktop set qa", "Say what to change"),
        ("desktop limit none", "give a number, or default"),
        ("desktop limit many", "whole number"),
    ],
)
def test_wrong_usage_is_explained(terminal, arguments, words):
    result = terminal.run(*arguments.split())
    assert (result.exit_code, words in result.stderr) == (2, True)


def test_a_task_files_desktop_options_lie_over_its_defaults(terminal):
    file = """
        [defaults]
        prompt = "go"
        screen = "1920x1080"
        [[task]]
        skill = ["log-in"]
        [[task]]
        desktop = false
    """
    terminal.start("run", "--from", "-", "--package", "curl", input=file)
    first, second = tasks_of(terminal.answer("BatchCreateTasks", BatchCreateTasksResponse()))

    assert terminal.result().exit_code == 0
    assert first.desktop_options == DesktopOptions(
        enabled_packages=["curl"], enabled_skills=["log-in"], **FULL_HD
    )
    assert not (second.desktop or second.HasField("desktop_options"))


def test_a_task_turns_on_a_desktop_that_is_off_by_default_and_replaces_a_list(terminal):
    file = """
        defaults = { prompt = "go", desktop = false, screen = "1920x1080", package = "curl" }
        task = [{ skill = "log-in" }, { desktop = true, package = "git" }]
    """
    terminal.start("run", "--from", "-", input=file)
    off, on = tasks_of(terminal.answer("BatchCreateTasks", BatchCreateTasksResponse()))

    assert terminal.result().exit_code == 0
    assert not (off.desktop or off.HasField("desktop_options"))
    assert on.desktop_options == DesktopOptions(enabled_packages=["git"], **FULL_HD)


@pytest.mark.parametrize(
    "command",
    [
        *("run go", "run --template fix", "run --issue 3", "run --from -", "retry 3", "send 3 go"),
        *("schedule add nightly --every 1d go", "schedule add nightly --every 1d --template fix"),
        "schedule edit nightly",
    ],
)
def test_a_skill_alone_queues_no_desktop(terminal, command):
    terminal.start(*command.split(), "--skill", "figma", input='task = [{ prompt = "go" }]')

    result = terminal.result()
    assert result.exit_code and not result.stdout
    assert "add --desktop" in result.stderr and "~/.claude/skills" in result.stderr


def test_edit_keeps_the_desktop_options_that_it_is_not_given(terminal):
    before = DesktopOptions(enabled_packages=["curl"], enabled_skills=["log-in"])
    after = DesktopOptions(enabled_packages=["curl"], **FULL_HD)
    terminal.start("edit", "7", "--screen", "1920x1080", "--clear", "skill")
    terminal.answer("GetTask", Task(id="7", desktop_options=before))
    request = terminal.answer("UpdateTask", Task(id="7", desktop_options=after))

    assert (request.task.desktop_options, request.update_mask.paths) == (after, ["desktop_options"])
    assert "Changed --screen and --skill of task 7." in terminal.result().stderr


def test_show_says_how_to_watch(terminal):
    terminal.start("show", "7")
    terminal.answer("GetTask", Task(id="7", desktop_id="3", desktop_options=FULL_HD))
    terminal.answer("ListPauses", ListPausesResponse())
    assert "3, 1920x1080; `shiftboss desktop open 3` shows it" in terminal.result().stdout


@pytest.mark.parametrize(("access", "warned"), [("EDIT", True), ("ASK", False), ("FULL", False)])
def test_run_says_when_a_desktop_lets_an_agent_do_more_than_its_access(terminal, access, warned):
    terminal.start("run", "--desktop", "go")
    terminal.answer("CreateTask", Task(id="7", desktop=True, access=f"ACCESS_{access}"))

    assert ("any command" in terminal.result().stderr) == warned


def test_the_help_of_run_warns_of_the_desktops_terminal(terminal):
    shown = terminal.run("run", "--desktop", "--help").stdout

    assert "can run any command unasked" in " ".join(shown.split())
