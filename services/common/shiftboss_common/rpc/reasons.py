"""Reads the machine-readable reason from another service's error."""

from typing import Any

import grpc

DETAILS_KEY = "grpc-status-details-bin"


def reason_of(error: grpc.RpcError) -> str:
    """Return the `ErrorInfo.reason` of an error, such as MERGE_CONFLICT."""
    from google.rpc import error_details_pb2, status_pb2

    trailers: Any = error.trailing_metadata() or ()
    info = error_details_pb2.ErrorInfo()
    for detail in status_pb2.Status.FromString(dict(trailers).get(DETAILS_KEY, b"")).details:
        detail.Unpack(info)
    return str(info.reason)
