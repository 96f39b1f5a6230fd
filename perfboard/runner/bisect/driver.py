"""Runs a bisection: a binary search for the commit at which a benchmark changed.

`request.py` turns an alert or a user's arguments into benchmarks to measure. Both ends of the range are measured first,
which decides whether to search for a failure, a change in an exact metric or a change in time (`criteria.py`). Each
step measures one commit through `probes.py`. The runs are stored as they are made, which narrows the alert's range.
At the end, the culprit and the commit before it are profiled.
"""

from collections.abc import Callable, Sequence

from perfboard.analysis.check.bisection import Bisection, BisectionStep, Mark, search
from perfboard.analysis.compare.model import MetricRow
from perfboard.analysis.series import Verdict
from perfboard.analysis.why.artifacts import compare_artifacts
from perfboard.analysis.why.suspects import Suspects
from perfboard.results import Commit, Status
from perfboard.results.run import Run
from perfboard.runner.bisect.criteria import (
    MOVED,
    Criterion,
    ExactCriterion,
    FailureCriterion,
    TimeCriterion,
    exact_rows,
    is_same_metric,
)
from perfboard.runner.bisect.probes import Probes
from perfboard.runner.bisect.request import BisectRequest, probes_for
from perfboard.runner.git import history
from perfboard.runner.git.checkout import read_commit
from perfboard.runner.git.commands import try_git
from perfboard.runner.sessions.profiling import sampling_seconds, to_artifacts
from perfboard.runner.task import MeasurementTask

OnStep = Callable[[BisectionStep, int], None]  # also gets the number of steps that are likely to follow

NOT_STORED = "These runs were not stored and narrow no alert: they do not match the history's at the two ends."
UNCONFIRMED = (
    "the search ended here, but a direct comparison does not confirm it: "
    "the change may be gradual, or the machine too noisy"
)


def bisect(task: MeasurementTask, request: BisectRequest, on_step: OnStep = lambda step, left: None) -> Bisection:
    """Runs a bisection and returns its result. `on_step` is called after each commit is judged.

    The files that would let an interrupted bisection resume are removed at the end.
    """
    sampling_seconds()  # a wrong value is reported before anything is measured
    ends = (history.commit_named(task.config.root, sha) for sha in (request.one, request.other))
    path = history.ancestry_path(task.config.root, *ends)
    probes = probes_for(task.on_machine(request.machine) or task.on_machine() or task, request, path[0], path[-1])
    found = _Search(probes, request, path, on_step).run()
    probes.discard()
    return found


class _Search:
    """Holds the state of one bisection. `path` lists the commits from the good end to the bad one."""

    def __init__(self, probes: Probes, request: BisectRequest, path: Sequence[str], on_step: OnStep) -> None:
        self.probes, self.request, self.path, self.on_step = probes, request, path, on_step
        self.root, self.good, self.bad = probes.task.config.root, path[0], path[-1]
        self.bad_run = probes.measure(self.bad)
        # The good end is always measured. If the machine has changed, every commit would differ from a stored run.
        self.good_run = probes.measure(self.good)
        self.is_storing = probes.uses_store = self._matches_history()
        self.steps: list[BisectionStep] = []
        self.times: list[MetricRow] = []  # the paired times of the two ends, if they were needed

    def run(self) -> Bisection:
        """Searches the commits, and returns the result. It prefers commits whose stored runs can be reused."""
        criterion = self._choose_criterion()
        if criterion is None:
            return self._explain_no_change()
        is_timed = isinstance(criterion, TimeCriterion)
        if not is_timed:
            self._save(self.good)
            self._save(self.bad)

        def mark(index: int, left: int) -> Mark:
            verdict = criterion.judge(self.path[index])
            # A skipped commit's failing benchmark is not stored, or it would raise an alert of its own.
            if self.probes.is_unbuilt(self.path[index]) or (verdict.mark is not Mark.SKIPPED and not is_timed):
                self._save(self.path[index])
            self.steps.append(BisectionStep(self._commit(self.path[index]), verdict))
            self.on_step(self.steps[-1], left)
            return verdict.mark

        can_reuse = not is_timed and self.probes.stored_substitute(self.good, self.bad_run)
        stored = self.probes.stored_commits if can_reuse else set()
        good, bad = search(len(self.path), mark, {index for index, sha in enumerate(self.path) if sha in stored})
        return self._explain(criterion, self.path[good : bad + 1])

    def _choose_criterion(self) -> Criterion | None:
        """Returns the change to follow, or None if the ends do not differ.

        A failure comes first, then a regression, and then any other change. Among equals, an exact metric comes before
        a time.
        """
        common = self.probes, self.good, self.bad
        for name in self.probes.names:
            result = self.probes.result(self.bad_run, name)
            if result and result.status is Status.FAILED and not self.request.metrics:
                failure = FailureCriterion(*common, name)
                if failure.judge(self.good).mark is Mark.GOOD:
                    return failure
        exact = self._select_requested(list(exact_rows(self.probes, self.good_run, self.bad_run)))
        if not any(row.verdict is Verdict.WORSE for row in exact) and (timed := self._timed_names()):
            self.times = self.probes.compare_times(self.good, self.bad, timed)
        moved = [row for row in exact + self._select_requested(self.times) if row.verdict in MOVED]
        ends = min(moved, key=lambda row: MOVED.index(row.verdict), default=None)
        if ends is None:
            return None
        kind = ExactCriterion if ends.exact else TimeCriterion
        return kind(*common, ends.benchmark, ends)

    def _select_requested(self, rows: Sequence[MetricRow]) -> list[MetricRow]:
        """Returns the rows that the request is about, in its order of preference."""
        ranked = sorted(rows, key=lambda row: self.request.rank(row.benchmark, row.metric) or 0)
        return [row for row in ranked if self.request.rank(row.benchmark, row.metric) is not None]

    def _timed_names(self) -> list[str]:
        """Returns the benchmarks that succeed at the bad end, and have a noisy metric that the request is about."""
        return [
            name
            for name in self.probes.names
            if (result := self.probes.result(self.bad_run, name))
            and result.status is Status.OK
            and any(not m.exact and self.request.rank(name, m.name) is not None for m in result.metrics)
        ]

    def _explain_no_change(self) -> Bisection:
        """Returns the result for two ends that were not found to differ."""
        if self.times and self.probes.stored(self.good):
            self._save(self.bad, self.good, self.times)
        seen = self._select_requested(self.times) + self._select_requested(
            list(exact_rows(self.probes, self.good_run, self.bad_run))
        )
        change = min(seen, key=lambda row: row.verdict is not Verdict.UNDECIDED, default=None)
        problem = "measured here and now, the two ends do not differ"
        if change and change.verdict is Verdict.UNDECIDED:
            problem = "the two ends could not be told apart in the time allowed; try a larger --budget"
        elif self._timed_names() and not self.times:
            problem = "not one pair of times was finished: try a larger --budget, unless the benchmark fails at times"
        # If the history does show a change, a package that differs between its runs may be the cause.
        stored = [next(iter(self.probes.stored(sha)), None) for sha in (self.good, self.bad)]
        return Bisection(
            change.benchmark if change else self.probes.names[0],
            self._commit(self.good),
            [self._commit(self.bad)],
            change=change,
            suspects=_suspects(stored[0], stored[1]) if stored[0] and stored[1] else Suspects({}, []),
            problem=problem,
        )

    def _explain(self, criterion: Criterion, path: Sequence[str]) -> Bisection:
        """Returns the result for a finished search. `path` runs from the last good commit to the first bad one."""
        good, bad, name = path[0], path[-1], criterion.benchmark
        runs = criterion.run_at(good, artifacts=True), criterion.run_at(bad, artifacts=True)
        old, new = (self.probes.result(run, name) for run in runs)
        change, problem, rows = None, "", list(exact_rows(self.probes, *runs))
        notes = [] if self.is_storing else [NOT_STORED]
        if isinstance(criterion, ExactCriterion):
            change = criterion.between(good, bad)
            if change and change.verdict not in MOVED:
                problem = "the change is gradual: it passes the tolerance here, but this step is within it"
            if (rest := criterion.between(bad, self.bad)) and rest.verdict in MOVED:
                notes.append(f"It changes again in {bad[:8]}..{self.bad[:8]}.")
        elif isinstance(criterion, TimeCriterion):
            rows, change, problem = self._confirm(criterion, good, bad)
        profiles = self.probes.profile(good, bad, rows, self.is_storing) if change and not problem else {}
        before, after = map(to_artifacts, profiles.get(name, ({}, {})))
        difference = compare_artifacts(old.artifacts | before, new.artifacts | after) if old and new else None
        if not self.probes.own_benchmarks:
            notes.append("Every commit ran the checkout's benchmarks, not its own.")
        return Bisection(
            name,
            self._commit(good),
            list(map(self._commit, path[1:])),
            self.steps,
            change,
            failure=new.reason if new and isinstance(criterion, FailureCriterion) else "",
            difference=difference if change else None,
            benchmark_edited=bool(old and new and change and old.fingerprint != new.fingerprint),
            suspects=_suspects(*runs),
            files=(try_git(self.root, "diff", "--name-only", "-z", good, bad, "--") or "").split("\0")[:-1],
            notes=notes,
            problem=problem,
        )

    def _confirm(self, criterion: TimeCriterion, good: str, bad: str) -> tuple[list[MetricRow], MetricRow | None, str]:
        """Times the culprit directly against the last good commit. Returns the rows, the change, and a problem or "".

        This is needed since one step that noise has misled sends the whole search astray.
        """
        self.probes.measure(bad)
        times = self.probes.compare_times(good, bad, self._timed_names())
        change = next((row for row in times if is_same_metric(row, criterion.ends)), None)
        if change is None or change.verdict is not criterion.ends.verdict:
            return times, change, UNCONFIRMED
        for sha in dict.fromkeys([self.good, good, self.bad]):
            if sha != bad:
                self._save(sha)
        self._save(bad, good, times)
        return times, change, ""

    def _matches_history(self) -> bool:
        """Returns whether the new runs of the two ends agree with the stored ones.

        If not, no run is stored: values from other packages or benchmarks would look like changes in the history.
        """
        for sha, now in (self.good, self.good_run), (self.bad, self.bad_run):
            stored = self.probes.stored(sha)
            latest = {(m.benchmark, m.metric): m for run in stored[::-1] for m in exact_rows(self.probes, run, now)}
            if any(row.verdict in MOVED for row in latest.values()):
                return False
            if not self.probes.own_benchmarks and not any(self.probes.result(r, self.probes.names[0]) for r in stored):
                return False
        return True

    def _save(self, sha: str, base: str = "", rows: Sequence[MetricRow] = ()) -> None:
        if self.is_storing:
            self.probes.save(sha, base, rows)

    def _commit(self, sha: str) -> Commit:
        return read_commit(self.root, sha)


def _suspects(base: Run, head: Run) -> Suspects:
    """Returns the packages whose versions differ between two runs."""
    shared = sorted(base.packages.keys() & head.packages.keys())
    versions = ((name, (base.packages[name], head.packages[name])) for name in shared)
    return Suspects({name: both for name, both in versions if both[0] != both[1]}, [])
