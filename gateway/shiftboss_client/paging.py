"""Reads every page of a List call."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

Page = TypeVar("Page")


def pages(call: Callable[[Any], Page], request: Any) -> Iterator[Page]:
    """Yield every page of a List call."""
    request.page_size = 1000
    while True:
        page: Any = call(request)
        yield page
        if not page.next_page_token:
            return
        request.page_token = page.next_page_token
