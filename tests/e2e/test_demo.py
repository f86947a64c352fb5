"""`shiftboss demo`, from its start to its clean-up."""

import json
import signal
import subprocess
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest

from shiftboss_common.processes import signals
from tests.support.checks import PATIENCE_SECONDS, wait_until
from tests.support.instance import Instance

MORNING = {
    "2": "SUCCEEDED UNSPECIFIED",
    "3": "SUCCEEDED UNSPECIFIED",
    "4": "SUCCEEDED UNSPECIFIED",
    "5": "FAILED UNSPECIFIED",
    "6": "NEEDS_INPUT NEEDS_INPUT",
    "7": "NEEDS_INPUT NEEDS_INPUT",
    "8": "RUNNING UNSPECIFIED",
    "9": "RUNNING UNSPECIFIED",
    "10": "RUNNING UNSPECIFIED",
    "11": "QUEUED WORKSPACE_LIMIT",
    "12": "QUEUED DEPENDENCY",
    "13": "QUEUED START_TIME",
    "14": "PAUSED PAUSED",
    **dict.fromkeys(["15", "16", "17", "18", "20", "21"], "SUCCEEDED UNSPECIFIED"),
    "19": "PAUSED PAUSED",
}
FLAGS = {
    **{id: [] for id in ("3", "4", "20", "21")},
    "5": ["CHECK_FAILED"],
    "15": ["TESTS_WEAKENED"],
    "16": ["DENIED", "NO_CHANGE"],
    "17": ["CONFLICT"],
    "18": ["REVIEWER"],
}


def standings(demo):
    return {
        task["id"]: f"{task['state'].removeprefix('TASK_STATE_')} "
        + task["waitCode"].removeprefix("WAIT_CODE_")
        for task in demo.json("ps", "--all")["tasks"]
    }


def flags(demo):
    return {
        review["task"]["id"]: [flag["kind"].removeprefix("FLAG_KIND_") for flag in review["flags"]]
        for review in demo.json("review")["reviews"]
    }


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_the_demo_really_runs_and_leaves_nothing(boss, tmp_path):
    scratch, user = tmp_path / "scratch", Path(boss.environment["HOME"])
    scratch.mkdir()
    (user / ".gitconfig").write_text("not a git config")
    (boss.bin / "codex-acp").symlink_to(boss.bin / "true")
    boss.up()
    variables = boss.environment | {"TMPDIR": str(scratch), "SHIFTBOSS_TOKEN": boss.token}
    process = boss.background(
        "demo", "--no-browser", "--json", env=variables, stdout=subprocess.PIPE
    )
    try:
        told = json.loads(process.stdout.readline())
        demo = Instance(tmp_path / "visitor")
        demo.home, demo.environment["SHIFTBOSS_HOME"] = Path(told["home"]), told["home"]
        project = demo.home.with_name("ledger")

        with demo.http() as http:
            code = parse_qs(urlsplit(told["link"]).query)["code"][0]
            assert told["link"].startswith(f"{demo.endpoints['http']}/login?")
            assert http.post("/login", data={"code": code}).status_code == 200
        demo("wait", 1, 18, 20, 21, status=None)
        wait_until(lambda: standings(demo) == MORNING)  # The first is merged, and so archived.
        assert flags(demo) == FLAGS
        assert demo.json("load")["readings"]
        assert all(demo.task(id)["checkResult"]["passed"] for id in (3, 4))

        assert "usage limit (19)" in demo("review").stdout
        assert "+    return max(" in demo("compare", 20, 21).stdout

        demo("merge", "--ready", "--send-back")
        mend = ["comment", "Mend that.", ""]
        demo("review", "-i", 5, 15, 16, 18, input="\n".join([*mend, *mend, "reject", *mend, ""]))
        demo("account", "resume", "third")
        demo("approve", 6, 7)
        own = demo("run", "-C", project, "Add a logo", env={**demo.environment, "PATH": ""})
        ids = ["5", "6", "7", "15", "18", "19", own.stdout.strip()]
        demo("wait", *ids)
        assert not any(found for id, found in flags(demo).items() if id in ids)
        demo("merge", *ids)

        money = (project / "ledger" / "money.py").read_text()
        assert all(word in money for word in ("divmod", "abs(cents)", "rfind"))
        assert "discount" in (project / "ledger" / "invoice.py").read_text()
        assert "Add a logo" in (project / "notes" / f"task-{ids[-1]}.md").read_text()
        readme = (project / "README.md").read_text()
        assert "whole cents" in readme and "no other package" in readme and "<<<" not in readme
        assert "max(" in (project / "ledger" / "report.py").read_text()
        assert "monthrange" in (project / "ledger" / "terms.py").read_text()
        assert (project / "CHANGELOG.md").exists() and not (project / "legacy").exists()
        assert "Traceback" not in demo.logs()
    finally:
        signals.send(process, signal.SIGINT)
        status = process.wait(PATIENCE_SECONDS)

    assert status == 0
    assert list(scratch.iterdir()) == []
    wait_until(lambda: not demo.processes())
    assert [path.name for path in user.iterdir()] == [".gitconfig"]
    assert boss.json("ps", "--all")["tasks"] == []
