"""The dashboard's access checks and error responses, tested without a browser."""

import asyncio
import html
import re
from urllib.parse import parse_qs, urlsplit

import httpx2
import pytest
from wsproto import events

from tests.chat.harness import put
from tests.dashboard.crew import Crew
from tests.support.checks import PATIENCE_SECONDS, wait_until
from tests.support.web_sockets import websocket

PUBLIC = "https://boss.example"  # Only ever a header's value: all requests go to loopback.
HTML = {"accept": "text/html"}
EVENTS = {"accept": "text/event-stream"}
PAGES = ("/", "/tasks", "/tasks/1", "/tasks/1/diff", "/review", "/search", "/desktops", "/settings")


@pytest.fixture(scope="module")
def crew(shared_boss):
    crew = Crew(shared_boss, f'[server]\npublic_url = "{PUBLIC}"').up()
    crew.until(crew.queue("true", agent="shell"), "SUCCEEDED")
    crew.conversation([put("a", assistant="hello")])
    return crew


@pytest.fixture
def stranger(crew):
    address = crew.boss.endpoints["http"]
    with httpx2.Client(base_url=address, timeout=PATIENCE_SECONDS, trust_env=False) as http:
        yield http


@pytest.fixture
def owner(crew, stranger):
    log_in(stranger, code=code(crew))
    return stranger


def log_in(http, **form):
    """Do as the log-in page's script does."""
    answer = http.post("/login", data=form).raise_for_status()
    http.headers["authorization"] = f"Bearer {answer.json()['token']}"
    return answer


def code(crew, role="ROLE_OWNER"):
    return crew.call("POST", "/v1/loginCodes", role=role)["code"]


@pytest.mark.parametrize("path", PAGES)
def test_a_page_takes_a_bearer_token_and_asks_others_to_log_in(crew, stranger, path):
    with crew.boss.http() as http:
        page = http.get(path)
    asked = stranger.get(path, headers=HTML)

    assert page.status_code == 200
    assert "default-src 'none'" in page.headers["content-security-policy"]
    assert "unsafe" not in page.headers["content-security-policy"]
    assert (asked.status_code, "shiftboss open" in asked.text) == (401, True)
    assert stranger.get(path, headers=EVENTS).status_code == 401
    assert stranger.get(path, headers={**EVENTS, "authorization": "Bearer x"}).status_code == 401


def test_a_link_works_once_and_is_good_for_nothing_else(crew, stranger):
    once = code(crew)
    assert stranger.get("/v1/tasks", headers={"authorization": f"Bearer {once}"}).is_client_error
    for preview in (stranger.head, stranger.get):  # As a chat app does with a link.
        assert preview("/login", params={"code": once}).status_code == 200

    answer = log_in(stranger, code=once)

    assert (answer.headers["cache-control"], "set-cookie" in answer.headers) == ("no-store", False)
    again = stranger.post("/login", data={"code": once})
    assert (again.status_code, "used already" in again.text) == (401, True)
    assert stranger.get("/v1/tasks").status_code == 200


@pytest.mark.parametrize("role", ["ROLE_OWNER", "ROLE_VIEWER"])
def test_logging_out_revokes_a_device_but_not_a_pasted_token(crew, stranger, role):
    log_in(stranger, code=code(crew, role))
    assert stranger.get("/logout").status_code == 405
    assert stranger.post("/logout").status_code == 204
    wait_until(lambda: stranger.get("/").is_error)

    pasted = crew.call("POST", "/v1/tokens", role=role, title="script")
    assert stranger.post("/login", data={"token": "wrong"}).status_code == 401
    assert not log_in(stranger, token=pasted["secret"]).cookies
    stranger.post("/logout")
    assert "revokeTime" not in crew.call("GET", "/v1/tokens")["tokens"][-1]


@pytest.mark.parametrize("path", [*PAGES, "/v1/tasks", "/metrics", "/desktops/1/thumbnail"])
def test_a_cookie_lets_nobody_in_and_is_deleted(crew, stranger, path):
    own = crew.boss.endpoints["http"]
    names = [f"shiftboss-{urlsplit(own).port}", "shiftboss"]
    cookie = "; ".join(f"{name}={crew.boss.token}" for name in [*names, "shiftboss-theme"])
    headers = {"cookie": cookie, "origin": own, "sec-fetch-site": "same-origin"}

    for accept in (HTML, EVENTS, {**HTML, "shiftboss-loader": "1"}):
        answer = stranger.get(path, headers=headers | accept)

        assert answer.status_code == 401
        assert answer.headers.get_list("set-cookie") == [f"{n}=; Max-Age=0; Path=/" for n in names]


def test_a_navigation_gets_the_same_empty_loader_at_every_address(stranger):
    headers = {**HTML, "sec-fetch-mode": "navigate"}

    answers = [stranger.get(path, headers=headers) for path in (*PAGES, "/tasks/999")]

    assert {(answer.status_code, answer.text) for answer in answers} == {(200, answers[0].text)}


@pytest.mark.parametrize(
    ("goal", "reached"),
    [
        ("/tasks/1?find=a", "/tasks/1?find=a"),
        *(
            (goal, "/")
            for goal in ("//a.example", "/\\a.example", "/\t/a.example", PUBLIC, "javascript:1")
        ),
        ("/\r\nset-cookie: a=b", "/"),
    ],
)
def test_next_cannot_leave_the_site(crew, stranger, goal, reached):
    answer = stranger.get("/login", params={"code": code(crew), "next": goal})
    assert html.unescape(re.search('data-next="(.*?)"', answer.text)[1]) == reached


@pytest.mark.parametrize(
    ("headers", "reason"),
    [
        ({"host": "rebound.example"}, "HOST_UNKNOWN"),
        ({"host": "localhost.rebound.example"}, "HOST_UNKNOWN"),
        ({"host": "rebound.example@localhost"}, "HOST_UNKNOWN"),
        ({"host": "["}, "HOST_UNKNOWN"),
        ({"origin": "https://other.example"}, "ORIGIN_FOREIGN"),
        ({"origin": "http://localhost:1"}, "ORIGIN_FOREIGN"),
        ({"origin": f"{PUBLIC}.other.example"}, "ORIGIN_FOREIGN"),
        ({"origin": "null"}, "ORIGIN_FOREIGN"),
        ({"sec-fetch-site": "same-site", "sec-fetch-dest": "image"}, "ORIGIN_FOREIGN"),
        ({"sec-fetch-site": "cross-site", "sec-fetch-dest": "iframe"}, "ORIGIN_FOREIGN"),
    ],
    ids=str,
)
def test_another_site_is_refused_even_with_a_token(crew, owner, headers, reason):
    for answer in (
        owner.get("/", headers=headers),
        owner.post("/v1/tasks/1:archive", headers=headers),
    ):
        assert answer.status_code == 403
        assert answer.json()["error"]["details"][0]["reason"] == reason
    assert "archiveTime" not in crew.task(1)


def test_a_command_to_copy_quotes_the_conversations_id(crew, owner):
    crew.write("a;b", [put("a", assistant="hello")])
    assert "--continue &#39;a;b&#39;" in owner.get("/conversations/a%3Bb").text


def test_a_link_on_another_site_may_lead_here(owner):
    headers = {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}
    assert owner.get("/tasks/1", headers=headers).status_code == 200


@pytest.mark.parametrize(
    ("origin", "answer"),
    [("http://localhost", events.AcceptConnection), ("http://a.example", events.RejectConnection)],
)
def test_a_web_socket_is_only_for_this_sites_pages(crew, origin, answer):
    async def handshake():
        port = urlsplit(crew.boss.endpoints["http"]).port
        async with websocket(
            port, "/v1/desktops/1:attach", crew.boss.token, origin=origin
        ) as socket:
            return socket.answer

    assert isinstance(asyncio.run(handshake()), answer)


@pytest.mark.parametrize("proxied", [{"host": "boss.example"}, {"x-forwarded-proto": "https"}])
def test_behind_a_proxy_the_public_name_is_known(crew, stranger, proxied):
    stranger.headers.update({**proxied, "origin": PUBLIC})

    log_in(stranger, code=code(crew))

    assert stranger.get("/v1/tasks").status_code == 200


def test_no_address_is_an_internal_error(owner):
    odd = ["", "0", "-1", "9" * 18, "9" * 30, "²", "%00", "%ff", "%ed%a0%80", "<b>", "a" * 3000]
    odd += ["hello", "0001-01-01", "9999-12-31", "1440", "..%2f..", "commands", "review", "%0a"]
    asked = {
        "/tasks": "show page archived",
        "/tasks/1/diff": "page",
        "/search": "query page directory agent machine kind also since until offset",
        "/search?query=hello": "page directory kind also since until",
        "/search?since=2027-01-14": "offset",
        "/conversations/stored-1/items": "before after epoch query",
        "/conversations/stored-1/item?id=a": "query id",
        "/login": "code next",
    }
    addresses = [
        f"{path}{'&' if '?' in path else '?'}{name}={value}"
        for path, names in asked.items()
        for name in names.split()
        for value in odd
    ]
    paths = "/tasks/@ /tasks/@/diff /conversations/@ /conversations/@/items /desktops/@"
    paths += " /desktops/@/thumbnail /novnc/@.js /static/@"
    addresses += [path.replace("@", value) for path in paths.split() for value in odd]

    failed = [a[:80] for a in addresses if owner.get(a, headers=HTML).is_server_error]

    assert failed == []


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/tasks/999", 404),
        ("/tasks?page=x", 400),
        ("/desktops/9", 404),
        ("/conversations/none/items", 404),
        ("/conversations/stored-1/items?revision=99", 400),
    ],
)
def test_a_stream_that_cannot_begin_says_why(owner, path, status):
    answer = owner.get(path, headers=EVENTS)
    assert (answer.status_code, answer.json()["error"]["code"]) == (status, status)


def test_open_prints_a_viewers_link_to_a_task_at_the_public_name(crew, stranger):
    done = crew.boss("open", 1, "--phone", "--viewer")

    link = urlsplit(done.stdout.strip())
    assert (link.scheme, link.netloc) == ("https", "boss.example")
    assert parse_qs(link.query)["next"] == ["/tasks/1"]
    assert done.stderr.count("█") > 100
    log_in(stranger, code=parse_qs(link.query)["code"][0])
    page = stranger.get("/tasks/1")
    assert "Read only" in page.text and "data-call" not in page.text
    assert stranger.post("/v1/tasks/1:archive").status_code == 403
    assert stranger.post("/v1/loginCodes").status_code == 403


def test_open_starts_the_browser_on_the_local_address(crew, tmp_path):
    program = tmp_path / "browser"
    program.write_text(f'#!/bin/sh\nprintf %s "$1" > {tmp_path}/asked\n')
    program.chmod(0o755)

    done = crew.boss("open", env=crew.boss.environment | {"BROWSER": str(program)})

    assert (tmp_path / "asked").read_text() == done.stdout.strip()
    assert done.stdout.startswith(f"{crew.boss.endpoints['http']}/login?code=")


def test_open_for_a_phone_says_what_it_needs(boss):
    assert "public_url" in boss.refusal("open", "--phone")
