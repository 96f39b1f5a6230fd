"""Stores the tokens that give access to a server.

A token's secret is shown once and never stored. Its SHA-256 is the *session key*, which a signed-in browser keeps in a
cookie. The database holds only the SHA-256 of that key, so a copy of the database gives no access. Secrets are random
enough that a fast hash is safe.
"""

import hashlib
import secrets
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import sqlalchemy as sa

from perfboard.results.model import MAX_NUMBER
from perfboard.store.database import Database
from perfboard.store.errors import StoreError
from perfboard.store.schema import tokens

PREFIX = "pfb_"  # so that people and secret scanners can tell what it is


@dataclass(frozen=True)
class Token:
    """Describes a token, without its secret."""

    id: int
    project: str
    writes: bool
    name: str
    created: datetime
    revoked: datetime | None


def session_key_of(secret: str) -> str:
    """Returns the key by which a token is looked up, and which a browser keeps in place of the secret."""
    return _sha256(secret)


class TokenStore:
    """Creates, finds and revokes the tokens of all the projects in a store."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def create(self, project: str, writes: bool, name: str = "") -> tuple[Token, str]:
        """Makes a token, and returns it with its secret, which cannot be had again."""
        secret = PREFIX + secrets.token_hex(24)
        row = {"key": _sha256(session_key_of(secret)), "project": project, "writes": writes, "name": name}
        with self._database.transaction(write=True) as connection:
            connection.execute(tokens.insert(), row | {"created": datetime.now(UTC)})
        return self._select(tokens.c.key == row["key"])[0], secret

    def all(self) -> list[Token]:
        """Returns every token, including the revoked ones, oldest first."""
        return self._select(sa.true())

    def exist(self) -> bool:
        """Says whether there is any token.

        Revoked ones count, since revoking the last token must not open a server to everyone.
        """
        with self._database.transaction() as connection:
            return connection.scalar(sa.select(tokens.c.id).limit(1)) is not None

    def find_active(self, session_keys: Collection[str]) -> list[Token]:
        """Returns the tokens that have these session keys and are not revoked."""
        return self._select(tokens.c.key.in_([_sha256(key) for key in session_keys]) & tokens.c.revoked.is_(None))

    def revoke(self, number: int, forget: bool = False) -> Token:
        """Revokes a token, and returns it. With `forget`, it is deleted instead of being marked as revoked."""
        found = self._select(tokens.c.id == number) if 0 < number <= MAX_NUMBER else []
        if not found:
            raise StoreError(f"there is no token {number}; `perfboard token list` has their numbers")
        is_this_token, revoked = tokens.c.id == number, found[0].revoked or datetime.now(UTC)
        with self._database.transaction(write=True) as connection:
            connection.execute(
                (tokens.delete() if forget else tokens.update().values(revoked=revoked)).where(is_this_token)
            )
        return replace(found[0], revoked=revoked)

    def _select(self, condition: sa.ColumnElement[bool]) -> list[Token]:
        query = sa.select(*tokens.c["id", "project", "writes", "name", "created", "revoked"]).where(condition)
        with self._database.transaction() as connection:
            return [Token(*row) for row in connection.execute(query.order_by(tokens.c.id))]


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
