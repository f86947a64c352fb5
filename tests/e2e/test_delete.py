"""`shiftboss delete`, on a whole Shiftboss."""

from tests.support.repositories import branches, make_repository
from tests.support.searching import files_with

SECRET = "hunter2swordfish"


def test_delete_lists_what_goes_and_leaves_no_secret_in_the_home(boss):
    repo = make_repository(boss.work / "shop")
    boss.up()
    run = ("run", "-a", "shell", "--worktree", "-C", repo)
    boss(*run, f"echo {SECRET}; echo {SECRET} >leak")
    boss(*run, "--after", "1", "echo more >more")
    boss("wait", "1", "2")

    unasked = boss("delete", "1", "2", status=1)
    boss("delete", "2", "22", "--yes", status=1)
    needed = boss("delete", "1", "--yes", status=1)
    done = boss("delete", "1", "2", "--yes")

    assert "unmerged changes to 1 file" in unasked.stderr and "add --yes" in unasked.stderr
    assert "needed by task 2" in needed.stderr
    assert (done.stdout, done.stderr) == ("", "Deleted task 2.\nDeleted task 1.\n")
    assert files_with(boss.home, SECRET) == []
    assert branches(repo) == {"main"}
    assert boss("delete", "1").stderr == "Task 1 was already deleted.\n"
