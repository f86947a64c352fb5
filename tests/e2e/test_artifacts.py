"""The files that an agent returns, through the CLI and HTTP."""

import random

import pytest

from shiftboss_common.contracts.artifacts import MAX_ARTIFACT_BYTES
from tests.e2e.test_backup import AGENT, new  # noqa: F401 - A fixture.
from tests.support.artifacts import image, png, resource, says
from tests.support.checks import wait_until

pytestmark = pytest.mark.slow

PAGE = "<script>alert('private words')</script>"


def run(boss, *blocks):
    """The blocks are read from a file, since a prompt cannot be so long."""
    script = boss.work.parent / "script"
    script.write_text("\n".join(map(says, blocks)))
    boss.configure(AGENT)
    boss.up()("wait", boss("run", "-a", "scripted", f"include {script}").stdout.strip())


def test_files_are_listed_saved_backed_up_and_erased(boss, new, tmp_path):  # noqa: F811
    largest = random.Random(1).randbytes(MAX_ARTIFACT_BYTES)
    run(
        boss,
        image(png()),
        resource("../page.html", "text/html", PAGE),
        resource("largest.bin", "", largest),
        resource("larger.bin", "", largest + b"!"),
    )

    log = wait_until(lambda: "larger.bin" in (said := boss("logs", 1).stdout) and said)
    items = [item for item in boss.json("logs", 1)["items"] if "artifact" in item]
    picture, page, large, too_large = (item["seq"] for item in items)
    assert f"image/png, {len(png())} B; `shiftboss export 1 --file {picture}` saves it" in log
    assert "20 MiB, not kept: over the limit of 20 MiB" in log

    boss("export", 1, "--file", picture)
    assert (boss.work / f"{picture}-image.png").read_bytes() == png()
    assert "name a file with -o" in boss.refusal("export", 1, "--file", picture)
    assert boss("export", 1, "--file", page, "-o", "-").stdout == PAGE
    assert "over the limit" in boss.refusal("export", 1, "--file", too_large)
    for seq in (1, 999):
        assert "`shiftboss logs 1`" in boss.refusal("export", 1, "--file", seq)
    assert "leaves out the content of 3 files" in boss("export", 1).stderr
    boss("export", 1, "-o", "my talk.md")
    assert f"](my%20talk.md.files/{picture}-image.png)" in (boss.work / "my talk.md").read_text()
    assert {path.name: path.read_bytes() for path in boss.work.glob("my talk.md.files/*")} == {
        f"{picture}-image.png": png(),
        f"{page}-page.html": PAGE.encode(),
        f"{large}-largest.bin": largest,
    }

    with boss.http() as http:
        paths = [f"/v1/conversations/task-1/items/{item['id']}/content" for item in items]
        answers = [http.get(path) for path in paths]
        assert http.get(paths[0], headers={"Authorization": ""}).status_code == 401
    assert [answer.content for answer in answers[:3]] == [png(), PAGE.encode(), largest]
    assert answers[1].headers["content-type"] == "application/octet-stream"
    assert answers[1].headers["content-disposition"] == "attachment"
    assert answers[3].json()["error"]["details"][0]["reason"] == "CONTENT_NOT_STORED"

    boss("backup", tmp_path / "backup.tar.gz")
    new("restore", tmp_path / "backup.tar.gz")
    assert new.up()("export", 1, "--file", page, "-o", "-").stdout == PAGE

    def holders():
        files = (path for path in boss.home.rglob("*") if path.is_file())
        return [
            f for f in files if any(part in read(f) for part in (b"private words", largest[-99:]))
        ]

    assert holders()
    boss("delete", 1, "--yes")
    wait_until(lambda: not holders())


def read(path):
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""
