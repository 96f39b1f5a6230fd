"""Draws the list of every run, newest first, with its results and the changes in its environment."""

from typing import Any

from dash import html

from perfboard.analysis.project import Project
from perfboard.analysis.views.runs import ListedRun, environment_changes, summarize_runs
from perfboard.report import text
from perfboard.results import Status
from perfboard.ui import parts, urls
from perfboard.ui.snapshot import ProjectSnapshot
from perfboard.ui.urls import Query

TAB = "Runs"
RUNS_PER_PAGE = 25
NAMED_PACKAGES = 2  # more are only counted


def layout(snapshot: ProjectSnapshot, query: Query) -> Any:
    project = snapshot.project
    commit, only_failed = query.get("commit"), query.get("show") == "failed"
    runs = project.runs[::-1]
    if runs.empty:
        return parts.notice("There is no run yet", parts.NO_RUNS)
    if commit:
        runs = runs[runs["commit"].fillna("").str.startswith(commit)]
    if only_failed:
        failed = snapshot.cached("failed runs", project.store.run_log().runs_with_failures)
        runs = runs[runs["number"].isin(failed) | (runs["problem"] != "")]
    address = urls.address_builder("/runs", query, ("show", "commit"))
    shown, pager = parts.paged_by("page", range(len(runs)), RUNS_PER_PAGE, query, address)
    machines = project.store.machines()
    rows = [_row(project, run, machines[run.machine]) for run in summarize_runs(project, runs.iloc[list(shown)])]
    views = [
        parts.link("All", urls.runs(), current=not only_failed and not commit),
        parts.link("With failures", urls.runs(show="failed", commit=commit), current=only_failed),
    ]
    failing, of_commit = "with failures" if only_failed else "", commit and f"of {commit[:8]}"
    count = text.join(text.plural(len(runs), "run"), failing, of_commit, by=" ")
    heading = parts.heading("Runs", f"{count}, newest first", parts.choices("Which runs", views))
    if not rows:
        return [heading, parts.notice("No run fits", "Choose All to see the rest.")]
    table = parts.table(["Started", "Commit", "Results", "Environment", "Machine"], rows)
    return [heading, html.Section([table, pager], className="card runs")]


def _row(project: Project, run: ListedRun, machine: str) -> list[Any]:
    changes = environment_changes(project, run)
    changed = ["the machine", *changes.facts] if changes.machines else list(changes.facts)
    packages = list(changes.packages)
    changed += packages if len(packages) <= NAMED_PACKAGES else [f"{len(packages)} packages"]
    same = "the first run" if run.number == project.runs["number"].iloc[0] else "unchanged"
    commit = [
        html.P(run.commit.subject if run.commit else "no commit"),
        parts.muted([html.Code(run.commit.short) if run.commit else "", facts(run)]),
    ]
    return [
        parts.link(parts.timestamp(run.started), urls.run(run.id)),
        commit,
        html.Span(badges(run), className="actions"),
        parts.badge(f"~ {', '.join(changed)}", "unsure") if changed else html.Span(same, className="muted"),
        html.Span(machine, className="muted machine", title=machine),
    ]


def facts(run: ListedRun) -> str:
    """Returns the text that follows a run's commit: its branch and variant, and whether it is edited or partial."""
    edits = "local edits" if run.dirty else ""
    return parts.more_facts(run.branch, run.variant, edits, "only some benchmarks" if run.is_partial else "")


def badges(run: ListedRun) -> list[Any]:
    """Returns a badge for each status that the run's benchmarks have, with their number."""
    looks = {
        Status.FAILED: ("✗ {:,} failed", "worse"),
        Status.OK: ("✓ {:,} passed", "better"),
        Status.SKIPPED: ("{:,} skipped", ""),
    }
    found = [parts.badge(label.format(run.tally[s]), kind) for s, (label, kind) in looks.items() if run.tally[s]]
    return found or [parts.badge("✗ not measured" if run.problem else "✗ nothing ran", "worse")]
