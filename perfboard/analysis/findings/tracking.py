"""Finds all that has happened to a project's series, suites and benchmarks."""

import itertools
from collections.abc import Mapping

from perfboard.analysis.findings.exact import follow_exact
from perfboard.analysis.findings.metrics import follow_metrics
from perfboard.analysis.findings.new_runs import News
from perfboard.analysis.findings.noisy import follow_noisy
from perfboard.analysis.findings.presence import follow_presence
from perfboard.analysis.project import Project
from perfboard.store import Track


def follow(project: Project, old: Mapping[str, Track], news: News | None) -> dict[str, Track]:
    """The tracks that the news calls for, worked out anew. Without news, all of them, from whole histories."""
    followers = follow_exact, follow_noisy, follow_presence, follow_metrics
    return dict(itertools.chain.from_iterable(follower(project, old, news) for follower in followers))
