"""The keys under which requests that create nothing are remembered, for their retries."""

from shiftboss_common.rpc.requests import MAX_REQUEST_ID_CHARACTERS, request_id


def scoped_request_id(given: str, scope: str) -> str | None:
    """Return a key that is longer than any caller's own, so that it meets none of a create's."""
    return request_id(given) and f"{scope}: ".ljust(MAX_REQUEST_ID_CHARACTERS) + given
