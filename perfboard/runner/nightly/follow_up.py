"""Follows up a nightly's alerts: tests suspected changes by paired timing, and bisects and profiles confirmed ones.

A change is *suspected* until more evidence confirms it. *Paired timing* gives that evidence: it times the commits
before and after the change in alternation, so that the machine's noise affects both alike.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path

from perfboard.analysis.alerts.pairings import series_to_test, verdicts_by_track
from perfboard.analysis.alerts.updating import AlertUpdate
from perfboard.analysis.check.bisection import Bisection
from perfboard.analysis.compare.model import MetricRow
from perfboard.analysis.findings.changes import verdict_on
from perfboard.analysis.project import Project
from perfboard.analysis.series import Verdict
from perfboard.analysis.why.explanations import explain_alert
from perfboard.errors import PerfboardError
from perfboard.results.alerts import Alert, Certainty, Finding, Kind
from perfboard.runner.bisect.driver import OnStep, bisect
from perfboard.runner.bisect.probes import Probes
from perfboard.runner.bisect.request import BisectRequest, probes_for, request_for_alert, with_suites
from perfboard.runner.check.profiles import worst_benchmarks
from perfboard.runner.git import history
from perfboard.runner.resume import environment_key, state_file
from perfboard.runner.sessions.profiling import sampling_seconds
from perfboard.runner.task import MeasurementTask


def confirm(task: MeasurementTask, update: AlertUpdate, among: Collection[str] | None) -> None:
    """Times the commits before and after each suspected change, and stores the verdicts for the next analysis.

    A change is skipped if its hardware is not available. `among` limits the work to the named benchmarks.
    """
    project = update.project
    tested = verdicts_by_track(project)
    suspected = defaultdict[tuple[str, str, str], dict[str, None]](dict)  # benchmarks, by base, head and machine
    for finding in (finding for alert in update.alerts if _is_open(alert) for finding in alert.relevant_findings):
        if finding.certainty is Certainty.SUSPECTED and finding.since and not _verdicts(tested, finding):
            for series in series_to_test(project, finding):
                is_ours = series.machine and series.variant == task.variant
                if is_ours and (among is None or series.benchmark in among):
                    suspected[finding.since, finding.until, series.machine][series.benchmark] = None
    for (base, head, machine), names in suspected.items():
        try:
            if there := task.on_machine(machine):
                what = f"what is suspected in {len(names)} of the benchmarks"
                task.log(f"Measuring {base[:8]} and {head[:8]} again, for {what}.")
                _compare(with_suites(there, list(names)), base, head, names)
        except PerfboardError as error:
            task.log(f"warning: it stays suspected: {error}")


def _compare(task: MeasurementTask, base: str, head: str, names: Collection[str]) -> None:
    """Times the named benchmarks at two commits, and stores the head's run with the verdicts."""
    for sha in base, head:
        history.commit_named(task.config.root, sha)
    for own_benchmarks in task.benchmark_sources:
        probes = Probes(task, own_benchmarks, names)
        run = probes.measure(head)
        rows = probes.compare_times(base, head, names) if run.measured else []
        if rows:
            probes.save(head, base, rows)
        probes.discard()
        if rows:
            return
    raise PerfboardError(run.problem or "the benchmarks do not run at both commits")


def narrow(
    task: MeasurementTask, refresh: Callable[[], AlertUpdate | None], among: Collection[str] | None, on_step: OnStep
) -> Iterator[tuple[int, Bisection]]:
    """Bisects the alerts one by one, and yields each one's number and result.

    `refresh` analyses the store again after each. An alert with two causes then splits, and its other part is bisected
    too.
    """
    asked = set[tuple[int, str]]()
    while update := refresh():
        requests = _list_requests(task, update, among)
        waiting = ((alert, request) for alert, request in requests if (alert.id, request.names[0]) not in asked)
        if (first := next(waiting, None)) is None:
            return
        alert, request = first
        asked.add((alert.id, request.names[0]))
        if _bisected_marker(task, request, request.one, request.other).exists():
            task.log(f"Alert {alert.id} has been bisected already; `perfboard bisect {alert.id}` does it again.")
            continue
        task.log(f"Bisecting alert {alert.id}, over {request.one[:8]}..{request.other[:8]}.")
        try:
            found = bisect(task, request, on_step)
        except PerfboardError as error:
            task.log(f"warning: alert {alert.id} was not bisected: {error}")
            continue
        for ends in (request.one, request.other), (found.good.sha, found.candidates[-1].sha):
            _bisected_marker(task, request, *ends).touch()
        yield alert.id, found


def explain(task: MeasurementTask, project: Project, alerts: Iterable[Alert], among: Collection[str] | None) -> None:
    """Profiles the two sides of each confirmed alert that lacks profiles, and stores them for its explanation."""
    for alert in alerts if sampling_seconds() else ():
        if (_is_open(alert) or not alert.triage) and alert.certainty is Certainty.CONFIRMED:
            for (base, head, machine), rows in _find_unprofiled(task, project, alert, among).items():
                try:
                    if there := task.on_machine(machine):
                        task.log(f"Profiling {base[:8]} and {head[:8]}, to explain alert {alert.id}.")
                        _profile(there, base, head, rows)
                except PerfboardError as error:
                    task.log(f"warning: alert {alert.id} was not profiled: {error}")


def _find_unprofiled(
    task: MeasurementTask, project: Project, alert: Alert, among: Collection[str] | None
) -> dict[tuple[str, str, str], list[MetricRow]]:
    """Returns an alert's steps that a profile could explain, by the commits and the machine that need profiling."""
    rows: dict[int | None, MetricRow] = {
        finding.series: MetricRow(series, *finding.levels, verdict_on(series, finding))
        for finding in alert.relevant_findings
        if finding.series is not None and finding.kind is Kind.STEP and not finding.undone_by
        if (series := project.series[finding.series]).variant == task.variant
        if among is None or series.benchmark in among
    }
    names = worst_benchmarks(rows.values())
    findings = tuple(f for f in alert.findings if f.series in rows and rows[f.series].benchmark in names)
    found = defaultdict[tuple[str, str, str], list[MetricRow]](list)
    for one in explain_alert(project, dataclasses.replace(alert, findings=findings), diffs=False).explanations:
        if not one.difference.blames:
            machine = max(series.machine for series in one.series)  # an exact series has none
            found[one.base.sha, one.head.sha, machine] += (rows[series.id] for series in one.series)
    return found


def _profile(task: MeasurementTask, base: str, head: str, rows: Sequence[MetricRow]) -> None:
    """Profiles the benchmarks of `rows` at two commits, and stores the profiles."""
    for sha in base, head:
        history.commit_named(task.config.root, sha)
    names = tuple(dict.fromkeys(row.benchmark for row in rows))
    probes = probes_for(task, BisectRequest(base, head, names, variant=task.variant), base, head)
    probes.profile(base, head, rows, stores=True)
    probes.discard()


def _list_requests(
    task: MeasurementTask, update: AlertUpdate, among: Collection[str] | None
) -> Iterator[tuple[Alert, BisectRequest]]:
    """Yields the alerts that this task can narrow, each with its bisection request."""
    for alert in update.alerts:
        # A `Perf-Accept` trailer covers only its own commit. Another in the range may have made the benchmark worse.
        has_trailer = not alert.triage and any(finding.accepted for finding in alert.relevant_findings)
        if (_is_open(alert) or has_trailer) and _can_be_narrowed(update.project, alert):
            request = request_for_alert(update.project, alert)
            names = tuple(name for name in request.names if among is None or name in among)
            if names and request.variant == task.variant:
                yield alert, dataclasses.replace(request, names=names)


def _bisected_marker(task: MeasurementTask, request: BisectRequest, good: str, bad: str) -> Path:
    """Returns the file which marks that this search has been made. It would end the same way again."""
    conditions = task.key, task.config.db, task.config.budget, environment_key(task, with_edits=False)
    return state_file(task.config, "bisected", conditions, request.names, good, bad)


def _is_open(alert: Alert) -> bool:
    return not alert.state.is_closed


def _can_be_narrowed(project: Project, alert: Alert) -> bool:
    """Returns whether a bisection could narrow the alert's range of commits."""
    if alert.since is None or alert.certainty is not Certainty.CONFIRMED or Kind.DRIFT in alert.kinds:
        return False
    if all(finding.kind is Kind.MISSING for finding in alert.relevant_findings):
        return False
    tested = verdicts_by_track(project)
    if all(_verdicts(tested, finding)[-1:] == [Verdict.SAME] for finding in alert.relevant_findings):
        return False
    unbuilt = set(project.runs[project.runs["problem"] != ""]["commit"])
    *others, last = project.between(alert.since, alert.until) or [project.commits[alert.until]]
    has_gap = (others[0] if others else last).parents[:1] != (alert.since,)
    return has_gap or any(commit.sha not in unbuilt for commit in others)


def _verdicts(tested: dict[str, dict[tuple[str, str], list[str]]], finding: Finding) -> list[str]:
    return tested.get(finding.track, {}).get((finding.since or "", finding.until), [])
