"""What has happened to a trend line since it was last analysed."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any

import pandas as pd

from perfboard.analysis.project import Project
from perfboard.results.json import digest

METHOD = 4  # raise it when a release finds other things in the same runs, so that stores are analysed again


@dataclass(frozen=True, eq=False)
class News:
    """`runs` are all those of the commits that came, went or were measured again, each with a `position`.

    A commit that went has the position of the one that now comes in its place. `first` is the least position.
    """

    runs: pd.DataFrame
    first: int


def settings_of(project: Project) -> dict[str, Any]:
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


def news_of(project: Project) -> News | None:
    """None if nothing of the last analysis can be kept."""
    then, now = project.checkpoint.commits, runs_per_commit(project)
    reordered = [sha for sha in then if sha in now] != [sha for sha in now if sha in then]
    if reordered or project.checkpoint.settings != settings_of(project):
        return None
    places = {sha: project.positions[sha] for sha, count in now.items() if then.get(sha) != count}
    following = 0
    for sha in then:
        if sha in now:
            following = project.positions[sha] + 1
        else:
            places[sha] = following
    runs = project.clean_runs[project.clean_runs["commit"].isin(places)]
    return News(runs.assign(position=runs["commit"].map(places)), min(places.values(), default=len(now)))
