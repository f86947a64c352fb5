"""Pictures of a desktop's screen, as PNG files that fit in one message."""

import asyncio
import io

from PIL import Image

from shiftboss.desktops.v1 import desktops_pb2
from shiftboss_common.text.units import MIB
from shiftboss_desktops.vnc.client import connect

_MAX_PNG_BYTES = 3 * MIB


async def screenshot(port: int, password: str, max_width: int) -> desktops_pb2.Screenshot:
    """Return the screen, shrunk to `max_width` unless that is 0."""
    async with connect(port, password) as client:
        image = await client.picture()
    return await asyncio.to_thread(fitted, image, max_width)


def fitted(image: Image.Image, max_width: int) -> desktops_pb2.Screenshot:
    width = min(max_width, image.width) if max_width > 0 else image.width
    while True:
        height = max(1, round(image.height * width / image.width))
        png = as_png(image, width, height)
        if len(png) <= _MAX_PNG_BYTES:
            return desktops_pb2.Screenshot(png=png, width=width, height=height)
        width = int(width * 0.95 * (_MAX_PNG_BYTES / len(png)) ** 0.5)


def as_png(image: Image.Image, width: int, height: int) -> bytes:
    file = io.BytesIO()
    resized = image.resize((width, height), Image.Resampling.LANCZOS, reducing_gap=3)
    resized.save(file, "PNG", compress_level=3)
    return file.getvalue()
