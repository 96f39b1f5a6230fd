"""Profiles a benchmark for `perfboard profile`: in the checkout alone, or on two sides that are also timed in pairs."""

import contextlib
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from perfboard.analysis.check.trials import Trials
from perfboard.config import Config
from perfboard.errors import MeasurementError, PerfboardError
from perfboard.results import Result, Status
from perfboard.results.model import ADDRESS
from perfboard.results.profile import Cost, Profile
from perfboard.runner.bisect.request import best_matches
from perfboard.runner.check.paired_timing import PairedTiming, TimedTest
from perfboard.runner.check.profiles import with_times
from perfboard.runner.check.side_runs import SideRun, SideRunner
from perfboard.runner.git.commands import resolve
from perfboard.runner.sessions.profiling import DEFAULT_SECONDS, ProfileRequest, SideProfiler, sampling_seconds
from perfboard.runner.sides.inventory import Inventory
from perfboard.runner.sides.overlay import OverlayFiles
from perfboard.runner.sides.side import checkout_side, commit_side


@dataclass(frozen=True)
class ProfiledBenchmark:
    """Holds a benchmark's profile on each side, the base's first."""

    result: Result  # it only names the benchmark
    profiles: list[Profile]
    is_unchanged: bool  # each commit has the very benchmarks that were run


def profile_benchmark(
    config: Config,
    pattern: str,
    commits: Sequence[str],
    cost: Cost,
    paths: Sequence[str],
    arguments: Sequence[str],
    base_python: str | None = None,
) -> ProfiledBenchmark:
    """Profiles the benchmark that `pattern` names at the `commits`, and in the checkout unless there are two.

    Every side runs the checkout's benchmarks, so that all do the same work.
    """
    if resolve(config.root, "HEAD") is None:
        raise PerfboardError("perfboard profile needs a git repository with a commit")
    profiler = SideProfiler(config, paths, arguments, sampling_seconds() or DEFAULT_SECONDS)
    inventory, runner = Inventory(config, paths), SideRunner(config, paths, arguments, is_timing=True)
    with contextlib.ExitStack() as stack:
        sides = []
        for sha, python in zip(commits, (base_python, None), strict=False):
            side = stack.enter_context(commit_side(inventory, sha, python))
            sides.append(dataclasses.replace(side, overlay_files=inventory.benchmark_files(sha)))
        if len(commits) < 2:
            sides.append(stack.enter_context(checkout_side(inventory)))
        listed = runner.collect(sides[-1])
        result = _only_match(pattern, listed)
        nodeid = ADDRESS.sub("", listed.id_of(result) or "")
        request = ProfileRequest((nodeid,) * len(sides), (cost,))
        if len(sides) == 2 and cost is Cost.TIME:
            test = TimedTest((sides[0], sides[1]), (nodeid, nodeid))
            rows = PairedTiming(config, [test], Trials(1, config.policy), paths, arguments).compare()
            request = with_times(request, rows)
        (found,) = profiler.profile(sides, [request])
    if not all(found):
        raise MeasurementError(f"{result.benchmark} has no profile: it is skipped, or times no Python call")
    is_unchanged = all(side.overlay_files == OverlayFiles() for side in sides)
    return ProfiledBenchmark(result, [profiles[cost] for profiles in found], is_unchanged)


def _only_match(pattern: str, listed: SideRun) -> Result:
    results = {result.benchmark: result for result in listed.results.values()}
    names = best_matches(pattern, results)
    if len(names) > 1:
        raise PerfboardError(f"{len(names)} benchmarks match {pattern}, such as {names[0]} and {names[1]}; name one")
    if broken := [r for r in results.values() if r.status is Status.FAILED and (not names or r.benchmark in names)]:
        raise MeasurementError(f"{pattern} cannot be profiled: {broken[0].benchmark} failed: {broken[0].reason}")
    if not names:
        raise PerfboardError(f"no benchmark is named {pattern}; --suite says where to look")
    return results[names[0]]
