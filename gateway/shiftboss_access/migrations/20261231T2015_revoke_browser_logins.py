"""Revoke browsers' log-ins: they were kept in a cookie, which every port of the host received."""

import time

import sqlalchemy as sa
from alembic import op

revision = "20261231T2015_revoke_browser_logins"
down_revision = "20261225T1546_passkeys"

# A device token from an invitation belongs to a command line, and was never in a cookie.
_EXPOSED = "SELECT id FROM tokens WHERE device AND invitation = '' AND revoke_time IS NULL"
# Services follow revocations by revision, so each token takes the next one.
_REVOKE = """
    UPDATE tokens
    SET revoke_time = :now,
        revoke_revision = (SELECT coalesce(max(revoke_revision), 0) + 1 FROM tokens)
    WHERE id = :id
"""


def upgrade() -> None:
    db, now = op.get_bind(), time.time_ns() // 1000
    db.execute(sa.text(f"DELETE FROM login_codes WHERE issuer IN ({_EXPOSED})"))
    for id in db.scalars(sa.text(_EXPOSED)).all():
        db.execute(sa.text(_REVOKE), {"id": id, "now": now})
