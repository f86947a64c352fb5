"""The merge queue, in a browser."""

import json
import shlex

import pytest
from playwright.sync_api import expect

from tests.support.browser import PHONE, button, scrolls_sideways
from tests.support.repositories import commit, git

TAG = "<img src=x class=planted>"


def set_check(repository, command):
    commit(repository, {".shiftboss.toml": f"check = {json.dumps(command)}\n"})


@pytest.mark.slow
def test_a_task_and_its_predecessor_are_queued_checked_and_landed(
    crew, visitors, repository, tmp_path
):
    first = crew.finished(repository, "edit first.txt one")
    second = crew.finished(repository, "edit second.txt two", after=[first])
    gate = tmp_path / "gate"
    set_check(repository, f"until [ -e {shlex.quote(str(gate))} ]; do sleep 0.05; done")
    page = visitors.log_in(crew.boss)
    card = page.locator(f"#review-{second}")
    expect(card).to_contain_text(f"Brings along #{first}: 1 more file +1 −0")
    expect(card).to_contain_text("into main")

    with page.expect_request("**/*:merge") as sent:
        button(card, "Merge").click()

    heads = {id: crew.task(id)["changes"]["headCommit"] for id in (first, second)}
    named = {"commit": heads[second], "predecessorCommits": {first: heads[first]}}
    assert sent.value.post_data_json == {"noWait": True, **named}
    expect(page.locator("#toasts")).to_have_text(f"Task {second} is queued to merge into main")
    entries = page.locator(".merge-queue .entry")
    expect(entries.locator(".number")).to_have_text([f"#{first}", f"#{second}"])
    expect(entries.locator(".state")).to_have_text(["Merge: checking"] * 2)
    expect(card).to_have_count(0)
    entries.last.locator(".why a").click()
    expect(page.locator("#checked")).to_contain_text(f"check of main, for #{first}, #{second}")
    expect(page.locator("#task-head .actions button")).to_have_text(["Cancel"])
    page.goto(f"/tasks/{second}")
    expect(page.locator("#merge-queue dt")).to_have_text([f"1. #{first}", "2. This task"])
    assert not (repository / "second.txt").exists()

    gate.touch()

    expect(page.locator("#task-head")).to_contain_text("Merged")
    assert [(repository / name).read_text() for name in ("first.txt", "second.txt")] == [
        "one",
        "two",
    ]


@pytest.mark.slow
def test_a_failed_check_is_shown_with_its_way_out(crew, visitors, repository):
    id = crew.finished(repository, "edit broken.txt yes")
    set_check(repository, f"if [ -e broken.txt ]; then echo '{TAG}{'W' * 200}'; exit 1; fi")
    page = visitors.log_in(crew.boss, viewport=PHONE)
    card = page.locator(f"#review-{id}")

    button(card, "Merge").click()

    expect(card.locator(".state")).to_have_text("Merge refused")
    expect(card.locator(".check-output")).to_contain_text(TAG)
    expect(card.locator(".merge button")).to_have_text(
        ["Merge without the check", "Squash", "Merge again", "Send back"]
    )
    needs = page.locator("#needs-you .card")
    expect(needs.filter(has_text="Check main")).to_have_count(0)
    expect(page).to_have_title(f"({needs.count()}) Overview · Shiftboss")
    assert not (page.locator(".planted").count() or scrolls_sideways(page))
    card.locator("a.name").click()
    expect(page.locator("#merging .check-output")).to_contain_text(TAG)
    expect(button(page, "Send back")).to_be_in_viewport(ratio=1)
    assert not (repository / "broken.txt").exists()

    with page.expect_event("dialog"):
        button(page, "Merge without the check").click()

    expect(page.locator("#task-head")).to_contain_text("Merged")
    assert (repository / "broken.txt").exists()


@pytest.mark.slow
def test_a_task_is_taken_out_of_the_queue_squashed_and_reverted(crew, visitors, repository):
    id = crew.finished(repository, "edit notes.txt mine")
    set_check(repository, "sleep 600")
    page = visitors.log_in(crew.boss, f"/tasks/{id}")

    button(page, "Merge").click()
    button(page, "Take out of the queue").click()
    expect(page.locator("#merging .state")).to_have_text("Merge taken out")

    set_check(repository, "true")
    before = git(repository, "rev-parse", "HEAD")
    button(page, "Squash").click()
    expect(page.locator("#task-head")).to_contain_text("Merged")
    assert git(repository, "log", "-1", "--format=%P") == before
    assert (repository / "notes.txt").read_text() == "mine"

    with page.expect_event("dialog"):
        button(page, "Revert").click()
    expect(page.locator("#task-head")).to_contain_text("Reverted")
    assert (repository / "notes.txt").read_text() == "first\n"


@pytest.mark.slow
def test_a_conflict_is_sent_back_and_lands(crew, visitors, repository):
    id = crew.finished(repository, "edit notes.txt mine", "later edit notes.txt both")
    commit(repository, {"notes.txt": "theirs\n"})
    page = visitors.log_in(crew.boss, f"/tasks/{id}")

    button(page, "Merge").click()
    expect(page.locator("#merging .refusal")).to_contain_text("conflicts with main in notes.txt")
    button(page, "Send back").click()

    expect(page.locator("#task-head")).to_contain_text("Merged")
    assert (repository / "notes.txt").read_text() == "both"


@pytest.mark.slow
def test_the_form_asks_for_a_merge_once_the_task_has_passed(crew, visitors, repository):
    page = visitors.log_in(crew.boss)
    page.get_by_label("Prompt").fill("edit notes.txt unattended")
    page.get_by_label("Directory").fill(str(repository))
    page.get_by_role("combobox", name="Agent").select_option("scripted")
    page.get_by_label("Merge once it is ready").check()
    page.get_by_text("Flags to accept").click()
    page.get_by_label("unchecked").check()

    button(page, "Queue task").click()

    entry = page.locator("#left-queue .entry", has_text="unattended")
    expect(entry.locator(".state")).to_have_text("Merge landed")
    assert (repository / "notes.txt").read_text() == "unattended"
