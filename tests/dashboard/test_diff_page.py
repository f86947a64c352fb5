"""What the diff page shows before a merge, in a browser."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.dashboard.crew import merge
from tests.support.browser import PHONE, button, scrolls_sideways
from tests.support.checks import wait_until
from tests.support.repositories import commit

pytestmark = pytest.mark.slow


def test_the_page_shows_the_check_the_message_and_line_endings_and_includes_a_file(
    crew, visitors, repository
):
    commit(repository, {".gitignore": "*.out\n"})
    script = (r"run printf 'first\r\n' > notes.txt; echo data > 'a b.out'", "say Do not merge.")
    id = crew.queue(*script, directory=repository, check="false", maxCheckRetries=0)
    crew.until(id, "FAILED")
    page = visitors.log_in(crew.boss, f"/tasks/{id}/diff", viewport=PHONE)

    for text in ("Check failed", "Do not merge.", "Into main"):
        expect(page.locator("#review-report")).to_contain_text(text)
    expect(page.locator(".file .tag")).to_have_text("line endings LF to CRLF")
    expect(page.locator(".patch .added")).to_have_text("+first<U+000D>")

    page.get_by_text("Choose files to include").click()
    assert not scrolls_sideways(page)
    with page.expect_event("load"):
        button(page, "Include a b.out").click()
    expect(page.locator(".file .name")).to_have_text(["a b.out", "notes.txt"])
    merge(page)
    page.wait_for_url(lambda url: f"/tasks/{id}/" not in url)
    page.goto(f"/tasks/{id}/diff")
    expect(page.locator("#merging .state").last).to_have_text("Merge refused")
    merge(page, "Merge without the check")
    crew.until_merged(id)
    assert (repository / "a b.out").read_text() == "data\n"


def test_each_page_of_a_huge_file_has_its_name_its_counts_and_whole_lines(
    crew, visitors, repository
):
    script = "run seq -f '%0999g' 1500 > huge; echo end > last"
    id = crew.queue(script, directory=repository)
    crew.until(id, "SUCCEEDED")
    page = visitors.log_in(crew.boss, f"/tasks/{id}/diff")
    lines = []

    for part in (1, 2):
        heading = ["huge", "new file", f"part {part} of 2", "+1500 −0"]
        expect(page.locator(".file header > :not(.seen)")).to_have_text(heading)
        expect(button(page, "Seen")).to_have_count(part - 1)
        lines += page.locator(".patch .added").evaluate_all(
            "rows => rows.map((row) => [row.dataset.line, row.textContent])"
        )
        page.get_by_role("link", name="The diff goes on").click()

    assert lines == [[str(n), f"+{n:0999}"] for n in range(1, 1501)]
    expect(page.locator(".file .name")).to_have_text("last")
    expect(button(page, "Merge")).to_have_count(0)
    page.goto(f"/tasks/{id}/diff?file=huge&line=1400")
    expect(page.locator(".cursor")).to_have_text(f"+{1400:0999}")
    expect(page.locator(".cursor")).to_be_in_viewport()


def test_side_by_side_pairs_lines_and_is_remembered_but_not_on_a_phone(crew, visitors, repository):
    commit(repository, {"a.py": "import os\nrate = price * 2\nend()\n"})
    id = crew.finished(repository, r"edit a.py import os\n# Why\nrate = price * 3\nend()\n")
    page = visitors.log_in(crew.boss, f"/tasks/{id}/diff")
    expect(page.locator(".patch mark")).to_have_text(["2", "3"])

    page.keyboard.press("u")
    page.reload()

    expect(page.locator(".pair > *")).to_have_text(
        [
            *[" import os"] * 2,
            "",
            "+# Why",
            "-rate = price * 2",
            "+rate = price * 3",
            *[" end()"] * 2,
        ]
    )
    numbers = "sides => sides.map((side) => side.dataset.line)"
    assert page.locator(".pair").last.locator("> *").evaluate_all(numbers) == ["3", "4"]
    page.set_viewport_size(PHONE)
    expect(page.locator(".patch > div > :not(.hunk)")).to_have_text(
        [" import os", "-rate = price * 2", "+# Why", "+rate = price * 3", " end()"]
    )


def test_a_seen_file_folds_until_it_changes_and_a_second_look_shows_what_is_new(
    crew, visitors, repository
):
    script = ("run /bin/mkdir -p src/app", "edit src/app/a.txt one", "edit src/app/b.txt two")
    id = crew.finished(repository, *script, "later edit src/app/b.txt three")
    page = visitors.log_in(crew.boss, f"/tasks/{id}/diff")
    expect(page.locator("#tree summary")).to_have_text("src/app")
    page.keyboard.press("v")
    page.keyboard.press("v")
    expect(page.locator("#progress")).to_have_text("2 of 2 files seen")
    expect(page.locator(".patch:visible")).to_have_count(0)
    wait_until(lambda: len(crew.call("GET", f"/v1/tasks/{id}/seen").get("files", ())) == 2)
    wait_until(lambda: crew.call("GET", f"/v1/tasks/{id}/seen").get("commit"))

    crew.call("POST", f"/v1/tasks/{id}:send", text="Go on")

    expect(page.locator("#outdated")).to_contain_text("The work has changed")
    expect(button(page, "Merge")).to_have_count(0)
    page.get_by_role("link", name="Read the new diff").click()
    expect(page.locator(".patch :is(.added, .removed)")).to_have_text(["-two", "+three"])
    page.wait_for_load_state()
    page.keyboard.press("w")
    expect(page.locator("#progress")).to_have_text("1 of 2 files seen")
    expect(page.locator(".patch .added:visible")).to_have_text("+three")
    page.get_by_role("link", name="New since your last look").click()
    expect(page.locator(".file")).to_have_count(1)
    with page.expect_request("**/*:merge") as sent:
        merge(page)
    assert sent.value.post_data_json["commit"] == crew.task(id)["changes"]["headCommit"]
    crew.until_merged(id)
    assert (repository / "src/app/a.txt").read_text() == "one"


def test_the_diff_of_a_running_task_is_live_and_keeps_a_comment_that_is_being_typed(
    crew, visitors, repository, tmp_path
):
    gate = tmp_path / "gate"
    script = (r"edit a.txt one\n", f"wait {gate}", r"edit a.txt zero\none\n")
    id = crew.queue(*script, directory=repository, sandbox="SANDBOX_MODE_OFF")
    crew.until(id, "RUNNING")
    wait_until(lambda: (tree := crew.task(id).get("worktree")) and Path(tree, "a.txt").exists())
    page = visitors.log_in(crew.boss, f"/tasks/{id}/diff")
    page.locator(".patch .added").click(position={"x": 20, "y": 5})
    page.keyboard.type("Half")

    gate.touch()

    expect(page.locator(".patch .added")).to_have_text(["+zero", "+one"])
    page.keyboard.type(" way")
    expect(page.locator("[data-line='2'] + .annotations textarea")).to_have_value("Half way")
    expect(page.locator("#outdated")).to_contain_text("The task has ended.")
