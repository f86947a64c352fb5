"""The table of invitations, and queries for the tokens that were issued for them."""

from sqlalchemy import Connection, delete, insert, select, update
from sqlmodel import Field, col

from shiftboss_access.store import Base, TokenRow, tokens_where


class InvitationRow(Base, table=True):
    __tablename__ = "invitations"

    id: str = Field(primary_key=True)
    joins: bool
    login_role: int
    issuer: str  # The id of the token that created the invitation.
    expire_time: int
    attempt: str | None = None  # A hash of the id of the request that redeemed it.


def add(db: Connection, invitation: InvitationRow, forget_before: int) -> None:
    db.execute(delete(InvitationRow).where(col(InvitationRow.expire_time) < forget_before))
    db.execute(insert(InvitationRow).values(invitation.model_dump()))


def get(db: Connection, id: str) -> InvitationRow | None:
    row = db.execute(select(InvitationRow).where(col(InvitationRow.id) == id)).mappings().first()
    return InvitationRow(**row) if row else None


def consume(db: Connection, id: str, attempt: str) -> None:
    db.execute(update(InvitationRow).where(col(InvitationRow.id) == id).values(attempt=attempt))


def tokens_issued_for(db: Connection, id: str) -> list[TokenRow]:
    return tokens_where(db, col(TokenRow.invitation) == id)


def tokens_of_machines(db: Connection) -> list[TokenRow]:
    """Return the unrevoked tokens that machines received by joining."""
    return tokens_where(db, (col(TokenRow.machine) != "") & col(TokenRow.revoke_time).is_(None))


def is_revoked(db: Connection, token_id: str) -> bool:
    return any(token.revoke_time for token in tokens_where(db, col(TokenRow.id) == token_id))
