"""The pull-request check: measures the head and its merge base, and sets them against each other."""

import contextlib
import dataclasses
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from perfboard._analysis.checks import conclusion, coverage, judging
from perfboard._analysis.checks.baseline import baseline_runs
from perfboard._analysis.checks.judging import Results
from perfboard._analysis.checks.outcome import Check, Measure
from perfboard._analysis.why.suspects import Suspects
from perfboard._config import Config, load_config
from perfboard._runner.check import times
from perfboard._runner.check.base_settings import no_looser_than, settings_at
from perfboard._runner.check.helpers import PossibleHelpers
from perfboard._runner.check.merge_base import accepted_since, merge_base
from perfboard._runner.check.readings import Base
from perfboard._runner.check.repeats import ExactMetrics
from perfboard._runner.check.survey import Survey, Surveyor
from perfboard._runner.checkout import read_checkout, read_commit
from perfboard._runner.errors import BuildError
from perfboard._runner.journal import Progress
from perfboard._runner.node_ids import file_of
from perfboard._runner.processes import sigterm_as_interrupt
from perfboard._runner.sides import roles
from perfboard._runner.sides import side as sides
from perfboard._runner.sides.benchmark_files import own_suites
from perfboard._runner.sides.ignored import Loans
from perfboard._runner.sides.inventory import Inventory
from perfboard._runner.sides.packages import Packages
from perfboard._runner.sides.side import Side
from perfboard.errors import MeasurementError, PerfboardError
from perfboard.results import Result


@dataclass(frozen=True)
class Request:
    ref: str
    paths: Sequence[str] = ()
    pytest_arguments: Sequence[str] = ()
    accept: Sequence[str] = ()
    exact_only: bool = False
    own_benchmarks: bool = False  # the base runs its own, not the head's
    base_python: str | None = None
    variant: str = ""
    failed: Mapping[str, Result] = field(default_factory=dict)  # in the caller's session, by pytest id; not run again


def run_check(
    config: Config, request: Request, on_progress: Callable[[Progress], None] = lambda progress: None
) -> Check:
    began, commit = time.monotonic(), merge_base(config.root, request.ref)
    with sigterm_as_interrupt(), contextlib.ExitStack() as stack:
        try:
            check = _Checking(no_looser_than(config, commit), request, commit, stack, on_progress).run()
        except MeasurementError as error:  # reported like any outcome, or the last push's comment would stand
            base, here = read_commit(config.root, commit), read_checkout(config.root)
            check = Check(config.project, base, here.commit, here.dirty, "not compared", [], problem=str(error))
    return dataclasses.replace(check, seconds=time.monotonic() - began)


class _Checking:
    def __init__(
        self,
        config: Config,
        request: Request,
        commit: str,
        stack: contextlib.ExitStack,
        on_progress: Callable[[Progress], None],
    ) -> None:
        self.config, self.request, self.commit = config, request, commit
        self.stack, self.on_progress = stack, on_progress
        paths = [os.path.abspath(path) for path in request.paths] or own_suites(config)
        if missing := [path for path in paths if not os.path.exists(file_of(path))]:
            raise PerfboardError(f"there is no suite at {missing[0]}")
        self.is_by_id = any("::" in path for path in paths)
        self.inventory = Inventory(config, paths)
        self.changed = self.inventory.changed(commit)
        self.accepted = accepted_since(config.root, commit) | conclusion.by_flag(request.accept)
        self.notes = []
        if not self.changed and not request.base_python:
            self.notes.append(f"Nothing differs from the merge base with {request.ref}.")
        if (before := config.policy.before) and before.thresholds != config.policy.thresholds:
            self.notes.append("The thresholds differ from the base's, so the stricter of the two apply.")
        self.for_head = Surveyor(config, paths, request.pytest_arguments, not request.exact_only)
        # A test that is asked for by its id need not exist at the base, and pytest would refuse to start.
        self.for_base = dataclasses.replace(
            self.for_head, paths=list(dict.fromkeys(map(file_of, paths))), forgives=True
        )
        self.head_side = self._with_collectors(stack.enter_context(sides.as_it_stands(self.inventory)))
        self.head: Survey | None = None

    def run(self) -> Check:
        try:
            base, head = self._measure()
        except BuildError as error:
            return self._without_a_base(error)
        exact = ExactMetrics(
            (self.for_base, self.for_head), head, lambda name: conclusion.acceptance(name, self.accepted)
        )
        found = [exact.compare(reading) for reading in base.readings]
        timed = times.Times([{} for _ in found])
        if not self.request.exact_only:
            timed = times.compare_times(self.for_head, base.readings, head, self.on_progress)
        measures, results = base.worst(found, timed.measures)
        explained = {entry.benchmark for entry in timed.listed}
        unsettled = coverage.unsettled((m for m in measures if m.benchmark not in explained), times.REMEDY)
        trouble = "" if measures else base.first.trouble
        check = dataclasses.replace(
            self._started(head, "measured in a temporary worktree", measures),
            listed=[*timed.listed, *unsettled],
            notes=self.notes + base.notes,
            problem=trouble and f"nothing could be measured at the base: {trouble}",
            suspects=conclusion.suspects(base.first.run, head.run) if head.run else Suspects(),
        )
        own = {
            subject: result for subject, result in base.own().items() if subject in head.results or not self.is_by_id
        }
        return self._concluded(check, own, results, head)

    def _measure(self) -> tuple[Base, Survey]:
        """Surveys both sides, again for as long as that shows something that one of them has to be given."""
        request, inventory = self.request, self.inventory
        self.on_progress(Progress(0, 1, "preparing the base"))
        side = self._with_collectors(
            self.stack.enter_context(sides.prepared(inventory, self.commit, request.base_python))
        )
        packages = None if request.base_python else Packages(inventory, self.commit, side, self.head_side)
        loans = None if request.base_python or self.config.setup else Loans(inventory, self.commit)
        tree, own_paths = inventory.tree_of(side.root), self._own_paths(side)
        while True:
            listed, first, head = self._survey(side, own_paths)
            is_lent = loans and loans.lend(head.usage, tree)
            if not ((packages and packages.provide(first.usage, head.usage)) or is_lent):
                break
            if packages:
                side, self.head_side = packages.base.equipped(), packages.head.equipped()
        known = [result.benchmark for result in request.failed.values()]
        if mended := self.for_head.again_alone(head, known) + self.for_base.again_alone(first, head.failed()):
            self.notes.append(
                f"{mended[0]} failed beside the other side, but not alone; consider `concurrent = false`."
            )
        base = Base(self.for_base, inventory, first, listed, head)
        used, modules = head.usage.files | first.usage.files, inventory.named(head.modules)
        helpers = (
            None
            if request.own_benchmarks
            else PossibleHelpers(inventory, self.commit, first.side.crossing, modules, used)
        )
        base.read_on(helpers, inventory.added(self.commit), packages.base_without_additions() if packages else None)
        if loans:
            loans.require_same_sources(head.usage, base.usage, tree)
        return base, head

    def _survey(self, side: Side, own_paths: Sequence[str]) -> tuple[Survey | None, Survey, Survey]:
        """The base's own benchmarks if they may not be the head's, the base's first reading, and the head."""
        listed, only = None, None
        if self.is_by_id or any(map(self._calls_for_listing, self.changed)):
            own = dataclasses.replace(self.for_base, paths=own_paths, ignored=())
            listed, heads = self.for_head.both(lambda: own.listing(side), self._list_head)
            gone = listed.modules - heads.modules - {file for file in listed.modules if os.path.exists(file)}
            self.for_head.ignored = self.for_base.ignored = heads.other_modules | gone
            only = [result.benchmark for result in heads.results.values()] if self.is_by_id else None
            if not self.request.own_benchmarks:
                crossing = self.inventory.definitions(self.commit, self.inventory.named(heads.modules))
                side = dataclasses.replace(side, crossing=crossing)
        first, head = self.for_head.both(lambda: self.for_base.survey(side, only), self._survey_head)
        return listed, first, head

    def _calls_for_listing(self, file: str) -> bool:
        """Whether the change may alter which benchmarks there are, or raises the question of what they import."""
        is_module = file.endswith(".py") and self.inventory.is_for_tests(file)
        return (
            is_module
            or roles.is_pytests_own(file)
            or roles.has_pytest_tables(file)
            or bool(roles.dependency_format(file))
        )

    def _list_head(self) -> Survey:
        return dataclasses.replace(self.for_head, ignored=()).listing(self.head_side)

    def _survey_head(self) -> Survey:
        self.head = self.for_head.survey(self.head_side, on_progress=self.on_progress, earlier=self.request.failed)
        return self.head

    def _own_paths(self, side: Side) -> list[str]:
        """Where the base keeps its benchmarks. A suite that the head no longer names has been removed."""
        if self.request.paths:
            return list(self.for_base.paths)
        config = dataclasses.replace(settings_at(self.config, self.commit), root=side.root)
        own = (
            str(self.config.root / os.path.relpath(path, side.root))
            for path in own_suites(config)
            if os.path.exists(path)
        )
        return list(
            dict.fromkeys(
                [*self.for_base.paths, *(path for path in own if config.suites or path != str(self.config.root))]
            )
        )

    def _with_collectors(self, side: Side) -> Side:
        """A collector that the head has dropped from the settings still runs, on both sides."""
        collectors = self.config.collectors
        if "PERFBOARD_COLLECTORS" in os.environ or collectors == load_config(self.config.root).collectors:
            return side
        return side.with_variables(PERFBOARD_COLLECTORS=",".join(collectors or ()))

    def _without_a_base(self, error: BuildError) -> Check:
        """Stored exact metrics may show a regression, but cannot show that there is none: their inputs are unknown."""
        head = self.head or self._survey_head()
        assert head.run is not None
        past = read_checkout(self.config.root, self.config.branch, self.commit)
        assert past.commit is not None
        line = [past.commit, *past.ancestors]
        stored = baseline_runs(self.config, self.request.variant, [commit.sha for commit in line], self.notes)
        distance, results = (stored and stored.nearest([commit.sha for commit in line], head.run)) or (0, {})
        results = {subject: result for subject, result in results.items() if subject in head.results}
        measures = list(judging.measures(results, head.results, self.config.policy, exact=True))
        check = self._started(head, f"from {stored.source}" if stored and results else "not compared", measures)
        if results:
            far = f", from {line[distance].short}, {distance} before the merge base" if distance else ""
            self.notes.append(f"Only stored exact metrics are compared{far}.")
        check = dataclasses.replace(check, base=line[distance], notes=self.notes, problem=str(error))
        check = self._concluded(check, results, results, head)
        return dataclasses.replace(check, listed=[entry for entry in check.listed if entry.reason])

    def _started(self, head: Survey, baseline: str, measures: list[Measure]) -> Check:
        checkout = self.head_side.checkout
        assert checkout is not None
        base, places = read_commit(self.config.root, self.commit), head.places(self.inventory.top)
        return Check(self.config.project, base, checkout.commit, checkout.dirty, baseline, measures, places=places)

    def _concluded(self, check: Check, own: Results, base: Results, head: Survey) -> Check:
        results: Results = head.results
        if self.request.exact_only:
            base, results = conclusion.exact_only(base), conclusion.exact_only(results)
            if any(r.metrics for r in head.results.values()) and not any(r.metrics for r in results.values()):
                return dataclasses.replace(check, problem="nothing was measured: there is no exact metric")
        return conclusion.concluded(check, own, base, results, self.accepted, self.config.policy)
