"""A server's tokens. Only a hash of each is kept, and each is random enough that a quick hash is safe."""

import hashlib
import secrets
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import sqlalchemy as sa

from perfboard.results.model import MAX_NUMBER
from perfboard.store.database import Database, StoreError
from perfboard.store.schema import tokens

PREFIX = "pfb_"  # so that people and secret scanners can tell what it is


@dataclass(frozen=True)
class Token:
    """All but its secret."""

    id: int
    project: str
    writes: bool
    name: str
    created: datetime
    revoked: datetime | None


def session_key_of(secret: str) -> str:
    """What a browser keeps in place of the token. The store has only its hash, so a copy of that opens nothing."""
    return _hashed(secret)


class TokenStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def create(self, project: str, writes: bool, name: str = "") -> tuple[Token, str]:
        """With its secret, which cannot be had again."""
        secret = PREFIX + secrets.token_hex(24)
        row = {"key": _hashed(session_key_of(secret)), "project": project, "writes": writes, "name": name}
        with self._database.transaction(write=True) as connection:
            connection.execute(tokens.insert(), row | {"created": datetime.now(UTC)})
        return self._chosen(tokens.c.key == row["key"])[0], secret

    def all(self) -> list[Token]:
        """Revoked ones too, oldest first."""
        return self._chosen(sa.true())

    def exist(self) -> bool:
        """Revoked ones count, or revoking the last would open a server to everyone."""
        with self._database.transaction() as connection:
            return connection.scalar(sa.select(tokens.c.id).limit(1)) is not None

    def find_active(self, proofs: Collection[str]) -> list[Token]:
        """Those that are in force."""
        return self._chosen(tokens.c.key.in_([_hashed(proof) for proof in proofs]) & tokens.c.revoked.is_(None))

    def revoke(self, number: int, forget: bool = False) -> Token:
        found = self._chosen(tokens.c.id == number) if 0 < number <= MAX_NUMBER else []
        if not found:
            raise StoreError(f"there is no token {number}; `perfboard token list` has their numbers")
        is_it, revoked = tokens.c.id == number, found[0].revoked or datetime.now(UTC)
        with self._database.transaction(write=True) as connection:
            connection.execute((tokens.delete() if forget else tokens.update().values(revoked=revoked)).where(is_it))
        return replace(found[0], revoked=revoked)

    def _chosen(self, condition: sa.ColumnElement[bool]) -> list[Token]:
        query = sa.select(*tokens.c["id", "project", "writes", "name", "created", "revoked"]).where(condition)
        with self._database.transaction() as connection:
            return [Token(*row) for row in connection.execute(query.order_by(tokens.c.id))]


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
