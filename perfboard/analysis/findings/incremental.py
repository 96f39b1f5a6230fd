"""What has happened to a trend line since it was last analysed."""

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

METHOD = 4  # raise it when a release finds other things in the same runs, so that stores are analysed again


@dataclass(frozen=True, eq=False)
class ChangedRuns:
    """`runs` are all those of the commits that came, went or were measured again, each with a `position`.

    A commit that went has the position of the one that now comes in its place. `first` is the least position.
    """

    runs: pd.DataFrame
    first: int


def analysis_settings(project: Project) -> dict[str, Any]:
    """All that an analysis depends on, besides the runs."""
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
    """None if nothing of the last analysis can be kept."""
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
    """What is known of one variant after some commit."""

    findings: list[Finding]

    def take(self, sha: str, runs: Sequence[Any]) -> None:
        """Moves on by one commit. `runs` are its rows of `Project.trend_runs`."""

    def summary(self) -> dict[str, Any]:
        """Returns its state in JSON's types."""

    def restore(self, summary: dict[str, Any], findings: Sequence[Finding]) -> None:
        """Goes back to a summary. `findings` may have more than there were at that time."""


def replay(
    project: Project, old: Mapping[str, Track], news: ChangedRuns | None, prefix: str, make: Callable[[str], Tracker]
) -> Iterator[tuple[str, Track]]:
    """Yields a track for each variant that has news. `make` gives a new follower of a variant.

    A track's summary is the state before the newest commit, since that one may be measured again.
    """
    for variant in dict.fromkeys([*project.trend_runs["variant"], *(news.runs["variant"] if news else ())]):
        changed = news.runs[news.runs["variant"] == variant] if news else None
        if changed is not None and changed.empty:
            continue
        key = f"{prefix}/{variant}"
        runs = project.trend_runs[project.trend_runs["variant"] == variant]
        follower, start = make(variant), 0
        if changed is not None and key in old and (summary := old[key].summary):
            resumed = project.positions.get(summary["newest"], -1)
            is_clear = (changed["position"] > resumed) | (changed["commit"] == summary["newest"])
            if resumed >= 0 and is_clear.all():
                follower.restore(summary, old[key].findings)
                start = resumed
        by_commit = defaultdict[str, list[Any]](list)
        for run in runs[runs["position"] >= start].itertuples():
            by_commit[str(run.commit)].append(run)
        summary = None
        for number, (sha, its_runs) in enumerate(by_commit.items(), 1):
            if number == len(by_commit):
                summary = follower.summary() | {"newest": sha}
            follower.take(sha, its_runs)
        yield key, Track(tuple(follower.findings), summary)
