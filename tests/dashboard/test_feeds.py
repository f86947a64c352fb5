"""Browsers share a page's renderings, but never another caller's view, nor its troubles."""

import asyncio
import contextlib
import json
from types import SimpleNamespace

import pytest
from starlette.requests import Request

from shiftboss.access.v1.roles_pb2 import ROLE_ORCHESTRATOR, ROLE_OWNER, ROLE_VIEWER
from shiftboss.scheduler.v1.scheduler_pb2 import ListTasksRequest
from shiftboss_common.auth.guard import Guard
from shiftboss_common.auth.tokens import Caller, Signer
from shiftboss_common.errors import Unauthenticated
from shiftboss_dashboard import regions
from shiftboss_dashboard.dependencies import Dependencies
from shiftboss_dashboard.feeds import Feeds, audience
from shiftboss_dashboard.page_request import PageRequest
from shiftboss_dashboard.site import Site
from shiftboss_gateway.failures import Failure
from tests.dashboard.crew import Crew
from tests.support.checks import eventually


class TaskCount:
    """A region that shows how many tasks there are, and all that it knows of its request."""

    slots = ("count", "who")
    follows = (regions.tasks,)
    min_interval_seconds = 0
    personal = False
    renderings = 0

    async def render(self, page_request):
        request = ListTasksRequest(page_token=page_request.param("page"))
        page = await page_request.services.scheduler.ListTasks(request)
        self.renderings += 1
        who = f"{page_request.caller.role}/{page_request.caller.token_id}/{page_request.param('q')}"
        return {"count": str(page.total_size), "who": who}, ""


class Browser:
    def __init__(self, subscribe):
        self.slots, self.events = {}, []
        self.reading = asyncio.Event()
        self.reading.set()
        self.stream = asyncio.create_task(subscribe(self._push))

    async def shows(self, count):
        await eventually(lambda: self.slots.get("count") == str(count))

    async def _push(self, line):
        await self.reading.wait()
        self.events.append(json.loads(line)["slots"])
        self.slots |= self.events[-1]


@pytest.fixture
async def site(unstarted, host, clock):
    await unstarted.start("scheduler")
    link, feeds, browsers = host.link("scheduler", None), Feeds(), []
    # The guard is not the scheduler's, as when the gateway runs separately.
    guard, region = Guard(host.signer), TaskCount()
    dependencies = Dependencies(Site(), lambda name: link, guard, clock, asyncio.Event())
    app = SimpleNamespace(state=SimpleNamespace(dependencies=dependencies))

    def open(id, role=ROLE_OWNER, query="", signer=host.signer):
        headers = [(b"authorization", f"Bearer {signer.sign(Caller(id, role))}".encode())]
        scope = {"type": "http", "app": app, "path": "/", "query_string": query.encode()}
        request = PageRequest(Request({**scope, "headers": headers}))
        browsers.append(Browser(lambda push: feeds.subscribe(request, [region], push)))
        return browsers[-1]

    async def add_task():
        await unstarted.submit("true")

    yield SimpleNamespace(open=open, add_task=add_task, region=region, guard=guard)
    for browser in browsers:
        browser.stream.cancel()
    await asyncio.gather(*(browser.stream for browser in browsers), return_exceptions=True)
    assert not feeds._feeds


async def test_a_change_is_rendered_once_for_all_and_only_its_slot_is_sent(site):
    browsers = [site.open(f"b{number}") for number in range(100)]
    await browsers[-1].shows(0)

    await site.add_task()

    for browser in browsers:
        await browser.shows(1)
        assert browser.events[1:] == [{"count": "1"}]
    assert site.region.renderings < 10


@pytest.mark.parametrize("personal", [False, True])
async def test_each_role_and_address_has_its_own_view_which_names_no_other_token(site, personal):
    site.region.personal = personal
    asked = [("a", ROLE_OWNER, ""), ("b", ROLE_OWNER, ""), ("c", ROLE_VIEWER, "")]
    asked.append(("d", ROLE_OWNER, "x"))

    browsers = [site.open(id, role, f"q={query}") for id, role, query in asked]

    for browser, (id, role, query) in zip(browsers, asked, strict=True):
        await browser.shows(0)
        assert browser.slots["who"] == f"{role}/{id * personal}/{query}"


def test_orchestrators_share_nothing():
    caller = Caller("a", ROLE_ORCHESTRATOR, "docs")
    assert audience(caller, [TaskCount()]) == caller


async def test_a_token_that_is_not_good_joins_no_feed(site):
    await site.open("good").shows(0)
    site.guard.revoke(["old"])

    for refused in (site.open("old"), site.open("good", signer=Signer(b"another key"))):
        with pytest.raises(Unauthenticated):
            await refused.stream
        assert refused.events == []


@pytest.mark.parametrize("revoked", ["first", "second"])
async def test_revoking_a_token_ends_its_stream_alone_with_no_time_passing(site, host, revoked):
    browsers = {id: site.open(id) for id in ("first", "second")}
    await browsers["second"].shows(0)

    for guard in (site.guard, host.guard):
        guard.revoke([revoked])

    with pytest.raises(Unauthenticated):
        await browsers.pop(revoked).stream
    await site.add_task()
    await browsers.popitem()[1].shows(1)


async def test_a_token_that_only_a_service_refuses_ends_its_stream_alone(site, host):
    first, second = site.open("first"), site.open("second")
    await second.shows(0)

    host.guard.revoke(["first"])

    with pytest.raises(Failure, match="revoked"):
        await first.stream
    await site.add_task()
    await second.shows(1)


async def test_a_browser_that_stops_reading_holds_up_nobody_and_then_skips_ahead(site):
    slow, quick = site.open("slow"), site.open("quick")
    await slow.shows(0)
    slow.reading.clear()

    for count in range(1, 5):
        await site.add_task()
        await quick.shows(count)
    slow.reading.set()

    await slow.shows(4)
    assert [event["count"] for event in slow.events] == ["0", "1", "4"]


async def test_a_browser_that_joins_is_sent_the_present_without_waiting(site):
    site.region.min_interval_seconds = 60
    await site.open("early").shows(0)
    await site.add_task()

    late = site.open("late")

    await late.shows(1)
    assert len(late.events) == 1


async def test_a_read_that_fails_ends_the_streams_of_its_address(site):
    for browser in [site.open(id, query="page=x") for id in "ab"]:
        with pytest.raises(Failure) as caught:
            await browser.stream
        assert caught.value.status == "INVALID_ARGUMENT"


@pytest.mark.slow
@pytest.mark.parametrize("apart", [(), ("gateway",)], ids=["one server", "gateway apart"])
def test_over_http_a_viewer_gets_no_controls_and_a_revoked_stream_ends(boss, apart):
    crew = Crew(boss, "[server]\nport = 0\nhttp_port = 0")
    boss.serve(*apart)
    crew.up().until(crew.queue("false", agent="shell"), "FAILED")
    tokens = [crew.call("POST", "/v1/tokens", role=f"ROLE_{r}") for r in ("OWNER", "VIEWER") * 2]

    def next_with(text, lines):
        return next(line for line in lines if text in line)

    with boss.http() as http, contextlib.ExitStack() as stack:
        streams = []
        for token in tokens:
            headers = {"accept": "text/event-stream", "authorization": f"Bearer {token['secret']}"}
            lines = stack.enter_context(http.stream("GET", "/", headers=headers)).iter_lines()
            has_controls = "data-call" in next_with('"fleet":', lines)
            assert has_controls == (token["role"] == "ROLE_OWNER")
            streams.append(lines)

        for number in (0, 3):  # One whose token a feed reads with, and one whose it does not.
            crew.call("POST", f"/v1/tokens/{tokens[number]['id']}:revoke")
            assert "TOKEN_REVOKED" in "".join(streams[number])
        crew.queue("true", agent="shell", title="Afterwards")

        for number in (1, 2):
            assert next_with("Afterwards", streams[number])
