"""Generates a large store for benchmarks/dashboard.py: suites of exact and noisy series, with planted steps."""

import contextlib
import hashlib
import itertools
import sqlite3
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

from perfboard.analysis.alerts.updating import update_alerts
from perfboard.analysis.project import Project
from perfboard.results import Better, Commit, Machine, Metric, Result, Status
from perfboard.results.run import Run
from perfboard.results.scope import Scope
from perfboard.store import ResultStore, blobs

PROJECT = "large"
SUITES = "attention", "contractions", "elementwise", "layout", "models", "normalization", "packing", "reductions"
TARGETS = ("perfboard", "x86-64-v4"), ("perfboard", "sm_90"), ("inductor", "x86-64-v4"), ("inductor", "sm_90")
METRICS = {  # the unit, the direction, and whether it is exact
    "time": ("s", Better.LOWER, False),
    "bandwidth": ("B/s", Better.HIGHER, False),
    "dispatches": ("count", Better.LOWER, True),
    "vector_factor": ("elements", Better.HIGHER, True),
    "bytes_moved": ("B", Better.LOWER, True),
}
MACHINE = Machine("Generated CPU", 16, "x86_64", "Linux", "Generated GPU")
START = datetime(2025, 1, 1, tzinfo=UTC)
SAMPLES = np.linspace(0.98, 1.02, 9)  # as multiples of the median
SAMPLED_COMMITS = 20  # the newest; older points have only their quartiles
COMMITS_A_STEP = 25


def sha(number: int) -> str:
    return hashlib.sha1(f"commit {number}".encode()).hexdigest()


def generate(path: Path, series: int, commits: int) -> None:
    values = values_of(series // len(METRICS), commits)
    with ResultStore(str(path)) as store:
        store.add(run_of(0, {metric: matrix[:, 0] for metric, matrix in values.items()}))
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA journal_mode = OFF")
        database.execute("PRAGMA synchronous = OFF")
        database.execute("PRAGMA cache_size = -500000")
        indexes = database.execute("SELECT name, sql FROM sqlite_master WHERE type = 'index' AND sql != ''").fetchall()
        for name, _ in indexes:
            database.execute(f"DROP INDEX {name}")
        _add_runs(database, commits)
        _add_points(database, values)
        _add_artifacts(database, values["dispatches"])
        for _, statement in indexes:
            database.execute(statement)
        database.commit()
        database.execute("PRAGMA journal_mode = WAL")
    with ResultStore(str(path)) as store:
        update_alerts(Project(store, PROJECT))


def next_run(store: ResultStore) -> Run:
    """Returns a run of one more commit, which repeats the newest values with fresh noise."""
    runs = store.runs(PROJECT)
    newest, random = store.run(runs["run"].iloc[-1], artifacts=False), np.random.default_rng(len(runs))
    values = {}
    for name, (*_, exact) in METRICS.items():
        last = np.array([m.value for result in newest.results for m in result.metrics if m.name == name])
        values[name] = last if exact else last * random.normal(1, 0.005, len(last))
    return run_of(len(runs), values)


def values_of(benchmarks: int, commits: int) -> dict[str, np.ndarray]:
    """Generates a matrix for each metric, with a row for each benchmark and a column for each commit."""
    random, shape = np.random.default_rng(6), (benchmarks, commits)
    time = np.ones(shape) * 10 ** random.uniform(-5.5, -1.5, (benchmarks, 1))
    moved = np.round(time * random.uniform(2e10, 2e11, (benchmarks, 1)))
    dispatches, factor = np.ones(shape) * random.integers(1, 6, (benchmarks, 1)), np.full(shape, 8.0)
    for number, first in enumerate(range(commits - 8, 1, -COMMITS_A_STEP)):
        rows = random.integers(benchmarks) + np.arange(random.integers(1, 12))
        # The newest steps stand; of the others, most are undone some commits later.
        last = commits if number < 12 or random.random() < 0.2 else first + random.integers(15, 150)
        hit = rows % benchmarks, slice(first, last)
        time[hit] *= 0.8 if number % 5 == 4 else random.uniform(1.1, 1.7)
        dispatches[hit] += number % 5 in (0, 1)
        factor[hit] /= 2 if number % 5 == 2 else 1
    own = random.normal(0, 1, shape) * random.uniform(0.004, 0.03, (benchmarks, 1))
    spikes = (random.random(shape) < 0.003) * random.uniform(0.1, 0.4, shape)
    time *= np.exp(own + spikes + random.normal(0, 0.006, commits))
    return dict(zip(METRICS, (time, moved / time, dispatches, factor, moved), strict=True))


def commit_of(number: int) -> Commit:
    subject = f"Tune the {SUITES[number * 5 % len(SUITES)]} schedules, part {number}"
    parents = (sha(number - 1),) if number else ()
    return Commit(sha(number), parents, START + timedelta(hours=4 * number), "bot", subject)


def run_of(number: int, values: dict[str, np.ndarray]) -> Run:
    results = []
    for row in range(len(values["time"])):
        case, (compiler, target) = row // len(TARGETS), TARGETS[row % len(TARGETS)]
        suite = SUITES[case * len(TARGETS) * len(SUITES) // len(values["time"])]
        metrics = tuple(
            Metric(name, float(values[name][row]), unit, better, True)
            if exact
            else Metric.sampled(name, values[name][row] * SAMPLES, unit, better)
            for name, (unit, better, exact) in METRICS.items()
        )
        name = f"suites/test_{suite}.py::test_case_{case}[{compiler}-{target}]"
        params = {"compiler": compiler, "target": target}
        results.append(Result(name, Status.OK, "", params, 1, "same", compiler, target, 16, metrics))
    commit = commit_of(number)
    return Run(
        f"run-{number}",
        PROJECT,
        commit.date,
        MACHINE,
        tuple(results),
        commit,
        branch="main",
        scope=Scope(("suites",)),
    )


def _add_runs(database: sqlite3.Connection, commits: int) -> None:
    """Inserts a run for every later commit by plain SQL, as a copy of the first, which the store added itself."""
    for number in range(1, commits):
        commit = commit_of(number)
        date = f"{commit.date:%Y-%m-%d %H:%M:%S.%f}"
        database.execute(
            "INSERT INTO commits (project_id, sha, parents, date, author, subject) VALUES (1, ?, ?, ?, ?, ?)",
            (commit.sha, commit.parents[0], date, commit.author, commit.subject),
        )
        _copy(database, "runs", "id = 1", uid=f"run-{number}", commit_id=number + 1, started=date)
    (count,) = database.execute("SELECT count(*) FROM results").fetchone()
    for number in range(1, commits):
        _copy(database, "results", f"id <= {count}", run_id=number + 1)


def _copy(database: sqlite3.Connection, table: str, chosen: str, **changed: object) -> None:
    columns = [row[1] for row in database.execute(f"PRAGMA table_info({table})") if row[1] != "id"]
    sources = ", ".join(f":{name}" if name in changed else name for name in columns)
    query = f"SELECT {sources} FROM {table} WHERE {chosen} ORDER BY id"
    database.execute(f"INSERT INTO {table} ({', '.join(columns)}) {query}", changed)


def _add_points(database: sqlite3.Connection, values: dict[str, np.ndarray]) -> None:
    benchmarks, commits = values["time"].shape
    first = "SELECT series_id, result_id, metric, exact FROM points JOIN series ON id = series_id ORDER BY series_id"
    stored = database.execute(first).fetchall()
    database.execute("DELETE FROM points")
    for series, result, metric, exact in stored:
        row, results = values[metric][result - 1], range(result, result + benchmarks * commits, benchmarks)
        low, high, count = (1, 1, 0) if exact else (*np.quantile(SAMPLES, [0.25, 0.75]), len(SAMPLES))
        database.executemany(
            f"INSERT INTO points VALUES ({series}, ?1, ?2, ?2 * {low}, ?2 * {high}, {count})",
            zip(results, row.tolist(), strict=True),
        )
        for column in () if exact else range(max(1, commits - SAMPLED_COMMITS), commits):
            taken = blobs.pack_samples(row[column] * SAMPLES)
            database.execute("INSERT INTO samples VALUES (?, ?, ?)", (series, results[column], taken))


def _add_artifacts(database: sqlite3.Connection, dispatches: np.ndarray) -> None:
    """Adds a listing to each benchmark whose dispatches ever change, so that its alerts have something to explain."""
    for count in range(1, int(dispatches.max()) + 1):
        text = "\n".join(f"kernel {k}: step {step}" for k, step in itertools.product(range(count), range(100)))
        row = count, hashlib.sha256(text.encode()).hexdigest(), blobs.pack_text(text)
        database.execute("INSERT INTO artifacts VALUES (?, ?, ?)", row)
    rows = np.flatnonzero(np.ptp(dispatches, axis=1)).tolist()
    links = (
        (column * len(dispatches) + row + 1, int(dispatches[row, column]))
        for column, row in itertools.product(range(dispatches.shape[1]), rows)
    )
    database.executemany("INSERT INTO result_artifacts VALUES (?, 0, 'plan', ?)", links)
