"""Wraps every RPC: sets its request id, checks its token, maps errors to statuses, and logs it."""

import contextlib
import functools
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any, NoReturn, cast

import grpc
from google.protobuf import descriptor_pool
from google.protobuf.message import DecodeError
from google.rpc import error_details_pb2, status_pb2

from shiftboss.access.v1 import roles_pb2
from shiftboss_common.auth.guard import Guard
from shiftboss_common.auth.scopes import Authorizer, unwatched
from shiftboss_common.auth.tokens import Caller
from shiftboss_common.disks import disk_full, is_disk_full
from shiftboss_common.errors import InvalidArgument, ShiftbossError
from shiftboss_common.rpc.call_log import Call, CallLog
from shiftboss_common.rpc.idempotency import IDEMPOTENCY_KEY, set_idempotency_key
from shiftboss_common.rpc.request_ids import (
    REQUEST_ID_KEY,
    current_request_id,
    log_hint,
    set_request_id,
)
from shiftboss_common.rpc.requests import check_enums
from shiftboss_common.text.plain import encodable

Context = grpc.aio.ServicerContext[Any, Any]

# A status travels in a header, and clients drop the call when their headers pass 8 KiB.
_MAX_MESSAGE_BYTES = 1200


class CallInterceptor(grpc.aio.ServerInterceptor):
    def __init__(
        self,
        guard: Guard,
        authorizers: Mapping[str, Authorizer | None],
        logs: Mapping[str, CallLog],
    ) -> None:
        """Both mappings are keyed by the full name of a gRPC service."""
        self._guard = guard
        self._authorizers = authorizers
        self._logs = logs
        self._wrapped: dict[str, Any] = {}

    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[Any]], handler_call_details: Any
    ) -> Any:
        path = handler_call_details.method
        if path not in self._wrapped:
            handler = await continuation(handler_call_details)
            if handler is None or path.startswith("/grpc.health."):
                return handler
            self._wrapped[path] = self._wrap(handler, path)
        return self._wrapped[path]

    def _wrap(self, handler: Any, path: str) -> Any:
        roles, name = _declared_roles(path), path.rpartition("/")[2]
        kind = "_".join(
            "stream" if streams else "unary"
            for streams in (handler.request_streaming, handler.response_streaming)
        )
        behaviour = getattr(handler, kind)
        # Streams get no authorizer, so orchestrators cannot open them: an authorizer checks only
        # the start of a call, and a stream could outlast that permission.
        authorizer = self._authorizers.get(path.split("/")[1]) if kind == "unary_unary" else None
        log = self._logs.get(path.split("/")[1]) or CallLog()  # Reflection belongs to no service.

        async def admit(call: Call, context: Context) -> Caller:
            metadata = cast(dict[str, str], dict(context.invocation_metadata() or ()))
            id = set_request_id(metadata.get(REQUEST_ID_KEY, ""))
            context.set_trailing_metadata(((REQUEST_ID_KEY, id),))
            call.caller = caller = self._guard.admit(metadata.get("authorization", ""), roles, name)
            set_idempotency_key(metadata.get(IDEMPOTENCY_KEY, ""), caller.token_id, path)
            if caller.role == roles_pb2.ROLE_ORCHESTRATOR and not authorizer:
                raise unwatched(name)
            if caller.role == roles_pb2.ROLE_RUN:
                await self._guard.verify_run(caller)
            return caller

        def decode(data: bytes) -> Any:
            try:
                request = handler.request_deserializer(data)
            except DecodeError as error:
                raise InvalidArgument(f"The request is malformed: {error}.") from None
            if ".internal." not in path:
                check_enums(request)
            return request

        async def decode_each(stream: AsyncIterator[bytes]) -> AsyncIterator[Any]:
            async for data in stream:
                yield decode(data)

        # Decoded here, after the token check, so that a bad message gets a proper status.
        read = decode_each if handler.request_streaming else decode

        async def answer(request: Any, context: Context) -> Any:
            call, began = Call(name), time.perf_counter()
            try:
                with self._guard.until_revoked(caller := await admit(call, context)):
                    request = read(request)
                    if authorizer and caller.role == roles_pb2.ROLE_ORCHESTRATOR:
                        await authorizer(caller, name, request)
                    reply = await behaviour(request, context)
                call.code, call.resource_id = "OK", _id_in(reply) or _id_in(request)
                return reply
            except Exception as error:
                await _abort(context, error, call)
            finally:
                log.add(call, time.perf_counter() - began, streams=handler.request_streaming)

        async def stream(request: Any, context: Context) -> None:
            call, began = Call(name), time.perf_counter()
            try:
                caller = await admit(call, context)
                async with contextlib.aclosing(behaviour(read(request), context)) as replies:
                    while True:
                        # The write is outside this block: no status can be sent after a cancelled
                        # write.
                        with self._guard.until_revoked(caller):
                            reply = await anext(replies, None)
                        if reply is None:
                            call.code = "OK"
                            return
                        await context.write(reply)
            except grpc.aio.InternalError:
                return  # The client disconnected during a write.
            except Exception as error:
                await _abort(context, error, call)
            finally:
                log.add(call, time.perf_counter() - began, streams=True)

        return getattr(grpc, f"{kind}_rpc_method_handler")(
            stream if handler.response_streaming else answer,
            response_serializer=handler.response_serializer,
        )


@functools.cache
def _declared_roles(path: str) -> tuple[int, ...]:
    if path.startswith("/grpc.reflection."):
        return (roles_pb2.ROLE_OWNER, roles_pb2.ROLE_VIEWER)
    method = descriptor_pool.Default().FindMethodByName(path[1:].replace("/", "."))
    return tuple(method.GetOptions().Extensions[roles_pb2.roles])


def _id_in(message: object) -> str:
    return str(getattr(message, "id", "") or getattr(message, "name", ""))


async def _abort(context: Context, error: Exception, call: Call) -> NoReturn:
    if isinstance(error, grpc.aio.AbortError):  # The call has its status already.
        raise error
    if isinstance(error, OSError) and is_disk_full(error):
        error = disk_full(error.filename or "the server's home")
    if not isinstance(error, ShiftbossError):
        call.bug = error
        error = ShiftbossError(f"{call.method} failed inside Shiftboss; {log_hint()}")
    call.code, call.reason = error.status, error.reason
    message = encodable(str(error)).encode()
    if len(message) > _MAX_MESSAGE_BYTES:
        # Cut the middle, which quotes the caller's long value. The cause and the fix are at the
        # ends.
        half = _MAX_MESSAGE_BYTES // 2
        message = message[:half] + "…".encode() + message[-half:]
    code = grpc.StatusCode[error.status]
    status = status_pb2.Status(code=code.value[0], message=message.decode(errors="ignore"))
    status.details.add().Pack(error_details_pb2.ErrorInfo(reason=error.reason, domain="shiftboss"))
    details = ("grpc-status-details-bin", status.SerializeToString())
    await context.abort(code, status.message, (details, (REQUEST_ID_KEY, current_request_id())))
