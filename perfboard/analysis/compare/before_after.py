"""Compares one benchmark at two commits in depth: its metrics, its artifacts and its environment.

The two commits are the *sides*, base and head. *Artifacts* are the texts stored with a result, such as generated code,
and *suspects* are the differences between the sides' machines and packages. The dashboard's Why page and the HTML of
`perfboard compare` show the result.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from perfboard.analysis.compare.commits import compare
from perfboard.analysis.compare.model import BenchmarkEvent, Comparison, ComparisonSide, MetricRow
from perfboard.analysis.compare.sides import narrow_to_variants
from perfboard.analysis.findings.changes import series_track, verdict_on
from perfboard.analysis.project import Project
from perfboard.analysis.recent_values import RecentValues
from perfboard.analysis.series import MOVED, Series, Verdict, result_key
from perfboard.analysis.why.artifacts import Difference, comparable_artifacts, compare_artifacts, merged_names
from perfboard.analysis.why.stored_profiles import stored_profiles
from perfboard.analysis.why.suspects import Suspects, find_suspects
from perfboard.results.alerts import Certainty, Finding
from perfboard.results.programs.artifacts import Artifacts

BY_HISTORY = "the levels that its history confirms on either side"  # the note on a row that `with_history` decides


@dataclass(frozen=True)
class LatestResult:
    """Holds the run, the source's fingerprint and the artifacts of a benchmark's latest ok result on one side."""

    run: str
    fingerprint: str
    artifacts: dict[str, str]


@dataclass(frozen=True)
class BeforeAfter:
    """Holds everything that differs between two sides for the benchmark and target of one series."""

    series: Series
    base: ComparisonSide
    head: ComparisonSide
    rows: list[MetricRow]
    events: list[BenchmarkEvent]
    before: LatestResult | None
    after: LatestResult | None
    difference: Difference  # without the lines of its diffs
    suspects: Suspects

    @property
    def moved(self) -> list[MetricRow]:
        """Returns the rows with any verdict but "same"."""
        return [row for row in self.rows if row.verdict is not Verdict.SAME]

    @property
    def benchmark_edited(self) -> bool:
        """Returns whether the benchmark's source changed without a new version, which would have series of its own."""
        is_comparable = any(row.base is not None and row.head is not None for row in self.rows)
        return bool(is_comparable and self.before and self.after and self.before.fingerprint != self.after.fingerprint)

    @cached_property
    def artifacts(self) -> tuple[Artifacts, Artifacts]:
        return comparable_artifacts(_artifacts_of(self.before), _artifacts_of(self.after))

    @property
    def artifact_names(self) -> list[str]:
        return merged_names(*self.artifacts)


def changed_benchmarks(comparison: Comparison) -> list[list[MetricRow]]:
    """Groups the rows that got worse, got better or changed by benchmark and target, with the worst group first."""
    groups: dict[tuple[object, ...], list[MetricRow]] = {}
    for row in comparison.rows:
        if row.verdict in MOVED:
            groups.setdefault(result_key(row.series), []).append(row)
    return list(groups.values())


def before_and_after(
    project: Project, base: ComparisonSide, head: ComparisonSide, series: Series, recent: RecentValues | None = None
) -> BeforeAfter:
    """Compares two sides for the benchmark that `series` belongs to."""
    base, head = narrow_to_variants(project, base, head)
    own = (s for s in project.series.values() if s.benchmark == series.benchmark)
    if base.variant == head.variant:
        series_ids = [s.id for s in own if result_key(s) == result_key(series)]
    else:
        series_ids = [s.id for s in own if (s.params, s.target) == (series.params, series.target)]
    comparison = compare(project, base, head, series_ids, recent)
    before, after = (_latest_result(project, side, series_ids, series) for side in (base, head))
    if before and after and base.variant == head.variant and not (base.dirty or head.dirty):
        old, new = stored_profiles(project, series, base.commit, head.commit)
        before = replace(before, artifacts=before.artifacts | old)
        after = replace(after, artifacts=after.artifacts | new)
    events = [event for event in comparison.events if event.benchmark == series.benchmark]
    difference = compare_artifacts(_artifacts_of(before), _artifacts_of(after), diffs=False)
    others = find_suspects(project.store, [(before.run, after.run)] if before and after else [])
    return BeforeAfter(series, base, head, comparison.rows, events, before, after, difference, others)


def with_history(project: Project, found: BeforeAfter, findings: Mapping[str, Sequence[Finding]]) -> BeforeAfter:
    """Decides noisy rows by the confirmed changes in their series' histories. `findings` has those, by `series_track`.

    Two commits alone often leave a time undecided, although its history, and so its alert, is sure of a change. If
    exactly one such change lies between the commits, the row takes its levels and its verdict.
    """
    ends = (side.commit.sha if side.commit and not side.dirty else "" for side in (found.base, found.head))
    first, last = map(project.positions.get, ends)
    if first is None or last is None or found.base.variant != found.head.variant:
        return found

    def is_inside(finding: Finding) -> bool:
        commits = finding.commit, finding.settled_at
        return all(first < project.positions.get(sha, -1) <= last for sha in commits)

    def decide(row: MetricRow) -> MetricRow:
        if row.series.exact or row.verdict in MOVED or row.base is None or row.head is None:
            return row
        own = findings.get(series_track(row.series), ())
        inside = [finding for finding in own if finding.certainty is Certainty.CONFIRMED and is_inside(finding)]
        if len(inside) != 1:
            return row
        verdict = verdict_on(row.series, inside[0])
        if verdict is Verdict.SAME:
            return row
        return MetricRow(row.series, *inside[0].levels, verdict, note="; ".join(filter(None, (BY_HISTORY, row.note))))

    return replace(found, rows=list(map(decide, found.rows)))


def _artifacts_of(result: LatestResult | None) -> dict[str, str]:
    return result.artifacts if result else {}


def _latest_result(
    project: Project, side: ComparisonSide, series_ids: Collection[int], asked: Series
) -> LatestResult | None:
    """Returns a side's latest result with any of the series.

    Among several machines' results, it prefers one with `asked`.
    """
    points = project.store.points(project.name, project.stored_ids(series_ids), side.runs)
    if points.empty:
        return None
    own = points[points["series"].isin(project.stored_ids([asked.id]))]
    last = (points if own.empty else own).iloc[-1]
    return LatestResult(last["run"], last["fingerprint"], project.store.artifacts(last["result"]))
