"""Decides which commits `perfboard run` has yet to measure.

A run's *scope* says which benchmarks it looked for. It is *partial* if some were left out, as by pytest's `-k`. A
*shard* is one CI job's part of the suite. `new` stands for the flag `--new`.
"""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from perfboard.results.scope import Scope, Shard
from perfboard.runner.git import history
from perfboard.runner.project.pytest_settings import added_options
from perfboard.runner.resume import state_file
from perfboard.runner.task import MeasurementTask, has_test_filter

FIRST_TIME = 20  # how many commits `--new` measures if the store has none


def pending_commits(
    task: MeasurementTask, targets: Sequence[str], shard: Shard | None, new: bool, every: int, again: bool = False
) -> list[str]:
    """Returns the commits to measure, oldest first within each of the `targets`, which are commits and ranges.

    Without targets, they come from the tracked branch. A commit that is named by itself is measured again, unless `new`
    is set. With `again`, no commit counts as measured.
    """
    root = task.config.root
    done = set() if again else _measured_commits(task, shard, new)
    chosen: list[str] = []
    for target in targets:
        if ".." in target:
            chosen += history.every_nth(history.commits_in_range(root, target), every, done)
        elif (sha := history.commit_named(root, target)) not in done or not new:
            chosen.append(sha)
    if not targets:
        line = history.tracked_commits(root, task.config.branch)
        begun = _measured_commits(task, shard, new, any_shard=True)
        start = next((place for place, sha in enumerate(line) if sha in begun), None)
        chosen = history.every_nth(line[start:], every, done)
        if start is None and len(chosen) > FIRST_TIME:
            task.log(f"None is measured yet, so the history starts {FIRST_TIME} commits back; a range goes further.")
            chosen = chosen[-FIRST_TIME:]
        if start is None and history.is_shallow(root):
            task.log("warning: this shallow clone has no measured commit; `git fetch --unshallow` gets the others")
    return list(dict.fromkeys(chosen))


def record_partial_run(task: MeasurementTask, shard: Shard | None, run: str) -> None:
    """Notes that this command made the run with the id `run`, so that the same command does not repeat it.

    A run that left some benchmarks out does not itself say which arguments made it.
    """
    with _partial_runs_file(task, shard).open("a") as file:
        file.write(f"{run}\n")


def _partial_runs_file(task: MeasurementTask, shard: Shard | None) -> Path:
    return state_file(task.config, "done", task.key, shard and shard.flag)


def _measured_commits(task: MeasurementTask, shard: Shard | None, new: bool, any_shard: bool = False) -> set[str]:
    """Returns the commits that already have the run that the task would make, from any machine.

    A sharded commit needs this shard or all of them. With `any_shard`, one is enough.
    """
    runs = task.store.runs(task.config.project)
    runs = runs[runs["commit"].notna() & ~runs["dirty"].astype(bool) & (runs["variant"] == task.variant)]
    noted = _partial_runs_file(task, shard).read_text().split() if _partial_runs_file(task, shard).exists() else []
    accepts_partial = new and (has_test_filter(task.pytest_arguments) or _is_never_whole(task, runs))
    done = set(runs[runs["run"].isin(noted)]["commit"])
    shards = defaultdict[tuple[str, int], set[Shard]](set)  # by commit and the number of shards
    for sha, scope, problem in runs[["commit", "scope", "problem"]].itertuples(index=False):
        if not scope.is_known or (problem and new):
            done.add(sha)
        elif not problem and (accepts_partial if scope.is_partial else _covers(task, scope)):
            part = scope.shard or Shard(1, 1)
            shards[sha, part.count].add(part)
    return done | {sha for (sha, count), parts in shards.items() if any_shard or len(parts) == count or shard in parts}


def _is_never_whole(task: MeasurementTask, runs: pd.DataFrame) -> bool:
    """Returns whether the project's runs are always partial, because a filter is always in force.

    A filter in a conftest.py shows only through a long series of partial runs.
    """
    settings = *added_options(task.config.root), *os.environ.get("PYTEST_ADDOPTS", "").split()
    all_partial = all(scope.is_partial for scope in runs["scope"])
    return all_partial and (has_test_filter(settings) or runs["commit"].nunique() >= FIRST_TIME)


def _covers(task: MeasurementTask, scope: Scope) -> bool:
    """Returns whether a run of this scope has looked everywhere that the task would."""
    if scope.exact_only and not task.exact_only:
        return False
    if not task.paths and (scope.configured_suites or not task.config.suites):
        return True
    wanted = [Path(os.path.relpath(path, task.config.root)).as_posix() for path in task.paths] or task.config.suites
    return all(map(scope.includes_path, wanted))
