"""Idempotency keys: a client sends the same key with each retry, so a change is applied once.

They serve the calls that have no `request_id` field. A service stores the key with the change.
"""

import hashlib
from contextvars import ContextVar

IDEMPOTENCY_KEY = "idempotency-key"  # The name of the gRPC metadata.

_current: ContextVar[str] = ContextVar("idempotency_key", default="")


def set_idempotency_key(offered: str, token_id: str, method: str) -> None:
    """Set the current call's key to a hash of the client's key, the token's id and the method.

    Hashing bounds the key's length, and keeps one caller's keys from matching another's.
    """
    scoped = "\n".join((token_id, method, offered)).encode(errors="replace")
    _current.set(offered and hashlib.blake2b(scoped, digest_size=16).hexdigest())


def current_idempotency_key() -> str:
    """Return the key of the call that is being served, or "" if it has none."""
    return _current.get()
