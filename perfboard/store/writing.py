"""Adds runs within one transaction, each of them once."""

import hashlib
from array import array
from collections.abc import Iterable

import sqlalchemy as sa

from perfboard.results import Result
from perfboard.results.json import digest
from perfboard.results.run import Run
from perfboard.results.sheet import Layouts, Sheet
from perfboard.store import bulk, schema
from perfboard.store.database import StoreError
from perfboard.store.inserting import Entry, Inserter
from perfboard.store.loading import load_run
from perfboard.store.seals import sealed

_ROWS_AT_ONCE = 100_000  # results and points
# A run adds to the last page of each of its series. Those pages should stay in memory from one run to the next.
_CACHE_KIB = 64 << 10


class IdTakenError(StoreError):
    def __init__(self, run: Run) -> None:
        super().__init__(f"a different run with the id {run.id} is already stored")


class Writer:
    """Holds runs back until there are enough for a few large statements."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection, self._inserter, self._layouts = connection, Inserter(connection), Layouts()
        self._held: dict[str, Entry] = {}
        self._size = 0
        if connection.dialect.name == "sqlite":
            connection.exec_driver_sql(f"PRAGMA cache_size = -{_CACHE_KIB}")

    def add(self, run: Run, sheet: Sheet | None = None) -> bool:
        """False if it is there already. `sheet` stands for its results."""
        sheet = sheet or self._layouts.to_columns(run.results)
        own = sealed(_digest(run, sheet), len(sheet.layout.results), sheet.values)
        stored = bulk.look_up(self._connection, schema.runs.c.uid, schema.runs.c.digest, [run.id])
        if known := self._held[run.id].digest if run.id in self._held else stored.get(run.id):
            if known != own and _essence(run, sheet) != _essence(other := self.run(run.id), other.results):
                raise IdTakenError(run)
            return False
        if self._held and next(iter(self._held.values())).run.project != run.project:
            self.flush()
        self._held[run.id] = Entry(run, sheet, own)
        self._size += len(sheet.layout.results) + len(sheet.values)
        if self._size >= _ROWS_AT_ONCE or len(self._held) == bulk.KEYS_PER_QUERY:
            self.flush()
        return True

    def run(self, uid: str) -> Run:
        """One that is stored or has just been added, without its artifacts."""
        if uid in self._held:
            self.flush()
        found = load_run(self._connection, uid, artifacts=False)
        assert found is not None
        return found

    def flush(self) -> None:
        if self._held:
            self._inserter.insert(list(self._held.values()))
        self._held, self._size = {}, 0


def _origin(run: Run) -> list[str | None]:
    return [run.project, run.commit.sha if run.commit else None, run.machine.key, run.variant]


def _digest(run: Run, sheet: Sheet) -> str:
    """Only a shortcut: runs whose digests differ, as those from another release may, are compared in full."""
    return digest([_origin(run), sheet.layout.digest, hashlib.sha256(array("d", sheet.values)).hexdigest()])


def _essence(run: Run, results: Iterable[Result]) -> object:
    """Without the order of its metrics, which a run loses on its way through a store."""
    return _origin(run), [(r.identity, r.status, {m.name: m.value for m in r.metrics}) for r in results]
