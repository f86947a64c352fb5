"""One request for a page, with all that is needed to answer it."""

from collections.abc import Mapping
from functools import cached_property

from starlette.requests import Request
from starlette.responses import HTMLResponse

from shiftboss.access.v1.roles_pb2 import ROLE_OWNER
from shiftboss_common.auth.tokens import Caller, unverified_caller
from shiftboss_common.errors import InvalidArgument
from shiftboss_dashboard.dependencies import Dependencies
from shiftboss_dashboard.rendering.templating import render
from shiftboss_dashboard.services import Services
from shiftboss_gateway.proxy import authorization_of

Context = Mapping[str, object]


class PageRequest:
    def __init__(self, request: Request) -> None:
        self.http = request
        self.dependencies: Dependencies = request.app.state.dependencies

    @cached_property
    def services(self) -> Services:
        return Services(self.dependencies.link_to, authorization_of(self.http))

    @cached_property
    def caller(self) -> Caller | None:
        return unverified_caller(self.http.headers.get("authorization", "").partition(" ")[2])

    @property
    def can_change(self) -> bool:
        """Whether to show the controls that change things. The services enforce the roles."""
        return self.caller is not None and self.caller.role == ROLE_OWNER

    @property
    def id(self) -> str:
        return str(self.http.path_params["id"])

    @property
    def wants_events(self) -> bool:
        return "text/event-stream" in self.http.headers.get("accept", "")

    def param(self, name: str) -> str:
        return self.http.query_params.get(name, "")

    def int_param(self, name: str) -> int:
        text = self.param(name) or "0"
        if not (text.isascii() and text.isdigit() and len(text) <= 18):
            raise InvalidArgument(f"{name} in the address must be a whole number.")
        return int(text)

    def render(self, template: str, context: Context) -> str:
        return render(template, {"page_request": self, "can_change": self.can_change, **context})

    def page(self, template: str, context: Context, status: int = 200) -> HTMLResponse:
        return HTMLResponse(self.render(f"{template}.html", context), status)
