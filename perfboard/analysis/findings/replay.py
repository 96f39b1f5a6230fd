"""Goes through each variant's commits in order, for the findings that depend on what earlier runs contained."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from perfboard.analysis.findings.new_runs import News
from perfboard.analysis.project import Project
from perfboard.results.alerts import Finding
from perfboard.store import Track


class Follower(Protocol):
    """What is known of one variant after some commit."""

    findings: list[Finding]

    def take(self, sha: str, runs: Sequence[Any]) -> None:
        """Moves on by one commit. `runs` are its rows of `Project.trend_runs`."""

    def summary(self) -> dict[str, Any]:
        """Returns its state in JSON's types."""

    def restore(self, summary: dict[str, Any], findings: Sequence[Finding]) -> None:
        """Goes back to a summary. `findings` may have more than there were at that time."""


def replay(
    project: Project, old: Mapping[str, Track], news: News | None, prefix: str, make: Callable[[str], Follower]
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
