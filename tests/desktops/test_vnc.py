"""Screenshots, AttachDesktop over a WebSocket, and the agent's tools, on a real desktop."""

import asyncio
import base64
import contextlib
import functools
import io
import shlex
import string
from pathlib import Path

import psutil
import pytest
from mcp import Client
from PIL import Image
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles
from wsproto.events import BytesMessage, TextMessage

from shiftboss.access.v1.roles_pb2 import ROLE_OWNER, ROLE_VIEWER
from shiftboss.desktops.v1.desktops_pb2 import GetScreenshotRequest
from shiftboss_common.errors import Unavailable
from shiftboss_desktops.providers.local import LocalProvider
from shiftboss_desktops.tools import keys
from shiftboss_desktops.tools.server import build_server
from shiftboss_desktops.vnc import handshake, messages
from shiftboss_desktops.vnc.screenshots import screenshot
from shiftboss_desktops.vnc.wire import Reader
from shiftboss_gateway.app import build_app
from shiftboss_gateway.contracts import Contracts
from shiftboss_gateway.server import serve_app
from tests.support.checks import eventually, require, require_program
from tests.support.desktops import DesktopsRig
from tests.support.screens import vncdo, xprop
from tests.support.web_sockets import websocket

TERMINAL = (0x14, 0x18, 0x1D)
PATH = "/v1/desktops/qa:attach"
NOVNC = Path("/usr/share/novnc")


@pytest.fixture
async def rig(host, home, clock):
    require_program("Xtigervnc")
    rig = DesktopsRig(host, home, clock)
    provider = rig.providers["local"] = LocalProvider(home.folder("screens"))
    yield await rig.up()

    await rig.down()
    await asyncio.gather(*map(provider.delete, await provider.list_desktops()))


@pytest.fixture
async def desktop(rig):
    await rig.create("qa", screen_width=800, screen_height=600)
    await rig.until("RUNNING")
    return await rig.get("qa")


@pytest.fixture
def app(host, clock):
    link_to = functools.cache(lambda name: host.link(name, None))
    return build_app(Contracts.installed(), link_to, clock, asyncio.Event())


@pytest.fixture
async def gateway(host, app, caplog):
    """The port of a gateway, which may log no error."""
    entered = await host.enter(serve_app(app, "127.0.0.1", 0, asyncio.Event()))
    yield entered.value

    await entered.stop()
    assert not [record for record in caplog.get_records("call") if record.levelname == "ERROR"]


def writing(word, path):
    return f"echo {word} >>{shlex.quote(str(path))}\n"


async def written(path):
    return await eventually(lambda: path.exists() and path.read_text())


async def test_a_screenshot_is_what_another_client_sees(rig, desktop, tmp_path):
    async def same():
        shot = await rig.api.GetScreenshot(GetScreenshotRequest(id="qa"))
        arguments = desktop.vnc_port, desktop.vnc_password, "capture", tmp_path / "theirs.png"
        await asyncio.to_thread(vncdo, *arguments)
        ours, theirs = Image.open(io.BytesIO(shot.png)), Image.open(tmp_path / "theirs.png")
        return ours.tobytes() == theirs.convert("RGB").tobytes() and ours

    assert (await eventually(same)).getpixel((300, 400)) == TERMINAL
    small = await rig.api.GetScreenshot(GetScreenshotRequest(id="qa", max_width=200))
    assert Image.open(io.BytesIO(small.png)).size == (small.width, small.height) == (200, 150)
    with pytest.raises(Unavailable, match=r"refused the log-in \(Authentication fail"):
        await screenshot(desktop.vnc_port, "wrong", 0)


@contextlib.asynccontextmanager
async def attached(gateway, token):
    async with websocket(gateway, PATH, token, ["base64", "binary"]) as socket:
        assert socket.answer.subprotocol == "binary"
        server = Reader(socket.chunks())
        async for data in handshake.log_in(server):
            socket.send(BytesMessage(data))
        width, height, name_size = await server.unpack("HH16xI")
        assert (width, height, await server.read(name_size)) == (800, 600, b"Shiftboss")
        yield socket, server


async def test_only_the_owners_keys_reach_the_desktop(host, desktop, gateway, tmp_path):
    for role, word in ((ROLE_VIEWER, "viewer"), (ROLE_OWNER, "owner")):
        async with attached(gateway, host.token(role)) as (socket, server):
            data = b"".join(
                messages.key(keys.of_character(character), down=down)
                for character in writing(word, tmp_path / "typed")
                for down in (True, False)
            )
            data += messages.update_request(1, 1)
            for start in range(0, len(data), 13):
                socket.send(BytesMessage(data[start : start + 13]))
            assert await server.read(1) == b"\0", "an update follows all that came before"

    assert await written(tmp_path / "typed") == "owner\n"


async def test_a_socket_closes_with_the_reason(host, rig, desktop, gateway):
    for path, token, code, words in [
        (PATH, None, 4401, "needs a token"),
        (PATH, "a.b.c", 4401, "token"),
        ("/v1/desktops/other:attach", host.token(), 4404, "other"),
        (f"/v1/desktops/{'%C3%A9' * 200}:attach", host.token(), 4404, "éé"),
    ]:
        async with websocket(gateway, path, token) as socket:
            closing = await socket.closed()
        assert (closing[0], words in closing[1]) == (code, True), closing

    for event, words in [(TextMessage("hello"), "binary"), (BytesMessage(b"\7"), "unknown type 7")]:
        async with attached(gateway, host.token(ROLE_VIEWER)) as (socket, _):
            socket.send(event)
            code, reason = await socket.closed()
        assert (code, words in reason) == (4400, True), reason

    async with attached(gateway, host.token()) as (socket, _):
        await rig.stop("qa")
        code, reason = await socket.closed()
    assert (code, "The desktop closed the connection" in reason) == (4503, True)


async def test_a_browser_offers_its_token_as_a_subprotocol(host, desktop, gateway):
    offered = ["binary", f"bearer.{host.token()}"]
    async with websocket(gateway, PATH, subprotocols=offered) as socket:
        assert socket.answer.subprotocol == "binary"
        assert await Reader(socket.chunks()).read(4) == b"RFB "

    for token in ("", "a.b.c", "a" * 5000):
        async with websocket(gateway, PATH, subprotocols=["binary", f"bearer.{token}"]) as socket:
            assert (await socket.closed())[0] == 4401


async def test_a_socket_to_nowhere_is_refused(host, gateway):
    async with websocket(gateway, "/v1/tasks", host.token()) as socket:
        assert socket.answer.status_code == 404
    async with websocket(gateway, PATH, host.token()) as socket:
        code, reason = await socket.closed()
    assert (code, "The desktops service is not answering" in reason) == (4503, True)


async def test_a_client_that_leaves_leaves_no_connection(host, desktop, gateway):
    def connections():
        found = psutil.Process().net_connections()
        return [one for one in found if one.raddr and one.raddr.port == desktop.vnc_port]

    async with attached(gateway, host.token()):
        assert len(connections()) == 1
    await eventually(lambda: not connections())


@pytest.mark.slow
async def test_novnc_watches_as_a_viewer_and_types_as_the_owner(host, desktop, app, tmp_path):
    from playwright.async_api import async_playwright

    require(NOVNC.is_dir(), "Debian's novnc")
    pages = Starlette(routes=[Mount("/", StaticFiles(directory=NOVNC, follow_symlink=True))])
    token = None

    async def site(scope, receive, send):  # A page cannot give its WebSocket a header.
        scope["headers"].append((b"authorization", f"Bearer {token}".encode()))
        await (app if scope["type"] == "websocket" else pages)(scope, receive, send)

    port = (await host.enter(serve_app(site, "127.0.0.1", 0, asyncio.Event()))).value
    canvas = "document.querySelector('canvas')"
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=require_program("chromium"))
        shown = {}
        for role, word in ((ROLE_VIEWER, "viewer"), (ROLE_OWNER, "Owner")):
            token, page = host.token(role), await browser.new_page()
            await page.goto(f"http://127.0.0.1:{port}/vnc_lite.html?path={PATH[1:]}")
            pixel = f"{canvas}?.getContext('2d').getImageData(300, 400, 1, 1).data"
            await page.wait_for_function(f"Math.abs({pixel}[2] - {TERMINAL[2]}) < 3")
            shown[role] = page, await page.evaluate(f"{canvas}.toDataURL()")
            await page.mouse.click(640, 360)
            await page.keyboard.type(writing(word, tmp_path / "typed"))

        assert await written(tmp_path / "typed") == "Owner\n"
        for page, before in shown.values():
            await page.wait_for_function(f"before => {canvas}.toDataURL() != before", arg=before)
            assert "Connected" in await page.inner_text("#status")


def tools(desktop):
    return Client(build_server(desktop.vnc_port, desktop.vnc_password))


async def use(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    return result.content


@pytest.mark.slow
async def test_any_text_is_typed_as_it_is(desktop, tmp_path):
    many = "".join(map(chr, range(0x4E00, 0x4E00 + 300)))  # More than there are spare keys.
    text = f"{string.printable[:95]}\n\tGrüße, “Ελλάδα” & Привет! 🙂\n{many}\nééé\nééé\nend\n"
    path = tmp_path / "typed"
    async with tools(desktop) as client:
        await use(client, "type", text=f"cat >{shlex.quote(str(path))}\n")
        await eventually(path.exists)
        (answer,) = await use(client, "type", text=text)
        await use(client, "type", text="taken back")
        await use(client, "key", key="Ctrl+U")
        await use(client, "type", text="done!!!")
        await use(client, "key", key="BackSpace", count=2)
        await use(client, "key", key="enter")

    await eventually(lambda: "done" in path.read_text())
    assert (answer.text, path.read_text()) == ("Typed.", f"{text}done!\n")


@pytest.mark.slow
async def test_the_pointer_clicks_scrolls_and_drags(desktop, tmp_path):
    path = tmp_path / "reports"
    # xterm reports each button and where it was, in pixels from its own corner.
    report = r"stty raw -echo; printf '\033[?1000h\033[?1016h\033]2;ready\007'"
    window = xprop(desktop, "-root", "_NET_ACTIVE_WINDOW").split()[-1]

    async def released(count):
        # A press freezes the pointer until Openbox has seen it, and the X server gives the events
        # that waited the pointer's newest position. So do not move on before they have arrived.
        await eventually(lambda: path.exists() and path.read_text().count("m") == count)

    async with tools(desktop) as client:
        await use(client, "type", text=f"{report}; cat >{shlex.quote(str(path))}\n")
        await eventually(lambda: "ready" in xprop(desktop, "-id", window, "WM_NAME"))
        await use(client, "click", x=200, y=200, count=2)
        await released(2)
        await use(client, "click", x=210, y=200, button="right")
        await released(3)
        await use(client, "scroll", x=200, y=220, direction="down", count=2)
        await use(client, "drag", x=200, y=200, to_x=300, to_y=250)
        await released(4)

    reports = [(*map(int, r[:-1].split(";")), r[-1]) for r in path.read_text().split("\x1b[<")[1:]]
    _, left, top, _ = reports[0]
    assert [(button, x - left, y - top, how) for button, x, y, how in reports] == [
        *[(0, 0, 0, "M"), (0, 0, 0, "m")] * 2,
        *[(2, 10, 0, "M"), (2, 10, 0, "m")],
        *[(65, 0, 20, "M")] * 2,
        *[(0, 0, 0, "M"), (0, 100, 50, "m")],
    ]


async def test_a_bad_argument_gets_an_answer_to_act_on(rig, desktop):
    async with tools(desktop) as client:
        for tool, arguments, words in [
            ("click", {"x": 800, "y": 0}, "x goes from 0 to 799, and y from 0 to 599"),
            ("click", {"x": 1, "y": 1, "button": "back"}, "'left', 'middle' or 'right'"),
            ("click", {"x": 1}, "y\n  Field required"),
            ("drag", {"x": 1, "y": 1, "to_x": -1, "to_y": 1}, "(-1, 1) is off the screen"),
            ("scroll", {"x": 1, "y": 1, "direction": "up", "count": 999}, "equal to 100"),
            ("key", {"key": "ctrl+entre"}, 'did you mean "enter"?'),
            ("key", {"key": "ctrl+"}, 'joined by "+"'),
            ("type", {"text": "a\x1b[A"}, "U+001B"),
        ]:
            result = await client.call_tool(tool, arguments)
            assert (result.is_error, words in result.content[0].text) == (True, True), result

        picture, size = await use(client, "screenshot", wait=0)
        assert Image.open(io.BytesIO(base64.b64decode(picture.data))).size == (800, 600)
        assert "800x600" in size.text
        await rig.stop("qa")
        await rig.until("STOPPED")
        assert "takes no connection" in (await client.call_tool("screenshot", {})).content[0].text


@pytest.mark.slow
async def test_an_agent_is_told_if_nothing_took_what_it_pasted(desktop):
    async with tools(desktop) as client:
        await use(client, "type", text="exit\n")
        await eventually(lambda: "0x" not in xprop(desktop, "-root", "_NET_CLIENT_LIST"))
        (answer,) = await use(client, "type", text="é")
    assert "may be missing" in answer.text
