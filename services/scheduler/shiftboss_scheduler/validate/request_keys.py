"""The keys that deduplicate retries of requests other than creates."""

from shiftboss_common.rpc.requests import MAX_REQUEST_ID_CHARACTERS, request_id


def scoped_request_id(given: str, scope: str) -> str | None:
    """Return a key longer than any caller's own, so that it cannot collide with a create's."""
    return request_id(given) and f"{scope}: ".ljust(MAX_REQUEST_ID_CHARACTERS) + given
