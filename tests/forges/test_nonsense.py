"""However one of a forge's answers is damaged, a call gives a sound result or a ForgeError."""

import contextlib
import dataclasses
import json
import random
import typing
from collections.abc import Sequence
from datetime import datetime

import httpx2
import pytest

from shiftboss_scheduler.forges.contract import ForgeError, Labelling, Outcome, Verdict
from tests.support.forges.clients import CLIENTS
from tests.support.forges.serving import Reply, Server
from tests.support.forges.site import OWNER, STRANGER, WRITER

JUNK = [None, True, -1, 2**70, 1.5, "", "x", "\ud800", "javascript:x", [], [None], {}, {"id": 1}]
JUNK += ["2026-03-02T22:00:00", "0001-01-01T00:00:00+23:00", "9999-12-31T23:59:59-23:00"]
STATUSES = [204, 206, 301, 304, 400, 401, 403, 404, 422, 429, 500, 599]
HEADERS = ["link", "etag", "location", "retry-after", "date", "content-encoding", "content-type"]
VALUES = ["", "é", "-1", "gzip", "//", "http://[", '<>; rel="x"', '<http://:x>; rel="next"']


@pytest.fixture(scope="module")
def hosted(each_site):
    """Issue 1 is edited by a stranger since its label. Pull request 2 has a review and CI."""
    hosted = each_site.new_repository()
    hosted.label(hosted.open_issue("Title", "Body", by=STRANGER), "agent", by=WRITER)
    hosted.edit_issue(1, body="Other", by=STRANGER)
    hosted.edit_comment(hosted.comment(1, "Said", by=WRITER), "Edited")
    head = hosted.commit("fix", {"a.txt": "1\n"})
    if each_site.kind == "github":
        hosted.open_pull(hosted, "fix", "main", "Fix")
        for _ in range(2):
            hosted.run_workflow(head, {"test": "failure"})
    else:
        fields = {"head": "fix", "base": "main", "title": "Fix"}
        each_site.call("POST", f"/repos/{OWNER}/{hosted.repository.name}/pulls", fields)
    hosted.review(2, Verdict.COMMENTED, "Said", [("a.txt", 1, "Why?")])
    hosted.set_status(head, "lint", Outcome.PASSED)
    return hosted


async def read_issue(forge):
    issue = await forge.issue(1)
    return [issue, await forge.labelling(issue, "agent")]


async def read_comments(forge):
    return [*await forge.labelled_issues("agent"), *await forge.comments(1)]


async def read_reviews(forge):
    reviews = await forge.reviews(2)
    return [*reviews, *[c for review in reviews for c in await forge.review_comments(2, review)]]


async def read_pull(forge):
    pull = await forge.pull(2)
    checks = await forge.checks(pull.head_commit)
    logs = [await forge.log_end(check) for check in checks]
    return [pull, await forge.find_pull(forge.repository, "fix"), *checks, *logs]


def places(value):
    """Yield each container and key whose value is not a blank of the stand-in's."""
    keys = value if isinstance(value, dict) else range(len(value))
    for key in keys:
        if value[key] and "github.example" not in str(value[key])[:30]:
            yield value, key
            if isinstance(value[key], dict | list):
                yield from places(value[key])


def damage(reply, dice):
    match dice.randrange(10 if reply.body.startswith((b"{", b"[")) else 2):
        case 0:
            return dataclasses.replace(reply, status=dice.choice(STATUSES))
        case 1:
            return dataclasses.replace(reply, headers={dice.choice(HEADERS): dice.choice(VALUES)})
        case 2:
            return dataclasses.replace(reply, body=reply.body[: dice.randrange(len(reply.body))])
    whole = {"body": json.loads(reply.body)}
    container, key = dice.choice(list(places(whole)) or [(whole, "body")])
    container[key] = dice.choice(JUNK)
    if dice.random() < 0.2 and container is not whole:
        del container[key]
    return Reply(reply.status, json.dumps(whole["body"]).encode(), reply.headers)


def assert_sound(result):
    """Each field has its type, and fits in a protobuf message and a link."""
    for name, kind in typing.get_type_hints(type(result)).items():
        value = getattr(result, name)
        assert isinstance(value, Sequence if typing.get_origin(kind) is Sequence else kind), name
        if kind is int:
            assert 0 <= value < 2**31
        elif kind is datetime:
            assert 1970 <= value.astimezone().year < 9999
        elif kind is str:
            assert value.encode(errors="ignore").decode() == value
            assert name != "url" or value == "" or value.startswith("http://")


@pytest.mark.parametrize("read", [read_issue, read_comments, read_reviews, read_pull])
@pytest.mark.parametrize("seeds", [range(15), pytest.param(range(15, 80), marks=pytest.mark.slow)])
async def test_a_damaged_answer_gives_a_sound_result_or_an_error(
    each_site, hosted, clock, read, seeds
):
    answers, outcomes, turn, dice = {}, set(), None, None

    def relay(request):
        if (key := (str(request), request.body)) not in answers:
            got = httpx2.request(
                request.method,
                each_site.address + request.target,
                content=request.body,
                headers={"authorization": request.headers["authorization"]},
                timeout=60,
                trust_env=False,
            )
            answers[key] = Reply(got.status_code, got.content)
        return damage(answers[key], dice) if len(proxy.requests) == turn else answers[key]

    connect, make = CLIENTS[each_site.kind]
    with contextlib.closing(Server(relay)) as proxy:
        async with contextlib.aclosing(connect(proxy.address, each_site.token(), clock)) as api:
            await read(make(api, hosted.repository))
            requests = len(proxy.requests)
            for dice in map(random.Random, seeds):
                turn = dice.randint(1, requests)
                proxy.requests.clear()
                clock.advance(3600)  # Past any rate limit.
                try:
                    results = await read(make(api, hosted.repository))
                except ForgeError as error:
                    assert each_site.token() not in str(error) and str(error).isprintable()
                    outcomes.add("error")
                    continue
                outcomes.add("result")
                for result in filter(dataclasses.is_dataclass, results):
                    assert_sound(result)
                    # GitHub names the last edit twice, so no single damage hides it.
                    if each_site.kind == "github" and isinstance(result, Labelling):
                        assert not result.text_stands

    assert outcomes == {"error", "result"}
