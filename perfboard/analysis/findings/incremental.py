"""Lets an analysis carry on from the last one, by working out which runs are new since its checkpoint.

A *checkpoint* holds the settings of the last analysis and the number of runs that it saw of each commit. `replay` is
for the findings that depend on what all earlier runs contained, and so need a state that is carried from commit to
commit.

The *trend line* is the tracked branch's measured commits, and a *position* is an index into it. A *track* is what an
analysis stores about one subject: its *findings*, or detected changes, and a summary to resume from. A *variant* is the
user's label for a configuration, and each is replayed separately.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import pandas as pd

from perfboard.analysis.project import Project
from perfboard.results.alerts import Finding
from perfboard.results.json import digest
from perfboard.store import Track

# The version of the analysis. Raise it when a release finds other things in the same runs, or stores other summaries.
# Stores are then analysed again, and their alerts keep their numbers and triage.
METHOD = 6


@dataclass(frozen=True, eq=False)
class ChangedRuns:
    """Holds all the runs of the commits that joined the trend line, left it or were measured again.

    Each run has a `position`; a commit that left has that of the commit now in its place. `first` is the least of them.
    """

    runs: pd.DataFrame
    first: int


def analysis_settings(project: Project) -> dict[str, Any]:
    """Returns everything that an analysis depends on, besides the runs."""
    settings = {"method": METHOD, "branch": project.configured_branch, "policy": project.policy.source}
    versions = {name: detector.version for name, detector in project.detectors.items()}
    if shared := project.benchmarks.shared_names:  # a name that becomes shared splits its series
        settings["shared_names"] = digest(sorted(shared))
    if project.masked_names:
        settings["masked_names"] = digest(sorted(project.masked_names.values()))
    return settings | ({"detectors": versions} if versions else {})


def runs_per_commit(project: Project) -> dict[str, int]:
    counts = Counter(project.trend_runs["commit"].tolist())
    return {commit.sha: counts[commit.sha] for commit in project.trend}


def runs_since_checkpoint(project: Project) -> ChangedRuns | None:
    """Returns what has changed since the last analysis, or None if nothing of that analysis can be kept."""
    then, now = project.checkpoint.commits, runs_per_commit(project)
    reordered = [sha for sha in then if sha in now] != [sha for sha in now if sha in then]
    if reordered or project.checkpoint.settings != analysis_settings(project):
        return None
    places = {sha: project.positions[sha] for sha, count in now.items() if then.get(sha) != count}
    following = 0
    for sha in then:
        if sha in now:
            following = project.positions[sha] + 1
        else:
            places[sha] = following
    runs = project.clean_runs[project.clean_runs["commit"].isin(places)]
    return ChangedRuns(runs.assign(position=runs["commit"].map(places)), min(places.values(), default=len(now)))


class Tracker(Protocol):
    """Holds what is known of one variant after some commit, and the findings up to there."""

    findings: list[Finding]

    def add_commit(self, sha: str, runs: Sequence[Any]) -> None:
        """Moves on by one commit. `runs` are its rows of `Project.trend_runs`."""

    def summary(self) -> dict[str, Any]:
        """Returns its state in JSON's types."""

    def restore(self, summary: dict[str, Any], findings: Sequence[Finding]) -> None:
        """Goes back to a summary. `findings` may have more than there were at that time."""


def replay(
    project: Project, old: Mapping[str, Track], delta: ChangedRuns | None, prefix: str, make: Callable[[str], Tracker]
) -> Iterator[tuple[str, Track]]:
    """Feeds each changed variant's commits to a tracker, in order, and yields its track under the key `prefix/variant`.

    `make` returns a new tracker for a variant. It resumes from the old track's summary if no earlier commit has
    changed. That summary is the state before the newest commit, since that commit may be measured again.
    """
    for variant in dict.fromkeys([*project.trend_runs["variant"], *(delta.runs["variant"] if delta else ())]):
        changed = delta.runs[delta.runs["variant"] == variant] if delta else None
        if changed is not None and changed.empty:
            continue
        key = f"{prefix}/{variant}"
        runs = project.trend_runs[project.trend_runs["variant"] == variant]
        tracker, start = make(variant), 0
        summary = old[key].summary if key in old else None
        if changed is not None and summary:
            resumed = project.positions.get(summary["newest"], -1)
            is_clear = (changed["position"] > resumed) | (changed["commit"] == summary["newest"])
            if resumed >= 0 and is_clear.all():
                tracker.restore(summary, old[key].findings)
                start = resumed
        by_commit = defaultdict[str, list[Any]](list)
        for run in runs[runs["position"] >= start].itertuples():
            by_commit[str(run.commit)].append(run)
        summary = None
        for number, (sha, its_runs) in enumerate(by_commit.items(), 1):
            if number == len(by_commit):
                summary = tracker.summary() | {"newest": sha}
            tracker.add_commit(sha, its_runs)
        yield key, Track(tuple(tracker.findings), summary)
