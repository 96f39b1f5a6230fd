"""Summarizes runs for the lists of them, and finds the last nightly's runs and the run that came before another."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import pandas as pd

from perfboard.analysis.project import Project
from perfboard.analysis.why.suspects import Suspects, find_suspects
from perfboard.errors import PerfboardError
from perfboard.results import Commit, Status


@dataclass(frozen=True)
class ListedRun:
    """Describes a run without its results. `tally` counts its benchmarks by status."""

    id: str
    number: int
    started: datetime
    commit: Commit | None
    branch: str
    dirty: bool
    variant: str
    machine: int
    tally: Counter[Status]
    problem: str  # why its commit could not be measured
    is_partial: bool  # it left benchmarks out, as one does that confirms or bisects


def summarize_runs(project: Project, rows: pd.DataFrame) -> list[ListedRun]:
    """Returns a summary for each of `rows`, which are rows of `project.runs`."""
    records: list[Any] = list(rows.itertuples())
    tallies = project.store.run_log().status_counts([row.number for row in records])
    return [
        ListedRun(
            id=row.run,
            number=row.number,
            started=row.started,
            commit=project.commits.get(row.commit),
            branch="" if pd.isna(row.branch) else row.branch,
            dirty=bool(row.dirty),
            variant=row.variant,
            machine=row.machine,
            tally=tallies[row.number],
            problem=row.problem,
            is_partial=row.scope.is_partial and not row.problem,
        )
        for row in records
    ]


def find_run(project: Project, name: str) -> ListedRun:
    """Returns the run that has this id, or the only one whose id starts with it."""
    ids = project.runs["run"]
    rows = project.runs[ids == name]
    if rows.empty and name and len(ids):
        rows = project.runs[ids.str.startswith(name)]
    if len(rows) != 1:
        raise PerfboardError(f"{'Several runs start with' if len(rows) else 'There is no run'} {name[:80]!r}.")
    return summarize_runs(project, rows)[0]


def last_nightly(project: Project) -> list[ListedRun]:
    """Returns the runs of the tracked branch's newest commit: the latest of each machine, variant and scope.

    A *variant* is the user's label for a configuration, and a *scope* is where a run looked for benchmarks.

    Runs that measured a few benchmarks again, to confirm or to bisect, count only if there is no other.
    """
    runs, newest = project.runs, project.trend[-1]
    broken = runs[(runs["problem"] != "") & (runs["branch"] == project.branch) & runs["commit"].notna()]
    past = {commit.sha for commit in project.between(project.first_parents[0].sha, newest.sha)} | {*project.positions}
    later = [sha for sha in broken["commit"] if sha not in past and project.commits[sha].date >= newest.date]
    if later:  # a newer commit failed to build, and so is not in `project.trend`
        return summarize_runs(project, broken[broken["commit"] == later[-1]][-1:])
    rows = project.trend_runs[project.trend_runs["position"] == len(project.trend) - 1]
    whole = rows[rows["paired"].isna() & ~rows["scope"].map(lambda scope: scope.is_partial).astype(bool)]
    rows = whole if len(whole) else rows
    kinds = rows[["machine", "variant", "scope"]]
    built = set(zip(rows["machine"], rows["variant"], strict=True))
    unbuilt = summarize_runs(
        project, broken[broken["commit"] == newest.sha].drop_duplicates(["machine", "variant"], keep="last")
    )
    latest = summarize_runs(project, rows[~kinds.duplicated(keep="last")])
    return latest + [run for run in unbuilt if (run.machine, run.variant) not in built]


def run_before(project: Project, run: ListedRun) -> str | None:
    """Returns the id of the latest earlier run that built, of the same variant, scope and machine if possible."""
    runs = project.runs
    place = int((runs["number"] == run.number).argmax())
    own, earlier = runs.iloc[place], runs.iloc[:place]
    earlier = earlier[earlier["problem"] == ""]
    for column in ("variant", "machine") if own["scope"].is_partial else ("variant", "scope", "machine"):
        wanted = own[column]
        is_alike = [value == wanted for value in earlier[column].tolist()]
        earlier = earlier[is_alike] if any(is_alike) else earlier
    return str(earlier["run"].iloc[-1]) if len(earlier) else None


def environment_changes(project: Project, run: ListedRun) -> Suspects:
    """Returns how the run's machine and packages differ from those of the run before."""
    before = run_before(project, run)
    return find_suspects(project.store, [(before, run.id)] if before else [])
