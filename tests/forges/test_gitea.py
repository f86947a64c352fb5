"""The client against the real Gitea, where that differs from other forges."""

import pytest

from shiftboss_common.clock import SystemClock
from shiftboss_scheduler.forges import gitea
from shiftboss_scheduler.forges.contract import ForgeError, Outcome, Verdict
from tests.support.checks import eventually
from tests.support.forges.gitea import next_second
from tests.support.forges.site import OWNER, STRANGER, WRITER

pytestmark = pytest.mark.slow


@pytest.fixture
async def client(gitea_site):
    apis = []

    def make(hosted, login=OWNER):
        apis.append(gitea.connect(gitea_site.address, gitea_site.token(login), SystemClock()))
        return gitea.Gitea(apis[-1], hosted.repository)

    yield make
    for api in apis:
        await api.aclose()


async def writers(forge, *logins):
    return [login for login in logins if await forge.can_write(login)]


async def stands(forge, number):
    return (await forge.labelling(await forge.issue(number), "agent")).text_stands


def add_team(hosted, name, member, **rights):
    site, repository = hosted.site, hosted.repository
    site.token(member)
    team = site.call("POST", f"/orgs/{repository.owner}/teams", {"name": name, **rights})["id"]
    site.call("PUT", f"/teams/{team}/members/{member}")
    site.call("PUT", f"/teams/{team}/repos/{repository.owner}/{repository.name}")


async def test_a_token_that_is_no_admins_tells_the_writers(gitea_site, client):
    hosted = gitea_site.new_repository()
    hosted.grant(STRANGER, "read")
    hosted.grant("bot", "write")
    people = (OWNER, WRITER, STRANGER, "bot", "nobody", "", "../assignees")
    assert await writers(client(hosted, "bot"), *people) == [OWNER, WRITER, "bot"]
    assert await writers(client(hosted, STRANGER), *people) == [OWNER, WRITER, "bot"]


async def test_only_teams_that_may_push_are_writers(gitea_site, client):
    hosted = gitea_site.new_repository(organisation="teams")
    code = {"repo.code": "write", "repo.issues": "write", "repo.pulls": "write"}
    add_team(hosted, "coders", "coder", units_map=code)
    hosted.grant("bot", "write")
    people = (OWNER, WRITER, "coder", "triager", STRANGER)
    for asker in (OWNER, "coder", "bot"):
        assert await writers(client(hosted, asker), *people) == [OWNER, WRITER, "coder"]

    add_team(hosted, "triage", "triager", units_map=code | {"repo.code": "read"})
    assert await writers(client(hosted), *people) == [OWNER, WRITER, "coder"]
    # Who is no admin sees the members of only their own teams.
    assert await writers(client(hosted, "coder"), *people) == ["coder"]
    assert await writers(client(hosted, "bot"), *people) == []

    add_team(hosted, "issues", "triager", permission="write", units=["repo.issues"])
    assert await writers(client(hosted), OWNER, "coder", "triager") == [OWNER, "coder"]


@pytest.mark.parametrize("private", [False, True], ids=["public", "private"])
async def test_a_comment_does_not_cover_a_strangers_edit(gitea_site, client, private):
    hosted = gitea_site.new_repository(private=private)
    edited, renamed, seen, unseen, early = (
        hosted.open_issue("Title", "Body", by=STRANGER) for _ in range(5)
    )
    own = hosted.open_issue("Title", "Body", by=WRITER)
    hosted.edit_issue(early, title="Better", body="Better", by=STRANGER)
    await (forge := client(hosted)).labelled_issues("agent")
    for number in (edited, renamed, seen, unseen, early, own):
        next_second()  # So that the label and the issue's `updated_at` get the same second.
        hosted.label(number, "agent", by=WRITER)
    assert [await stands(forge, number) for number in (edited, seen, early)] == [True] * 3
    # One that was not read before its label may have been edited in the label's own second.
    assert await stands(client(hosted), seen) == (not private)

    hosted.edit_issue(edited, body="Other", by=STRANGER)
    hosted.edit_issue(renamed, title="Other", by=STRANGER)
    hosted.edit_issue(own, title="Other", body="Other", by=WRITER)
    for number in (edited, renamed, seen, unseen, early, own):
        hosted.comment(number, "Any news?", by=STRANGER)

    found = [await stands(forge, number) for number in (edited, renamed, seen, own, unseen)]
    # A private repository shows no history, so a first look after a comment proves nothing.
    assert found == [False, False, True, True, not private]
    assert await stands(client(hosted), early) == (not private)

    hosted.unlabel(edited, "agent")
    assert await forge.labelling(await forge.issue(edited), "agent") is None
    next_second()
    hosted.label(edited, "agent")
    assert await stands(forge, edited)


async def test_text_that_was_read_before_the_label_does_not_stand(gitea_site, client):
    hosted = gitea_site.new_repository()
    number, forge = hosted.open_issue("Title", "Unseen", by=STRANGER), client(hosted)
    before = await forge.issue(number)
    hosted.edit_issue(number, body="Seen", by=STRANGER)
    hosted.label(number, "agent")
    assert not (await forge.labelling(before, "agent")).text_stands


async def test_an_empty_page_of_the_timeline_hides_no_new_title(gitea_site, client):
    hosted = gitea_site.new_repository()
    number = hosted.open_issue("Title", by=STRANGER)
    hosted.label(number, "agent")
    gitea_site.call("POST", "/user/repos", {"name": "own", "private": True}, by=STRANGER)
    reference = {"title": "See", "body": f"{OWNER}/{hosted.repository.name}#{number}"}
    for _ in range(100):
        gitea_site.call("POST", f"/repos/{STRANGER}/own/issues", reference, by=STRANGER)
    hosted.edit_issue(number, title="Other", by=STRANGER)
    assert not hosted.call("GET", f"/issues/{number}/timeline?limit=50&page=2")
    assert not await stands(client(hosted), number)


async def test_an_idle_poll_is_one_request_and_misses_nothing(gitea_site, client, monkeypatch):
    hosted = gitea_site.new_repository()
    forge, numbers = client(hosted), [hosted.open_issue("Title") for _ in range(3)]

    async def labelled(label="agent"):
        return [issue.number for issue in await forge.labelled_issues(label)]

    assert await labelled() == []  # Gitea lists every issue for a label that it does not know.
    for number, label in zip(numbers, ("agent", "Agent", "a,b"), strict=True):
        hosted.label(number, label)
    assert [await labelled(label) for label in ("agent", "Agent", "a,b")] == [[n] for n in numbers]

    requests, open_request = [], forge._api._open
    monkeypatch.setattr(
        forge._api, "_open", lambda *args, **kw: requests.append(args) or open_request(*args, **kw)
    )
    assert await labelled() == numbers[:1] and len(requests) == 1
    hosted.label(numbers[1], "agent")
    assert await labelled() == numbers[:2]
    hosted.unlabel(numbers[0], "agent")
    assert await labelled() == numbers[1:2]
    hosted.close(numbers[1])
    assert await labelled() == []

    hosted.label(numbers[0], "agent")
    next_second()
    hosted.comment(numbers[2], "A later change.")
    assert await labelled() == numbers[:1]
    hosted.call("DELETE", f"/issues/{numbers[0]}")
    assert [await labelled() for _ in range(11)][-1] == []
    with pytest.raises(ForgeError) as caught:
        await forge.comments(numbers[0])
    assert caught.value.reason == "FORGE_NOT_FOUND"


async def test_a_draft_is_not_taken_to_conflict(gitea_site, client):
    hosted = gitea_site.new_repository()
    forge, head = client(hosted), hosted.commit("fix", {"a.txt": "ours\n"})
    pull = await forge.open_draft(hosted.repository, "fix", target="main", title="Fix", body="")
    assert (pull.head_commit, pull.conflicts, hosted.pulls()[0].is_draft) == (head, False, True)
    with pytest.raises(ForgeError, match="already exists"):
        await forge.open_draft(hosted.repository, "fix", target="main", title="Fix", body="")

    async def conflicts():
        return (await forge.pull(pull.number)).conflicts

    hosted.commit("main", {"a.txt": "theirs\n"})
    assert [await conflicts(), await conflicts()] == [None, None]
    hosted.mark_ready(pull.number)
    await eventually(conflicts)


async def test_a_reply_leaves_the_users_pending_review_alone(gitea_site, client):
    hosted = gitea_site.new_repository()
    forge, _ = client(hosted), hosted.commit("fix", {"a.txt": "1\n2\n"})
    pull = await forge.open_draft(hosted.repository, "fix", target="main", title="Fix", body="")
    hosted.review(pull.number, Verdict.COMMENTED, "", [("a.txt", 2, "Why?")])
    hosted.review(pull.number, None, "Not yet", [("a.txt", 1, "A draft")], by=OWNER)
    [review] = await forge.reviews(pull.number)
    [comment] = await forge.review_comments(pull.number, review)
    assert (comment.author, comment.path, comment.line) == (WRITER, "a.txt", 2)

    await forge.reply(pull.number, comment, "Because.")

    [reply] = await forge.replies(pull.number)
    assert f"#issuecomment-{comment.id})" in reply.body and reply.body.endswith("Because.")
    assert await forge.reviews(pull.number) == [review]


async def test_more_statuses_than_a_page_are_all_read(gitea_site, client):
    hosted = gitea_site.new_repository()
    forge, commit = client(hosted), hosted.commit("fix", {"a.txt": "1\n"})
    assert await forge.checks(commit) == []
    for number in range(51):
        hosted.set_status(commit, f"job {number}", Outcome.FAILED)
    hosted.set_status(commit, "job 0", Outcome.PASSED)
    outcomes = [check.outcome for check in await forge.checks(commit)]
    assert outcomes == [Outcome.PASSED] + [Outcome.FAILED] * 50


@pytest.mark.parametrize("private", [False, True], ids=["public", "private"])
async def test_a_failed_job_of_actions_has_its_log(gitea_site, client, private):
    hosted = gitea_site.new_repository(private=private)
    workflow = "on: push\njobs:\n  test:\n    runs-on: any\n    steps:\n      - run: make test\n"
    for branch in ("earlier", "fix"):
        commit = hosted.commit(branch, {".gitea/workflows/ci.yml": f"# {branch}\n{workflow}"})
        hosted.fail_job(["." * 9000, f"1 failed on {branch}"])

    for login in (OWNER, WRITER):
        [check] = await client(hosted, login).checks(commit)
        log = await client(hosted, login).log_end(check)
        assert check.outcome == Outcome.FAILED
        if private and login != OWNER:
            assert log == ""
        else:
            assert len(log) == 8000 and log.endswith("1 failed on fix\n"), login
