import contextlib
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftboss.chat.v1 import item_pb2
from shiftboss.chat.v1.item_pb2 import Item
from shiftboss_cli.render.transcript import Transcript
from shiftboss_common.text.plain import plain


def item(id, complete=True, **body):
    body = {
        kind: {"text": value} if isinstance(value, str) else value for kind, value in body.items()
    }
    return Item(id=id, complete=complete, **body)


def printed(*items, shell=False):
    transcript = Transcript(shell=shell)
    with contextlib.redirect_stdout(io.StringIO()) as out:
        for shown in items:
            transcript.show(shown)
        transcript.end_line()
    return out.getvalue()


def test_a_shell_task_is_its_command_and_then_plain_output():
    text = printed(
        item("p", user="make\nmake test"),
        item("1", command_output="\x1b[32mok\x1b[0m\0\r\na long li"),
        item("2", command_output="ne\x1b]0;title\x07"),
        item("n", note="The command exited with 2."),
        shell=True,
    )
    assert text == "$ make\n  make test\nok\na long line\nnote: The command exited with 2.\n"


def test_an_agents_conversation_is_laid_out_by_kind():
    todos = [{"text": "Fix", "status": item_pb2.TODO_STATUS_COMPLETED}, {"text": "Test"}]
    text = printed(
        item("1", user="Fix it"),
        item("2", reasoning="Hm.\n\nYes."),
        item("3", tool={"title": "Test", "command": "pytest", "output": "F\n", "exit_code": 1}),
        item("4", approval={"title": "Edit?", "state": item_pb2.APPROVAL_STATE_APPROVED}),
        item("5", tool={"title": "Edit", "diffs": [{"path": "a.py", "patch": "-x\n+y\n"}]}),
        item("6", todos={"entries": todos}),
        item("7", assistant="Done."),
    )
    assert text.split("\n\n") == [
        "> Fix it",
        "thinking: Hm.",
        "          Yes.",
        "* Test\n  $ pytest\n    F\n  ! exited with 1",
        "* Edit\n  a.py\n    -x\n    +y",
        "[x] Fix\n[ ] Test",
        "Done.\n",
    ]


FRAGMENTS = ["a", "é", " ", "\n", "\r", "\0", "\x1b[1;31m", "\x1b]0;title\x1b\\", "\x1b(B"]


@pytest.mark.parametrize("kind", ["assistant", "command_output", "reasoning", "tool"])
@given(st.lists(st.sampled_from(FRAGMENTS)).map("".join), st.lists(st.integers(0, 60)))
def test_an_item_that_grows_prints_as_it_would_whole(kind, text, cuts):
    def state(text, complete):
        body = {"title": "Run", "output": text} if kind == "tool" else text
        return item("a", complete, **{kind: body})

    whole = state(text, True)
    output = printed(*(state(text[:cut], False) for cut in sorted(cuts)), whole, whole)
    assert output == printed(whole) == plain(output)


def test_a_line_that_moves_to_the_next_stretch_of_output_is_not_repeated():
    text = printed(
        item("1", False, command_output="one\ntw"),
        item("1", command_output="one\n"),
        item("2", False, command_output="two\n"),
        shell=True,
    )
    assert text == "one\ntwo\n"


def test_rewritten_output_goes_on_from_its_first_changed_line():
    states = [item("t", tool={"command": "x", "output": text}) for text in ("a\n1%", "a\ndone")]
    assert printed(*states) == "  $ x\n    a\n    1%\n    done\n"


def test_the_result_of_an_interrupted_tool_says_whose_it_is():
    text = printed(
        item("1", False, tool={"title": "Slow"}),
        item("2", tool={"title": "Quick"}),
        item("1", tool={"title": "Slow", "output": "at last"}),
    )
    assert text == "* Slow\n\n* Quick\n\n* Slow (continued)\n    at last\n"


def test_an_item_from_long_ago_is_not_repeated():
    notes = [item(str(n), note=str(n)) for n in range(100)]
    assert printed(*notes, *notes) == printed(*notes)


def test_a_title_that_changes_is_printed_whole():
    states = [item("t", False, tool={"title": title}) for title in ("Read", "Read a.py")]
    assert printed(*states) == "* Read\n* Read a.py\n"


def test_a_finished_message_ends_its_line_at_once(capsys):
    Transcript(shell=True).show(item("p", user="make"))
    assert capsys.readouterr().out == "$ make\n"
