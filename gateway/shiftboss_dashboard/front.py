"""Middleware that checks a request's host and origin, and routes it to the pages or the API."""

import asyncio
from collections.abc import Callable
from functools import cached_property

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from shiftboss_common.auth.guard import Guard
from shiftboss_common.clock import Clock
from shiftboss_common.rpc.links import Link
from shiftboss_dashboard.dependencies import Dependencies
from shiftboss_dashboard.old_cookies import deleting_old_cookies
from shiftboss_dashboard.site import Site

_API_PATHS = ("/v1/", "/healthz", "/metrics", "/openapi.json")


class DashboardMiddleware:
    def __init__(
        self,
        site: Site,
        link_to: Callable[[str], Link],
        guard: Guard,
        clock: Clock,
        api: ASGIApp,
        closing: asyncio.Event,
    ) -> None:
        self._dependencies = Dependencies(site, link_to, guard, clock, closing)
        self._api = api

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = HTTPConnection(scope)
        send = deleting_old_cookies(request, send)
        if refusal := self._dependencies.site.refusal(request):
            await refusal.response()(scope, receive, send)
            return
        is_page = scope["type"] == "http" and not scope["path"].startswith(_API_PATHS)
        await (self._pages if is_page else self._api)(scope, receive, send)

    @cached_property
    def _pages(self) -> ASGIApp:
        """Build the pages on first use, so that a server with no browsers loads no templates."""
        from shiftboss_dashboard.app import build_pages

        return build_pages(self._dependencies)
