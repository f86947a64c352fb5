"""Saving in a browser undoes no other change, loses no text, and does nothing twice."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.browser import button

FAR_OFF = "2199-01-01T00:00:00Z"


@pytest.mark.slow
def test_a_save_keeps_what_was_changed_meanwhile(crew, visitors):
    id = crew.queue("true", agent="shell", earliestStartTime=FAR_OFF)
    project = f"/v1/projects/{crew.task(id)['project']}"
    odd = 'echo "a"\r\necho <b>\u202e'
    crew.call("PATCH", project, allowedCommands=["git push *", odd])
    page = visitors.log_in(crew.boss, "/settings")
    commands = page.locator("#projects .entry code")

    page.get_by_label("Commands to allow").fill(" make test \n\nnpm run *")
    crew.call("POST", f"{project}:editLists", remove={"allowedCommands": ["git push *"]})
    button(page, "Allow").click()
    expect(commands.last).to_have_text("npm run *")
    page.get_by_role("button", name="Remove echo").click()
    expect(commands).to_have_text(["make test", "npm run *"])
    assert crew.call("GET", project)["allowedCommands"] == ["make test", "npm run *"]

    limits, workspace = page.locator("#workspace-default"), "/v1/workspaces/default"
    limits.get_by_label("Running at once").fill("30")
    crew.call("PATCH", workspace, maxRunning=0, maxUnreviewed=40)
    button(limits, "Save").click()
    expect(limits.get_by_role("alert")).to_contain_text("“Running at once” was changed to 0")
    assert crew.call("GET", workspace)["maxRunning"] == 0
    button(limits, "Save").click()
    expect(page.locator("#toasts")).to_contain_text("Saved")
    saved = crew.call("GET", workspace)
    assert (saved["maxRunning"], saved["maxUnreviewed"]) == (30, 40)

    page.goto(f"/board/{id}")
    page.get_by_label("New blockers").fill("the design")
    crew.call("POST", f"/v1/cards/{id}:editBlockers", add=["the key"])
    button(page, "Add blocker").click()
    button(page, "Remove the design").click()
    expect(page.locator("#blockers .entry > div")).to_have_text(["the key"])
    assert crew.task(id)["blockers"] == ["the key"]


@pytest.mark.slow
def test_each_tab_keeps_its_draft_and_sends_it_once(crew, visitors):
    visitors.tolerate("net::ERR_FAILED", "status of 401")
    first = visitors.log_in(crew.boss)
    second = first.context.new_page()
    second.goto("/")
    for page, prompt in ((first, "say first"), (second, "say second")):
        page.get_by_label("Prompt").fill(prompt)
        page.get_by_label("Directory").fill(str(crew.boss.work))

    second.route("**/v1/tasks?*", lambda route: (route.fetch(), route.abort()), times=1)
    button(second, "Queue task").click()
    expect(second.locator("#task-form .problem")).to_contain_text("cannot be reached")
    second.reload()
    expect(second.get_by_label("Prompt")).to_have_value("say second")
    button(second, "Queue task").click()
    expect(second.get_by_label("Prompt")).to_have_value("")
    assert [t["prompt"] for t in crew.call("GET", "/v1/tasks")["tasks"]].count("say second") == 1

    first.reload()
    expect(first.get_by_label("Prompt")).to_have_value("say first")
    first.close()
    third = second.context.new_page()
    third.goto("/")
    expect(third.get_by_label("Prompt")).to_have_value("say first")

    second.goto("/settings")
    button(second, "Log out").click()
    expect(second.get_by_role("heading", level=1)).to_have_text("Log in to Shiftboss")
    expect(third.get_by_role("heading", level=1)).to_have_text("Log in to Shiftboss")
    third.wait_for_function("() => localStorage.length + sessionStorage.length === 0")


@pytest.mark.slow
def test_a_refusal_is_in_the_pages_words(crew, visitors):
    visitors.tolerate("status of 400")
    asking = crew.queue("ask true")
    crew.until(asking, "NEEDS_INPUT")
    page = visitors.log_in(crew.boss, f"/tasks/{asking}")

    page.route("**/*:approve", lambda route: route.continue_(post_data='{"approvalId": "old"}'))
    button(page, "Approve").click()
    refusal = page.get_by_role("alert").filter(has_text="is not open")
    expect(refusal.get_by_role("link")).to_have_text(f"the page of task {asking}")
    expect(refusal).not_to_contain_text("`")

    page.goto("/settings")
    page.get_by_label("Commands to allow").first.fill("echo star*")
    button(page, "Allow").first.click()
    expect(page.locator("#projects .problem").first).to_contain_text('as in "echo star *"')
    expect(page.get_by_label("Commands to allow").first).to_have_value("echo star*")


@pytest.mark.slow
def test_a_directory_may_start_at_the_home_folder(crew, visitors):
    directory = Path(crew.boss.environment["HOME"], "my project")
    directory.mkdir(parents=True)
    page = visitors.log_in(crew.boss)

    page.get_by_label("Prompt").fill("say hello")
    page.get_by_label("Directory").fill("~/my project")
    button(page, "Queue task").click()
    page.get_by_role("link", name="Queued task").click()

    assert crew.task(page.url.rpartition("/")[2])["directory"] == str(directory)
