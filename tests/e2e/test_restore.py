"""A restored home copes with what happened after its backup: commits, revocations, new tokens."""

import contextlib
import json
import shutil
import subprocess
import tarfile

import pytest

from shiftboss_cli.daemon.backups.manifest import CHECKSUMS
from tests.e2e.test_backup import AGENT, file, new  # noqa: F401
from tests.support import fleet
from tests.support.checks import wait_until
from tests.support.instance import Instance
from tests.support.repositories import ISOLATED, branches, commit, git, make_repository

SERVICES = ("tasks", "conversations", "desktops", "readings", "tokens")


def attach_refusal(boss, id):
    with boss.http() as http:
        return http.post(f"/v1/tasks/{id}:attach", json={"attachmentId": "a"}).json()["error"][
            "message"
        ]


def in_format_1(backup):
    """Rewrite a backup as 0.1.0 wrote them, with no record beside a worktree."""
    folder = backup.with_name("unpacked")
    folder.mkdir()
    subprocess.run(["tar", "xzf", backup], cwd=folder, check=True)
    sums = (folder / CHECKSUMS).read_text().splitlines(keepends=True)
    (folder / CHECKSUMS).write_text("".join(line for line in sums if ".backup" not in line))
    with tarfile.open(backup) as tar:
        names = [name for name in tar.getnames() if not name.endswith(".backup")]
    with tarfile.open(backup, "w:gz") as tar:
        for name in names:
            tar.add(folder / name, name, recursive=False)


@pytest.mark.parametrize(
    "rewrite", [lambda _: None, pytest.param(in_format_1, marks=pytest.mark.slow)], ids=["2", "1"]
)
@pytest.mark.slow
def test_a_merge_after_a_restore_keeps_a_later_follow_up(boss, file, rewrite):  # noqa: F811
    boss.environment |= ISOLATED
    boss.configure(AGENT)
    repo = make_repository(boss.work)
    id = boss.up()("run", "-a", "scripted", "--access", "full", "edit first 1").stdout.strip()
    boss("wait", id)
    boss("backup", file)
    boss("send", id, "edit second 2")
    boss("wait", id)
    boss("down")
    shutil.rmtree(boss.home)
    rewrite(file)

    boss("restore", file)
    boss.up()("review")
    assert "`shiftboss resume --all` first" in attach_refusal(boss, id)
    assert "`shiftboss resume --all`" in boss.refusal("merge", id)
    boss("resume", "--all")
    boss("merge", id, "--yes")  # The restored home has not seen the follow-up.

    assert [(repo / name).read_text() for name in ("first", "second")] == ["1", "2"]
    assert git(repo, "log", "--diff-filter=D", "--oneline") == ""


@pytest.mark.slow
def test_it_keeps_a_follow_up_that_ran_on_another_machine_too(boss, file, tmp_path):  # noqa: F811
    def follow_up(id, name):
        boss("send", id, f"edit {name} more")
        boss("wait", id)
        wait_until(lambda: git(repo, "ls-tree", boss.task(id)["branch"], name, check=False))

    with contextlib.closing(Instance(tmp_path / "air")) as air:
        for instance in (boss, air):
            instance.environment |= ISOLATED
            instance.configure(AGENT)
        repo, address = make_repository(boss.work), fleet.listen(boss)
        fleet.join(boss, air, "air")
        run = ("run", "-a", "scripted", "--machine", "air", "--access", "full")
        merged, continued = (boss(*run, f"edit {name} 1").stdout.strip() for name in "ab")
        boss("wait", merged, continued)
        boss("backup", file)
        follow_up(merged, "a2")
        follow_up(continued, "b2")
        boss("down")
        shutil.rmtree(boss.home)
        boss("restore", file)
        fleet.up_at(boss, address)

        boss("resume", "--all")
        boss("merge", merged, "--yes")
        follow_up(continued, "b3")
        boss("merge", continued)

    assert {path.name for path in repo.glob("[ab]*")} == {"a", "a2", "b", "b2", "b3"}


@pytest.mark.slow
def test_the_release_catches_up_and_set_up_runs_again_before_a_run_or_a_teardown(boss, new, file):  # noqa: F811
    boss.environment |= ISOLATED
    settings = 'set_up = "echo made >tool"\nteardown = "cat tool"\ncopy = [".env"]'
    repo = make_repository(boss.work, {".shiftboss.toml": settings, ".gitignore": "tool\n.env\n"})
    (repo / ".env").write_text("the project's")
    boss.up()
    again = boss.shell("cat tool .env >a; test -e ran || ! touch ran", "--worktree")
    by_hand, merged = (boss.shell(f"touch {name}", "--worktree") for name in "bc")
    boss("wait", by_hand, merged)
    boss.wait_for(again, state="TASK_STATE_FAILED")
    (boss.home / "worktrees/work" / again / ".env").write_text("the task's")
    boss("backup", file)
    commit(boss.home / "worktrees/work" / by_hand, {"later": ""})
    boss("merge", merged)
    wait_until(lambda: not boss.task(merged).get("worktree"))
    boss("down")

    new("restore", file)
    assert not list(new.home.glob("worktrees/*/*/tool"))
    new.up()("resume", "--all")

    wait_until((new.home / "worktrees/work" / by_hand / "later").exists)
    wait_until(lambda: "archiveTime" in (task := new.task(merged)) and "teardown" not in task)
    assert not (new.home / "worktrees/work" / merged).exists() and len(branches(repo)) == 3
    new("retry", again)
    new("wait", again)
    assert (new.home / "worktrees/work" / again / "a").read_text() == "made\nthe task's"


def answers(boss, secret):
    """Return how the services answer a token: with "ok", or with the reason for refusing it."""
    with boss.http() as http:
        headers = {"Authorization": f"Bearer {secret}"}
        replies = [http.get(f"/v1/{path}", headers=headers) for path in SERVICES]
    return {"ok" if r.is_success else r.json()["error"]["details"][0]["reason"] for r in replies}


@pytest.mark.parametrize("apart", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_no_token_comes_back_unnamed(boss, new, file, apart):  # noqa: F811
    def issue(instance, title):
        with instance.http() as http:
            return http.post("/v1/tokens", json={"role": "ROLE_OWNER", "title": title}).json()

    boss.configure("[server]\nport = 0\nhttp_port = 0\n")
    boss.up()
    kept, leaked, early = (issue(boss, title) for title in ("kept", "leaked", "early"))
    boss("token", "revoke", early["id"])
    boss("backup", file)
    late = issue(boss, "late")
    boss("down")

    said = new("restore", file).stderr
    if apart:
        new.serve("chat", "load", "desktops", "access")
    fresh = issue(new.up(), "fresh")

    assert [t["id"] in said for t in (kept, leaked, early)] == [True, True, False]
    assert answers(new, kept["secret"]) == {"TOKEN_SUSPENDED"}
    as_leaked = new.environment | {"SHIFTBOSS_TOKEN": leaked["secret"]}
    assert "restored from a backup" in new.refusal("resume", "--all", env=as_leaked)
    assert answers(new, fresh["secret"]) == answers(new, boss.token) == {"ok"}
    new("token", "revoke", leaked["id"])

    said = new("resume", "--all").stderr

    assert said.splitlines()[2:] == [f"  {kept['id']}  owner    kept"]
    assert answers(new, kept["secret"]) == {"ok"}
    assert answers(new, leaked["secret"]) == {"TOKEN_REVOKED"}
    assert answers(new, late["secret"]) == answers(new, early["secret"]) == {"TOKEN_VOID"}


@pytest.mark.slow
def test_an_invitation_from_before_the_restore_is_void(boss, new, file, tmp_path):  # noqa: F811
    address = fleet.listen(boss)
    invitation = json.loads(boss("invite", "--json").stdout)["text"]
    boss("backup", file)
    boss("down")
    new("restore", file)
    fleet.up_at(new, address)
    new("resume", "--all")

    with contextlib.closing(Instance(tmp_path / "air")) as air:
        assert "restored from a backup" in air.refusal("join", invitation, "--name", "air")
        fleet.join(new, air, "air")
