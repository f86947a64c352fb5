"""Pasting, dropping and picking files."""

import base64
import os

import pytest
from playwright.sync_api import expect

from shiftboss_common.text.units import MIB
from tests.dashboard.test_drafts import drafting, prompt, queue
from tests.support.artifacts import png
from tests.support.browser import button

pytestmark = pytest.mark.slow
HOSTILE = "<img src=x onerror=alert(1)>.txt"
COPY = """async (data) => {
  const bytes = Uint8Array.from(atob(data), (character) => character.charCodeAt(0));
  const image = new Blob([bytes], { type: "image/png" });
  await navigator.clipboard.write([new ClipboardItem({ [image.type]: image })]);
}"""


def chips(page):
    return page.get_by_role("list", name="Attached files").locator("bdi")


def paste(page, field):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    field.focus()
    page.evaluate(COPY, base64.b64encode(png()).decode())
    page.keyboard.press("ControlOrMeta+v")


def drop(page, *paths):
    """Drop files as the operating system does, through the browser's own input handling."""
    session = page.context.new_cdp_session(page)
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    for step in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": step, "x": 300, "y": 300, "data": data})


def test_files_are_pasted_dropped_and_picked_and_stay_with_the_draft(crew, visitors, tmp_path):
    (log := tmp_path / HOSTILE).write_bytes(os.urandom(5 * MIB))
    (wrong := tmp_path / "wrong.txt").write_text("wrong")
    page = drafting(crew, visitors, "say hello")
    page.get_by_label("Agent").first.select_option("scripted")

    paste(page, prompt(page))
    drop(page, log)
    with page.expect_file_chooser() as chooser:
        button(page, "Attach files").click()
    chooser.value.set_files(wrong)
    expect(chips(page)).to_have_text(["image.png", HOSTILE, "wrong.txt"])
    button(page, "Remove wrong.txt").click()
    page.reload()
    expect(chips(page)).to_have_text(["image.png", HOSTILE])
    queue(page)

    expect(chips(page)).to_have_count(0)
    files = crew.boss.task("1")["attachedFiles"]
    assert [file["name"] for file in files] == ["image.png", HOSTILE]
    assert int(files[1]["sizeBytes"]) == 5 * MIB

    page.goto("/tasks/1")
    page.get_by_label("Message").fill("say again")
    paste(page, page.get_by_label("Message"))
    button(page, "Send").click()  # It waits for the upload.
    expect(page.locator("#timeline img")).to_have_count(2)
    expect(chips(page)).to_have_count(0)


def test_a_file_that_is_refused_is_named_and_the_others_stay(crew, visitors, tmp_path):
    (big := tmp_path / "big.mov").write_bytes(bytes(20 * MIB + 1))
    (good := tmp_path / "good.txt").write_text("good")
    (folder := tmp_path / "folder").mkdir()
    page = drafting(crew, visitors, "say hello")

    visitors.tolerate("status of 400")
    drop(page, big, folder, good)

    expect(chips(page)).to_have_text(["good.txt"])
    problem = page.locator("#task-form .problem")
    expect(problem).to_contain_text("big.mov is over 20 MiB")
    expect(problem).to_contain_text("folder cannot be read")
