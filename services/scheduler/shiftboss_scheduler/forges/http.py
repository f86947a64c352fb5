"""Requests to one forge's API: in turn, bounded, checked, and with the token kept to that host."""

import asyncio
import contextlib
import functools
import ipaddress
import logging
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any, TypeVar, cast

import httpx2
from pydantic import (
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    create_model,
)

from shiftboss_common.clock import Clock, sleep
from shiftboss_common.text.network_errors import network_cause
from shiftboss_common.text.units import format_size
from shiftboss_scheduler.forges import failures
from shiftboss_scheduler.forges.contract import ForgeError

T = TypeVar("T")

DEADLINE_SECONDS = 30.0  # For a request with its redirects, up to the answer's last byte.
MAX_BYTES = 32 << 20  # For one answer, and for what is kept of a list.
MAX_LOG_BYTES = 256 << 20
MAX_PAGES = 100
MAX_REDIRECTS = 5
CACHE_BYTES = 4 << 20
_LIST_ATTEMPTS = 3

# Within what the API's messages can hold.
Number = Annotated[int, Field(ge=0, lt=2**31)]
Time = Annotated[
    AwareDatetime, Field(gt=datetime(2000, 1, 1, tzinfo=UTC), lt=datetime(3000, 1, 1, tzinfo=UTC))
]


class Shape(BaseModel):
    """The fields that a client reads of an answer. Others are ignored."""

    model_config = ConfigDict(frozen=True, strict=True, defer_build=True)


@dataclass(frozen=True)
class _Answer:
    value: Any
    size: int
    etag: str
    next_url: str


class Api:
    """One for each host and token, shared by its repositories. Every failure is a ForgeError.

    A path follows `url`, and its caller quotes it. A shape is any type that pydantic validates.
    """

    def __init__(
        self,
        url: str,
        token: str,
        clock: Clock,
        *,
        headers: Mapping[str, str] | None = None,
        write_gap_seconds: float = 0,
    ) -> None:
        self.url = url
        self.host = httpx2.URL(url).netloc.decode()
        # Why the last request failed, unless the forge only refused that one.
        self.failure: ForgeError | None = None
        self._token = token
        self._clock = clock
        self._headers = {"accept": "application/json", **(headers or {})}
        self._write_gap_seconds = write_gap_seconds
        self._client: httpx2.AsyncClient | None = None
        self._turn = asyncio.Lock()
        self._next_write = 0.0
        self._limit_end: datetime | None = None
        self._limits_in_a_row = 0
        self._query_limit_end: datetime | None = None
        self._query_limits_in_a_row = 0
        self._cache: OrderedDict[tuple[str, Any], _Answer] = OrderedDict()
        self._cached_bytes = 0

    async def aclose(self) -> None:
        if self._client:
            await self._client.aclose()

    async def get(self, path: str, shape: type[T], **query: str | int) -> T:
        """The result may be shared with other callers, so do not change it."""
        return cast(T, (await self._get(self._locate(path, query), shape)).value)

    async def get_linked(
        self, path: str, entry: type[T], *, key: str = "", per_page: int = 100, **query: str | int
    ) -> list[T]:
        """Return a whole list, by each page's `Link`. `key` is the field that holds the list."""
        first = self._locate(path, {**query, "per_page": per_page})
        shape = _page_of(cast(Any, entry), key)
        for _attempt in range(_LIST_ATTEMPTS):
            *earlier, (last_url, _) = pages = await self._linked_pages(first, shape)
            lists = [page.value.entries if key else page.value for _, page in pages]
            if len(lists[-1]) >= per_page:
                # A page can be added after a full one, and its ETag stay the same.
                self._uncache((str(last_url), shape))
            # An entry that is removed between two requests moves another to a page already read.
            if all([(await self._get(url, shape)).value == page.value for url, page in earlier]):
                return [found for entries in lists for found in entries]
        raise failures.down(self.host, "a list kept changing while it was read")

    async def get_numbered(self, path: str, entry: type[T], **query: str | int) -> list[T]:
        """Return a whole list, by asking for one `page` after another until one is empty."""
        shape, entries, size = _page_of(cast(Any, entry), "") | None, list[T](), 0
        for number in range(1, MAX_PAGES + 2):
            page = await self._get(self._locate(path, {**query, "page": number}), shape)
            if not page.value:
                return entries
            entries += page.value
            if (size := size + page.size) > MAX_BYTES:
                break
        raise failures.too_long(self.host)

    async def get_leading(
        self, path: str, entry: type[T], is_wanted: Callable[[T], bool], **query: str | int
    ) -> list[T]:
        """Return the wanted entries that a list starts with, where the latest changed is first."""
        shape, entries = _page_of(cast(Any, entry), "") | None, list[T]()

        async def page(number: int) -> list[T]:
            found = await self._get(self._locate(path, {**query, "page": number}), shape)
            return found.value or []

        first = found = await page(1)
        for number in range(2, MAX_PAGES + 2):
            entries += filter(is_wanted, found)
            if found and is_wanted(found[-1]):
                found = await page(number)
            elif await page(1) == first:  # An entry that changes moves to a page already read.
                return entries
            else:
                raise failures.down(self.host, "a list kept changing while it was read")
        raise failures.too_long(self.host)

    async def write(self, method: str, path: str, shape: type[T], body: object) -> T:
        """Send a change, once. After FORGE_DOWN it may have been carried out all the same."""
        async with self._in_turn():
            if (wait := self._next_write - self._clock.awake_seconds()) > 0:
                await sleep(self._clock, wait)
            try:
                return await self._send(method, self._locate(path, {}), shape, body)
            finally:
                self._next_write = self._clock.awake_seconds() + self._write_gap_seconds

    async def query(
        self, url: str, shape: type[T], body: object, is_limit: Callable[[T], bool]
    ) -> T:
        """POST a GraphQL query. Queries have a quota of their own, whose end has status 200."""
        async with self._in_turn():
            self._check_limit(self._query_limit_end)
            async with self._open("POST", httpx2.URL(url), body=body) as response:
                answer = cast(T, await self._parse(response, shape))
            if is_limit(answer):
                now, earlier = self._clock.now(), self._query_limits_in_a_row
                self._query_limit_end = failures.limit_end(response.headers, now, earlier)
                self._query_limits_in_a_row += 1
                raise failures.limited(self.host, self._query_limit_end)
            self._query_limits_in_a_row = 0
            return answer

    async def text_end(self, path: str, characters: int) -> str:
        """Return the end of a text, which a redirect may place on another host."""
        end, size = b"", 0
        async with (
            self._in_turn(),
            self._open("GET", self._locate(path, {}), leave=True) as response,
        ):
            if "html" in response.headers.get("content-type", ""):
                raise failures.nonsense(self.host, "a web page")
            async for chunk in response.aiter_bytes():
                end = (end + chunk)[-4 * characters :]
                if (size := size + len(chunk)) > MAX_LOG_BYTES:
                    raise failures.too_long(self.host)
        return end.decode(errors="replace")[-characters:]

    def _limited(self, headers: Mapping[str, str]) -> ForgeError:
        """Send nothing more until a rate limit ends, and return the error that says so."""
        self._limit_end = failures.limit_end(headers, self._clock.now(), self._limits_in_a_row)
        self._limits_in_a_row += 1
        return failures.limited(self.host, self._limit_end)

    def _check_limit(self, end: datetime | None) -> None:
        # The upper bound is for a clock that has been set back.
        if end and 0 < (end - self._clock.now()).total_seconds() <= failures.LONGEST_LIMIT_SECONDS:
            raise failures.limited(self.host, end)

    @contextlib.asynccontextmanager
    async def _in_turn(self) -> AsyncIterator[None]:
        async with self._turn:
            try:
                yield
            except ForgeError as error:
                only_refused = error.reason in ("FORGE_NOT_FOUND", "FORGE_REFUSED")
                # A copy, which holds no traceback with the answer in it.
                self.failure = None if only_refused else _copy(error)
                raise
            self.failure = None

    async def _linked_pages(self, url: httpx2.URL, shape: Any) -> list[tuple[httpx2.URL, _Answer]]:
        pages: list[tuple[httpx2.URL, _Answer]] = []
        while len(pages) < MAX_PAGES and sum(page.size for _, page in pages) <= MAX_BYTES:
            pages.append((url, page := await self._get(url, shape)))
            if not page.next_url:
                return pages
            url = self._follow(url, page.next_url)
        raise failures.too_long(self.host)

    def _locate(self, path: str, query: Mapping[str, str | int]) -> httpx2.URL:
        return httpx2.URL(self.url + path, params=query)

    def _is_own(self, url: httpx2.URL) -> bool:
        own = httpx2.URL(self.url)
        return (url.scheme, url.netloc) == (own.scheme, own.netloc)

    def _follow(self, url: httpx2.URL, link: str) -> httpx2.URL:
        try:
            return url.join(link).copy_with(userinfo=b"")
        except (httpx2.InvalidURL, ValueError):
            raise failures.nonsense(self.host, "a link that is no address") from None

    async def _get(self, url: httpx2.URL, shape: Any) -> _Answer:
        key = (str(url), shape)
        async with self._in_turn():
            known = self._cache.get(key)
            async with self._open("GET", url, etag=known.etag if known else "") as response:
                if known and response.status_code == 304:
                    self._cache[key] = self._cache.pop(key, known)
                    return known
                value = await self._parse(response, shape)
                link = response.links.get("next", {}).get("url", "")
            answer = _Answer(value, len(repr(value)), response.headers.get("etag", ""), link)
            self._uncache(key)
            if answer.etag and answer.etag.isascii():
                self._cache[key] = answer
                self._cached_bytes += _weight(answer)
                while self._cached_bytes > CACHE_BYTES:
                    self._uncache(next(iter(self._cache)))
            return answer

    def _uncache(self, key: tuple[str, Any]) -> None:
        if answer := self._cache.pop(key, None):
            self._cached_bytes -= _weight(answer)

    async def _send(self, method: str, url: httpx2.URL, shape: type[T], body: object) -> T:
        async with self._open(method, url, body=body) as response:
            return cast(T, await self._parse(response, shape))

    async def _parse(self, response: httpx2.Response, shape: Any) -> Any:
        try:
            return _adapter(shape).validate_json(await self._read(response))
        except ValidationError as error:
            raise failures.wrong_shape(self.host, error) from None

    async def _read(self, response: httpx2.Response) -> bytearray:
        content = bytearray()
        async for chunk in response.aiter_bytes():
            content += chunk
            if len(content) > MAX_BYTES:
                raise failures.nonsense(self.host, f"more than {format_size(MAX_BYTES)}")
        return content

    @contextlib.asynccontextmanager
    async def _open(
        self,
        method: str,
        url: httpx2.URL,
        *,
        body: object = None,
        etag: str = "",
        leave: bool = False,
    ) -> AsyncIterator[httpx2.Response]:
        """Yield a good response. With `leave`, it may come from another host."""
        self._check_limit(self._limit_end)
        token = self._token
        if not (token.isascii() and token.isprintable()) or " " in token:
            raise failures.malformed_token(self.host)
        own_headers = self._headers | ({"authorization": f"Bearer {token}"} if token else {})
        if etag:
            own_headers["if-none-match"] = etag
        own = True
        try:
            self._client = self._client or await asyncio.to_thread(_new_client, self.url)
            async with asyncio.timeout(DEADLINE_SECONDS):
                for _ in range(MAX_REDIRECTS + 1):
                    own = own and self._is_own(url)  # Another host cannot call the token back.
                    if not own and not (leave and url.scheme in ("https", self.url.split(":")[0])):
                        raise failures.elsewhere(self.host)
                    self._client.cookies.clear()
                    async with self._client.stream(
                        method, url, headers=own_headers if own else {}, json=body
                    ) as response:
                        status = response.status_code
                        if response.is_success or (etag and status == 304):
                            yield response
                            self._limits_in_a_row = 0
                            return
                        # A renamed repository is a redirect, which a write must follow as a write.
                        if response.has_redirect_location and status != 303:
                            url = self._follow(url, response.headers["location"])
                        elif own:
                            raise self._refusal(response, await self._read(response))
                        else:
                            raise failures.storage(self.host, f"it answered {status}")
        except ForgeError:
            raise
        except Exception as error:
            # Beside its own errors, the library raises those of bad proxies and certificate files.
            late = f"it took more than {DEADLINE_SECONDS:g} seconds"
            cause = late if isinstance(error, TimeoutError) else network_cause(error)
            failure = failures.down if own else failures.storage
            raise failure(self.host, cause) from None
        raise failures.nonsense(self.host, "endless redirects")

    def _refusal(self, response: httpx2.Response, content: bytearray) -> ForgeError:
        said = failures.explanation(content, self._token)
        if failures.is_limit(response.status_code, response.headers, said):
            return self._limited(response.headers)
        return failures.refusal(self.host, response.status_code, said)


def _new_client(url: str) -> httpx2.AsyncClient:
    """Call this in a thread: the certificates are slow to load."""
    # The library logs each URL, and that of a job's log is a secret.
    logging.getLogger("httpx2").setLevel(logging.WARNING)
    logging.getLogger("httpcore2").setLevel(logging.WARNING)
    return httpx2.AsyncClient(
        headers={"user-agent": "shiftboss"},
        timeout=None,
        verify=httpx2.create_ssl_context(),
        # A proxy would read the token of a forge on loopback, and could not reach it.
        trust_env=not _is_loopback(httpx2.URL(url).host),
    )


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _copy(error: ForgeError) -> ForgeError:
    return ForgeError(str(error), **vars(error))


def _weight(answer: _Answer) -> int:
    # The constant stands for the key and the objects around the text.
    return answer.size + len(answer.etag) + len(answer.next_url) + 1024


@functools.cache
def _adapter(shape: Any) -> TypeAdapter[Any]:
    return TypeAdapter(shape)


@functools.cache
def _page_of(entry: Any, key: str) -> Any:
    if not key:
        return list[entry]
    return create_model("Page", __base__=Shape, entries=(list[entry], Field(alias=key)))
