"""The tables of tokens and log-in codes. They hold claims, and never a secret."""

from pathlib import Path

from sqlalchemy import ColumnElement, Connection, delete, func, insert, select, update
from sqlalchemy.orm import registry
from sqlmodel import Field, SQLModel, col

MIGRATIONS = Path(__file__).with_name("migrations")


class Base(SQLModel, registry=registry()):
    pass


class TokenRow(Base, table=True):
    __tablename__ = "tokens"

    seq: int | None = Field(default=None, primary_key=True)
    id: str = Field(unique=True)
    role: int
    title: str
    request_id: str | None = Field(default=None, unique=True)
    create_time: int
    revoke_time: int | None = None
    revoke_revision: int | None = Field(default=None, unique=True)
    device: bool = Field(default=False, sa_column_kwargs={"server_default": "0"})
    # The invitation that the token was issued for, and the machine that joined with it.
    invitation: str = Field(default="", sa_column_kwargs={"server_default": ""})
    machine: str = Field(default="", sa_column_kwargs={"server_default": ""})


class LoginCodeRow(Base, table=True):
    __tablename__ = "login_codes"

    id: str = Field(primary_key=True)
    role: int
    issuer: str  # The id of the token that created the code.
    expire_time: int


def add_code(db: Connection, code: LoginCodeRow, now: int) -> None:
    db.execute(delete(LoginCodeRow).where(col(LoginCodeRow.expire_time) <= now))
    db.execute(insert(LoginCodeRow).values(code.model_dump()))


def use_code(db: Connection, code_id: str, now: int) -> int | None:
    """Delete an unexpired code and return its role, or None if there is no such code."""
    good = delete(LoginCodeRow).where(
        col(LoginCodeRow.id) == code_id, col(LoginCodeRow.expire_time) > now
    )
    return db.scalar(good.returning(col(LoginCodeRow.role)))


def add(db: Connection, token: TokenRow) -> TokenRow:
    """Store and return the token. For a repeated request id, return the earlier token instead."""
    if token.request_id and (first := _rows(db, col(TokenRow.request_id) == token.request_id, 1)):
        return first[0]
    db.execute(insert(TokenRow).values(token.model_dump()))
    return token


def page(db: Connection, after_seq: int, limit: int) -> list[TokenRow]:
    return _rows(db, col(TokenRow.seq) > after_seq, limit)


def is_device(db: Connection, token_id: str) -> bool:
    return bool(db.scalar(select(col(TokenRow.device)).where(col(TokenRow.id) == token_id)))


def rename(db: Connection, token_id: str, title: str) -> TokenRow | None:
    named = col(TokenRow.id) == token_id
    db.execute(update(TokenRow).where(named).values(title=title))
    return next(iter(_rows(db, named, 1)), None)


def revoke(db: Connection, token_id: str, now: int) -> TokenRow | None:
    named = col(TokenRow.id) == token_id
    db.execute(
        update(TokenRow)
        .where(named, col(TokenRow.revoke_time).is_(None))
        .values(revoke_time=now, revoke_revision=latest_revision(db) + 1)
    )
    db.execute(delete(LoginCodeRow).where(col(LoginCodeRow.issuer) == token_id))
    return next(iter(_rows(db, named, 1)), None)


def latest_revision(db: Connection) -> int:
    return db.scalar(select(func.max(TokenRow.revoke_revision))) or 0


def revoked_after(db: Connection, revision: int, limit: int) -> list[str]:
    """Return ids in the order of their revocation. Revisions count up from 1 with no gap."""
    order = col(TokenRow.revoke_revision)
    ids = select(col(TokenRow.id)).where(order > revision).order_by(order).limit(limit)
    return list(db.scalars(ids))


def tokens_where(db: Connection, condition: ColumnElement[bool]) -> list[TokenRow]:
    return _rows(db, condition, None)


def _rows(db: Connection, condition: ColumnElement[bool], limit: int | None) -> list[TokenRow]:
    query = select(TokenRow).where(condition).order_by(col(TokenRow.seq)).limit(limit)
    return [TokenRow(**row) for row in db.execute(query).mappings()]
