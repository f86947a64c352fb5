"""gRPC server reflection that finds every kind of symbol."""

from collections.abc import Container, Iterable
from typing import cast

import grpc
from google.protobuf import descriptor_pool
from google.protobuf.descriptor import FileDescriptor
from grpc_reflection.v1alpha import reflection


class _Pool:
    """The default descriptor pool, whose own search for a symbol misses methods.

    It also misses an enum's value under the enum's name, which is how grpcurl writes one.
    """

    def __getattr__(self, name: str) -> object:
        return getattr(descriptor_pool.Default(), name)

    def FindFileContainingSymbol(self, symbol: str) -> FileDescriptor:
        pool = descriptor_pool.Default()
        try:
            return pool.FindFileContainingSymbol(symbol)
        except KeyError:
            parent, _, member = symbol.rpartition(".")
            members: Container[str]
            try:
                members = pool.FindServiceByName(parent).methods_by_name
            except KeyError:
                members = pool.FindEnumTypeByName(parent).values_by_name
            if member not in members:
                raise
            return pool.FindFileContainingSymbol(parent)


def enable_reflection(service_names: Iterable[str], server: grpc.aio.Server) -> None:
    pool = cast(descriptor_pool.DescriptorPool, _Pool())
    reflection.enable_server_reflection([*service_names, reflection.SERVICE_NAME], server, pool)
