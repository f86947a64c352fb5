"""Reads the details that a service adds to a failed call."""

from typing import Any

import grpc

_DETAILS = "grpc-status-details-bin"


def is_from_service(error: grpc.RpcError) -> bool:
    """Tell a service's own answer from an error that gRPC made up for want of one."""
    trailers: Any = error.trailing_metadata() or ()
    return _DETAILS in dict(trailers)


def reason_of(error: grpc.RpcError) -> str:
    """Return the reason that a service gave for programs, such as MERGE_CONFLICT."""
    from google.rpc import error_details_pb2, status_pb2

    trailers: Any = error.trailing_metadata() or ()
    info = error_details_pb2.ErrorInfo()
    for detail in status_pb2.Status.FromString(dict(trailers).get(_DETAILS, b"")).details:
        detail.Unpack(info)
    return str(info.reason)
