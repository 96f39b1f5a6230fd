"""Column types that hold the same values on SQLite and on PostgreSQL."""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa


class UtcTime(sa.TypeDecorator[datetime]):
    """Stored without a zone, which SQLite would drop anyway."""

    impl = sa.DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class Number(sa.TypeDecorator[int]):
    """Of a row. Asking for one that the column cannot hold finds nothing, where it would be an error."""

    impl = sa.Integer
    cache_ok = True

    def coerce_compared_value(self, op: Any, value: Any) -> Any:
        return sa.Double() if isinstance(value, int) and value.bit_length() > 31 else self


class _EscapedText(sa.TypeDecorator[str]):
    """PostgreSQL's text cannot hold NUL. The escape can be undone, and keeps the order."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return value and value.replace("\1", "\1\3").replace("\0", "\1\2")

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return value and value.replace("\1\2", "\0").replace("\1\3", "\1")


TEXT = sa.Text().with_variant(_EscapedText(), "postgresql")
SORTED_TEXT = sa.Text().with_variant(_EscapedText(collation="C"), "postgresql")  # by code point, as in Python
