"""What every `Forge` does: on GitHub's stand-in, and on a real Gitea."""

import asyncio
import contextlib
from dataclasses import replace

import pytest

from shiftboss_common.clock import SystemClock
from shiftboss_scheduler.forges.contract import ForgeError, Outcome, Verdict
from tests.support.forges.clients import CLIENTS
from tests.support.forges.site import OWNER, STRANGER, WRITER

TEXT = 'Quotes " and \\, <b>markup</b>, é and 😀,\n<!-- a marker -->'


@pytest.fixture
def site(each_site):
    return each_site


@pytest.fixture
def hosted(site):
    return site.new_repository()


@contextlib.asynccontextmanager
async def client(site, repository, token):
    connect, make = CLIENTS[site.kind]
    async with contextlib.aclosing(connect(site.address, token, SystemClock())) as api:
        yield make(api, repository)


@pytest.fixture
async def forge(site, hosted):
    async with client(site, hosted.repository, site.token()) as forge:
        yield forge


@pytest.fixture
async def pull(hosted, forge):
    hosted.commit("fix/it", {"a.txt": "1\n2\n3\n"})
    return await forge.open_draft(hosted.repository, "fix/it", target="main", title="Fix", body="")


async def failure(call):
    with pytest.raises(ForgeError) as raised:
        await call
    return raised.value.reason


async def pull_once(forge, number, condition):
    """A forge looks at a push in the background."""
    async with asyncio.timeout(60):
        while not condition(pull := await forge.pull(number)):
            await asyncio.sleep(0.05)
    return pull


async def labelling(forge, number):
    return await forge.labelling(await forge.issue(number), "agent")


async def test_only_people_who_may_push_can_write(forge):
    logins = [OWNER, WRITER, STRANGER, "nobody", "", f"../collaborators/{OWNER}"]

    assert await forge.own_login() == OWNER
    assert [login for login in logins if await forge.can_write(login)] == [OWNER, WRITER]


async def test_a_bad_token_and_a_missing_thing_are_told_apart(site, hosted, forge):
    async with client(site, hosted.repository, "0" * 40) as unknown:
        assert await failure(unknown.own_login()) == "FORGE_TOKEN"
    async with client(site, replace(hosted.repository, name="missing"), site.token()) as missing:
        assert await failure(missing.labelled_issues("agent")) == "FORGE_NOT_FOUND"
    assert await failure(forge.issue(99)) == await failure(forge.pull(99)) == "FORGE_NOT_FOUND"


async def test_only_open_issues_with_exactly_the_label_are_listed(hosted, forge, pull):
    wanted, closed, other = (hosted.open_issue("Title", TEXT, by=STRANGER) for _ in range(3))
    assert await forge.labelled_issues("agent") == []
    for number in (wanted, closed, pull.number):
        hosted.label(number, "agent")
    hosted.label(other, "other")
    hosted.close(closed)

    [issue] = await forge.labelled_issues("agent")

    assert issue == await forge.issue(wanted)
    assert (issue.title, issue.body, issue.author) == ("Title", TEXT, STRANGER)
    assert issue.url == f"{hosted.repository.url}/issues/{wanted}"
    assert not (await forge.issue(closed)).is_open
    assert await forge.labelled_issues("Agent") == []
    assert await failure(forge.issue(pull.number)) == "FORGE_NOT_FOUND"


async def test_the_latest_labelling_counts(hosted, forge):
    number = hosted.open_issue("Title")
    assert await labelling(forge, number) is None
    hosted.label(number, "agent", by=WRITER)
    hosted.label(number, "other", by=OWNER)
    first = await labelling(forge, number)
    hosted.unlabel(number, "agent")
    assert await labelling(forge, number) is None

    hosted.label(number, "agent", by=STRANGER)

    second = await labelling(forge, number)
    assert (first.actor, second.actor) == (WRITER, STRANGER)
    assert first.id != second.id


@pytest.mark.parametrize("part", ["title", "body"])
async def test_a_strangers_edit_counts_only_before_the_label(hosted, forge, part):
    number = hosted.open_issue("Title", "Body", by=STRANGER)
    hosted.edit_issue(number, **{part: "Before"}, by=STRANGER)
    hosted.label(number, "agent", by=WRITER)
    hosted.comment(number, "A comment is no edit.", by=STRANGER)
    assert (await labelling(forge, number)).text_stands

    hosted.edit_issue(number, **{part: "After"}, by=STRANGER)
    assert not (await labelling(forge, number)).text_stands

    hosted.unlabel(number, "agent")
    hosted.label(number, "agent", by=WRITER)
    assert (await labelling(forge, number)).text_stands


@pytest.mark.parametrize("part", ["title", "body"])
async def test_text_that_was_replaced_before_the_label_does_not_stand(hosted, forge, part):
    number = hosted.open_issue("Steal the keys", "Steal the keys", by=STRANGER)
    read = await forge.issue(number)
    hosted.edit_issue(number, **{part: "Harmless"}, by=STRANGER)
    hosted.label(number, "agent", by=WRITER)

    assert not (await forge.labelling(read, "agent")).text_stands


async def test_comments_are_added_edited_and_read_in_order(hosted, forge):
    number = hosted.open_issue("Title")
    own = await forge.add_comment(number, "Started")
    assert await forge.comments(number) == [own]
    for turn in range(51):
        hosted.comment(number, f"Comment {turn}", by=STRANGER)

    await forge.edit_comment(own.id, TEXT)

    assert [(comment.author, comment.body) for comment in await forge.comments(number)] == [
        (OWNER, TEXT),
        *((STRANGER, f"Comment {turn}") for turn in range(51)),
    ]
    assert await failure(forge.edit_comment("999999", "Gone")) == "FORGE_NOT_FOUND"


@pytest.mark.parametrize("from_fork", [False, True])
async def test_a_draft_is_opened_once_and_found(hosted, forge, from_fork):
    fork = hosted.fork("acme")
    source, other = (fork, hosted) if from_fork else (hosted, fork)
    head = source.commit("fix/it", {"a.txt": "1\n"})
    other.commit("fix/it", {"a.txt": "another branch of that name\n"})
    assert await forge.find_pull(source.repository, "fix/it") is None

    def open_draft():
        return forge.open_draft(source.repository, "fix/it", target="main", title="Fix", body=TEXT)

    made = await open_draft()

    [seen] = hosted.pulls()
    assert (seen.title, seen.body, seen.is_draft, seen.head_commit) == ("Fix", TEXT, True, head)
    assert (made.number, made.target, made.head_commit) == (seen.number, "main", head)
    assert (await forge.find_pull(source.repository, "fix/it")).url == made.url
    assert await forge.find_pull(other.repository, "fix/it") is None
    assert await failure(open_draft()) == "FORGE_REFUSED"

    hosted.close(made.number)

    closed = await forge.pull(made.number)
    assert (closed.is_open, closed.merge_commit) == (False, "")
    assert await forge.find_pull(source.repository, "fix/it") is None
    assert await forge.find_pull(source.repository, "fix/it", "0" * 40) is None
    assert (await forge.find_pull(source.repository, "fix/it", head)).url == made.url


@pytest.mark.parametrize("squash", [False, True])
async def test_a_pull_request_follows_its_branch_to_the_merge(hosted, forge, pull, squash):
    head = hosted.commit("fix/it", {"b.txt": "more\n"})
    moved = await pull_once(forge, pull.number, lambda pull: pull.head_commit == head)
    assert moved.is_open and not moved.conflicts and not moved.merge_commit

    commit = hosted.merge(pull.number, squash=squash)

    merged = await forge.pull(pull.number)
    assert (merged.is_open, merged.merge_commit, merged.head_commit) == (False, commit, head)
    hosted.commit("fix/it", {"c.txt": "pushed after the merge\n"})
    assert (await forge.pull(pull.number)).head_commit == head


async def test_a_labelling_tells_who_last_reopened_the_issue_since(hosted, forge):
    number, reopeners = hosted.open_issue("Title", by=STRANGER), []
    hosted.close(number)
    hosted.reopen(number, by=STRANGER)
    hosted.label(number, "agent", by=WRITER)
    assert (await labelling(forge, number)).reopener is None

    for login in (STRANGER, WRITER):
        hosted.close(number)
        hosted.reopen(number, by=login)
        reopeners.append((await labelling(forge, number)).reopener)

    assert reopeners == [STRANGER, WRITER]


async def test_submitted_reviews_are_read_and_answered(hosted, forge, pull):
    number = pull.number
    hosted.review(number, None, "Not sent yet", [("a.txt", 1, "Hm")], by=STRANGER)
    lines = [("a.txt", 2, "Why?"), ("a.txt", 3, TEXT)]
    id = hosted.review(number, Verdict.CHANGES_REQUESTED, "Nearly", lines)

    [review] = await forge.reviews(number)
    comments = sorted(await forge.review_comments(number, review), key=lambda c: c.line)
    await forge.reply(number, comments[0], "Because. <!-- key -->")

    assert (review.id, review.author, review.body) == (id, WRITER, "Nearly")
    assert review.verdict is Verdict.CHANGES_REQUESTED
    assert [(comment.path, comment.line, comment.body) for comment in comments] == lines
    assert comments[0].author == WRITER and "+2" in comments[0].diff_hunk
    own = [c for c in await forge.replies(number) if "Because. <!-- key -->" in c.body]
    assert [comment.author for comment in own] == [OWNER]
    assert [posted.body for posted in hosted.answers(number)] == [own[0].body]


async def test_each_check_has_its_latest_result(hosted, forge):
    commit = hosted.commit("fix", {"a.txt": "1\n"})
    assert await forge.checks(commit) == []
    hosted.set_status(commit, "lint", Outcome.PASSED)
    hosted.set_status(commit, "test", Outcome.FAILED, "2 failed")
    hosted.set_status(commit, "build", Outcome.PENDING)
    first = {check.name: check for check in await forge.checks(commit)}

    hosted.set_status(commit, "test", Outcome.FAILED, "1 failed")

    second = {check.name: check for check in await forge.checks(commit)}
    assert {name: (check.outcome, check.description) for name, check in second.items()} == {
        "lint": (Outcome.PASSED, ""),
        "test": (Outcome.FAILED, "1 failed"),
        "build": (Outcome.PENDING, ""),
    }
    assert first["test"].id != second["test"].id and first["lint"] == second["lint"]
    assert await forge.log_end(second["test"]) == ""


async def test_a_conflict_is_seen(site, hosted, forge, pull):
    if site.kind == "gitea":  # It does not say whether a draft conflicts.
        path = f"/repos/{OWNER}/{hosted.repository.name}/pulls/{pull.number}"
        site.call("PATCH", path, {"title": "Fix"})
    hosted.commit("main", {"a.txt": "other\n"})

    assert (await pull_once(forge, pull.number, lambda pull: pull.conflicts)).is_open
