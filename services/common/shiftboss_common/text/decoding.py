"""Chooses the encoding of a file that a user supplies."""

import codecs


def encoding_of(start: bytes) -> str:
    """Return "UTF-16" for content that starts with its byte order mark, and otherwise "UTF-8".

    Two bytes of the content are enough. Windows PowerShell's `>` writes UTF-16 with such a mark.
    """
    return "UTF-16" if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "UTF-8"
