"""Generates a history with known regressions, and compares a store with what it should hold."""

import dataclasses
import random
from collections.abc import Collection, Mapping
from pathlib import Path

from perfboard.results.run import Run
from perfboard.results.runfile import write_run
from perfboard.store import ResultStore, StoreError
from perfboard.store.maintenance.integrity import problems_of
from tests import made

PROJECT = "p"


def run_files(folder: Path, commits: int, benchmarks: int) -> dict[Path, Run]:
    """Writes a run file for each commit. An exact metric gets worse after a third of them, and a time after half."""
    chance, files = random.Random(0), {}
    for number in range(commits):
        results = [
            made.result(
                made.exact(3 + (row == 0 and number >= commits // 3)),
                made.timed(chance.gauss(1, 0.002) * (2 if row == 1 and number >= commits // 2 else 1)),
                name=f"case_{row}",
                artifacts={"plan": f"the plan of case {row} at commit {number}"} if row % 10 == 0 else {},
            )
            for row in range(benchmarks)
        ]
        run = made.run(number, *results, ancestors=tuple(map(made.commit, reversed(range(number)))), scope=(".",))
        write_run(run, path := folder / f"{number:03}.json.gz")
        files[path] = dataclasses.replace(run, ancestors=())
    return files


def stored_runs(location: str) -> dict[str, Run]:
    with ResultStore(location) as store:
        return {run.id: run for run in store.each_run()}


def differences(location: str, files: Mapping[Path, Collection[Run]], acknowledged: Collection[Path]) -> list[str]:
    """Lists a store's faults. Each file must be there whole, or may be wholly absent if it was not acknowledged."""
    try:
        found = stored_runs(location)
    except StoreError as error:
        return [str(error)]
    faults = problems_of(location)  # as `perfboard db check` does
    for path, runs in files.items():
        there = [found.pop(run.id) for run in runs if run.id in found]
        if there and there != list(runs):
            faults.append(f"{path.name} is there in part")
        elif not there and path in acknowledged:
            faults.append(f"{path.name} was acknowledged, and is lost")
    return faults + [f"run {uid} was never sent" for uid in found]


def alerts_in(location: str) -> list[tuple[object, ...]]:
    """Returns the stored alerts, not updated, and without their numbers, which depend on the order of runs."""
    with ResultStore(location) as store:
        standing = [alert for alert in store.alerts(PROJECT).alerts() if not alert.withdrawn]
        series = store.series(PROJECT)
    return sorted(
        (
            alert.commit,
            alert.state,
            sorted(tuple(series.loc[f.series, ["benchmark", "metric"]]) for f in alert.findings),
        )
        for alert in standing
    )
