"""Retakes the README's picture: the overview of `shiftboss demo`, once its chart has filled.

Usage: python -m scripts.screenshot
"""

import io
import json
import signal
import subprocess
import time
from pathlib import Path

from PIL import Image

from shiftboss_common.processes import signals
from tests.support.browser import chromium
from tests.support.instance import PROGRAM

PICTURE = Path(__file__).parents[1] / "docs" / "overview.png"
SETTLING_SECONDS = 70


def take(link: str) -> bytes:
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1440, "height": 900}, color_scheme="dark")
        page.goto(link)
        page.locator(".chart").wait_for()
        return page.screenshot()


def main() -> None:
    command = [PROGRAM, "demo", "--no-browser", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as demo:
        try:
            assert demo.stdout
            link = json.loads(demo.stdout.readline())["link"]
            time.sleep(SETTLING_SECONDS)
            Image.open(io.BytesIO(take(link))).save(PICTURE, optimize=True)
        finally:
            signals.send(demo, signal.SIGINT)
    print(f"Saved {PICTURE}, of {PICTURE.stat().st_size // 1000} kB.")


if __name__ == "__main__":
    main()
