import json

import grpc

from shiftboss.chat.v1.chat_pb2 import (
    Conversation,
    ListConversationsResponse,
    ListItemsResponse,
    WatchItemsResponse,
)
from shiftboss.chat.v1.item_pb2 import Item
from shiftboss.scheduler.v1 import task_pb2
from shiftboss.scheduler.v1.scheduler_pb2 import TaskEvent, WatchTasksResponse
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_client import following

PROMPT = Item(id="prompt", seq=1, complete=True, user={"text": "make"})
RUNNING = Task(id="1", agent="shell", state=task_pb2.TASK_STATE_RUNNING)
FAILED = Task(id="1", agent="shell", state=task_pb2.TASK_STATE_FAILED, end_reason="It exited.")


def output(text, **fields):
    return Item(id="out", seq=2, command_output={"text": text}, **fields)


def batch(revision, *items, caught_up=True):
    return WatchItemsResponse(items=items, revision=revision, caught_up=caught_up)


def answer_two_pages(terminal):
    terminal.answer("GetConversation", Conversation(id="task-1", agent="shell"))
    terminal.answer("ListItems", ListItemsResponse(items=[PROMPT], epoch=3, has_newer=True))
    second = terminal.answer("ListItems", ListItemsResponse(items=[output("cu", truncated=True)]))
    assert (second.conversation_id, second.seq, second.epoch) == ("task-1", 1, 3)
    assert terminal.answer("GetItem", output("cut \x1b[2Jno more\x9b")).id == "out"


def test_logs_prints_every_page_with_each_item_whole(terminal):
    terminal.start("logs", "1", color=True)
    answer_two_pages(terminal)
    result = terminal.result()
    assert (result.exit_code, result.stdout) == (0, "$ make\ncut no more\n")


def test_json_is_one_response_with_all_the_items(terminal):
    terminal.start("logs", "task-1", "--json")
    answer_two_pages(terminal)
    text = terminal.result().stdout
    whole = json.loads(text)
    assert whole["items"][1]["commandOutput"]["text"] == "cut \x1b[2Jno more\x9b"
    assert not whole["hasNewer"] and "\x1b" not in text and "\x9b" not in text


def test_a_task_whose_conversation_has_not_arrived_is_no_error(terminal):
    terminal.start("logs", "1")
    terminal.fail("GetConversation", "NOT_FOUND")
    terminal.answer("GetTask", RUNNING)
    result = terminal.result()
    assert (result.exit_code, result.stdout, "-f" in result.stderr) == (0, "", True)


def test_an_unknown_task_or_conversation_is_an_error(terminal):
    terminal.start("logs", "-f", "9")
    terminal.fail("GetConversation", "NOT_FOUND")
    terminal.fail("GetTask", "NOT_FOUND", "There is no task 9.")
    assert terminal.result().stderr == "Error: There is no task 9.\n"

    terminal.start("logs", "nope")
    terminal.fail("GetConversation", "NOT_FOUND", "There is no conversation.")
    terminal.answer("ListConversations", ListConversationsResponse())
    assert terminal.result().exit_code == 1


def test_follow_sits_out_a_restart_and_catches_up_after_the_end(terminal, monkeypatch):
    monkeypatch.setattr(following, "_DELIVERY_SECONDS", 0)
    terminal.start("logs", "-f", "1")
    terminal.answer("GetConversation", Conversation(id="task-1", agent="shell"))
    terminal.answer("GetTask", RUNNING)
    terminal.answer("ListItems", ListItemsResponse(items=[PROMPT, output("on")], revision=2))
    _, ends = terminal.stream("WatchTasks")
    ends.send_response(WatchTasksResponse())
    terminal.answer("GetTask", RUNNING)

    request, watch = terminal.stream("WatchItems")
    assert request.after_revision == 2
    watch.send_response(batch(3, output("o", truncated=True)))
    terminal.answer("GetItem", output("one\ntw"))
    watch.terminate((), grpc.StatusCode.UNAVAILABLE, "")

    request, watch = terminal.stream("WatchItems")
    assert request.after_revision == 3
    watch.send_response(batch(4, output("one\ntwo\n", truncated=True)))
    terminal.answer("GetItem", output("one\ntwo\n"))
    ends.send_response(WatchTasksResponse(events=[TaskEvent(task=FAILED)]))
    watch.cancelled()

    request, watch = terminal.stream("WatchItems")
    assert request.after_revision == 4
    watch.send_response(batch(5, output("one\ntwo\nthree"), caught_up=False))
    watch.send_response(batch(6, Item(id="n", seq=3, note={"text": "It exited."})))

    result = terminal.result()
    assert (result.exit_code, result.stdout) == (0, "$ make\none\ntwo\nthree\nnote: It exited.\n")
    assert result.stderr == "The chat service is away; waiting for it to come back.\n"


def test_follow_waits_for_what_a_runner_kept_while_chat_was_away(terminal, monkeypatch):
    monkeypatch.setattr(following, "_DELIVERY_SECONDS", 0)
    terminal.start("logs", "-f", "1")
    terminal.fail("GetConversation", "NOT_FOUND")
    terminal.answer("GetTask", FAILED)
    terminal.fail("ListItems", "NOT_FOUND")
    terminal.stream("WatchItems")[1].terminate((), grpc.StatusCode.UNAVAILABLE, "")
    terminal.stream("WatchItems")[1].send_response(batch(0))
    terminal.stream("WatchItems")[1].send_response(batch(2, output("late"), PROMPT))

    result = terminal.result()
    assert (result.exit_code, result.stdout) == (0, "$ make\nlate\n")
    assert result.stderr.endswith("It exited.\n")


def test_follow_starts_again_when_its_revision_is_unknown(terminal):
    terminal.start("logs", "-f", "1")
    terminal.answer("GetConversation", Conversation(id="task-1", agent="shell"))
    terminal.answer("GetTask", FAILED)
    terminal.answer("ListItems", ListItemsResponse(items=[PROMPT], revision=7))
    terminal.stream("WatchItems")[1].terminate((), grpc.StatusCode.OUT_OF_RANGE, "")
    request, watch = terminal.stream("WatchItems")
    watch.send_response(batch(2, PROMPT, output("ok")))

    assert (request.after_revision, terminal.result().stdout) == (0, "$ make\nok\n")


def test_follow_with_json_prints_a_response_to_a_line(terminal):
    terminal.start("logs", "-f", "1", "--json")
    terminal.answer("GetConversation", Conversation())
    terminal.answer("GetTask", FAILED)
    _, watch = terminal.stream("WatchItems")
    watch.send_response(batch(1, PROMPT, caught_up=False))
    watch.send_response(batch(2, output("ok")))

    lines = terminal.result().stdout.splitlines()
    assert [json.loads(line)["items"][0]["id"] for line in lines] == ["prompt", "out"]


def test_around_prints_an_item_among_its_neighbours_and_takes_the_start_of_an_id(terminal):
    terminal.start("logs", "codex-01", "--around", "8", "-C", "1")
    terminal.fail("GetConversation", "NOT_FOUND")
    only = ListConversationsResponse(conversations=[{"id": "codex-0199", "item_count": 20}])
    assert terminal.answer("ListConversations", only).id_prefix == "codex-01"
    items = [
        Item(id=str(seq), seq=seq, complete=True, undone=seq == 9, assistant={"text": f"t{seq}"})
        for seq in (7, 8, 9)
    ]
    request = terminal.answer("ListItems", ListItemsResponse(items=items, has_newer=True))
    assert (request.conversation_id, request.seq, request.page_size) == ("codex-0199", 6, 3)
    assert terminal.result().stdout == "t7\n\n=== #8 ===\nt8\n\n~ undone:\nt9\n"


def test_around_past_the_end_says_where_that_is(terminal):
    terminal.start("logs", "1", "--around", "8")
    terminal.answer("GetConversation", Conversation(id="task-1", item_count=7))
    assert "ends at #7" in terminal.result().stderr
