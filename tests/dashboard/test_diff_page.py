"""What the diff page shows before a merge, in a browser."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import PHONE, button, scrolls_sideways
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
        expect(page.locator("#merging")).to_contain_text(text)
    expect(page.locator(".file .tag")).to_have_text("line endings LF to CRLF")
    expect(page.locator(".patch .added")).to_have_text("+first<U+000D>")

    page.get_by_text("Choose files to include").click()
    assert not scrolls_sideways(page)
    with page.expect_event("load"):
        button(page, "Include a b.out").click()
    expect(page.locator(".file .name")).to_have_text(["a b.out", "notes.txt"])
    button(page, "Merge").click()
    button(page, "Merge without the check").click()
    expect(page.locator("#task-head")).to_contain_text("Merged")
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
        heading = ["huge", "new file", f"part {part} of 2", "+1500", "−0"]
        expect(page.locator(".file summary > *")).to_have_text(heading)
        lines += page.locator(".patch .added").evaluate_all(
            "rows => rows.map((row) => [row.dataset.line, row.textContent])"
        )
        page.get_by_role("link", name="The diff goes on").click()

    assert lines == [[str(n), f"+{n:0999}"] for n in range(1, 1501)]
    expect(page.locator(".file .name")).to_have_text("last")
