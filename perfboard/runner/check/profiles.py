"""Decides which benchmarks of a comparison are profiled, and profiles those of a check."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from perfboard.analysis.check.judging import Results
from perfboard.analysis.compare.model import MetricRow
from perfboard.analysis.series import Subject, Verdict
from perfboard.results import Result
from perfboard.results.model import ADDRESS, NATIVE_PEAK_MEMORY, PEAK_MEMORY
from perfboard.results.profile import TIME_METRICS, Cost, cost_behind
from perfboard.runner.check.base_runs import BaseRun
from perfboard.runner.check.side_runs import SideRun
from perfboard.runner.sessions.journal import Progress
from perfboard.runner.sessions.profiling import ProfileRequest, Profiles, SideProfiler, to_artifacts

MAX_PROFILED = 10  # benchmarks of one check, one bisection or one alert


def worst_benchmarks(rows: Iterable[MetricRow]) -> list[str]:
    """Returns the benchmarks that a profile could explain: the worst first, and accepted ones after the others."""
    worse = (row for row in rows if row.verdict is Verdict.WORSE and cost_behind(row.metric) and row.head)
    ranked = sorted(worse, key=lambda row: (bool(row.accepted), (row.base or 0) / (row.head or 1)))
    return list(dict.fromkeys(row.benchmark for row in ranked))[:MAX_PROFILED]


def request_for(name: str, rows: Iterable[MetricRow], ids: Sequence[str], seconds: float = 0.0) -> ProfileRequest:
    """Returns the request for the costs behind a benchmark's worse metrics. Its time scales the profiles."""
    own = [row for row in rows if row.benchmark == name]
    worse = {row.metric for row in own if row.verdict is Verdict.WORSE}
    costs = tuple(cost for cost in Cost if cost in map(cost_behind, worse))
    # If only Python's own peak rose, it may lie at another moment than memray's, or one side may lack memray.
    is_native = NATIVE_PEAK_MEMORY in worse or PEAK_MEMORY not in worse
    plain_ids = tuple(ADDRESS.sub("", nodeid) for nodeid in ids)
    return with_times(ProfileRequest(plain_ids, costs, seconds, is_native=is_native), own)


def with_times(request: ProfileRequest, rows: Sequence[MetricRow]) -> ProfileRequest:
    """Returns the request with the two times of its benchmark's call, if its rows have them."""
    for row in (row for metric in TIME_METRICS for row in rows if row.metric == metric and row.is_time):
        if row.base and row.head:
            return dataclasses.replace(request, times=(row.base, row.head), are_times_paired=row.pairs > 0)
    return request


def with_profiles(
    profiler: SideProfiler,
    rows: Sequence[MetricRow],
    base_runs: Sequence[BaseRun],
    base: Results,
    head: SideRun,
    on_progress: Callable[[Progress], None],
) -> tuple[Results, dict[Subject, Result]]:
    """Returns the base's and the head's results, with profiles among the artifacts of those that got worse.

    A benchmark is profiled on that run of the base which gave its result in `base`.
    """
    old, new = dict(base), dict(head.results)
    subjects = {subject[0]: subject for subject in head.results}
    requests = defaultdict[int, dict[Subject, ProfileRequest]](dict)  # by run of the base
    for name in worst_benchmarks(rows) if profiler.seconds else ():
        subject = subjects[name]
        for number, run in enumerate(base_run.side_run for base_run in base_runs):
            if subject in old and run.results.get(subject) is old[subject]:
                ids = run.id_of(old[subject]), head.id_of(new[subject])
                if ids[0] and ids[1]:
                    seconds = max(head.seconds.values(), default=0)  # any test may have to set up shared fixtures
                    requests[number][subject] = request_for(name, rows, (ids[0], ids[1]), seconds)
                break
    for number, asked in requests.items():
        on_progress(Progress(0, len(asked), "profiling what got worse"))
        found = profiler.profile([base_runs[number].side_run.side, head.side], list(asked.values()))
        for subject, (before, after) in zip(asked, found, strict=True):
            old[subject], new[subject] = _with(old[subject], before), _with(new[subject], after)
    return old, new


def _with(result: Result, profiles: Profiles) -> Result:
    return dataclasses.replace(result, artifacts=result.artifacts | to_artifacts(profiles))
