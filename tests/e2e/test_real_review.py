"""Real agents in their worktrees, at the default access. Only the model behind them is a mock."""

import json
from pathlib import Path

import pytest

from tests.e2e.test_attach_real_agents import answer_first_questions, window
from tests.e2e.test_real_agents import run, settled
from tests.support.real_agents import ADD, add_codex, model_requests
from tests.support.repositories import ISOLATED, commit, git, make_repository

pytestmark = pytest.mark.slow

# The mock model follows the lines of its latest prompt, so the check's output tells it the fix.
CHECK = """\
test -e mended.txt && exit
echo "mended.txt is missing: fault-$((6 * 7))"
echo "HINT WRITE: mended.txt mended"
exit 1
"""


def test_codex_fails_its_check_mends_it_and_is_merged(boss):
    boss.environment |= ISOLATED
    make_repository(boss.work, {".shiftboss.toml": 'check = "sh check.sh"', "check.sh": CHECK})
    add_codex(boss)
    boss.up()

    id = run(boss, "codex", script=["WRITE: feature.txt hello"])

    result = settled(boss, id, "SUCCEEDED")["checkResult"]
    assert (result["passed"], result["attemptCount"]) == (True, 2)
    assert "fault-42" in json.dumps(model_requests(boss)[-1])
    assert "passed at try 2" in boss("review", id).stdout
    assert not (boss.work / "feature.txt").exists()

    boss("merge", id)

    assert (boss.work / "feature.txt").read_text() == "hello\n"
    assert git(boss.work, "show", "main:mended.txt") == "mended"
    assert git(boss.work, "status", "--porcelain") == ""


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_an_agent_resolves_a_conflict_unattended_and_it_lands(boss, agent):
    boss.environment |= ISOLATED
    make_repository(boss.work, {"a.txt": "old\n", ".shiftboss.toml": 'check = "test -s a.txt"'})
    ADD[agent](boss)
    boss.up()
    id = run(boss, agent, "--unattended", script=["REWRITE: a.txt ours"])
    settled(boss, id, "SUCCEEDED")
    # The agent is told what the conflicting commit was for, which gives the model its line.
    tip = commit(boss.work, {"a.txt": "theirs\n"}, "HINT REWRITE: a.txt ours and theirs")

    boss("merge", id, "--send-back")

    assert (boss.work / "a.txt").read_text() == "ours and theirs\n"
    assert git(boss.work, "status", "--porcelain") == ""
    assert git(boss.work, "merge-base", "main", tip) == tip
    assert "<<<<<<<" not in git(boss.work, "log", "--patch", "-m", "main")
    assert settled(boss, id, "SUCCEEDED")["merge"]["sendBackCount"] == 1


@pytest.mark.parametrize("agent", ADD)
def test_an_agent_edits_its_worktree_unasked_and_is_taken_over_there(boss, agent):
    boss.environment |= ISOLATED
    make_repository(boss.work, {"web/index.html": "hello\n"})
    ADD[agent](boss)
    answer_first_questions(boss, agent)
    if agent == "codex":  # It asks about the repository, and takes the answer for its worktrees.
        with Path(boss.environment["HOME"], ".codex", "config.toml").open("a") as file:
            file.write(f'[projects.{json.dumps(str(boss.work))}]\ntrust_level = "trusted"\n')
    boss.up()

    id = run(boss, agent, "-C", "web", script=["WRITE: made.txt hello"])

    task = settled(boss, id, "SUCCEEDED")
    assert git(boss.work, "diff", "--name-only", "main", task["branch"]) == "web/made.txt"
    with window(boss, "attach", id) as (_enter, expect):
        expect("Done.")
