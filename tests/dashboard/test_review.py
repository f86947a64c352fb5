"""Going through the reviews, in a browser."""

import json
import sys
import urllib.request
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.dashboard.crew import Crew, merge
from tests.support import scripted_agent
from tests.support.browser import PHONE, button, scrolls_sideways
from tests.support.checks import wait_until
from tests.support.repositories import commit

SETTINGS = {".shiftboss.toml": 'check = "true"\n'}


@pytest.fixture
def own_crew(boss):
    """A Shiftboss with no other test's tasks in its list."""
    return Crew(boss).up()


def with_critic(boss, tool, arguments):
    """Start a Shiftboss with an agent "critic", which makes this call at every turn."""
    command = ["env", f"SCRIPT=call {tool} {json.dumps(arguments)}", *scripted_agent.command()]
    return Crew(boss, f"[agents.critic]\ncommand = {json.dumps(command)}").up()


def heading(page):
    return page.locator("#task-head h1 .number")


def arrived(page, id):
    expect(heading(page)).to_have_text(f"#{id}")
    page.wait_for_load_state()


def comments(crew, id):
    listed = crew.call("GET", f"/v1/tasks/{id}/comments").get("comments", [])
    return [(one["path"], one.get("line"), one.get("quote"), one["text"]) for one in listed]


@pytest.mark.slow
def test_work_that_changes_under_an_open_diff_is_refused(crew, visitors, repository):
    visitors.tolerate("status of 400")
    id = crew.finished(repository, "edit notes.txt shown")
    page = visitors.log_in(crew.boss, f"/tasks/{id}/diff")
    button(page, "Merge").click()
    commit(Path(crew.task(id)["worktree"]), {"unseen.txt": "late\n"})
    crew.call("POST", "/v1/reviews:refresh")
    expect(page.locator("#outdated")).to_be_attached()
    expect(page.locator(".patch .added")).to_have_text("+shown")

    page.keyboard.press("Enter")

    expect(page.locator("#merge .problem")).to_contain_text("the commit that was reviewed")
    assert "merge" not in crew.task(id)
    page.locator("#merge").get_by_role("link", name="Read the new diff").click()
    expect(page.locator(".patch .added").last).to_have_text("+late")
    merge(page)
    crew.until_merged(id)
    assert (repository / "unseen.txt").read_text() == "late\n"


@pytest.mark.slow
def test_a_morning_by_keyboard(own_crew, visitors, repository):
    crew = own_crew
    commit(repository, SETTINGS)
    good = crew.finished(repository, "edit good.txt fine")
    merged, rejected, skipped, returned = (
        crew.finished(repository, f"edit .gitlab-ci.yml {word}") for word in ("a", "b", "c", "d")
    )
    crew.until(asking := crew.queue("ask true"), "NEEDS_INPUT")
    page = visitors.log_in(crew.boss, "/review")
    expect(page.locator("#ready .number")).to_have_text(f"#{good}")
    expect(page.locator("#needs-a-look .tag")).to_have_text(["protected-path"] * 4)
    expect(page.locator("#stuck .number")).to_have_text(f"#{asking}")

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    press("m", "Enter")
    expect(page.locator("#landed a")).to_have_text(f"#{good}")
    press("j", "Enter")
    arrived(page, merged)
    expect(page.locator(".file .annotation")).to_contain_text(".gitlab-ci.yml")
    press("m")
    expect(page.locator("#merge")).to_contain_text("protected-path")
    press("Enter")
    arrived(page, rejected)
    expect(page.locator("#toasts")).to_have_text(f"Task {merged} is queued to merge into main")
    press("x", "Enter")
    arrived(page, skipped)
    press("s")
    arrived(page, returned)
    press("n", "c")
    page.keyboard.type("Not d")
    press("Control+Enter")
    expect(page.locator(".file .comment p").first).to_have_text("Not d")
    press("b")
    page.keyboard.type("say Understood")
    press("Control+Enter")

    expect(page.get_by_role("heading", level=1)).to_have_text("Review")
    crew.until_merged(merged)
    assert (repository / ".gitlab-ci.yml").read_text() == "a"
    assert ["archiveTime" in crew.task(id) for id in (rejected, skipped)] == [True, False]
    assert comments(crew, returned) == []
    page.goto(f"/tasks/{returned}")
    message = page.locator("#timeline .user").last
    for text in ("say Understood", ".gitlab-ci.yml", "Not d"):
        expect(message).to_contain_text(text)


@pytest.mark.slow
def test_merge_all_ready_lands_only_what_it_listed_as_it_was(own_crew, visitors, repository):
    crew = own_crew
    commit(repository, SETTINGS)
    same, changed = (crew.finished(repository, f"edit {name} x") for name in "ab")
    page = visitors.log_in(crew.boss, "/review", viewport=PHONE)
    button(page, "Merge all ready").click()
    late = crew.finished(repository, "edit c x")
    commit(Path(crew.task(changed)["worktree"]), {"unseen": "late\n"})
    crew.call("POST", "/v1/reviews:refresh")
    expect(page.locator(f"#ready #review-{late}")).to_be_attached()
    expect(page.locator(".landing .number")).to_have_text([f"#{same}", f"#{changed}"])

    button(page, "Merge 2 tasks").click()

    expect(page.locator("#toasts")).to_contain_text(f"1 task is queued to merge.\n#{changed}: ")
    crew.until_merged(same)
    assert ["merge" in crew.task(id) for id in (changed, late)] == [False, False]


@pytest.mark.slow
def test_stray_keys_and_taps_decide_nothing(crew, visitors, repository):
    id = crew.finished(repository, "run seq 400 > long.txt")
    page = visitors.log_in(crew.boss, f"/tasks/{id}/diff", viewport=PHONE, has_touch=True)
    posted = []
    page.on("request", lambda sent: sent.method == "POST" and posted.append(sent.url))

    for text in ("make it so\n", "a problem\n", "fix\n"):
        page.reload()
        page.keyboard.type(text)
        expect(page.get_by_role("dialog")).to_have_count(0)
    for name in ("Merge", "Reject"):
        box = button(page, name).bounding_box()
        assert box["height"] >= 48 and box["y"] > 0.85 * PHONE["height"]
        place = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        page.touchscreen.tap(*place)
        expect(page.get_by_role("dialog")).to_be_visible()
        page.touchscreen.tap(*place)
        expect(page.get_by_role("dialog")).to_have_count(0)

    button(page, "Merge").tap()
    expect(page.locator("#unread")).to_have_text("You have not seen all of 1 file.")
    assert posted == [] and not scrolls_sideways(page)


@pytest.mark.slow
def test_a_typed_comment_outlasts_a_failed_call_a_reload_and_the_next_comment(
    crew, visitors, repository
):
    visitors.tolerate("ERR_FAILED")
    id = crew.finished(repository, r"edit notes.txt one\ntwo\n")
    page = visitors.log_in(crew.boss, f"/tasks/{id}/diff", viewport=PHONE, has_touch=True)
    editor, rows = page.locator(".editor:visible"), page.locator(".patch [data-line]:not(.hunk)")
    rows.first.tap(position={"x": 20, "y": 5})
    page.keyboard.type("Keep this")
    page.route("**/comments?*", lambda route: route.abort())

    button(page, "Add comment").tap()
    expect(editor.locator(".problem")).to_contain_text("cannot be reached")
    button(page, "Send back").tap()
    expect(page.get_by_role("dialog")).to_have_count(0)
    page.unroute("**/comments?*")
    page.reload()

    expect(page.locator(".removed + .annotations textarea")).to_have_value("Keep this")
    rows.last.tap(position={"x": 20, "y": 5})
    expect(editor).to_contain_text("Comment on notes.txt:2")
    expect(page.locator(".removed + .annotations .comment")).to_contain_text("Keep this")
    page.keyboard.type("And this")
    button(page, "Send back 1").tap()
    expect(page.locator("#comment-list .comment")).to_have_count(2)
    assert comments(crew, id) == [
        ("notes.txt", 1, "first", "Keep this"),
        ("notes.txt", 2, "two", "And this"),
    ]

    button(page.locator("#comment-list"), "Edit").first.tap()
    editor.get_by_role("textbox").fill("Keep that")
    button(page, "Save").tap()
    expect(page.locator(".file .comment").first).to_contain_text("Keep that")
    button(page.locator(".file"), "Delete").last.tap()
    wait_until(lambda: comments(crew, id) == [("notes.txt", 1, "first", "Keep that")])
    expect(page.locator(".file .comment")).to_have_count(1)


@pytest.mark.slow
def test_attempts_are_queued_from_the_form_ranked_and_one_is_chosen(boss, visitors, repository):
    ranking = [{"task": 2, "reason": "Larger"}, {"task": 1, "reason": "Smaller"}]
    crew = with_critic(boss, "submit_ranking", {"ranking": ranking})
    page = visitors.log_in(crew.boss)
    page.get_by_label("Prompt").fill("run echo $SHIFTBOSS_TASK_ID > notes.txt")
    page.get_by_label("Directory").fill(str(repository))
    page.get_by_label("Several attempts").fill("scripted, scripted")
    button(page, "Queue task").click()
    expect(page.locator("#toasts")).to_have_text("Queued task 1")
    for id in "12":
        crew.until(id, "SUCCEEDED")

    page.goto("/review")
    page.get_by_role("link", name="2 attempts").last.click()

    expect(page.locator(".attempts .card")).to_contain_text(["1 file +1 −1"] * 2)
    changes = page.locator(".patch :is(.removed, .added)")
    expect(changes).to_have_text(["-1", "+2"])
    page.get_by_text("Rank", exact=True).click()
    button(page, "critic").click()
    expect(page.locator(".attempts .card")).to_contain_text(["2. Smaller", "1. Larger"])
    page.get_by_role("link", name="Review #1").click()
    merge(page)
    expect(page.get_by_role("heading", level=1)).to_have_text("Review")
    page.goto("/tasks/1/compare")
    expect(page.locator(".attempts .state")).to_have_text(["Chosen", "Archived"])


@pytest.mark.slow
def test_a_reviewer_is_asked_for_and_its_findings_are_text_at_their_lines(
    boss, visitors, repository
):
    finding = {"path": "long.txt", "line": 300, "text": "<img src=x class=planted> is wrong"}
    verdict = {"verdict": "request_changes", "summary": "One fault", "findings": [finding]}
    crew = with_critic(boss, "submit_verdict", verdict)
    id = crew.finished(
        repository, "seq 400 > long.txt", agent="shell", checkout="CHECKOUT_WORKTREE"
    )
    page = visitors.log_in(crew.boss, f"/tasks/{id}/diff")

    page.get_by_text("Ask an agent to review").click()
    button(page, "critic").click()

    expect(page.locator("#verdict")).to_contain_text("critic objects")
    inline = page.locator("[data-line='300'] + .annotations .finding")
    expect(inline).to_contain_text(finding["text"])
    page.locator("#verdict").get_by_role("link", name="long.txt:300").click()
    expect(inline).to_be_in_viewport()
    expect(page.locator(".cursor")).to_have_text("+300")
    page.get_by_role("link", name="critic objects").click()
    expect(page.locator("#reviewed")).to_have_text(f"This agent reviews the work of #{id}.")


@pytest.mark.slow
def test_a_preview_is_started_linked_and_stopped(crew, visitors, repository):
    serve = f"exec {sys.executable} -m http.server --bind 127.0.0.1 $SHIFTBOSS_PORT"
    commit(repository, {".shiftboss.toml": f"preview = {json.dumps(serve)}\n"})
    id = crew.finished(repository, "edit notes.txt served")
    page = visitors.log_in(crew.boss, f"/tasks/{id}/diff")

    button(page, "Start a preview").click()

    url = page.get_by_role("link", name="Open the preview").get_attribute("href")
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"{url}notes.txt"
    ) as got:
        assert got.read() == b"served"
    button(page, "Stop the preview").click()
    expect(button(page, "Start a preview")).to_be_visible()
