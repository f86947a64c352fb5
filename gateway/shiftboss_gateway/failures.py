"""Converts the gateway's and the services' errors to the one format that HTTP clients see."""

from collections.abc import Iterable, Mapping

import grpc
from google.protobuf.json_format import MessageToDict
from google.rpc import error_details_pb2, status_pb2
from starlette.responses import Response

from shiftboss_common.errors import ShiftbossError
from shiftboss_common.rpc.links import MAX_MESSAGE_BYTES
from shiftboss_common.text.plain import listing, one_line
from shiftboss_gateway.responses import json_line, json_response

# As google/rpc/code.proto maps them. The rest are 500.
_HTTP_CODES = {
    "INVALID_ARGUMENT": 400,
    "FAILED_PRECONDITION": 400,
    "OUT_OF_RANGE": 400,
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "ALREADY_EXISTS": 409,
    "ABORTED": 409,
    "RESOURCE_EXHAUSTED": 429,
    "CANCELLED": 499,
    "UNIMPLEMENTED": 501,
    "UNAVAILABLE": 503,
    "DEADLINE_EXCEEDED": 504,
}


class Failure(Exception):
    """An error response: a gRPC status name, an HTTP status code, a message and an ErrorInfo."""

    def __init__(
        self,
        status: str,
        message: str,
        reason: str = "",
        *,
        code: int | None = None,
        headers: Mapping[str, str] = {},
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code or _HTTP_CODES.get(status, 500)
        self.info = error_details_pb2.ErrorInfo(reason=reason or status, domain="shiftboss")
        self._headers = {"www-authenticate": "Bearer"} if self.code == 401 else headers

    def body(self) -> bytes:
        info = {
            "@type": f"type.googleapis.com/{self.info.DESCRIPTOR.full_name}",
            **MessageToDict(self.info),
        }
        error = {"code": self.code, "status": self.status, "message": str(self), "details": [info]}
        return json_line({"error": error})

    def response(self) -> Response:
        return json_response(self.body(), self.code, self._headers)


def from_error(error: ShiftbossError) -> Failure:
    return Failure(error.status, str(error), error.reason)


def from_rpc(error: grpc.aio.AioRpcError, service: str) -> Failure:
    failure = Failure(error.code().name, error.details() or "")
    trailers = dict(iter(error.trailing_metadata() or ()))
    packed = trailers.get("grpc-status-details-bin", b"")
    if any(detail.Unpack(failure.info) for detail in status_pb2.Status.FromString(packed).details):
        return failure
    # With no ErrorInfo, the message comes from gRPC itself. It describes sockets and suggests no
    # fix, so the common ones are replaced.
    if failure.status in ("UNAVAILABLE", "CANCELLED"):
        return service_down(service)
    if failure.status == "UNIMPLEMENTED":
        return Failure(
            "UNIMPLEMENTED",
            f"The server at the {service} service's address does not have this method; check"
            " [services] in config.toml, and that every part runs the same version.",
        )
    return failure


def service_down(service: str) -> Failure:
    return Failure(
        "UNAVAILABLE",
        f"The {service} service is not answering; try again shortly, or start it with"
        " `shiftboss up`.",
        "SERVICE_DOWN",
    )


def no_route(method: str, path: str) -> Failure:
    return Failure(
        "NOT_FOUND",
        f"There is no route {one_line(f'{method} {path}', 100)}; /openapi.json lists the routes.",
        "ROUTE_NOT_FOUND",
    )


def wrong_method(method: str, path: str, allowed: Iterable[str]) -> Failure:
    methods = sorted(set(allowed))
    return Failure(
        "UNIMPLEMENTED",
        f"{one_line(path, 100)} does not take {one_line(method, 20)};"
        f" use {listing(methods, 'or')}.",
        "METHOD_NOT_ALLOWED",
        code=405,
        headers={"allow": ", ".join(methods)},
    )


def too_large() -> Failure:
    return Failure(
        "RESOURCE_EXHAUSTED",
        f"The request is larger than the limit of {MAX_MESSAGE_BYTES >> 20} MiB; send less.",
        "REQUEST_TOO_LARGE",
        code=413,
    )
