"""Finds what is wrong with a store, and changes nothing."""

import hashlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

import sqlalchemy as sa

from perfboard.store import blobs, schema
from perfboard.store.database import REVISION, Database, StoreError, StoreUnavailableError
from perfboard.store.maintenance.tables import existing_tables, read_batches, sequences, stored_revision
from perfboard.store.reader import load_run
from perfboard.store.schema import UtcTime
from perfboard.store.writer import matches_checksum

MAX_PROBLEMS = 20  # of one kind
_UNREADABLE = ValueError, TypeError, StoreError


@dataclass
class IntegrityReport:
    schema: str
    runs: int = 0
    unverified: int = 0  # runs whose values could not be set against a seal
    artifacts: int = 0
    problems: list[str] = field(default_factory=list)


def problems_of(location: str) -> list[str]:
    with Database(str(location), create=False, migrate=False) as database:
        return check_integrity(database).problems


def check_integrity(database: Database) -> IntegrityReport:
    """Of one moment, so others may write meanwhile. It stops at a stage with problems that later ones would repeat."""
    found = None
    try:
        with database.transaction() as connection:
            found = IntegrityReport(stored_revision(database, connection))
            for stage in [_file], [_tables], [_references, _sequences, _documents, _artifacts, _samples, _runs]:
                for check in stage if not found.problems else ():
                    problems = list(itertools.islice(check(connection, found), MAX_PROBLEMS + 1))
                    found.problems += problems[:MAX_PROBLEMS] + ["and more of that kind"] * len(problems[MAX_PROBLEMS:])
    except StoreUnavailableError as error:
        if found is None:
            raise
        found.problems.append(str(error).partition("; it is damaged")[0])
    return found


def _file(connection: sa.Connection, found: IntegrityReport) -> Iterator[str]:
    if connection.dialect.name == "sqlite":
        for (report,) in connection.exec_driver_sql("PRAGMA integrity_check").all():
            yield from (f"the file: {line}" for line in report.splitlines() if line != "ok" and line[:3] != "***")


def _tables(connection: sa.Connection, found: IntegrityReport) -> Iterator[str]:
    tables = existing_tables(connection)
    for table in schema.metadata.sorted_tables if found.schema == REVISION else ():
        if table not in tables:
            yield f"the table {table.name} is missing"
            continue
        indexes = {index["name"] for index in sa.inspect(connection).get_indexes(table.name)}
        lacking = set(table.c.keys()) - {column.name for column in tables[table]}
        for name in sorted(lacking | ({str(index.name) for index in table.indexes} - indexes)):
            yield f"the table {table.name} lacks {name}"


def _references(connection: sa.Connection, found: IntegrityReport) -> Iterator[str]:
    """By a query, since a database does not check rows that came in while its constraints were off."""
    for table, columns in existing_tables(connection).items():
        for key in sorted(table.foreign_key_constraints, key=lambda key: str(key.name)):
            if set(key.column_keys) <= {column.name for column in columns}:
                is_there = sa.exists().where(*(part.column == part.parent for part in key.elements))
                query = sa.select(sa.func.count()).select_from(table).where(~is_there)
                if count := connection.scalar(query.where(*(column.is_not(None) for column in key.columns))):
                    yield f"rows of {table.name} that refer to missing {key.referred_table.name}: {count}"


def _sequences(connection: sa.Connection, found: IntegrityReport) -> Iterator[str]:
    for table, sequence, highest in sequences(connection):
        if connection.exec_driver_sql(f"SELECT last_value + is_called::int FROM {sequence}").scalar_one() <= highest:
            yield f"new {table.name} would get numbers that are taken; run SELECT setval('{sequence}', {highest})"


def _documents(connection: sa.Connection, found: IntegrityReport) -> Iterator[str]:
    """The columns that are decoded on reading."""
    for table, columns in existing_tables(connection).items():
        for column in columns:
            if isinstance(column.type, sa.JSON | UtcTime):
                try:
                    sum(map(len, read_batches(connection, [column])))
                except _UNREADABLE:
                    yield f"a value of {table.name}.{column.name} cannot be read"


def _artifacts(connection: sa.Connection, found: IntegrityReport) -> Iterator[str]:
    for key, data in itertools.chain.from_iterable(read_batches(connection, list(schema.artifacts.c["key", "data"]))):
        found.artifacts += 1
        try:
            if hashlib.sha256(blobs.unpack_text(data).encode()).hexdigest() != key:
                yield f"artifact {key[:12]} does not have its hash"
        except _UNREADABLE:
            yield f"artifact {key[:12]} cannot be read"


def _samples(connection: sa.Connection, found: IntegrityReport) -> Iterator[str]:
    points, samples = schema.points, schema.samples
    has_point = sa.exists().where(points.c.series_id == samples.c.series_id, points.c.result_id == samples.c.result_id)
    if count := connection.scalar(sa.select(sa.func.count()).select_from(samples).where(~has_point)):
        yield f"samples without a point: {count}"


def _runs(connection: sa.Connection, found: IntegrityReport) -> Iterator[str]:
    """Reading a run unpacks its samples, which have checksums. That takes this release's schema."""
    for uid, digest in itertools.chain.from_iterable(read_batches(connection, list(schema.runs.c["uid", "digest"]))):
        found.runs += 1
        try:
            run = load_run(connection, uid, artifacts=False) if found.schema == REVISION else None
        except (*_UNREADABLE, sa.exc.NoResultFound):
            yield f"run {uid} cannot be read"
            continue
        if run is None or (matches := matches_checksum(run, digest)) is None:
            found.unverified += 1
        elif not matches:
            yield f"run {uid} is not whole: its results differ from those that were stored"
