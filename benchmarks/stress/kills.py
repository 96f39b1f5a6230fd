"""Kills imports, servers that take uploads and migrations with SIGKILL, and looks at what is left."""

import contextlib
import mmap
import random
import shutil
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import sqlalchemy as sa

from benchmarks.stress import history
from benchmarks.stress.children import Child, start
from benchmarks.stress.findings import Findings
from perfboard.plugins.importers import batch
from perfboard.store import ResultStore, writer
from perfboard.store.database import REVISION
from tests import made

FORMATS = Path(made.__file__).parent / "formats"
AT_ANY_TIME = 0.25  # of the kills; the others follow a random one of the statements that write, by a random delay
LONGEST_DELAY = 0.004
TRIES = 30  # for a kill to meet a write, and for the control to fail


class Watch:
    """Tracks a child's database writes in shared memory: how many statements so far, and whether a commit is due."""

    def __init__(self, is_broken: bool = False) -> None:
        self._shared, self._is_broken = memoryview(mmap.mmap(-1, 8)).cast("I"), is_broken

    writes = property(lambda self: self._shared[0])
    is_writing = property(lambda self: bool(self._shared[1]))

    def install(self) -> None:
        batch._FILES_AT_ONCE, writer._ROWS_AT_ONCE = 2, 100  # so that a small import has the steps of a large one
        sa.event.listen(sa.Engine, "before_cursor_execute", self._before, retval=True)
        sa.event.listen(sa.Pool, "checkin", self._after)

    def _before(self, connection, cursor, statement: str, parameters, *more):
        verb = statement.split()[0]
        if verb in ("INSERT", "UPDATE", "DELETE", "CREATE", "ALTER", "DROP"):
            self._shared[0], self._shared[1], connection.info["wrote"] = self.writes + 1, 1, True
        return "SELECT 1" if self._is_broken and verb == "BEGIN" else statement, parameters

    def _after(self, connection, record) -> None:
        if record.info.pop("wrote", False):
            self._shared[1] = 0


class Import:
    """Describes a victim that imports run files and a table into an empty folder."""

    def __init__(self, folder: Path) -> None:
        self.files = {path: [run] for path, run in history.run_files(folder, 6, 60).items()}
        rows = (f"{made.sha(f't{n}')},2020-01-0{n},row_{b},{n + b}" for n in range(1, 6) for b in range(60))
        (table := folder / "table.csv").write_text("\n".join(["commit,date,benchmark,time (s)", *rows]))
        start(folder, "import", table, "--db", "table.db", "--project", history.PROJECT).wait()
        self.files[table] = list(history.stored_runs(str(folder / "table.db")).values())
        self._command = "import", *self.files, "--db", "db", "--project", history.PROJECT
        start(folder, *self._command).wait()
        self._alerts = history.alerts_in(str(folder / "db"))

    @contextlib.contextmanager
    def begin(self, folder: Path, watch: Watch, chance: random.Random) -> Iterator[tuple[Child, Child]]:
        """Starts the work, and yields the child to kill and the child that prints what has been stored."""
        with start(folder, *self._command, first=watch.install) as child:
            yield child, child

    def faults(self, folder: Path, said: str) -> list[str]:
        acknowledged = [path for path in self.files if f"{path}: stored" in said]
        if faults := history.differences(str(folder / "db"), self.files, acknowledged):
            return faults
        if not (again := start(folder, *self._command).wait()).is_clean:
            return [f"the next import fails: {again.errors}"]
        faults = history.differences(str(folder / "db"), self.files, self.files)
        if history.alerts_in(str(folder / "db")) != self._alerts:
            faults.append("the alerts differ in the end")
        return faults


class Upload(Import):
    """Describes a victim that is a server taking uploads. What it did not acknowledge must wait in the outbox."""

    @contextlib.contextmanager
    def begin(self, folder: Path, watch: Watch, chance: random.Random) -> Iterator[tuple[Child, Child]]:
        ResultStore(str(folder / "db")).close()
        with start(folder, "serve", "--db", "db", "--port", 0, first=watch.install) as server:
            self._sent = [path for path in self.files if path.suffix == ".gz"][:4]
            with start(folder, "push", *self._sent, "--server", server.address(), "--retries", 0) as client:
                yield server, client

    def faults(self, folder: Path, said: str) -> list[str]:
        kept = len(list((folder / ".perfboard" / "outbox").glob("*.json.gz")))
        faults = super().faults(folder, said)
        if kept + said.count(": stored") != len(self._sent):
            faults.append("a run is neither acknowledged nor in the outbox")
        return faults


class Migration:
    """Describes a victim that migrates a store from each earlier schema."""

    def __init__(self, folder: Path) -> None:
        self._samples = {}
        for dump in sorted(FORMATS.glob("store-*.sql")):
            if dump.stem != f"store-{REVISION}":
                with contextlib.closing(sqlite3.connect(old := folder / f"{dump.stem}.db")) as database:
                    database.executescript(dump.read_text(encoding="utf-8") + "\nPRAGMA journal_mode = WAL;")
                runs = history.stored_runs(str(shutil.copy(old, new := folder / f"{dump.stem}-new.db")))
                self._samples[old] = runs, [_dump(old), _dump(new)]

    @contextlib.contextmanager
    def begin(self, folder: Path, watch: Watch, chance: random.Random) -> Iterator[tuple[Child, Child]]:
        shutil.copy(sample := chance.choice(list(self._samples)), folder / "db")
        self._runs, self._states = self._samples[sample]
        with start(folder, "export", "--db", "db", first=watch.install) as child:
            yield child, child

    def faults(self, folder: Path, said: str) -> list[str]:
        if _dump(folder / "db") not in self._states:
            return ["the store is neither as it was nor wholly migrated"]
        return history.differences(str(folder / "db"), {folder: self._runs.values()}, [folder])


def kills(folder: Path, findings: Findings, count: int, seed: int) -> None:
    chance = random.Random(seed)
    for place, kind in enumerate((Import, Upload, Migration)):
        (home := folder / kind.__name__.lower()).mkdir()
        victim, tally = kind(home), Counter[bool]()
        attempt = _attempts(home, victim, chance)
        while tally.total() < max((count + 2 - place) // 3, 0 if tally[True] else TRIES):
            if outcome := attempt(False):
                tally[outcome[0]] += 1
                for fault in outcome[1]:
                    findings.require(False, f"{home.name}, kill {tally.total()}: {fault}")
        findings.say(f"{home.name}: {tally.total()} kills, {tally[True]} between a write and the end of its commit")
        findings.require(tally[True], f"{home.name}: no kill met a write")
        outcomes = filter(None, (attempt(True) for _ in range(TRIES)))
        caught = next((faults[0] for _, faults in outcomes if faults), None)
        if findings.require(caught, f"{home.name}: the checks pass even without transactions"):
            findings.say(f"  the control, without transactions, fails as it should: {caught}")


def _attempts(home: Path, victim, chance: random.Random) -> Callable[[bool], tuple[bool, list[str]] | None]:
    """Returns a function that kills the victim once, and gives whether that hit a write and what is wrong after it.

    The function gives None if the victim had already finished.
    """
    folder, lengths = home / "attempt", dict[int, tuple[int, float]]()

    @contextlib.contextmanager
    def begun(watch: Watch, variety: int) -> Iterator[tuple[Child, Child]]:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        with victim.begin(folder, watch, random.Random(variety)) as children:
            yield children

    def attempt(is_broken: bool) -> tuple[bool, list[str]] | None:
        variety = chance.randrange(12) if isinstance(victim, Migration) else 0
        if variety not in lengths:
            with begun(watch := Watch(), variety) as (_, speaker):
                began = time.monotonic()
                if not (ended := speaker.wait()).is_clean:
                    raise RuntimeError(f"it fails even if it is left alone: {ended.errors}")
                lengths[variety] = watch.writes, time.monotonic() - began
        writes, seconds = lengths[variety]
        with begun(watch := Watch(is_broken), variety) as (child, speaker):
            if chance.random() < AT_ANY_TIME:
                time.sleep(chance.uniform(0, seconds))
            else:
                moment = chance.randint(1, writes)
                speaker.until(lambda: watch.writes >= moment, pause=0.0001)
                time.sleep(LONGEST_DELAY * chance.random() ** 3)
            if not speaker.is_running or child.kill().status >= 0:
                return None
            said = speaker.wait().output
        return watch.is_writing, _integrity(folder / "db") or victim.faults(folder, said)

    return attempt


def _integrity(path: Path) -> list[str]:
    with contextlib.closing(sqlite3.connect(path)) as database:
        found = [*database.execute("PRAGMA integrity_check"), *database.execute("PRAGMA foreign_key_check")]
    return [f"the integrity check fails: {row}" for row in found if row != ("ok",)]


def _dump(path: Path) -> list[str]:
    with contextlib.closing(sqlite3.connect(path)) as database:
        return list(database.iterdump())
