"""Connects to a database, brings its schema up to date, and runs transactions."""

import contextlib
import json
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import sqlalchemy as sa

from perfboard.store import postgres, schema, sqlite
from perfboard.store.location import StoreError as StoreError
from perfboard.store.location import display_name, parse_location

REVISION = "0008"  # the newest migration; checking it here spares most commands from importing Alembic
VERSION_TABLE = "perfboard_schema"
MIGRATIONS = Path(__file__).parent / "migrations"
BUSY_SECONDS = 60
_VERSIONS = sa.Table(  # as Alembic makes it
    VERSION_TABLE,
    sa.MetaData(),
    sa.Column("version_num", sa.String(32), nullable=False),
    sa.PrimaryKeyConstraint("version_num", name=f"{VERSION_TABLE}_pkc"),
)
_ALEMBIC = threading.Lock()  # it keeps its state in its modules


class StoreUnavailableError(StoreError):
    """The store is rightly named, but it is down, full, read-only, damaged or too new."""


class Database:
    """Without `migrate`, opening it neither reads nor changes it."""

    def __init__(self, location: str, create: bool, migrate: bool = True) -> None:
        url = parse_location(location)
        self.name, self.file = display_name(location), sqlite.file_of(url)
        self.engine = self._engine(url)
        self.is_sqlite = self.engine.dialect.name == "sqlite"
        if self.file:
            _prepare_file(self.file, create)
        try:
            if migrate:
                self._migrate()
        except BaseException:
            self.engine.dispose()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.engine.dispose()

    @contextlib.contextmanager
    def transaction(self, write: bool = False) -> Iterator[sa.Connection]:
        """A reader sees the store as it was at one moment. Writers take turns."""
        with self._connection(write) as connection, connection.begin():
            yield connection

    @contextlib.contextmanager
    def outside_transaction(self) -> Iterator[sa.Connection]:
        """For the statements that no transaction may hold."""
        with self._connection(write=True) as connection:
            yield connection.execution_options(isolation_level="AUTOCOMMIT")

    def revision(self, connection: sa.Connection) -> str | None:
        """None for an empty database. One that this release cannot use is an error."""
        tables = table_names(connection)
        if not tables:
            return None
        if VERSION_TABLE not in tables:
            raise StoreError(f"{self.name} is another program's database; give perfboard one of its own")
        return self.known_revision(connection)

    def known_revision(self, connection: sa.Connection) -> str:
        """Of a database that is known to be a store."""
        found: str | None = connection.scalar(sa.select(_VERSIONS))
        if found is None:
            raise StoreUnavailableError(f"the store {self.name} is damaged: it does not say which schema it has")
        if found != REVISION and found not in {file.name[:4] for file in (MIGRATIONS / "versions").glob("0*.py")}:
            raise StoreUnavailableError(
                f"the store {self.name} is from a newer perfboard (schema {found}); upgrade perfboard"
            )
        return found

    @contextlib.contextmanager
    def _connection(self, write: bool) -> Iterator[sa.Connection]:
        verb = "opened"
        try:
            with self.engine.connect() as connection:
                verb = "written" if write else "read"
                yield connection.execution_options(write=write)
        except (sa.exc.DBAPIError, self.engine.dialect.loaded_dbapi.Error) as error:
            cause = getattr(error, "orig", error)
            advice = sqlite.advice(cause, self.file) if self.is_sqlite else postgres.advice(cause)
            first = " ".join(str(cause).partition("\n")[0].removeprefix("connection failed: ").split())
            raise StoreUnavailableError(
                f"the store {self.name} cannot be {verb}: {first}" + (f"; {advice}" if advice else "")
            ) from None
        except (json.JSONDecodeError, UnicodeDecodeError):
            if write:  # its caller may be reading a file meanwhile
                raise
            raise StoreUnavailableError(f"the store {self.name} is damaged; run `perfboard db check`") from None

    def _engine(self, url: sa.URL) -> sa.Engine:
        kind = {"sqlite": sqlite, "postgresql": postgres}.get(url.get_backend_name())
        try:
            engine: sa.Engine = kind.engine_for(url, BUSY_SECONDS) if kind else sa.create_engine(url)
        except (sa.exc.ArgumentError, ValueError):  # not repeated: it may hold a password
            raise StoreError(f"the store's URL is not one that {url.get_backend_name()} takes") from None
        except ImportError as error:
            needed = f"the Python package {error.name}"
            if url.get_driver_name() == "psycopg":
                needed = "psycopg: install perfboard's extra `postgres`, or run pip install 'psycopg[binary]'"
            raise StoreError(f"the store {self.name} needs {needed}") from None
        return engine

    def _migrate(self) -> None:
        with self.transaction() as connection:
            found = self.revision(connection)
        if found == REVISION:
            return
        if found or not self.is_sqlite:
            import alembic.command  # noqa: F401  # slow, so not under the lock

        # One transaction, under the write lock: a crash leaves the old schema, and a rival finds the work done.
        with self.transaction(write=True) as connection:
            found = self.revision(connection)
            if found is None and self.is_sqlite:
                _create_tables(connection)
            elif found != REVISION:
                upgrade(connection)


def _create_tables(connection: sa.Connection) -> None:
    """What the migrations would make on SQLite, as a test holds, without the time that Alembic takes."""
    schema.metadata.create_all(connection, checkfirst=False)
    _VERSIONS.create(connection)
    connection.execute(_VERSIONS.insert().values(version_num=REVISION))


def upgrade(connection: sa.Connection, revision: str = "head") -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    with _ALEMBIC:
        command.upgrade(config, revision)


def table_names(connection: sa.Connection) -> list[str]:
    """On PostgreSQL, those in the first schema of the search path."""
    return sa.inspect(connection).get_table_names(connection.dialect.default_schema_name)


def _prepare_file(file: Path, create: bool) -> None:
    if os.path.exists(file):
        return
    if not create:
        raise StoreError(f"there is no store at {file}; record a run with `perfboard run`, or give --db")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise StoreUnavailableError(f"the store {file} cannot be created: {error.strerror}") from None
