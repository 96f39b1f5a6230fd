"""Runs the pull-request check, which compares the user's checkout (the *head*) with its merge base (the *base*).

The steps are:

1. Find the merge base, and make the settings at least as strict as the base's (`merge_base.py`).
2. Prepare both sides. The base gets the head's benchmarks, so that both do the same work (`preparation.py`).
3. Run each side once (`side_runs.py`). That gives the exact metrics, one time for each benchmark, and a log of the
   files and packages used. If the log shows that a side needs an ignored file or its own version of a package, it
   gets that, and this step is repeated.
4. Run the base again wherever one run is not enough (`base_runs.py`): with its own version of a benchmark that fails
   there, with and without changed files that may be helpers, and without the packages that the head adds.
5. Compare the exact metrics with each run of the base, and measure again any that got worse (`exact_metrics.py`).
6. Time the benchmarks in pairs of processes, until each is decided or the budget is spent (`times.py`).
7. Keep each metric's worst result over the base's runs, and profile the benchmarks that got worse (`profiles.py`).
   `analysis.check` then applies the acceptances, and lists the benchmarks that were added, removed or not compared.

If the base cannot be built, stored exact metrics of it or of an ancestor stand in. They can fail the check, but never
pass it.
"""

import contextlib
import dataclasses
import time
from collections.abc import Callable

from perfboard.analysis.check import conclusion, coverage, judging
from perfboard.analysis.check.baseline import baseline_runs
from perfboard.analysis.check.judging import Results
from perfboard.analysis.compare.model import CheckResult, Comparison, ComparisonSide, MetricRow
from perfboard.config import Config
from perfboard.errors import MeasurementError
from perfboard.runner.check import profiles, times
from perfboard.runner.check.base_runs import BaseRuns
from perfboard.runner.check.exact_metrics import ExactComparer
from perfboard.runner.check.merge_base import accepted_since, merge_base, no_looser_than
from perfboard.runner.check.preparation import CheckRequest, CheckSides
from perfboard.runner.errors import BuildError
from perfboard.runner.git.checkout import read_checkout, read_commit
from perfboard.runner.processes import sigterm_as_interrupt
from perfboard.runner.sessions.journal import Progress
from perfboard.runner.sessions.profiling import SideProfiler, sampling_seconds


def run_check(
    config: Config, request: CheckRequest, on_progress: Callable[[Progress], None] = lambda progress: None
) -> CheckResult:
    """Runs a check. A failure to measure becomes the result's `problem`, while wrong input raises PerfboardError."""
    began, commit = time.monotonic(), merge_base(config.root, request.ref)
    with sigterm_as_interrupt(), contextlib.ExitStack() as stack:
        try:
            sides = CheckSides(no_looser_than(config, commit), request, commit, stack, on_progress)
            check = _CheckRun(sides, request, commit, on_progress).run()
        except MeasurementError as error:
            # This is reported like any other result, or the comment on the previous push would stay in place.
            base, here = read_commit(config.root, commit), read_checkout(config.root)
            both = ComparisonSide(base), ComparisonSide(here.commit, dirty=here.dirty)
            check = CheckResult(Comparison(config.project, *both, problem=str(error)), "not compared")
    return dataclasses.replace(check, seconds=time.monotonic() - began)


class _CheckRun:
    """Compares the runs of the two sides, and builds the check's result. `commit` is the base's."""

    def __init__(
        self, sides: CheckSides, request: CheckRequest, commit: str, on_progress: Callable[[Progress], None]
    ) -> None:
        self.sides, self.request, self.commit, self.on_progress = sides, request, commit, on_progress
        self.accepted = accepted_since(sides.config.root, commit) | conclusion.flag_patterns(request.accept)
        self.seconds = sampling_seconds()  # read now, so that a wrong value wastes no measuring
        self.notes, policy = [], sides.config.policy
        if not sides.inventory.changed(commit) and not request.base_python:
            self.notes.append(f"Nothing differs from the merge base with {request.ref}.")
        if policy.base and policy.base.thresholds != policy.thresholds:
            self.notes.append("The thresholds differ from the base's, so the stricter of the two apply.")

    def run(self) -> CheckResult:
        try:
            base = self.sides.base()
        except BuildError as error:
            return self._compare_with_stored(error)
        return self._compare_with(base)

    def _compare_with(self, base: BaseRuns) -> CheckResult:
        """Compares the head's exact metrics and times with every run of the base."""
        sides, head = self.sides, self.sides.head()
        assert head.run is not None
        exact = ExactComparer((sides.base_runner, sides.head_runner), head, self.accepted)
        found = [exact.compare(base_run) for base_run in base.runs]
        timed = times.Times([{} for _ in found])
        if not self.request.exact_only:
            timed = times.compare_times(sides.head_runner, sides.base_runner.paths, base.runs, head, self.on_progress)
        rows, results = base.worst(found, timed.rows)
        explained = {event.benchmark for event in timed.events}
        undecided = coverage.undecided_events((m for m in rows if m.benchmark not in explained), times.REMEDY)
        start_error = "" if rows else base.first.start_error
        check = self._new_check("measured in a temporary worktree", rows).with_comparison(
            events=[*timed.events, *undecided, *base.lost_metrics()],
            problem=start_error and f"nothing could be measured at the base: {start_error}",
        )
        notes = list(dict.fromkeys([*self.notes, *sides.notes, *base.notes]))
        check = dataclasses.replace(check, notes=notes, suspects=conclusion.run_suspects(base.first.run, head.run))
        own = {s: result for s, result in base.own().items() if s in head.results or not sides.is_by_id}
        profiler = SideProfiler(sides.config, sides.base_runner.paths, self.request.pytest_arguments, self.seconds)
        ranked = conclusion.rank_rows(rows, self.accepted)
        results, head.results = profiles.with_profiles(profiler, ranked, base.runs, results, head, self.on_progress)
        return self._conclude(check, own, results)

    def _compare_with_stored(self, error: BuildError) -> CheckResult:
        """Compares the head with stored exact metrics, after the base has failed to build.

        These can show a regression. They cannot show that there is none, since nothing says which inputs that run had.
        """
        config, head = self.sides.config, self.sides.head()
        past = read_checkout(config.root, config.branch, self.commit)
        assert head.run is not None
        assert past.commit is not None
        chain = [past.commit, *past.ancestors]
        shas = [commit.sha for commit in chain]
        stored = baseline_runs(config, self.request.variant, shas, self.notes)
        nearest = stored.nearest(shas, head.run) if stored else None
        distance, results = nearest or (0, {})
        results = {subject: result for subject, result in results.items() if subject in head.results}
        rows = list(judging.compare_metrics(results, head.results, config.policy, exact=True))
        check = self._new_check(f"from {stored.source}" if stored and results else "not compared", rows)
        if results:
            far = f", from {chain[distance].short}, {distance} before the merge base" if distance else ""
            self.notes.append(f"Only stored exact metrics are compared{far}.")
        check = check.with_comparison(base=ComparisonSide(chain[distance]), problem=str(error))
        check = self._conclude(dataclasses.replace(check, notes=self.notes), results, results)
        return check.with_comparison(events=[event for event in check.comparison.events if event.reason])

    def _new_check(self, baseline: str, rows: list[MetricRow]) -> CheckResult:
        config, checkout = self.sides.config, self.sides.head_side.checkout
        assert checkout is not None
        base = read_commit(config.root, self.commit)
        places = self.sides.head().source_locations(self.sides.inventory.top)
        both = ComparisonSide(base), ComparisonSide(checkout.commit, dirty=checkout.dirty)
        return CheckResult(Comparison(config.project, *both, rows), baseline, places=places)

    def _conclude(self, check: CheckResult, own: Results, base: Results) -> CheckResult:
        """Adds the verdicts on whole benchmarks.

        `own` are the base's own benchmarks, and `base` is what it measured.
        """
        head: Results = self.sides.head().results
        if self.request.exact_only:
            has_metrics = any(result.metrics for result in head.values())
            base, head = judging.without_noisy_metrics(base), judging.without_noisy_metrics(head)
            if has_metrics and not any(result.metrics for result in head.values()):
                return check.with_comparison(problem="nothing was measured: there is no exact metric")
        return conclusion.conclude(check, own, base, head, self.accepted, self.sides.config.policy)
