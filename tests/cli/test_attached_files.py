"""`--attach`, and the hint about a file that a worktree lacks."""

import os

import pytest

from shiftboss.scheduler.v1.attached_file_pb2 import AttachedFile
from shiftboss.scheduler.v1.scheduler_pb2 import BatchCreateTasksResponse
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss.scheduler.v1.work_pb2 import CHECKOUT_WORKTREE
from shiftboss_cli.actions.untracked_files import suggest_attach
from shiftboss_common.text.units import MIB
from tests.support.batches import tasks_of
from tests.support.repositories import make_repository


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_file_is_sent_in_pieces_before_its_task(terminal, tmp_path):
    (tmp_path / "a,b.log").write_bytes(content := os.urandom(3 * MIB))

    terminal.start("run", "--attach", "a,b.log", "why?")
    pieces = [terminal.answer("UploadFile", AttachedFile(id="f")) for _ in range(2)]
    task = terminal.answer("CreateTask", Task(id="1")).task

    assert terminal.result().exit_code == 0
    assert [(one.id, one.offset) for one in pieces] == [("", 0), ("f", 2 * MIB)]
    assert (pieces[0].name, b"".join(one.content for one in pieces)) == ("a,b.log", content)
    assert [file.id for file in task.attached_files] == ["f"]


def test_a_task_file_names_files_beside_it_and_each_is_uploaded_once(terminal, tmp_path):
    (folder := tmp_path / "plans").mkdir()
    for name in ("all", "own"):
        (folder / name).write_text(name)
    own = '[[task]]\nprompt = "p"\nattach = ["own"]\n'
    shell = '[[task]]\nprompt = "true"\nagent = "shell"\n'
    (folder / "tasks.toml").write_text(f'[defaults]\nattach = "all"\n{own}{own}{shell}')

    terminal.start("run", "--from", "plans/tasks.toml")
    for name in ("all", "own"):
        assert terminal.answer("UploadFile", AttachedFile(id=name)).content == name.encode()
    tasks = tasks_of(terminal.answer("BatchCreateTasks", BatchCreateTasksResponse()))

    assert terminal.result().exit_code == 0
    assert [[f.id for f in task.attached_files] for task in tasks] == [["all", "own"]] * 2 + [[]]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("lost", "no file"), ("", "no file"), (".", "folder"), ("empty", "empty"), ("big", "20 MiB")],
)
def test_a_file_that_cannot_be_attached_is_refused_before_any_call(terminal, tmp_path, name, cause):
    for made, size in {"empty": 0, "big": 20 * MIB + 1}.items():
        (tmp_path / made).touch()
        os.truncate(made, size)

    for command in (["run", "why?"], ["send", "3", "why?"]):
        result = terminal.run(*command, "--attach", name)
        assert result.exit_code == 2 and cause in result.stderr


def test_a_prompt_that_names_an_untracked_file_gets_a_hint(tmp_path, capsys):
    tracked = {".gitignore": "*.log\n", "a.py": "", ".shiftboss.toml": 'copy = ["local.*"]\n'}
    make_repository(tmp_path / "repo", tracked)
    os.chdir("repo")
    mac = "Shot at 9.41\u202fAM.png"
    for name in ("shot.png", "app.log", "out/x.png", mac, "CLAUDE.md", "local.ini", "notes"):
        (path := tmp_path / "repo" / name).parent.mkdir(exist_ok=True)
        path.touch()
    task = Task(id="1", directory=str(tmp_path / "repo"), checkout=CHECKOUT_WORKTREE)

    def hint(text, *attached):
        suggest_attach(task, text, [AttachedFile(name=name) for name in attached])
        return capsys.readouterr().err.partition("`")[2].partition("`")[0]

    assert hint("see ./shot.png.") == "--attach shot.png"
    assert hint(f"`app.log`, {task.directory}/out/x.png") == "--attach app.log --attach out/x.png"
    assert hint(r"like Shot\ at\ 9.41\ AM.png") == f"--attach '{mac}'"
    assert hint("a.py CLAUDE.md local.ini my notes out/y.png myshot.png shot.png.bak") == ""
    assert hint("see shot.png", "shot.png") == ""
