"""Finds the stored profiles of one benchmark at two commits.

Profiles are taken in pairs, and stored as two runs that start at the same moment and measure nothing. Profiles from
different pairs are never compared, since the machine's speed would differ between them.
"""

from perfboard.analysis.project import Project
from perfboard.analysis.series import Series
from perfboard.analysis.why.artifacts import Difference, Diffs, compare_artifacts
from perfboard.results import Commit

_Artifacts = dict[str, str]


def stored_profiles(
    project: Project, series: Series, base: Commit | None, head: Commit | None
) -> tuple[_Artifacts, _Artifacts]:
    """Returns the artifacts that hold the latest profiles of a series' benchmark at the base and at the head."""
    found = _Artifacts(), _Artifacts()
    runs = project.profile_runs
    if base is None or head is None or base.sha == head.sha or runs.empty:
        return found
    runs = runs[runs["variant"] == series.variant]
    pairs = runs[runs["commit"] == base.sha].merge(runs[runs["commit"] == head.sha], on=["started", "machine"])
    for ids in pairs[["run_x", "run_y"]].itertuples(index=False):
        for artifacts, run in zip(found, map(project.store.run, ids), strict=True):
            for result in run.results:
                name = project.policy.current_name(result.benchmark)
                if name == series.benchmark and result.target in ("", series.target):
                    artifacts |= result.artifacts
    return found


def compare_stored(
    project: Project, series: Series, commits: tuple[Commit, Commit], results: tuple[int, int], diffs: Diffs = True
) -> Difference:
    """Compares two stored results of a series' benchmark, together with the profiles of their two commits."""
    before, after = stored_profiles(project, series, *commits)
    base, head = map(project.store.artifacts, results)
    return compare_artifacts(base | before, head | after, diffs)
