"""Two commits, branches, machines or variants side by side, and the pickers that choose them."""

from typing import Any

import flask
from dash import Dash, html

from perfboard.analysis.compare.commits import INCOMPARABLE
from perfboard.analysis.compare.sides import variants_of
from perfboard.analysis.compare.variants import MARK
from perfboard.analysis.project import Project
from perfboard.errors import PerfboardError
from perfboard.report import text
from perfboard.report.compare import words
from perfboard.report.compare.markdown import comparison_markdown
from perfboard.report.compare.spreadsheet import comparison_csv
from perfboard.ui import controls, parts, urls
from perfboard.ui.pages import compare_grid, compare_summary
from perfboard.ui.pages.compare_sides import Choice, Compared, choices, compared
from perfboard.ui.snapshot import Snapshot, Snapshots
from perfboard.ui.urls import HASH, Query

TAB = "Compare"


def layout(snapshot: Snapshot, query: Query) -> Any:
    if not (chosen := choices(snapshot.project, query)):
        return parts.notice("Comparing takes two measured commits", parts.NO_RUNS)
    pickers = _pickers(snapshot, chosen)
    try:
        found = compared(snapshot, query)
    except PerfboardError as error:
        return [parts.heading("Compare"), pickers, parts.notice("These cannot be compared", f"{error}.")]
    comparison = found.comparison
    return [
        parts.heading("Compare machines" if found.machines else "Compare", words.sides(comparison, found.machines)),
        pickers,
        *_warnings(found),
        compare_summary.counts(comparison, found.lines, of_machines=bool(found.machines)),
        compare_summary.outcomes(comparison),
        *compare_grid.layout(snapshot, query),
    ]


def _pickers(snapshot: Snapshot, chosen: tuple[Choice, Choice]) -> Any:
    base, head = chosen
    view = {"base_machine": head.machine, "head_machine": base.machine}
    swapped = urls.compare(head.name, base.name, **view, base_variant=head.variant, head_variant=base.variant)
    swap = parts.link("⇄ Swap", swapped, "button")
    return html.Section(
        [_side(snapshot, "base", base), swap, _side(snapshot, "head", head)], className="card compare-sides"
    )


def _side(snapshot: Snapshot, side: str, choice: Choice) -> Any:
    """The pickers of its commit and, where there is a choice, of its machine and its variant."""
    project = snapshot.project
    options = snapshot.cached("sides", lambda: _options(project))
    short = choice.name[:HASH]
    value = short if short in options and choice.name in project.commits else choice.name
    inputs = [controls.picker(side, side.title(), options, value)]
    used = set(project.runs["machine"].tolist())
    machines = {str(number): name for number, name in project.store.machines().items() if number in used}
    variants = {label or MARK: label or "No variant" for label in variants_of(project)}
    for what, unset, known, asked in (
        ("machine", "Any machine", machines, choice.machine),
        ("variant", "Every variant", variants, choice.variant),
    ):
        if len(known) > 1 or asked:
            named = {controls.UNSET: unset} | known
            inputs.append(controls.picker(f"{side}_{what}", f"{side.title()} {what}", named, asked or controls.UNSET))
    return html.Div(inputs)


def _options(project: Project) -> dict[str, str]:
    """Branches, the trend line from its newest commit, the other commits, and the runs that stand alone."""
    branches = dict.fromkeys(filter(None, [project.branch, *project.clean_runs["branch"].dropna().tolist()[::-1]]))
    others = [project.commits[sha] for sha in project.clean_runs["commit"].tolist()[::-1]]
    alone = project.runs[project.runs["problem"] == ""].drop(project.clean_runs.index).fillna({"commit": ""})[::-1]
    runs = {
        run: f"run {run[:8]}  {sha[:8]} with local edits" if sha else f"run {run[:8]}"
        for run, sha in zip(alone["run"], alone["commit"], strict=True)
    }
    off_the_line = [commit for commit in others if commit.sha not in project.positions]
    commits = controls.commit_options([*reversed(project.trend), *off_the_line])
    return {name: f"{name}  (branch)" for name in branches} | commits | runs


def _warnings(found: Compared) -> list[Any]:
    if found.machines:
        return [parts.banner(words.MACHINES, "info")]
    if apart := sum(row.note == INCOMPARABLE for row in found.comparison.rows):
        advice = "Choose a machine on each side to compare the machines."
        return [parts.banner(f"{text.plural(apart, 'metric')} cannot be compared: {INCOMPARABLE}. {advice}")]
    return []


def register(app: Dash, snapshots: Snapshots) -> None:
    server: flask.Flask = app.server

    @server.route("/compare.<any(csv, md):kind>")
    def export(kind: str) -> flask.Response:
        """All the pages of what the grid lists, under the same parameters."""
        query = urls.parameters(flask.request.query_string.decode(errors="replace"))
        try:
            found = compared(snapshots.current(), query)
        except PerfboardError as error:
            return flask.Response(f"{error}\n", 400, mimetype="text/plain")
        lines = compare_grid.listed(found, query)
        if kind == "md":
            return flask.Response(comparison_markdown(found.comparison, lines, found.machines), mimetype="text/plain")
        rows = {row.series.id: row for line in lines for row in line.rows}.values()
        sides = found.comparison.base, found.comparison.head
        name = "-".join(side.commit.short if side.commit else "run" for side in sides)
        headers = {"Content-Disposition": f'attachment; filename="compare-{name}.csv"'}
        return flask.Response(comparison_csv(found.comparison, rows), mimetype="text/csv", headers=headers)
