"""Serves any set of services on one gRPC port."""

import contextlib
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import grpc
from google.protobuf.descriptor import FileDescriptor
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from shiftboss.internal.metrics.v1 import metrics_pb2_grpc
from shiftboss.internal.metrics.v1.metrics_pb2 import ListMetricsRequest, ListMetricsResponse
from shiftboss_common.auth.guard import Guard, RunCheck
from shiftboss_common.auth.scopes import Authorizer
from shiftboss_common.errors import FailedPrecondition, NotFound
from shiftboss_common.loops import Loop
from shiftboss_common.rpc.call_log import CallLog
from shiftboss_common.rpc.interceptor import CallInterceptor, Context
from shiftboss_common.rpc.links import MAX_MESSAGE_BYTES
from shiftboss_common.rpc.metrics import Measure
from shiftboss_common.rpc.reflection import enable_reflection
from shiftboss_common.rpc.remote import KEEPALIVE_OPTIONS

_SERVER_OPTIONS = (
    ("grpc.so_reuseport", 0),  # Else a second server silently shares the port.
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
)
# Keepalive is only for network listeners. Loopback connections are never silently dropped, and a
# local command may stay suspended for any length of time.
_NETWORK_OPTIONS = (
    *_SERVER_OPTIONS,
    *KEEPALIVE_OPTIONS,
    # Without this, the server disconnects clients that send keepalive pings.
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
)


@dataclass(frozen=True)
class Binding:
    """A servicer, the generated function that adds it to a server, and its .proto file."""

    servicer: object
    add: Callable[[Any, grpc.aio.Server], None]
    file: FileDescriptor


@dataclass(frozen=True)
class Service:
    """One service's servicers, and the background loops that run beside them."""

    bindings: Sequence[Binding]
    loops: Sequence[Loop] = ()
    authorizer: Authorizer | None = None
    check_run: RunCheck | None = None
    measure: Measure | None = None
    name: str = ""  # Set by the code that assembles the process.
    calls: CallLog = field(default_factory=CallLog)


class _MetricsServicer(metrics_pb2_grpc.MetricsServiceServicer):
    def __init__(self, services: Sequence[Service]) -> None:
        self._services = {service.name: service for service in services}

    async def ListMetrics(
        self, request: ListMetricsRequest, context: Context
    ) -> ListMetricsResponse:
        if (service := self._services.get(request.service)) is None:
            raise NotFound("This process holds no such service; check [services] in config.toml.")
        own = await service.measure() if service.measure else ()
        return ListMetricsResponse(metrics=[*own, *service.calls.metrics(service.name)])


@contextlib.asynccontextmanager
async def serve(
    services: Sequence[Service],
    address: str,
    guard: Guard,
    tls: grpc.ServerCredentials | None = None,
) -> AsyncIterator[int]:
    """Listen while the block runs, and yield the port. The caller runs the services' loops."""
    options = _NETWORK_OPTIONS if tls else _SERVER_OPTIONS
    owners = {
        descriptor.full_name: service
        for service in services
        for binding in service.bindings
        for descriptor in binding.file.services_by_name.values()
    }
    for service in services:
        guard.check_run = service.check_run or guard.check_run
    authorizers = {name: service.authorizer for name, service in owners.items()}
    logs = {name: service.calls for name, service in owners.items()}
    server = grpc.aio.server(
        interceptors=[CallInterceptor(guard, authorizers, logs)], options=options
    )
    metrics_pb2_grpc.add_MetricsServiceServicer_to_server(_MetricsServicer(services), server)
    names: list[str] = []
    for binding in (binding for service in services for binding in service.bindings):
        binding.add(binding.servicer, server)
        names += (service.full_name for service in binding.file.services_by_name.values())

    checks = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    for name in names:
        await checks.set(name, health_pb2.HealthCheckResponse.SERVING)
    public = [name for name in names if ".internal." not in name]
    enable_reflection([*public, health.SERVICE_NAME], server)

    try:
        port = server.add_secure_port(address, tls) if tls else server.add_insecure_port(address)
    except RuntimeError:
        cause = (
            "is in use or not this machine's; give --listen another, such as 0.0.0.0:7432."
            if tls
            else "is probably in use; choose another port with --port, or 0 for any free one."
        )
        raise FailedPrecondition(f"Cannot listen on {address}, which {cause}") from None
    await server.start()
    try:
        yield port
    finally:
        # Watches never end by themselves, so a longer grace would only delay every stop.
        await server.stop(grace=0.1)
