"""Masks secrets in text: Shiftboss's own tokens by their form, and given values by their content.

Keepers import this, so it uses the standard library alone.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from urllib.parse import quote

MASK = "[masked]"
# No shorter than the mask, so that masking never pushes a text over a size limit.
MIN_SECRET_CHARACTERS = len(MASK)

_MASK = MASK.encode()
_ELLIPSIS = "…".encode()
_MIN_FRAGMENT_BYTES = 4


class _TokenFormat:
    """The format of one kind of token. Its first characters are not secret, and stay visible.

    A stream therefore need not hold back output that ends in those characters, such as any that
    ends in "e" or "s".
    """

    def __init__(self, visible: bytes, fixed: bytes, rest: bytes) -> None:
        self.visible = visible
        self.start = visible + fixed
        self.pattern = re.compile(re.escape(self.start) + rest)

    def mask(self, token: re.Match[bytes]) -> bytes:
        is_long_enough = len(token[0]) >= len(self.visible) + len(_MASK)
        return self.visible + _MASK if is_long_enough else token[0]


# Each pattern also matches a truncated token, and has a maximum length, which bounds how much a
# stream buffers.
_TOKEN_FORMATS = (
    # What `Signer` signs, for every role and log-in link: its header, then the claim "jti".
    _TokenFormat(
        b"eyJ", b"hbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9.eyJqdGkiOi", rb"[\w-]{0,999}(\.[\w-]{0,43})?"
    ),
    _TokenFormat(b"shiftboss1_", b"", rb"[\w-]{0,4096}"),  # An invitation.
    _TokenFormat(b"shiftboss_grant_", b"", rb"[\w-]{0,32}"),  # A grant to enrol a passkey.
)


class Masker:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self.secrets = sorted({s for s in secrets if len(s) >= MIN_SECRET_CHARACTERS})
        # Tokens are masked first, so one inside a secret is already masked when that is looked for.
        needles = {_mask_tokens(_encode(form)) for s in self.secrets for form in _spellings(s)}
        self._needles = sorted(needles, key=lambda needle: (-len(needle), needle))

    def mask(self, text: str) -> str:
        data = _encode(text)
        masked = self.mask_bytes(data)
        return text if masked == data else _decode(masked)

    def mask_bytes(self, data: bytes) -> bytes:
        data = _mask_tokens(data)
        pattern = _pattern_for(self._needles, data)
        return pattern.sub(_MASK, data) if pattern else data

    def mask_excerpts(self, text: str) -> str:
        """Also mask the start of a secret that `one_line` has cut off with an ellipsis."""
        *excerpts, rest = self.mask_bytes(_encode(text)).split(_ELLIPSIS)
        return _decode(_ELLIPSIS.join([*map(self._mask_fragment, excerpts), rest]))

    def mask_start(self, text: str) -> str:
        """Mask the start of a longer text, which may end in the middle of a secret."""
        return _decode(self._mask_fragment(self.mask_bytes(_encode(text))))

    def may_change(self, data: bytes) -> bool:
        """Return whether masking could change the data.

        This quick test on a serialized message avoids walking through its fields.
        """
        starts = (form.start for form in _TOKEN_FORMATS)
        cuts = [_ELLIPSIS] if self._needles else []
        return any(sign in data for sign in (*starts, *self._needles, *cuts))

    def stream(self) -> "MaskingStream":
        return MaskingStream(self._needles)

    def _mask_fragment(self, data: bytes) -> bytes:
        start = min(_partial_matches(self._needles, data), default=len(data))
        return data[:start] + _MASK if len(data) - start >= _MIN_FRAGMENT_BYTES else data


class MaskingStream:
    """Masks text that arrives in chunks. It buffers only a suffix that may begin a secret."""

    def __init__(self, needles: list[bytes]) -> None:
        self._needles = needles
        self._tokens = [_TokenStream(form) for form in _TOKEN_FORMATS]
        self._buffer = b""

    def feed(self, data: bytes) -> bytes:
        for tokens in self._tokens:
            data = tokens.feed(data)
        return self._mask_values(data, final=False)

    def feed_text(self, text: str) -> str:
        return _decode(self.feed(_encode(text)))

    def flush(self) -> bytes:
        """Return the buffered text, masked. The stream can then be used for another text."""
        data = b""
        for tokens in self._tokens:
            data = tokens.feed(data) + tokens.flush()
        return self._mask_values(data, final=True)

    def flush_text(self) -> str:
        return _decode(self.flush())

    def _mask_values(self, data: bytes, *, final: bool) -> bytes:
        if not self._needles:
            return data
        data = self._buffer + data
        unfinished = sorted(_partial_matches(self._needles, data), reverse=True)
        if final:  # Output that stops partway through a secret may still reveal most of it.
            unfinished = [start for start in unfinished if len(data) - start >= len(_MASK)]
        pattern = _pattern_for(self._needles, data)
        parts, position = [], 0
        for secret in pattern.finditer(data) if pattern else ():
            if unfinished and unfinished[-1] <= secret.start():
                break
            parts += [data[position : secret.start()], _MASK]
            position = secret.end()
            while unfinished and unfinished[-1] < position:
                unfinished.pop()
        end = unfinished[-1] if unfinished else len(data)
        parts += [data[position:end], _MASK if final and unfinished else b""]
        self._buffer = b"" if final else data[end:]
        return b"".join(parts)


class _TokenStream:
    def __init__(self, form: _TokenFormat) -> None:
        self._form = form
        self._buffer = b""
        self._shown = 0  # How many bytes of `_buffer` have already been returned.

    def feed(self, data: bytes) -> bytes:
        form, data, shown = self._form, self._buffer + data, self._shown
        tokens = list(form.pattern.finditer(data)) if form.start in data else []
        end = tokens[-1].end() if tokens else 0
        if tokens and end == len(data):
            start = tokens[-1].start()
        else:
            start = next(
                (at for at in _partial_matches([form.start], data) if at >= end), len(data)
            )
        done = form.pattern.sub(form.mask, data[:start]) if tokens else data[:start]
        self._buffer = data[start:]
        visible = self._buffer[: len(form.visible)]
        self._shown = len(visible)
        return (done + visible)[shown:]

    def flush(self) -> bytes:
        rest = self._form.pattern.sub(self._form.mask, self._buffer)[self._shown :]
        self._buffer, self._shown = b"", 0
        return rest


def _mask_tokens(data: bytes) -> bytes:
    for form in _TOKEN_FORMATS:
        if form.start in data:
            data = form.pattern.sub(form.mask, data)
    return data


def _spellings(secret: str) -> set[str]:
    """Return the forms in which a secret may appear: plain, JSON-escaped and URL-encoded.

    Each of its lines also counts alone, since diffs, quotations and terminals put text between
    lines.
    """
    parts = {secret, secret.strip(), " ".join(secret.split()), *map(str.strip, secret.splitlines())}
    return {
        spelling
        for part in parts
        if len(part) >= MIN_SECRET_CHARACTERS
        for spelling in (
            part,
            json.dumps(part)[1:-1],
            json.dumps(part, ensure_ascii=False)[1:-1],
            *([quote(_encode(part), safe="")] if part == secret else []),
        )
    }


def _pattern_for(needles: list[bytes], data: bytes) -> re.Pattern[bytes] | None:
    """Return a pattern for the needles that occur in the data, or None if none does.

    `in` is many times faster than a pattern with alternatives, and most text has no secret.
    """
    present = [needle for needle in needles if needle in data]
    return re.compile(b"|".join(map(re.escape, present))) if present else None


def _partial_matches(needles: Iterable[bytes], data: bytes) -> Iterator[int]:
    """Yield each offset at which the rest of the data is a proper prefix of a needle."""
    view = memoryview(data)
    for needle in needles:
        offset = max(0, len(data) - len(needle) + 1)
        while (offset := data.find(needle[0], offset)) >= 0:
            if needle.startswith(view[offset:]):
                yield offset
            offset += 1


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _decode(data: bytes) -> str:
    return data.decode(errors="surrogatepass")


TOKENS_ONLY = Masker()
# The masker of the current run or repository operation. It is applied to script output, git's
# errors and log lines.
current_masker = ContextVar("current_masker", default=TOKENS_ONLY)
