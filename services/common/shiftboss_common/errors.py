"""The errors that users see. Each message gives the cause and how to fix it."""

from typing import ClassVar


class ShiftbossError(Exception):
    """An error with a message for people and a stable `reason` for programs."""

    status: ClassVar[str] = "INTERNAL"

    def __init__(self, message: str, *, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason or self.status


class InvalidArgument(ShiftbossError):
    status = "INVALID_ARGUMENT"


class NotFound(ShiftbossError):
    status = "NOT_FOUND"


class FailedPrecondition(ShiftbossError):
    status = "FAILED_PRECONDITION"


class OutOfRange(ShiftbossError):
    status = "OUT_OF_RANGE"


class ResourceExhausted(ShiftbossError):
    status = "RESOURCE_EXHAUSTED"


class Unauthenticated(ShiftbossError):
    status = "UNAUTHENTICATED"


class PermissionDenied(ShiftbossError):
    status = "PERMISSION_DENIED"


class Unavailable(ShiftbossError):
    status = "UNAVAILABLE"


class AlreadyExists(ShiftbossError):
    status = "ALREADY_EXISTS"


class Aborted(ShiftbossError):
    status = "ABORTED"
