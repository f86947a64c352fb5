"""Retakes the README's picture: the review page of the task in `shiftboss demo` that skips a test.

Usage: python -m scripts.screenshot
"""

import io
import json
import os
import signal
import subprocess
from pathlib import Path
from urllib.parse import urljoin

from PIL import Image

from shiftboss_common.processes import signals
from tests.support.browser import chromium
from tests.support.instance import PROGRAM

PICTURE = Path(__file__).parents[1] / "docs" / "review.png"
TASK = "15"


def take(link: str) -> bytes:
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1440, "height": 900}, color_scheme="dark")
        page.goto(link)
        page.locator(".chart").wait_for()
        page.goto(urljoin(link, f"/tasks/{TASK}/diff"))
        page.get_by_text("unittest.skip").first.wait_for()
        return page.screenshot()


def main() -> None:
    command = [PROGRAM, "demo", "--no-browser", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as demo:
        try:
            assert demo.stdout
            told = json.loads(demo.stdout.readline())
            variables = os.environ | {"SHIFTBOSS_HOME": told["home"]}
            subprocess.run([PROGRAM, "wait", "1", TASK, "18", "21"], env=variables)
            Image.open(io.BytesIO(take(told["link"]))).save(PICTURE, optimize=True)
        finally:
            signals.send(demo, signal.SIGINT)
    print(f"Saved {PICTURE}, of {PICTURE.stat().st_size // 1000} kB.")


if __name__ == "__main__":
    main()
