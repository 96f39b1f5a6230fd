"""Times a nightly on a large store: adding one run, and bringing the alerts up to date.

    python benchmarks/nightly.py [--series 5000] [--commits 200] [--nights 5]

The history is made up: times with 2% of their own noise and 3% that a run shares, and a step in one series in twenty.
Each timed night slows ten more series by 30%. Figures are CPU seconds.
"""

import argparse
import hashlib
import tempfile
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TypeVar

import numpy as np

from perfboard.analysis.alerts.updating import AlertUpdate, update_alerts
from perfboard.analysis.project import Project
from perfboard.results import Better, Commit, Machine, Metric, Result, Status
from perfboard.results.alerts import Certainty
from perfboard.results.run import Run
from perfboard.results.scope import Scope
from perfboard.store import ResultStore

T = TypeVar("T")
MACHINE = Machine("a made-up CPU", 2, "x86_64", "Linux")
SLOWED_A_NIGHT = 10


def history(series: int, commits: int, nights: int) -> np.ndarray:
    random = np.random.default_rng(0)
    logs = random.normal(0, 0.02, (series, commits + nights)) + random.normal(0, 0.03, commits + nights)
    for row in range(0, series, 20):
        logs[row, random.integers(10, commits - 10) :] += random.choice([-1, 1]) * random.uniform(0.1, 0.4)
    for night in range(nights):
        logs[random.choice(series, SLOWED_A_NIGHT), commits + night :] += np.log(1.3)
    return np.exp(logs + random.uniform(-12, 0, (series, 1)))


def run_at(number: int, values: np.ndarray) -> Run:
    sha, parent = (hashlib.sha1(str(n).encode()).hexdigest() for n in (number, number - 1))
    date = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=number)
    results = tuple(
        Result(f"suite.py::case[{row}]", Status.OK, metrics=(Metric("time", value, "s", Better.LOWER, False),))
        for row, value in enumerate(values.tolist())
    )
    return Run(
        sha,
        "made-up",
        date,
        MACHINE,
        results,
        Commit(sha, (parent,), date),
        branch="main",
        scope=Scope((".",)),
    )


def timed(function: Callable[..., T], *arguments: object) -> tuple[T, float]:
    started = time.process_time()
    return function(*arguments), time.process_time() - started


def update(store: ResultStore, full: bool = False) -> AlertUpdate:
    return update_alerts(Project(store, "made-up"), full)


def regressed(found: AlertUpdate) -> set[tuple[str, str]]:
    findings = (finding for alert in found.alerts if not alert.withdrawn for finding in alert.findings)
    return {(finding.track, finding.commit) for finding in findings if finding.certainty is Certainty.CONFIRMED}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    for name, default in ("--series", 5000), ("--commits", 200), ("--nights", 5):
        parser.add_argument(name, type=int, default=default)
    options = parser.parse_args()
    values = history(options.series, options.commits, options.nights)
    with tempfile.TemporaryDirectory() as folder, ResultStore(str(Path(folder, "nightly.db"))) as store:
        for number in range(options.commits):
            store.add(run_at(number, values[:, number]))
        latest, seconds = timed(update, store)
        print(f"first analysis of {options.series} series x {options.commits} commits: {seconds:.1f} s", flush=True)
        for number in range(options.commits, options.commits + options.nights):
            _, adding = timed(store.add, run_at(number, values[:, number]))
            latest, seconds = timed(update, store)
            print(f"night: stored in {adding:.1f} s, alerts in {seconds:.1f} s, {latest.analysed} series analysed")
        print(f"with nothing new: {timed(update, store)[1]:.2f} s", flush=True)
        nightly, full = regressed(latest), regressed(update(store, full=True))
        print(f"confirmed: {len(nightly)} by nightlies, {len(full)} by a full analysis, {len(nightly & full)} alike")


if __name__ == "__main__":
    main()
