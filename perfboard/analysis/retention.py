"""Decides which of a project's runs no longer need their samples and artifacts."""

from collections import defaultdict
from datetime import datetime

from perfboard.analysis.alerts.updating import preview_alerts
from perfboard.analysis.project import Project


def old_runs(project: Project, before: datetime) -> tuple[list[int], list[int]]:
    """Returns the numbers of the runs that started before a time: those that can be pruned, and those still needed."""
    runs = project.store.all_runs(project.name)
    old = runs[runs["started"] < before]
    if old.empty:
        return [], []
    is_needed = old["commit"].isin(_commits_of_alerts(project) | _baseline_commits(project))
    return old["number"][~is_needed].tolist(), old["number"][is_needed].tolist()


def _commits_of_alerts(project: Project) -> set[str]:
    """Returns the commits that are needed to explain the alerts that are not closed.

    Those are both ends of each change's range, the commit that it blames, and the measured commit before that one.
    """
    unclosed = [alert for alert in preview_alerts(project) if not alert.state.is_closed]
    changes = {(alert.since, alert.commit, alert.until) for alert in unclosed}
    changes |= {(found.since, found.commit, found.until) for alert in unclosed for found in alert.findings}
    culprits = {project.positions.get(commit, 0) for _, commit, _ in changes} - {0}
    return {sha for change in changes for sha in change if sha} | {project.trend[at - 1].sha for at in culprits}


def _baseline_commits(project: Project) -> set[str]:
    """Returns the commits that a later comparison is likely to take as its base.

    On the tracked branch, those are the last commits at which each benchmark worked on each machine. On any other
    branch, it is the last measured commit.
    """
    runs = project.clean_runs.dropna(subset="branch")
    runs = runs.assign(date=[project.commits[sha].date for sha in runs["commit"]]).sort_values("date", kind="stable")
    found = set(runs[runs["branch"] != project.branch].groupby(["branch", "variant"])["commit"].last().tolist())
    seen = defaultdict[tuple[str, int], set[int]](set)
    newest_first = project.trend_runs[["number", "commit", "variant", "machine"]].to_numpy()[::-1]
    for number, sha, variant, machine in newest_first:
        worked, _ = project.store.outcomes(number)
        if not seen[variant, machine].issuperset(worked):
            seen[variant, machine].update(worked)
            found.add(sha)
    return found
