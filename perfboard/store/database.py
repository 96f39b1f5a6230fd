"""Reads a store's path or URL, connects to it, brings its schema up to date, and runs transactions."""

import contextlib
import json
import os
import re
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Self
from urllib.parse import unquote

import sqlalchemy as sa

from perfboard.store import postgres, schema, sqlite
from perfboard.store.errors import StoreDamagedError, StoreError, StoreUnavailableError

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
_ALEMBIC_LOCK = threading.Lock()  # Alembic keeps a migration's state in module globals


class Database:
    """Holds the connections to one store, and turns the driver's errors into `StoreError`s.

    Without `create`, an SQLite file must exist. Without `migrate`, opening neither reads nor changes the database.
    `label` is what error messages call it, by default "the store" and its name.
    """

    def __init__(self, location: str, create: bool, migrate: bool = True, label: str = "") -> None:
        url = parse_location(location)
        self.name, self.file = display_name(location), sqlite.file_of(url)
        self._label = label or f"the store {self.name}"
        self.engine = self._engine(url)
        self.is_sqlite = self.engine.dialect.name == "sqlite"
        if self.file:
            _prepare_file(self.file, create)
        try:
            if migrate:
                self._migrate()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self.engine.dispose()

    @contextlib.contextmanager
    def transaction(self, write: bool = False) -> Iterator[sa.Connection]:
        """Runs a block in one transaction. A reader sees a snapshot of the store, and writers take turns."""
        with self._connection(write) as connection, connection.begin():
            yield connection

    @contextlib.contextmanager
    def outside_transaction(self) -> Iterator[sa.Connection]:
        """Gives a connection in autocommit mode, for statements such as VACUUM that no transaction may hold."""
        with self._connection(write=True) as connection:
            yield connection.execution_options(isolation_level="AUTOCOMMIT")

    def revision(self, connection: sa.Connection) -> str | None:
        """Returns the schema's revision, or None for an empty database. Raises if this release cannot use it."""
        tables = table_names(connection)
        if not tables:
            return None
        if VERSION_TABLE not in tables:
            raise StoreError(f"{self.name} is another program's database; give perfboard one of its own")
        return self.known_revision(connection)

    def known_revision(self, connection: sa.Connection) -> str:
        """Returns the revision of a database that is known to be a store. Raises if it is missing or too new."""
        found: str | None = connection.scalar(sa.select(_VERSIONS))
        if found is None:
            raise StoreUnavailableError(f"{self._label} is damaged: it does not say which schema it has")
        if found != REVISION and found not in {file.name[:4] for file in (MIGRATIONS / "versions").glob("0*.py")}:
            raise StoreUnavailableError(f"{self._label} is from a newer perfboard (schema {found}); upgrade perfboard")
        return found

    @contextlib.contextmanager
    def _connection(self, write: bool) -> Iterator[sa.Connection]:
        verb = "opened"
        try:
            with self.engine.connect() as connection:
                verb = "written" if write else "read"
                yield connection.execution_options(write=write)
        except (sa.exc.DBAPIError, self.engine.dialect.loaded_dbapi.Error) as error:
            raise self._explain(getattr(error, "orig", error), verb) from None
        except (json.JSONDecodeError, UnicodeDecodeError):
            if write:  # the error may come from a file that the writer is importing
                raise
            raise StoreUnavailableError(f"{self._label} is damaged; run `perfboard db check`") from None

    def _explain(self, cause: Exception, verb: str) -> StoreUnavailableError:
        """Turns an error of the database's driver into a one-line message, with advice where there is any."""
        first_line = str(cause).partition("\n")[0].removeprefix("connection failed: ")
        problem = f"{self._label} cannot be {verb}: {' '.join(first_line.split())}"
        advice = sqlite.advice(cause, self.file) if self.is_sqlite else postgres.advice(cause)
        is_damage = sqlite.is_damage if self.is_sqlite else postgres.is_damage
        if is_damage(cause):
            return StoreDamagedError(problem, advice)
        return StoreUnavailableError(f"{problem}; {advice}" if advice else problem)

    def _engine(self, url: sa.URL) -> sa.Engine:
        backend = {"sqlite": sqlite, "postgresql": postgres}.get(url.get_backend_name())
        try:
            engine: sa.Engine = backend.engine_for(url, BUSY_SECONDS) if backend else sa.create_engine(url)
        except (sa.exc.ArgumentError, ValueError):  # whose message may hold a password
            raise StoreError(f"the store's URL is not one that {url.get_backend_name()} takes") from None
        except ImportError as error:
            needed = f"the Python package {error.name}"
            if url.get_driver_name() == "psycopg":
                needed = "psycopg: install perfboard's extra `postgres`, or run pip install 'psycopg[binary]'"
            raise StoreError(f"the store {self.name} needs {needed}") from None
        return engine

    def _migrate(self) -> None:
        """Creates the tables or upgrades them, unless the schema is current."""
        with self.transaction() as connection:
            found = self.revision(connection)
        if found == REVISION:
            return
        if found or not self.is_sqlite:
            import alembic.command  # noqa: F401  # the import is slow, so it is done before taking the lock

        # This is one transaction under the write lock, so a crash leaves the old schema, and a process that waited
        # for the lock finds the work done.
        with self.transaction(write=True) as connection:
            found = self.revision(connection)
            if found is None and self.is_sqlite:
                _create_tables(connection)
            elif found != REVISION:
                upgrade(connection)


def _create_tables(connection: sa.Connection) -> None:
    """Makes a new SQLite store without Alembic, which is slow. A test checks that the migrations make the same."""
    schema.metadata.create_all(connection, checkfirst=False)
    _VERSIONS.create(connection)
    connection.execute(_VERSIONS.insert().values(version_num=REVISION))


def upgrade(connection: sa.Connection, revision: str = "head") -> None:
    """Runs Alembic's migrations up to `revision`, inside the connection's transaction."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    with _ALEMBIC_LOCK:
        command.upgrade(config, revision)


def table_names(connection: sa.Connection) -> list[str]:
    """Returns the names of the tables. On PostgreSQL these are the ones in the first schema of the search path."""
    return sa.inspect(connection).get_table_names(connection.dialect.default_schema_name)


def _prepare_file(file: Path, create: bool) -> None:
    """Makes the folder of a new SQLite file, or raises if the file is missing and is not to be created."""
    if os.path.exists(file):
        return
    if not create:
        raise StoreError(f"there is no store at {file}; record a run with `perfboard run`, or give --db")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise StoreUnavailableError(f"the store {file} cannot be created: {error.strerror}") from None


_SECRET = re.compile("pass(?!file)|pwd|secret|token", re.IGNORECASE)  # in the name of a URL's parameter
_NOT_A_PATH = re.compile(r"(^|/)postgres(ql)?(\+\w+)?:|(^|[/ ])(password|dbname) ?=")
_LOOSE_AT = re.compile(r"://[^:]*:[^@]*@.*@|password=.*@", re.DOTALL)  # would show a password's end as the host
_FORM = "postgresql://USER:PASSWORD@HOST/DATABASE"


def parse_location(location: str) -> sa.URL:
    """Turns a store's path or URL into an SQLAlchemy URL. No error repeats it, since it may hold a password."""
    if "://" not in location:
        if _NOT_A_PATH.search(location):
            raise StoreError(f"the store is neither a path nor a database URL; write {_FORM}")
        return sa.URL.create("sqlite", database=location)
    if _LOOSE_AT.search(location):
        raise StoreError("the store's URL has an @ in or after its password; write that as %40")
    try:
        url = sa.make_url(location)
        if url.drivername in ("postgres", "postgresql"):
            url = url.set(drivername="postgresql+psycopg")
        url.get_dialect()
    except (sa.exc.ArgumentError, ValueError):
        raise StoreError(f"the store is neither a path nor a database URL, such as {_FORM}") from None
    return url


def display_name(location: str) -> str:
    """Returns a store's path or URL as the user wrote it, with stars in place of each secret."""
    if "://" not in location:
        return location
    url = sa.make_url(location)
    query = "&".join(
        f"{key}={'***' if _SECRET.search(key) else value}"
        for key, values in url.normalized_query.items()
        for value in values
    )
    return unquote(url.set(query={}).render_as_string(hide_password=True)) + (f"?{query}" if query else "")
