"""The main workflow, in a browser."""

from playwright.sync_api import expect

from tests.support.browser import button, follow_login_link


def test_a_task_goes_from_the_form_through_an_approval_to_its_merge(crew, visitors, repository):
    page = visitors.stranger(crew.boss)
    follow_login_link(page, crew.boss("open", "--no-browser").stdout.strip())
    expect(page.get_by_text("No tasks yet")).to_be_visible()

    page.get_by_label("Prompt").fill("say Looking **closely**\nask printf mended > notes.txt")
    page.get_by_label("Directory").fill(str(repository))
    page.get_by_role("combobox", name="Agent").select_option("scripted")
    page.get_by_label("Priority").select_option("Urgent")
    button(page, "Queue task").click()

    request = page.locator("#needs-you .asks")
    expect(request).to_contain_text("printf mended > notes.txt")
    expect(page).to_have_title("(1) Overview · Shiftboss")
    expect(page.get_by_label("Prompt")).to_have_value("")
    assert crew.task(1)["priority"] == "PRIORITY_URGENT"

    request.get_by_role("link").click()
    expect(page.locator("#timeline strong")).to_have_text("closely")
    button(page, "Approve").click()
    expect(page.locator("#task-head .state")).to_have_text("Succeeded")

    page.get_by_role("link", name="Diff").click()
    expect(page.locator(".patch .removed")).to_have_text("-first")
    expect(page.locator(".patch .added")).to_have_text("+mended")
    button(page, "Merge").click()

    expect(page.locator("#task-head")).to_contain_text("Merged")
    assert (repository / "notes.txt").read_text() == "mended"
    page.get_by_role("link", name="Overview").click()
    expect(page).to_have_title("Overview · Shiftboss")
