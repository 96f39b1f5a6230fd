"""Describes what a bisection is to look for, and finds the benchmarks that can show it at both ends.

The *ends* are the good and the bad commit that the search starts from. `Probes` measures benchmarks at any commit.
"""

import dataclasses
from collections.abc import Collection, Sequence
from pathlib import Path

from perfboard.analysis.alerts.pairings import series_to_test
from perfboard.analysis.project import Project
from perfboard.errors import MeasurementError, PerfboardError
from perfboard.policy import accepts
from perfboard.results import Status
from perfboard.results.alerts import Alert, Kind
from perfboard.results.model import without_method
from perfboard.results.run import Run
from perfboard.runner.bisect.criteria import why_unmeasured
from perfboard.runner.bisect.probes import Probes
from perfboard.runner.project.node_ids import enclosing_id, file_of
from perfboard.runner.project.suites import built_in_suites
from perfboard.runner.task import MeasurementTask


@dataclasses.dataclass(frozen=True)
class BisectRequest:
    """Names the two commits, and the benchmarks and metrics, of one bisection."""

    one: str  # the two commits, in either order
    other: str
    names: tuple[str, ...]  # benchmarks; or one pattern, if `is_pattern`
    metrics: tuple[tuple[str | None, str], ...] = ()  # (benchmark or None, metric), best first; empty for all
    variant: str = ""
    is_pattern: bool = False
    compiler: str = ""  # the one that the benchmarks were measured with, unless that is perfboard's own
    machine: str = ""  # the label of the hardware to measure on; empty for any

    def rank(self, benchmark: str, metric: str) -> int | None:
        """Returns a metric's position in the order of preference, or None if the request is not about it."""
        # Another machine may take the metric by another method than the one that raised the alert.
        asked = [(name, without_method(wanted)) for name, wanted in self.metrics]
        metric = without_method(metric)
        places = (n for n, one in enumerate(asked) if one in ((benchmark, metric), (None, metric)))
        return next(places, None) if self.metrics else 0


def request_for_alert(project: Project, alert: Alert) -> BisectRequest:
    """Returns the request that narrows an alert. Exact metrics come first, since they are the cheapest to follow."""
    if alert.since is None:
        raise PerfboardError(f"alert {alert.id} is at the first measured commit; give its benchmark and two commits")
    findings = [finding for finding in alert.relevant_findings if finding.kind is not Kind.MISSING]
    if not findings or Kind.DRIFT in alert.kinds:
        what = "a gradual drift, which no one commit caused" if findings else "a benchmark or a metric that is gone"
        raise PerfboardError(f"alert {alert.id} is about {what}; there is nothing to bisect")
    own = [finding for finding in findings if finding.series is not None]
    series = [s for finding in own or findings if finding.before is not None for s in series_to_test(project, finding)]
    variant = series[0].variant if series else findings[0].variant
    series = sorted((s for s in series if s.variant == variant), key=lambda series: not series.exact)
    names = dict.fromkeys([s.benchmark for s in series] or [f.label for f in findings if f.variant == variant])
    metrics = tuple((s.benchmark, s.metric) for s in series)
    compilers = {s.compiler for s in series} - {""}
    if not series:  # a failure has no series, so the compiler comes from the benchmark's other series
        compilers = {s.compiler for s in project.series.values() if s.benchmark in names and s.variant == variant}
    compiler = compilers.pop() if len(compilers) == 1 and compilers != {"perfboard"} else ""
    machine = series[0].machine if series else ""
    if series and series[0].exact:  # an exact metric may have changed on some machines only
        machine = next((finding.label for finding in own if finding.series == series[0].id), "")
    return BisectRequest(alert.since, alert.until, tuple(names), metrics, variant, compiler=compiler, machine=machine)


def with_suites(task: MeasurementTask, names: Sequence[str]) -> MeasurementTask:
    """Returns the task with paths that hold the named benchmarks, which may be in no configured suite.

    The paths come from the names, or else from the built-in suites or the latest run's scope. Failing those, the whole
    project is searched.
    """
    config = task.config
    if task.paths:
        return task
    paths = list(dict.fromkeys(config.root / file_of(name) for name in names))
    if not all(path.suffix == ".py" and path.is_file() for path in paths):
        paths = [] if config.suites else _find_recent_paths(task, names[0])
    if all(any(path.is_relative_to(config.root / suite) for suite in config.suites) for path in paths):
        return task
    return dataclasses.replace(task, paths=tuple(map(str, paths)))


def _find_recent_paths(task: MeasurementTask, name: str) -> list[Path]:
    """Returns the paths in which to look for a benchmark: the built-in suites, the latest run's, or the project."""
    root = task.config.root
    if (built_in_suites() / file_of(name)).is_file():
        return [built_in_suites()]
    scopes = [scope for scope in task.store.runs(task.config.project)["scope"] if scope.paths]
    if not scopes:
        return [root]
    inside = [root / path for path in scopes[-1].paths if not path.startswith("..")]
    return [path for path in inside if path.exists()]


def probes_for(task: MeasurementTask, request: BisectRequest, good: str, bad: str) -> Probes:
    """Returns probes for the requested benchmarks, with both ends measured.

    Each commit runs its own benchmarks if both ends have them in the same version, and otherwise the checkout's.
    """
    known = [name for name in _stored_names(task) if request.is_pattern and accepts(request.names[0], name)]
    if request.compiler:  # first, so that the user's own flag outranks it
        choosing = f"--perfboard-compiler={request.compiler}"
        task = dataclasses.replace(task, pytest_arguments=(choosing, *task.pytest_arguments))
    task = with_suites(dataclasses.replace(task, variant=request.variant), known or request.names)
    why = ""
    for own_benchmarks in task.benchmark_sources:
        names = (
            _matching_benchmarks(task, request.names[0], good, bad, own_benchmarks)
            if request.is_pattern
            else request.names
        )
        if names:
            probes = Probes(task, own_benchmarks, names)
            if not (why := _why_incomparable(probes, good, bad)):
                _require_the_metric(probes, request, bad)
                return probes
            probes.discard()
    if not why:
        raise PerfboardError(f"no benchmark at {bad[:8]} is named {request.names[0]}; --suite says where to look")
    raise MeasurementError(why)


def _stored_names(task: MeasurementTask) -> list[str]:
    stored = task.store.benchmarks(task.config.project).values()
    return [task.config.policy.current_name(name) for name, _ in stored]


def _matching_benchmarks(task: MeasurementTask, pattern: str, good: str, bad: str, own_benchmarks: bool) -> list[str]:
    """Returns the names of the benchmarks that a user's pattern means."""

    def names_in(run: Run) -> list[str]:
        return [task.config.policy.current_name(result.benchmark) for result in run.results]

    def collect_at(sha: str) -> Run:
        return task.measure_at(sha, own_benchmarks, ["--collect-only"])

    if pattern in _stored_names(task):
        return [pattern]
    last = collect_at(bad)
    names = names_in(last)
    if failed := last.with_status(Status.FAILED):  # a module that has stopped importing hides its benchmarks
        modules = [result.benchmark for result in failed]
        names += [name for name in names_in(collect_at(good)) if name not in modules and enclosing_id(name, modules)]
    if not (found := best_matches(pattern, names)) and failed:
        detail = f"{failed[0].benchmark} failed there: {failed[0].reason}"
        raise MeasurementError(f"no benchmark at {bad[:8]} is named {pattern}, but {detail}")
    return found


def best_matches(pattern: str, names: Collection[str]) -> list[str]:
    """Returns the names that equal the pattern, else those that match it as a glob, else those that contain it."""
    closer = [pattern] if pattern in names else [name for name in names if accepts(pattern, name)]
    return closer or [name for name in names if pattern and pattern in name]


def _why_incomparable(probes: Probes, good: str, bad: str) -> str:
    """Returns why no benchmark can be compared between the ends, or "" if one can.

    Raises MeasurementError if an end does not build, since other benchmarks would not help then.
    """
    last, reasons = probes.measure(bad), []
    first = last if last.problem else probes.measure(good)
    if first.problem:
        probes.discard()
        raise MeasurementError(f"{(bad if last.problem else good)[:8]} cannot be an end: {first.problem}")
    for name in probes.names:
        old, new = probes.result(first, name), probes.result(last, name)
        if new is None or new.status is Status.SKIPPED:
            reasons.append(f"{bad[:8]} cannot be an end: {why_unmeasured(last, new)}")
        elif why_unmeasured(first, old) and not (old is None and name == new.benchmark and name.endswith(".py")):
            reasons.append(f"{good[:8]} cannot be an end: {why_unmeasured(first, old)}")
        elif old and new.status is Status.OK and old.version != new.version:
            reasons.append(f"{name} has another version at each end")
        else:
            return ""
    return reasons[0].partition("\n")[0]


def _require_the_metric(probes: Probes, request: BisectRequest, bad: str) -> None:
    results = (probes.result(probes.measure(bad), name) for name in probes.names)
    known = dict.fromkeys(metric.name for result in results if result for metric in result.metrics)
    if request.metrics and {without_method(m) for _, m in request.metrics}.isdisjoint(map(without_method, known)):
        probes.discard()
        raise PerfboardError(f"at {bad[:8]} there is no metric {request.metrics[0][1]}; there is {', '.join(known)}")
