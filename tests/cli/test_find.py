import json
import time
from datetime import datetime

import click
import pytest
from click import testing

from shiftboss.chat.v1.chat_pb2 import Hit, SearchItemsResponse
from shiftboss.chat.v1.item_pb2 import ITEM_KIND_COMMAND_OUTPUT, ITEM_KIND_TOOL, Item

HIT = Hit(
    conversation_id="task-3",
    task="3",
    conversation_title="make \x1b[2Jtest",
    seq=2,
    count=2,
    kind=ITEM_KIND_COMMAND_OUTPUT,
    snippet={"before": "…E ", "match": "Assertion\nError", "after": ": no\x07 "},
)


def test_find_prints_each_hit_and_says_the_total(terminal):
    terminal.start("find", "--in", "3", "--", "--force", color=True)
    request = terminal.answer("SearchItems", SearchItemsResponse(hits=[HIT], total=2))

    result = terminal.result()
    heading, snippet = result.stdout.splitlines()
    assert (request.query, request.conversation_id, request.page_size) == ("--force", "task-3", 50)
    assert heading.startswith("task 3  make test  #2 output  ") and heading.endswith("2 matches")
    assert snippet == "    …E Assertion Error: no"
    assert result.stderr == "2 matches in 1 item.\nTo open the first: shiftboss logs 3 --around 2\n"


def test_a_heading_fits_a_terminal_and_has_the_whole_id_in_a_pipe(terminal, monkeypatch):
    id = "claude-01234567-89ab-4def-8123-456789abcdef"
    hit = Hit(conversation_id=id, conversation_title="a long title " * 9, seq=2, count=2)

    def heading():
        terminal.start("find", "text")
        terminal.answer("SearchItems", SearchItemsResponse(hits=[hit], total=2))
        return terminal.result().stdout.splitlines()[0]

    assert heading().startswith(f"{id}  a long")
    monkeypatch.setattr(testing._NamedTextIOWrapper, "isatty", lambda self: True, raising=False)
    monkeypatch.setenv("COLUMNS", "80")
    assert (line := heading()).startswith("claude-01234567-89ab  a long") and len(line) <= 80


def test_the_match_is_highlighted_on_a_terminal(terminal, monkeypatch):
    monkeypatch.setattr(testing._NamedTextIOWrapper, "isatty", lambda self: True, raising=False)
    terminal.start("find", "xx", color=True, env={"TERM": "xterm", "NO_COLOR": ""})
    terminal.answer("SearchItems", SearchItemsResponse(hits=[HIT], total=2))
    assert click.style("Assertion Error", fg="red", bold=True) in terminal.result().stdout


def test_no_match_is_said_and_is_no_failure(terminal):
    terminal.start("find", "xx")
    assert terminal.answer("SearchItems", SearchItemsResponse()).conversation_id == ""
    result = terminal.result()
    assert (result.exit_code, result.stdout, result.stderr) == (0, "", "No matches.\n")


def answer_210_hits(terminal):
    def page(hits, token):
        return SearchItemsResponse(
            hits=[HIT] * hits, total=5000, capped=True, next_page_token=token
        )

    terminal.answer("SearchItems", page(200, "second"))
    request = terminal.answer("SearchItems", page(10, "third"))
    assert (request.page_token, request.page_size) == ("second", 10)


def test_a_limit_reaches_over_pages_and_says_that_there_is_more(terminal):
    terminal.start("find", "xx", "--limit", "210")
    answer_210_hits(terminal)
    result = terminal.result()
    assert result.stdout.count("task 3") == 210
    assert result.stderr.startswith("More than 5,000 matches; showing the newest 210 items.")


def test_json_is_one_response(terminal):
    terminal.start("find", "xx", "--limit", "210", "--json")
    answer_210_hits(terminal)
    found = json.loads(terminal.result().stdout)
    assert (len(found["hits"]), found["total"], found["nextPageToken"]) == (210, 5000, "third")


def test_a_pattern_that_ran_out_of_time_says_so(terminal):
    terminal.start("find", "-E", "a.b")
    request = terminal.answer("SearchItems", SearchItemsResponse(stopped_early=True))

    assert request.regex
    assert terminal.result().stderr.startswith("No matches so far.\nThe search ran out of time")


def test_a_limit_of_nothing_is_wrong_usage(terminal):
    assert terminal.run("find", "xx", "--limit", "0").exit_code == 2


def test_the_filters_reach_the_request(terminal, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    terminal.start(
        *"find xx --and yy --and zz --kind output --kind tool --project ./app -a codex".split(),  # noqa: SIM905
        *("--machine", "attic", "--since", "2h", "--until", "2126-03-02"),
    )
    request = terminal.answer("SearchItems", SearchItemsResponse())
    assert terminal.result().exit_code == 0
    assert (request.and_queries, request.agent, request.machine) == (["yy", "zz"], "codex", "attic")
    assert request.kinds == [ITEM_KIND_TOOL, ITEM_KIND_COMMAND_OUTPUT]
    assert request.directory == str(tmp_path.resolve() / "app")
    assert request.start_time.seconds == pytest.approx(time.time() - 7200, abs=600)
    assert request.end_time.seconds == datetime(2126, 3, 3).astimezone().timestamp()


@pytest.mark.parametrize("when", ["someday", "2026-13-01", ""])
def test_a_time_that_cannot_be_read_is_wrong_usage(terminal, when):
    result = terminal.run("find", "xx", "--until", when)
    assert (result.exit_code, "2026-03-02" in result.stderr) == (2, True)


def test_commands_are_printed_whole_under_a_comment(terminal):
    cut = Hit(conversation_id="c", item_id="t", seq=4, command="make", command_truncated=True)
    undone = Hit(task="3", seq=1, command="ls \\\n\t-l", directory="/a\nrm x\x1b[2J", undone=True)
    terminal.start("find", "--commands", "xx", color=True)
    assert terminal.answer("SearchItems", SearchItemsResponse(hits=[cut, undone])).commands_only
    terminal.answer("GetItem", Item(tool={"command": "make \x1b]0;x\x07all\n"}))

    lines = terminal.result().stdout.splitlines()
    assert lines[0].startswith("# ") and lines[0].endswith("c #4")
    assert lines[3].startswith("# /a rm x  ") and lines[3].endswith("task 3 #1  undone")
    assert [*lines[1:3], *lines[4:]] == ["make all", "", "ls \\", "\t-l", ""]
