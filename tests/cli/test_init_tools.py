"""What `init` writes works with the real package managers."""

import json
import os
import subprocess
import sys
import tomllib

import pytest

from tests.support.instance import Instance
from tests.support.programs import installed
from tests.support.repositories import commit, git, make_repository, write

pytestmark = pytest.mark.slow

NODE = {
    "package.json": json.dumps({"name": "app", "scripts": {"test": "node src/app"}}),
    "src/app": "process.exit(0)",
}
PYTHON = {
    "pyproject.toml": '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.11"\n',
    "Makefile": "test:\n\tpython src/app\n",
    "src/app": "import os, sys; assert sys.prefix == os.path.abspath('.venv')",
}
LOCK = {
    "uv": ("uv.lock", "uv lock"),
    "npm": ("package-lock.json", "npm install"),
    "pnpm": ("pnpm-lock.yaml", "pnpm install"),
}


@pytest.mark.parametrize("tools", [["uv"], ["npm"], ["pnpm"], ["uv", "npm"]], ids=" and ".join)
def test_the_commands_can_be_repeated_and_test_the_worktree_from_any_folder(tmp_path, tools):
    boss = Instance(tmp_path)
    for name in ("node", *tools):
        (boss.bin / name).symlink_to(installed(name))
    boss.environment |= {
        "PATH": f"{boss.bin}:{os.defpath}",
        "UV_PYTHON": os.path.realpath(sys.executable),
        "UV_PROJECT_ENVIRONMENT": str(tmp_path / "shared"),
        "npm_config_offline": "true",
    }

    def status(command, directory):
        return subprocess.run(
            ["bash", "-c", command], cwd=directory, env=boss.environment
        ).returncode

    make_repository(boss.work, {".gitignore": "node_modules\n"})
    for tool, folder in zip(tools, (".", "web"), strict=False):
        files = PYTHON if tool == "uv" else NODE
        commit(boss.work, {f"{folder}/{name}": text for name, text in files.items()})
        assert status(LOCK[tool][1], boss.work / folder) == 0
        git(boss.work, "add", f"{folder}/{LOCK[tool][0]}")
        git(boss.work, "commit", "-m", "Lock")

    boss("init", "--yes")

    settings = tomllib.loads((boss.work / ".shiftboss.toml").read_text())
    worktree = tmp_path / "worktree"
    git(boss.work, "worktree", "add", "--detach", str(worktree))
    assert [status(settings["set_up"], worktree) for _ in range(2)] == [0, 0]
    assert status(settings["check"], worktree / "src") == 0
    assert git(worktree, "status", "--porcelain") == ""
    assert not (tmp_path / "shared").exists()
    for folder in (".", "web")[: len(tools)]:
        write(worktree / folder, {"src/app": "broken("})
        assert status(settings["check"], worktree) != 0
        git(worktree, "checkout", ".")
