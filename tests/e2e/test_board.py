"""The board, through the command line."""

import re
import subprocess

import pytest


@pytest.fixture(scope="module")
def boss(shared_boss):
    return shared_boss.up()


@pytest.mark.slow
def test_a_task_is_put_off_blocked_and_let_go_and_its_card_remembers(boss):
    id = boss.shell("true", "--column", "Later")
    assert f"its card is in later; `shiftboss board move {id} next`" in boss("ps").stdout
    said = boss("board", "block", id, "the key", " THE KEY ", "a \x1b[2Jreview").stderr
    assert f'Task {id} is blocked by "the key" and "a review".' in said
    assert 'It waits: it is blocked by "the key"' in boss("board", "move", id, "next").stderr
    assert re.search(r"Column +next\nBlockers +the key\n +a review", boss("show", id).stdout)
    assert 'no blocker "typo"' in boss.refusal("board", "unblock", id, "typo")
    assert 'is blocked by "a review".' in boss("board", "unblock", id, "The Key").stderr

    boss("board", "unblock", id)
    boss("wait", id)
    history = boss("board", "show", id).stdout
    assert re.findall(r":\d\d +(a person|the scheduler) +(.*)", re.sub(" +", " ", history)) == [
        ("the scheduler", "now done"),
        ("the scheduler", "next now"),
        ("a person", "later next"),
        ("a person", "none"),
        ("a person", "a review"),
        ("a person", "the key; a review"),
    ]
    assert "blocked 2 times" in history


def test_wait_tells_of_a_card_that_is_put_off_while_it_waits(boss):
    id = boss.shell("true", "--needs", "gpu")
    waiting = boss.background("wait", id, stderr=subprocess.PIPE)
    assert "gpu" in waiting.stderr.readline()

    boss("board", "move", id, "later")

    assert f"Task {id} waits: its card is in later" in waiting.stderr.readline()
    boss("cancel", id)


@pytest.mark.slow
def test_a_long_column_is_cut_but_not_what_is_put_off_again_and_again(boss):
    boss("workspace", "create", "long")
    tasks = '[defaults]\nagent = "shell"\ncolumn = "future"\nworkspace = "long"\n'
    boss("run", "--from", "-", input=tasks + '[[task]]\nprompt = "true"\n' * 30)
    last = boss.json("board", "-w", "long")["cards"][-1]["task"]
    with boss.http() as http:
        http.patch(f"/v1/cards/{last}", json={"blockers": ["hold"]}).raise_for_status()
        for column in ("COLUMN_NEXT", "COLUMN_FUTURE") * 33:
            card = http.patch(f"/v1/cards/{last}?updateMask=column", json={"column": column}).json()
    assert (card["deferralCount"], card["blockedCount"], len(card["moves"])) == (33, 1, 64)

    shown = boss("board", "-w", "long")
    assert shown.stdout.count("queued") == 11 and "future (30)" in shown.stdout
    assert re.search(rf" {last} .*put off again and again: deferred 33 times", shown.stdout)
    assert shown.stderr == "19 more; add --all to list them.\n"
    assert len(boss.json("board", "show", last, "--all")["moves"]) == 66


@pytest.mark.slow
def test_wrong_usage_names_the_way_out(boss):
    assert '"later"' in boss.refusal("board", "move", "1", "latr", status=2)
    assert "empty" in boss.refusal("board", "block", "1", " ", status=2)
    assert "no task" in boss.refusal("board", "show", "999")
    assert "cannot be done" in boss.refusal("run", "-a", "shell", "--column", "done", "true")
    assert "leave them out" in boss.refusal("board", "-w", "x", "show", "1", status=2)
