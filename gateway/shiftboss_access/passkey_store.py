"""The tables of passkeys, and of their pending challenges and grants. They hold no secret."""

from sqlalchemy import Connection, delete, insert, select, update
from sqlmodel import Field, col

from shiftboss_access.store import Base

MAX_OPEN_TICKETS = 1000


class PasskeyRow(Base, table=True):
    __tablename__ = "passkeys"

    seq: int | None = Field(default=None, primary_key=True)
    id: str = Field(unique=True)
    title: str
    host: str
    credential_id: bytes = Field(unique=True)
    public_key: bytes
    sign_count: int
    create_time: int
    use_time: int | None = None


class TicketRow(Base, table=True):
    """A challenge or a grant: a single-use random value, for one purpose at one origin."""

    __tablename__ = "passkey_tickets"

    digest: bytes = Field(primary_key=True)  # The SHA-256 of the value.
    purpose: bytes  # The SHA-256 of the purpose.
    origin: str
    expire_time: int


def passkeys(db: Connection) -> list[PasskeyRow]:
    rows = db.execute(select(PasskeyRow).order_by(col(PasskeyRow.seq)))
    return [PasskeyRow(**row) for row in rows.mappings()]


def add_passkey(db: Connection, passkey: PasskeyRow) -> None:
    db.execute(insert(PasskeyRow).values(passkey.model_dump()))


def record_use(db: Connection, passkey: PasskeyRow) -> None:
    named = update(PasskeyRow).where(col(PasskeyRow.id) == passkey.id)
    db.execute(named.values(sign_count=passkey.sign_count, use_time=passkey.use_time))


def remove_passkeys(db: Connection, ids: list[str]) -> None:
    """Delete the passkeys, and every ticket, since a deleted passkey may have authorized some."""
    db.execute(delete(PasskeyRow).where(col(PasskeyRow.id).in_(ids)))
    db.execute(delete(TicketRow))


def add_ticket(db: Connection, ticket: TicketRow, now: int) -> None:
    expiry, digest = col(TicketRow.expire_time), col(TicketRow.digest)
    surplus = select(digest).order_by(expiry.desc()).offset(MAX_OPEN_TICKETS - 1)
    db.execute(delete(TicketRow).where((expiry <= now) | digest.in_(surplus)))
    db.execute(insert(TicketRow).values(ticket.model_dump()))


def ticket(db: Connection, digest: bytes, now: int) -> TicketRow | None:
    """Return the ticket with this digest, unless it has expired."""
    good = (col(TicketRow.digest) == digest) & (col(TicketRow.expire_time) > now)
    row = db.execute(select(TicketRow).where(good)).mappings().first()
    return TicketRow(**row) if row else None


def consume(db: Connection, spent: TicketRow) -> None:
    db.execute(delete(TicketRow).where(col(TicketRow.digest) == spent.digest))
