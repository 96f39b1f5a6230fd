"""Checks a store for damage, for `perfboard db check`. It changes nothing."""

import hashlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

import sqlalchemy as sa

from perfboard.store import blobs, schema
from perfboard.store.database import REVISION, Database
from perfboard.store.errors import StoreDamagedError, StoreError, StoreUnavailableError
from perfboard.store.maintenance.tables import existing_tables, read_batches, sequences, stored_revision
from perfboard.store.reader import load_run
from perfboard.store.schema import UtcTime
from perfboard.store.writer import matches_checksum

MAX_PROBLEMS = 20  # the most problems of one kind that are reported
_UNREADABLE = ValueError, TypeError, StoreError


@dataclass
class IntegrityReport:
    """Holds what a check looked at and the problems that it found. `schema` is the store's revision."""

    schema: str
    runs: int = 0
    unverified: int = 0  # runs whose values could not be compared with a checksum
    artifacts: int = 0
    problems: list[str] = field(default_factory=list)


def problems_of(location: str) -> list[str]:
    """Opens the store at a path or URL without migrating it, and returns its problems."""
    with Database(str(location), create=False, migrate=False) as database:
        return check_integrity(database).problems


def check_integrity(database: Database) -> IntegrityReport:
    """Checks a snapshot of the store, so others may write meanwhile.

    It checks the file, then the tables, then their contents. It stops after a stage with problems, since later stages
    would repeat them.
    """
    report = None
    try:
        with database.transaction() as connection:
            report = IntegrityReport(stored_revision(database, connection))
            for stage in _STAGES:
                for check in stage:
                    problems = list(itertools.islice(check(connection, report), MAX_PROBLEMS + 1))
                    report.problems += problems[:MAX_PROBLEMS]
                    if len(problems) > MAX_PROBLEMS:
                        report.problems.append("and more of that kind")
                if report.problems:
                    break
    except StoreUnavailableError as error:
        if report is None:
            raise
        # The advice for a damaged store would be to run this very check.
        report.problems.append(error.problem if isinstance(error, StoreDamagedError) else str(error))
    return report


def _check_file(connection: sa.Connection, report: IntegrityReport) -> Iterator[str]:
    if connection.dialect.name == "sqlite":
        for (answer,) in connection.exec_driver_sql("PRAGMA integrity_check").all():
            yield from (f"the file: {line}" for line in answer.splitlines() if line != "ok" and line[:3] != "***")


def _check_tables(connection: sa.Connection, report: IntegrityReport) -> Iterator[str]:
    """Finds missing tables, columns and indexes. Only the current schema can be checked."""
    if report.schema != REVISION:
        return
    tables = existing_tables(connection)
    for table in schema.metadata.sorted_tables:
        if table not in tables:
            yield f"the table {table.name} is missing"
            continue
        indexes = {index["name"] for index in sa.inspect(connection).get_indexes(table.name)}
        lacking = set(table.c.keys()) - {column.name for column in tables[table]}
        for name in sorted(lacking | ({str(index.name) for index in table.indexes} - indexes)):
            yield f"the table {table.name} lacks {name}"


def _check_references(connection: sa.Connection, report: IntegrityReport) -> Iterator[str]:
    """Finds broken foreign keys by a query, since a database never checks rows added while constraints were off."""
    for table, columns in existing_tables(connection).items():
        for key in sorted(table.foreign_key_constraints, key=lambda key: str(key.name)):
            if set(key.column_keys) <= {column.name for column in columns}:
                is_there = sa.exists().where(*(part.column == part.parent for part in key.elements))
                query = sa.select(sa.func.count()).select_from(table).where(~is_there)
                if count := connection.scalar(query.where(*(column.is_not(None) for column in key.columns))):
                    yield f"rows of {table.name} that refer to missing {key.referred_table.name}: {count}"


def _check_sequences(connection: sa.Connection, report: IntegrityReport) -> Iterator[str]:
    """Finds PostgreSQL sequences that would give out an id that is taken."""
    for table, sequence, highest in sequences(connection):
        if connection.exec_driver_sql(f"SELECT last_value + is_called::int FROM {sequence}").scalar_one() <= highest:
            yield f"new {table.name} would get numbers that are taken; run SELECT setval('{sequence}', {highest})"


def _check_decoded_columns(connection: sa.Connection, report: IntegrityReport) -> Iterator[str]:
    """Finds JSON and time columns with a value that cannot be decoded."""
    for table, columns in existing_tables(connection).items():
        for column in columns:
            if isinstance(column.type, sa.JSON | UtcTime):
                try:
                    sum(map(len, read_batches(connection, [column])))
                except _UNREADABLE:
                    yield f"a value of {table.name}.{column.name} cannot be read"


def _check_artifacts(connection: sa.Connection, report: IntegrityReport) -> Iterator[str]:
    for key, data in itertools.chain.from_iterable(read_batches(connection, list(schema.artifacts.c["key", "data"]))):
        report.artifacts += 1
        try:
            if hashlib.sha256(blobs.unpack_text(data).encode()).hexdigest() != key:
                yield f"artifact {key[:12]} does not have its hash"
        except _UNREADABLE:
            yield f"artifact {key[:12]} cannot be read"


def _check_samples(connection: sa.Connection, report: IntegrityReport) -> Iterator[str]:
    points, samples = schema.points, schema.samples
    has_point = sa.exists().where(points.c.series_id == samples.c.series_id, points.c.result_id == samples.c.result_id)
    if count := connection.scalar(sa.select(sa.func.count()).select_from(samples).where(~has_point)):
        yield f"samples without a point: {count}"


def _check_runs(connection: sa.Connection, report: IntegrityReport) -> Iterator[str]:
    """Reads each run, which verifies its samples' zlib checksums, and compares its values with its own checksum.

    Runs can be read only under the current schema. Under an older one they count as unverified.
    """
    for uid, digest in itertools.chain.from_iterable(read_batches(connection, list(schema.runs.c["uid", "digest"]))):
        report.runs += 1
        try:
            run = load_run(connection, uid, artifacts=False) if report.schema == REVISION else None
        except (*_UNREADABLE, sa.exc.NoResultFound):
            yield f"run {uid} cannot be read"
            continue
        matches = matches_checksum(run, digest) if run else None
        if matches is None:
            report.unverified += 1
        elif not matches:
            yield f"run {uid} is not whole: its results differ from those that were stored"


_STAGES = (
    [_check_file],
    [_check_tables],
    [_check_references, _check_sequences, _check_decoded_columns, _check_artifacts, _check_samples, _check_runs],
)
