"""What happened to each suite at each of the newest commits.

A cell holds the changes that detection found, each within one series, so neither noise nor a benchmark that comes or
goes can colour it.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from perfboard.analysis.alerts.ranking import size
from perfboard.analysis.findings.changes import verdict_on
from perfboard.analysis.project import Project
from perfboard.analysis.series import Verdict
from perfboard.analysis.views.trends import suite_of
from perfboard.results.alerts import Alert, Certainty, Finding, State

COMMITS = 40
FEW_TESTS = 12  # a project with no more test functions than this has a row for each, too


@dataclass
class Cell:
    worse: list[Finding] = field(default_factory=list)
    better: list[Finding] = field(default_factory=list)
    alert: int | None = None  # the worst one

    @property
    def largest(self) -> Finding | None:
        """A change for the worse outranks any for the better."""
        return max(self.worse or self.better, key=size, default=None)


@dataclass(frozen=True)
class Row:
    suite: str
    test: str  # empty for the whole suite
    cells: dict[int, Cell]  # by position on the trend line; a commit that did not run it has none


def window(project: Project) -> range:
    return range(len(project.trend))[-COMMITS:]


def coverage(project: Project) -> dict[tuple[str, str], set[int]]:
    """For each suite and each test function, the positions at which it ran."""
    runs = project.trend_runs[project.trend_runs["position"] >= window(project).start]
    positions = dict(zip(runs["number"].tolist(), runs["position"].tolist(), strict=True))
    names = project.store.benchmarks(project.name)
    found = defaultdict[tuple[str, str], set[int]](set)
    for benchmark, numbers in project.store.run_log().attempts(positions).items():
        for key in _keys(project.policy.current_name(names[benchmark][0])):
            found[key].update(map(positions.__getitem__, numbers))
    return dict(found)


def heat_rows(
    project: Project, ran: Mapping[tuple[str, str], set[int]], alerts: Sequence[Alert], findings: Iterable[Finding]
) -> list[Row]:
    """The suites with the most regressions first. `alerts` are ranked; `findings` supply the improvements."""
    has_tests = 1 < sum(bool(test) for _, test in ran) <= FEW_TESTS
    cells = {key: {position: Cell() for position in ran[key]} for key in ran if has_tests or not key[1]}
    shown = window(project)

    def cells_of(finding: Finding, commit: str) -> list[Cell]:
        position, series = project.positions.get(commit, -1), project.series.get(finding.series or 0)
        if position not in shown or (series is None and finding.before is not None):  # a machine's shift is no suite's
            return []
        keys = _keys(series.benchmark if series else finding.label)
        return [cells[key].setdefault(position, Cell()) for key in keys if key in cells]

    for alert in alerts:
        if not alert.withdrawn and alert.state is not State.FALSE_ALARM:
            for finding in alert.findings:
                for cell in cells_of(finding, alert.commit):
                    cell.worse.append(finding)
                    cell.alert = cell.alert or alert.id
    for finding in findings:
        series = project.series.get(finding.series or 0)
        if series and finding.certainty is Certainty.CONFIRMED and verdict_on(series, finding) is Verdict.BETTER:
            for cell in cells_of(finding, finding.commit):
                cell.better.append(finding)
    harm = {suite: sum(bool(cell.worse) for cell in row.values()) for (suite, test), row in cells.items() if not test}
    return [Row(*key, cells[key]) for key in sorted(cells, key=lambda key: (-harm[key[0]], key))]


def _keys(benchmark: str) -> list[tuple[str, str]]:
    suite = suite_of(benchmark)
    test = benchmark.partition("[")[0].removeprefix(suite).lstrip(":/.")
    return [(suite, ""), (suite, test)] if test else [(suite, "")]
