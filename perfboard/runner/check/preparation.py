"""Prepares the two sides of a check, and runs them until each has the files and packages that its commit needs.

The *head* is the user's checkout, and the *base* is its merge base. The base normally runs the head's version of each
benchmark; its *own* benchmarks are those in its commit. These are steps 2 to 4 of the flow in `driver.py`.
"""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from perfboard.analysis.check.judging import by_subject
from perfboard.config import Config, load_config
from perfboard.errors import PerfboardError
from perfboard.results import Result
from perfboard.runner.check import benchmark_edits
from perfboard.runner.check.base_runs import BaseRuns
from perfboard.runner.check.benchmark_edits import PossibleHelpers
from perfboard.runner.check.merge_base import settings_at
from perfboard.runner.check.side_runs import SideRun, SideRunner
from perfboard.runner.errors import BuildError
from perfboard.runner.project import file_roles
from perfboard.runner.project.node_ids import file_of
from perfboard.runner.project.suites import own_suites
from perfboard.runner.sessions.journal import Progress
from perfboard.runner.sides import side as sides
from perfboard.runner.sides.dependencies import DependencyResolver
from perfboard.runner.sides.ignored_files import IgnoredInputs
from perfboard.runner.sides.inventory import Inventory
from perfboard.runner.sides.side import Side


@dataclass(frozen=True)
class CheckRequest:
    """Holds the arguments of one check."""

    ref: str  # the branch or commit whose merge base with HEAD is the base
    paths: Sequence[str] = ()
    pytest_arguments: Sequence[str] = ()
    accept: Sequence[str] = ()  # patterns of the benchmarks whose regressions are accepted
    exact_only: bool = False
    own_benchmarks: bool = False  # whether the base runs its own benchmarks instead of the head's
    base_python: str | None = None  # a Python that has the base installed
    variant: str = ""
    # The benchmarks that have failed in the caller's own pytest session, by pytest id. They are not run again.
    failed: Mapping[str, Result] = field(default_factory=dict)


class CheckSides:
    """Prepares and runs the head and the base.

    `commit` is the base's hash. The sides' temporary folders exist until `stack` is closed.
    """

    def __init__(
        self,
        config: Config,
        request: CheckRequest,
        commit: str,
        stack: contextlib.ExitStack,
        on_progress: Callable[[Progress], None],
    ) -> None:
        self._request, self._commit, self._stack, self._on_progress = request, commit, stack, on_progress
        paths = [os.path.abspath(path) for path in request.paths] or own_suites(config)
        if missing := [path for path in paths if not os.path.exists(file_of(path))]:
            raise PerfboardError(f"there is no suite at {missing[0]}")
        self.is_by_id = any("::" in path for path in paths)
        self.inventory, self.notes = Inventory(config, paths), list[str]()
        self.head_runner = SideRunner(config, paths, request.pytest_arguments, not request.exact_only)
        # A test that is asked for by its id need not exist at the base, and pytest would refuse to start.
        files = list(dict.fromkeys(map(file_of, paths)))
        self.base_runner = dataclasses.replace(self.head_runner, paths=files, keeps_start_errors=True)
        self.head_side = self._with_collectors(stack.enter_context(sides.checkout_side(self.inventory)))
        self._head: SideRun | None = None

    @property
    def config(self) -> Config:
        """Returns the check's settings, with an alias for each benchmark that has turned out to be moved."""
        return self.head_runner.config

    def head(self) -> SideRun:
        """Returns the head's run. It runs the head now, unless an earlier call of this method or of `base` did."""
        return self._head or self._run_head()

    def base(self) -> BaseRuns:
        """Prepares the base, and returns all its runs. Raises BuildError if it cannot be prepared.

        The head is run together with the base's first run. A benchmark that fails then is tried again alone.
        """
        request, inventory = self._request, self.inventory
        self._on_progress(Progress(0, 1, "preparing the base"))
        side = self._with_collectors(self._prepare_base())
        if request.base_python:
            dependencies = ignored = None
            listed, first = self._run_both(side, self._own_paths(side))
        else:
            outside_checkout = [side, self.head_side] if self.config.setup else [side]
            trees = [inventory.tree_of(one.root) for one in outside_checkout]
            ignored = self._stack.enter_context(contextlib.closing(IgnoredInputs(inventory, self._commit, trees)))
            dependencies = DependencyResolver(inventory, self._commit, side, self.head_side)
            listed, first = self._run_until_provisioned(dependencies, ignored)
        head, known = self.head(), [result.benchmark for result in request.failed.values()]
        recovered = self.head_runner.retry_failures(head, known)
        recovered += self.base_runner.retry_failures(first, head.failed())
        if recovered:
            advice = "consider `concurrent = false`"
            self.notes.append(f"{recovered[0]} failed beside the other side, but not alone; {advice}.")
        base = BaseRuns(self.base_runner, inventory, first, listed, head)
        if not request.own_benchmarks:
            used, modules = head.usage.files | first.usage.files, inventory.repository_paths(head.modules)
            base.run_with_helpers(PossibleHelpers(inventory, self._commit, first.side.overlay_files, modules, used))
        if dependencies and (without := dependencies.base_without_additions()):
            base.run_in_environment(without, "without the packages that the head adds")
        if ignored:
            ignored.require_same_sources(head.usage, base.usage)
        return base

    def _prepare_base(self) -> Side:
        """Checks out and builds the base.

        It is built by the `setup` command in its own settings. The head's command is used instead if that fails, or if
        a flag gave the command.
        """
        config, python = self.config, self._request.base_python
        own = settings_at(config, self._commit).setup
        if own and config.setup and own != config.setup and config.setup == load_config(config.root).setup:
            with contextlib.suppress(BuildError):
                inventory = Inventory(dataclasses.replace(config, setup=own), self.base_runner.paths)
                return self._stack.enter_context(sides.commit_side(inventory, self._commit, python))
        return self._stack.enter_context(sides.commit_side(self.inventory, self._commit, python))

    def _run_until_provisioned(
        self, dependencies: DependencyResolver, ignored: IgnoredInputs
    ) -> tuple[SideRun | None, SideRun]:
        """Repeats `_run_both` until neither side needs another package, or another file that git ignores.

        It has to repeat, since only a run shows which packages and files the benchmarks use.
        """
        own_paths = self._own_paths(dependencies.base.side)
        while True:
            self.head_side = dependencies.head.side_with_packages()
            listed, first = self._run_both(dependencies.base.side_with_packages(), own_paths)
            needs_rerun = ignored.share_used(self.head().usage, first.usage)
            if not (dependencies.install_needed(first.usage, self.head().usage, self.head().modules) or needs_rerun):
                return listed, first

    def _run_both(self, side: Side, own_paths: Sequence[str]) -> tuple[SideRun | None, SideRun]:
        """Runs both sides once. Returns a collection-only run that lists the base's own benchmarks, and the base's run.

        The first is None if no change could have made those benchmarks differ from the head's.
        """
        listed, only = None, None
        if self.is_by_id or any(map(self._needs_collection, self.inventory.changed(self._commit))):
            listed, head_listed = self._collect_both(side, own_paths)
            only = [result.benchmark for result in head_listed.results.values()] if self.is_by_id else None
            if not self._request.own_benchmarks:
                modules = self.inventory.repository_paths(head_listed.modules)
                side = dataclasses.replace(side, overlay_files=self.inventory.definition_files(self._commit, modules))
        first, _ = self.head_runner.run_both(lambda: self.base_runner.run(side, only), self._run_head)
        return listed, first

    def _needs_collection(self, file: str) -> bool:
        """Returns whether a changed file may alter which benchmarks there are, or what they import."""
        is_module = file.endswith(".py") and self.inventory.is_for_tests(file)
        is_setting = file_roles.is_pytest_config(file) or file_roles.has_pytest_tables(file)
        return is_module or is_setting or bool(file_roles.dependency_format(file))

    def _collect_both(self, side: Side, own_paths: Sequence[str]) -> tuple[SideRun, SideRun]:
        """Lists each side's own benchmarks without running them, and adds aliases for those that have moved.

        Later runs do not even import the test modules that hold no benchmark at the head.
        """
        base_runner = dataclasses.replace(self.base_runner, paths=own_paths, ignored=())
        head_runner = dataclasses.replace(self.head_runner, ignored=())
        base, head = head_runner.run_both(
            lambda: base_runner.collect(side), lambda: head_runner.collect(self.head_side)
        )
        config, gone = self.config, {file for file in base.modules if not os.path.exists(file)}
        if not self.is_by_id and (moved := benchmark_edits.moved_benchmarks(base, head)):
            policy = dataclasses.replace(config.policy, aliases=moved | config.policy.aliases)
            config = dataclasses.replace(config, policy=policy)
            base.results = by_subject(base.results.values(), policy)
            old, new = next(iter(moved.items()))
            others = f", and {len(moved) - 1} more have moved" if len(moved) > 1 else ""
            self.notes.append(f"{old} is taken to be {new}{others}. An alias would keep its history too.")
        self.head_runner.config = self.base_runner.config = config
        self.head_runner.ignored = head.other_modules
        self.base_runner.ignored = head.other_modules | (set() if self._request.own_benchmarks else gone)
        self.base_runner.paths = own_paths
        return base, head

    def _run_head(self) -> SideRun:
        self._head = self.head_runner.run(self.head_side, on_progress=self._on_progress, earlier=self._request.failed)
        return self._head

    def _own_paths(self, side: Side) -> list[str]:
        """Returns the suites of both sides, as paths in the checkout. The head may have dropped one of the base's."""
        root, paths = self.config.root, list(self.base_runner.paths)
        if not self._request.paths:
            own = dataclasses.replace(settings_at(self.config, self._commit), root=side.root)
            for path in own_suites(own):
                if os.path.exists(path) and (own.suites or path != str(own.root)):
                    paths.append(str(root / os.path.relpath(path, side.root)))
        return list(dict.fromkeys(paths))

    def _with_collectors(self, side: Side) -> Side:
        """Returns the side set to run the base's collectors too, in case the head has dropped one from the settings."""
        collectors = self.config.collectors
        if "PERFBOARD_COLLECTORS" in os.environ or collectors == load_config(self.config.root).collectors:
            return side
        return side.with_variables(PERFBOARD_COLLECTORS=",".join(collectors or ()))
