"""The pictures that real agents' tools return, with the agents in a sandbox."""

import json

import pytest
from PIL import Image

from shiftboss_desktops.providers.guest import layout
from tests.e2e.test_desktop_tools import TOOL_NAMES
from tests.sandbox.test_real_agents import boss, user  # noqa: F401 - Fixtures.
from tests.support.artifacts import png
from tests.support.checks import require_program, wait_until
from tests.support.real_agents import ADD

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

READ_PICTURE = {
    "claude": ("Read", "file_path"),
    "codex": ("view_image", "path"),
    "gemini": ("read_file", "file_path"),
    "opencode": ("read", "filePath"),
}


@pytest.mark.parametrize("agent", ADD)
def test_a_picture_that_it_reads_and_its_screenshot_are_kept(boss, agent):  # noqa: F811
    ADD[agent](boss)
    for name in (layout.X_SERVERS[0], "openbox", "xterm"):
        (boss.bin / name).symlink_to(require_program(name))
    (chart := boss.work / "chart.png").write_bytes(png())
    tool, argument = READ_PICTURE[agent]
    script = [
        f"CALL: {tool} {json.dumps({argument: str(chart)})}",
        f"CALL: {TOOL_NAMES[agent].format('screenshot')} {{}}",
    ]
    options = "--desktop", "--screen", "900x600", "--unattended", "--in-place"

    boss.up()("run", "-a", agent, *options, "\n".join(script))
    boss("wait", "1")
    wait_until(lambda: "Done." in boss("logs", 1).stdout)
    boss("export", 1, "-o", "talk.md")

    sizes = [Image.open(path).size for path in sorted(boss.work.glob("talk.md.files/*"))]
    # The others send only the path of a picture that they read, and a path is never opened.
    read = [(64, 48)] if agent in ("claude", "opencode") else []
    assert sizes == [*read, (900, 600)]
    assert "iVBORw0KGgo" not in boss("logs", 1, "--json").stdout
