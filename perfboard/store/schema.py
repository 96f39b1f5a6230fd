"""Defines the tables, and the column types that hold the same values on SQLite and on PostgreSQL.

A change here needs a migration in migrations/versions. A test compares the two.
"""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa


class UtcTime(sa.TypeDecorator[datetime]):
    """Stores a time in UTC without its zone, which SQLite would drop anyway."""

    impl = sa.DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class RowId(sa.TypeDecorator[int]):
    """Stores a row's id. Comparing it with a number beyond 32 bits finds nothing, instead of raising an error."""

    impl = sa.Integer
    cache_ok = True

    def coerce_compared_value(self, op: Any, value: Any) -> Any:
        return sa.Double() if isinstance(value, int) and value.bit_length() > 31 else self


class _EscapedText(sa.TypeDecorator[str]):
    """Escapes NUL, which PostgreSQL's text cannot hold. The escape can be undone, and keeps the sort order."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return value and value.replace("\1", "\1\3").replace("\0", "\1\2")

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return value and value.replace("\1\2", "\0").replace("\1\3", "\1")


TEXT = sa.Text().with_variant(_EscapedText(), "postgresql")
SORTED_TEXT = sa.Text().with_variant(_EscapedText(collation="C"), "postgresql")  # by code point, as in Python


metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)


def _id() -> sa.Column[int]:
    return sa.Column("id", RowId, primary_key=True)


def _column(name: str, kind: Any = TEXT, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, **{"nullable": False, **options})


def _reference(name: str, table: str, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, RowId, sa.ForeignKey(f"{table}.id"), **{"nullable": False, **options})


projects = sa.Table("projects", metadata, _id(), _column("name", SORTED_TEXT, unique=True))

machines = sa.Table(
    "machines",
    metadata,
    _id(),
    _column("key", unique=True),
    _column("cpu"),
    _column("cores", sa.Integer),
    _column("arch"),
    _column("system"),
    _column("gpu"),
)

commits = sa.Table(
    "commits",
    metadata,
    _id(),
    _reference("project_id", "projects"),
    _column("sha"),
    _column("parents"),  # hashes with spaces between, first parent first; they need not be stored themselves
    _column("date", UtcTime),
    _column("author"),
    _column("subject"),
    _column("accepts", sa.JSON(none_as_null=True), nullable=True),
    sa.UniqueConstraint("project_id", "sha"),
)

runs = sa.Table(
    "runs",
    metadata,
    _id(),
    _column("uid", unique=True),
    _column("digest"),  # of the results, to tell a run that is sent again from another with the same id
    _reference("project_id", "projects", index=True),
    _reference("commit_id", "commits", nullable=True, index=True),
    _reference("machine_id", "machines"),
    _column("started", UtcTime),
    _column("branch", nullable=True),
    _column("dirty", sa.Boolean),
    _column("variant"),
    _column("packages", sa.JSON),
    _column("scope", sa.JSON(none_as_null=True), nullable=True),
    _column("paired", sa.JSON(none_as_null=True), nullable=True),
    _column("problem", server_default=""),
    _column("facts", sa.JSON(none_as_null=True), nullable=True),
)

# `key` is a hash of the columns that identify a row: they can be long or null, which unique indexes handle badly.
benchmarks = sa.Table(
    "benchmarks",
    metadata,
    _id(),
    _column("key", unique=True),
    _reference("project_id", "projects", index=True),
    _column("name"),
    _column("params"),  # canonical JSON
)

results = sa.Table(
    "results",
    metadata,
    _id(),
    _reference("run_id", "runs", index=True),
    _reference("benchmark_id", "benchmarks", index=True),
    _column("status"),
    _column("reason"),
    _column("version", sa.Integer),
    _column("fingerprint"),
    _column("compiler"),
    _column("target"),
    _column("threads", sa.Integer),
)

# A series is one metric of one benchmark, followed from run to run.
series = sa.Table(
    "series",
    metadata,
    _id(),
    _column("key", unique=True),
    _reference("benchmark_id", "benchmarks", index=True),
    _column("version", sa.Integer),
    _column("metric", SORTED_TEXT),
    _column("compiler"),
    _column("target"),
    _column("variant"),
    _reference("machine_id", "machines", nullable=True),  # null, like threads, for an exact metric
    _column("threads", sa.Integer, nullable=True),
    _column("unit"),
    _column("better"),
    _column("exact", sa.Boolean),
    _column("gates", sa.Boolean),  # a metric that has gated in some runs and not in others has two rows
)

# A point is one metric's value in one result. The table is narrow and clustered by series, so a history is one scan.
points = sa.Table(
    "points",
    metadata,
    _reference("series_id", "series", primary_key=True),
    _reference("result_id", "results", primary_key=True, index=True),
    _column("value", sa.Double),
    _column("low", sa.Double),  # the quartiles of the samples; the value itself where there are none
    _column("high", sa.Double),
    _column("count", sa.Integer),
    sqlite_with_rowid=False,
)

samples = sa.Table(
    "samples",
    metadata,
    _reference("series_id", "series", primary_key=True),
    _reference("result_id", "results", primary_key=True, index=True),
    _column("data", sa.LargeBinary),  # little-endian doubles, through zlib
)

artifacts = sa.Table(
    "artifacts",
    metadata,
    _id(),
    _column("key", unique=True),  # SHA-256 of the text
    _column("data", sa.LargeBinary),  # UTF-8, through zlib
)

result_artifacts = sa.Table(
    "result_artifacts",
    metadata,
    _reference("result_id", "results", primary_key=True),
    _column("position", sa.Integer, primary_key=True),
    _column("name"),
    _reference("artifact_id", "artifacts", index=True),
    sqlite_with_rowid=False,
)

# `analyses` says how far each project has been analysed, and `tracks` holds the changes found in each series, suite or
# set of benchmarks. Both are caches, which can be computed again from the runs. `alerts` cannot be: it also holds the
# numbers by which people know the alerts.
analyses = sa.Table(
    "analyses",
    metadata,
    _reference("project_id", "projects", primary_key=True, autoincrement=False),
    _column("generation", sa.Integer),
    _column("settings", sa.JSON),
    _column("commits", sa.JSON),
)

tracks = sa.Table(
    "tracks",
    metadata,
    _reference("project_id", "projects", primary_key=True),
    _column("key", SORTED_TEXT, primary_key=True),
    _column("findings", sa.JSON),
    _column("summary", sa.JSON),
)

alerts = sa.Table(
    "alerts",
    metadata,
    _reference("project_id", "projects", primary_key=True),
    _column("number", RowId, primary_key=True),
    _column("culprit"),
    _column("since", nullable=True),
    _column("until"),
    _column("withdrawn", sa.Boolean),
    _column("undone_by", nullable=True),
    _column("findings", sa.JSON),
    _column("notified", sa.JSON, nullable=True),
)

# People's decisions and notes about alerts. Entries are only ever added. For each of the state, the note and the link,
# the latest entry that sets it holds.
triage = sa.Table(
    "triage",
    metadata,
    _id(),
    _column("project_id", sa.Integer),
    _column("number", RowId),
    _column("time", UtcTime),
    _column("state"),
    _column("note"),
    _column("link"),
    _column("sets", sa.JSON, nullable=True),  # null stands for all three
    _column("covers", sa.JSON, nullable=True),  # the findings that its state is about
    sa.ForeignKeyConstraint(["project_id", "number"], ["alerts.project_id", "alerts.number"]),
)

# Where `perfboard sync` has found or started a history. `key` is a hash, since a remote's address may hold a token.
places = sa.Table("places", metadata, _id(), _column("key", unique=True))

# The tokens that may use a server. A token names its project, since it is made before the project has a run.
tokens = sa.Table(
    "tokens",
    metadata,
    _id(),
    _column("key", unique=True),  # a hash of the secret
    _column("project"),
    _column("writes", sa.Boolean),
    _column("name"),
    _column("created", UtcTime),
    _column("revoked", UtcTime, nullable=True),
)
