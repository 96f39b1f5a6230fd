"""Draws the page of one run: its failures with their logs, its skips, and how its environment changed."""

from typing import Any

from dash import html

from perfboard.analysis.project import Project
from perfboard.analysis.views.runs import ListedRun, environment_changes, find_run, run_before
from perfboard.errors import PerfboardError
from perfboard.report import text
from perfboard.results import Status
from perfboard.results.model import LOG
from perfboard.store.queries import UnsuccessfulResult
from perfboard.ui import parts, urls
from perfboard.ui.page import READ_ONLY, Site
from perfboard.ui.pages.runs import badges, facts
from perfboard.ui.snapshot import ProjectSnapshot
from perfboard.ui.urls import Query

UNDER = "/runs"  # the path of the tab that this page belongs to
FAILURES_PER_PAGE = 10
SKIPS_PER_PAGE = 25


def layout(snapshot: ProjectSnapshot, query: Query, site: Site = READ_ONLY) -> Any:
    project = snapshot.project
    try:
        run = find_run(project, query.get("id", ""))
    except PerfboardError as error:
        return parts.notice(str(error), "Choose one from the list.", parts.link("See the runs", urls.runs(), "button"))
    outcomes = project.store.run_log().unsuccessful_results(run.number)
    before = run_before(project, run)
    address = urls.address_builder("/run", query, ("id", "failed_page", "skipped_page"))
    failures, skips = ([o for o in outcomes if o.status is status] for status in (Status.FAILED, Status.SKIPPED))
    failed, more_failed = parts.paged_by("failed_page", failures, FAILURES_PER_PAGE, query, address)
    skipped, more_skipped = parts.paged_by("skipped_page", skips, SKIPS_PER_PAGE, query, address)
    logs = [_failure(project, outcome, is_open=outcome is failed[0]) for outcome in failed]
    reasons = parts.table(["Benchmark", "Reason"], [[outcome.benchmark, outcome.reason] for outcome in skipped])
    return [
        _heading(run, before, site),
        html.Div(badges(run), className="tally"),
        parts.card("Why it was not measured", html.Pre(run.problem, className="log")) if run.problem else None,
        parts.card("Failures", *logs, more_failed) if failed else None,
        _environment(project, run, before),
        parts.card("Skipped", reasons, more_skipped) if skipped else None,
    ]


def _heading(run: ListedRun, before: str | None, site: Site) -> Any:
    commit, forge = run.commit, run.commit and site.forge_url(run.commit.sha)
    actions = [parts.external_link("View the commit ↗", forge, "button")] if forge else []
    if before and run.tally:
        actions.append(parts.link("Compare with the run before", urls.compare(before, run.id), "button"))
    about = [html.Code(commit.short), f" {commit.subject}", facts(run)] if commit else f"no commit{facts(run)}"
    crumbs = [parts.link("Runs", urls.runs()), " / ", html.Code(run.id)]
    return parts.heading(f"Run of {parts.timestamp(run.started)}", about, *actions, above=crumbs)


def _failure(project: Project, outcome: UnsuccessfulResult, is_open: bool) -> Any:
    log = project.store.artifacts(outcome.result).get(LOG)
    body = [
        html.H3(f"✗ {outcome.benchmark}"),
        html.Pre(outcome.reason or "No reason was recorded.", className="reason"),
    ]
    if log:
        body.append(parts.folded("Log", html.Pre(log, className="log", tabIndex=0), is_open=is_open))
    return html.Div(body, className="failure")


def _environment(project: Project, run: ListedRun, before: str | None) -> Any:
    """Returns the card of a run's machine and packages, with their differences from the run `before`."""
    machine, packages = project.store.environment(run.id)
    changes = environment_changes(project, run)
    rows = [["machine", *(f"{one} ({one.system}, {one.arch})" for one in pair)] for pair in changes.machines]
    rows += [[name, *pair] for name, pair in changes.facts.items()]
    rows += [[name, old or "absent", new or "absent"] for name, (old, new) in changes.packages.items()]
    body: list[Any] = [html.P(f"{machine} ({machine.system}, {machine.arch})")]
    if known := project.store.facts(run.id):
        body.append(parts.muted(" · ".join(f"{name}: {fact}" for name, fact in known.items())))
    if before and rows:
        body.append(parts.muted(["Changed since ", parts.link("the run before", urls.run(before)), ":"]))
        body.append(parts.table(["What", "Before", "This run"], rows))
    elif before:
        both_have_packages = packages and project.store.environment(before)[1]
        same = "The machine and the packages are those of " if both_have_packages else "The machine is that of "
        body.append(parts.muted([same, parts.link("the run before", urls.run(before)), "."]))
    if packages:
        listing = html.Pre("\n".join(f"{name} {version}" for name, version in packages.items()), className="packages")
        body.append(parts.folded(text.plural(len(packages), "package"), listing))
    return parts.card("Environment", *body)
