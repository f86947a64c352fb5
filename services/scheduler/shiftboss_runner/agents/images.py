"""Recognises an image by its content, and makes it fit what every vendor's model takes."""

import io
from dataclasses import dataclass

from PIL import Image, ImageOps

from shiftboss_common.text.units import MIB

# Anthropic's limit in a conversation that has over 20 images. All vendors scale larger ones down.
_LONGEST_SIDE = 2000
# Each request repeats all of a conversation's images, and Google's may be 20 MB in all.
_MAX_BYTES = MIB
_MAX_DECODED_PIXELS = 64_000_000
_READ = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF")
_TAKEN_BY_ALL = ("PNG", "JPEG", "WEBP")
_ORIENTATION = 0x0112


@dataclass(frozen=True)
class Picture:
    mime_type: str
    content: bytes


def type_of(content: bytes) -> str:
    """Return the media type of an image, or "" for any other content."""
    image = _open(content)
    # A phone's JPEG may hold further pictures, which Pillow counts as another format.
    return Image.MIME[image.format or ""].replace("mpo", "jpeg") if image else ""


def for_model(content: bytes) -> Picture | None:
    """Return an image as a model can take it, or None if it is no image or is damaged.

    It is always decoded, since a vendor refuses a damaged image in each later turn too.
    """
    if not (image := _open(content)):
        return None
    fits = (
        image.format in _TAKEN_BY_ALL
        and len(content) <= _MAX_BYTES
        and max(image.size) <= _LONGEST_SIDE
        and image.mode != "CMYK"
    )
    image.draft(None, (_LONGEST_SIDE, _LONGEST_SIDE))  # A JPEG is decoded at a smaller scale.
    if image.width * image.height > _MAX_DECODED_PIXELS:
        return None
    try:
        image.load()
        is_upright = image.getexif().get(_ORIENTATION, 1) == 1
        if fits and is_upright and not getattr(image, "is_animated", False):
            return Picture(Image.MIME[image.format or ""], content)
        return _encoded(_scaled(image))
    except Exception:  # Pillow's decoders raise errors of many kinds for damaged input.
        return None


def _open(content: bytes) -> Image.Image | None:
    try:
        return Image.open(io.BytesIO(content), formats=_READ)
    except Exception:  # As in `for_model`.
        return None


def _scaled(image: Image.Image) -> Image.Image:
    image.info.pop("exif", None)  # Already parsed. Rewriting it fails on a camera's malformed tag.
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I;16"):  # Converting would clip its values, and not scale them.
        image = image.convert("I").point(lambda value: value / 256)
    image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    return image


def _encoded(image: Image.Image) -> Picture:
    """Prefer PNG, which keeps a screenshot's text sharp."""
    if len(content := _saved(image, "PNG")) <= _MAX_BYTES:
        return Picture("image/png", content)
    opaque = Image.new("RGB", image.size, "white")
    opaque.paste(image, mask=image if image.mode == "RGBA" else None)
    while len(content := _saved(opaque, "JPEG", quality=85)) > _MAX_BYTES:
        opaque.thumbnail((max(opaque.size) * 3 // 4,) * 2)
    return Picture("image/jpeg", content)


def _saved(image: Image.Image, format: str, **options: int) -> bytes:
    image.save(buffer := io.BytesIO(), format, **options)
    return buffer.getvalue()
