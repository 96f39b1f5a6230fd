"""Measures a few benchmarks at the commits that a bisection asks about.

Each result is written to disk at once, so that an interrupted search can be resumed.
"""

import contextlib
import dataclasses
import json
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from perfboard.analysis.compare.model import MetricRow
from perfboard.errors import MeasurementError, PerfboardError
from perfboard.results import Result, Status
from perfboard.results.json import to_jsonable
from perfboard.results.run import Paired, Run, is_same_toolchain
from perfboard.results.runfile import RunFileError, from_document, to_document
from perfboard.runner.check.profiles import request_for, worst_benchmarks
from perfboard.runner.project.node_ids import enclosing_id
from perfboard.runner.resume import environment_key, state_file
from perfboard.runner.sessions.measure import MeasureOptions
from perfboard.runner.sessions.profiling import Profiles, failed_profiles, sampling_seconds
from perfboard.runner.task import MeasurementTask

T = TypeVar("T")


class Probes:
    """Measures the named benchmarks at any commit, and remembers the results.

    `names` are the benchmarks' current names. An older commit may know them by an alias. With `own_benchmarks`, each
    commit runs its own version of the benchmarks, and otherwise the version in the user's checkout.
    """

    def __init__(self, task: MeasurementTask, own_benchmarks: bool, names: Collection[str]) -> None:
        self.task, self.own_benchmarks, self.names = task, own_benchmarks, list(names)
        self._current = task.config.policy.current_name
        stored = (name for name, _ in task.store.benchmarks(task.config.project).values())
        self._only = {*names, *(name for name in stored if enclosing_id(self._current(name), names))}
        self._key = task.key, own_benchmarks, environment_key(task, with_edits=not own_benchmarks)
        runs = task.store.runs(task.config.project)
        self._runs = runs[~runs["dirty"].astype(bool) & (runs["variant"] == task.variant)]
        self._saved = set(self._runs["run"])
        self._measured: dict[str, Run] = {}
        self._ids: dict[str, dict[str, str]] = {}  # pytest ids, by commit and benchmark
        self._files: set[Path] = set()
        self.uses_store = True

    def result(self, run: Run, name: str) -> Result | None:
        """Returns a benchmark's result in a run, or that of its module if the module did not import."""
        named = {self._current(result.benchmark): result for result in run.results}
        return named.get(enclosing_id(name, named) or "")

    def measure(self, sha: str) -> Run:
        """Returns a new run of the commit. It has a `problem` if the commit cannot be built."""
        if sha not in self._measured:
            run, node_ids = self._load_or_compute(
                ("run", sha, sorted(self.names)), lambda: self._measure(sha), _parse_run
            )
            self._measured[sha] = run
            self._ids[sha] = {self._current(name): nodeid for name, nodeid in node_ids.items()}
        return self._measured[sha]

    def _measure(self, sha: str) -> dict[str, Any]:
        node_ids: dict[str, str] = {}
        try:
            run = self.task.measure_at(sha, self.own_benchmarks, options=MeasureOptions(self._only, node_ids=node_ids))
        except MeasurementError as error:
            run = self.task.problem_run(sha, str(error))
        return {"run": to_document(run), "ids": node_ids}

    def stored(self, sha: str, artifacts: bool = False) -> list[Run]:
        """Returns the commit's runs that were in the store before this search, newest first."""
        return [self.task.store.run(uid, artifacts) for uid in self._runs[self._runs["commit"] == sha]["run"][::-1]]

    @property
    def stored_commits(self) -> set[str]:
        return set(self._runs[self._runs["problem"] == ""]["commit"])

    def read(self, sha: str, like: Run, artifacts: bool = False) -> Run:
        """Returns a stored run that can stand in for the commit, unless it has been measured already, or else a new
        run.
        """
        stored = None if sha in self._measured else self.stored_substitute(sha, like, artifacts)
        return stored or self.measure(sha)

    def stored_substitute(self, sha: str, like: Run, artifacts: bool = False) -> Run | None:
        """Returns a stored run that has what measuring the commit would give, or None.

        It must have the same benchmarks, targets and toolchain as `like`, a run that was measured just now.
        """
        stored = self.stored(sha, artifacts) if self.uses_store else []
        return next((run for run in stored if self._can_substitute(run, like)), None)

    def _can_substitute(self, run: Run, like: Run) -> bool:
        for name in self.names:
            then, now = self.result(run, name), self.result(like, name)
            if then is None or now is None or then.status is not Status.OK:
                return False
            if then.target != now.target or not (self.own_benchmarks or then.fingerprint == now.fingerprint):
                return False
        return is_same_toolchain(run.packages, like.packages, run.project)

    def compare_times(self, base: str, head: str, names: Collection[str]) -> list[MetricRow]:
        """Compares the noisy metrics at two commits. Raises MeasurementError if one cannot be built.

        `measure` must have been called for some commit before, since that finds the tests' pytest ids.
        """

        def compare() -> Any:
            ids = list(dict.fromkeys(self._test_ids(base, head, names).values()))
            return to_jsonable(self.task.compare_times(base, head, self.own_benchmarks, ids))

        key = "paired rows", base, head, sorted(names)
        rows = self._load_or_compute(key, compare, TypeAdapter(list[MetricRow]).validate_python)
        return [m.with_benchmark(self._current(m.benchmark)) for m in rows]

    def _test_ids(self, base: str, head: str, names: Collection[str]) -> dict[str, tuple[str, str]]:
        """Returns the pytest ids at two commits of those benchmarks that have been found."""
        # A commit that was never measured by itself is assumed to have the ids of those that were.
        known = {name: nodeid for ids in self._ids.values() for name, nodeid in ids.items()}
        old, new = known | self._ids.get(base, {}), known | self._ids.get(head, {})
        return {name: (old[test], new[test]) for name in names if (test := enclosing_id(name, known))}

    def profile(self, base: str, head: str, rows: Sequence[MetricRow], stores: bool) -> dict[str, list[Profiles]]:
        """Profiles at two commits the benchmarks whose `rows` got worse, and returns the profiles by name.

        `measure` must have been called for some commit before. A failure becomes the profiles' `problem`.
        """
        ids = self._test_ids(base, head, worst_benchmarks(rows)) if sampling_seconds() else {}
        requests = [request_for(name, rows, both) for name, both in ids.items()]
        try:
            found = self.task.profile(base, head, self.own_benchmarks, requests) if requests else []
        except PerfboardError as error:
            found = [[failed_profiles(request, str(error))] * 2 for request in requests]
        profiles = {name: sides for name, sides in zip(ids, found, strict=True) if any(sides)}
        if stores:
            results = {self._current(r.benchmark): r for run in self._measured.values() for r in run.results}
            self.task.save_profiles(base, head, [(results[n], sides) for n, sides in profiles.items() if n in results])
        return profiles

    def save(self, sha: str, base: str = "", rows: Collection[MetricRow] = ()) -> None:
        """Stores the run that was measured at a commit, if any, with the verdicts of a comparison with `base`."""
        run = self._measured.get(sha)
        if run is not None and run.id not in self._saved:
            paired = tuple(Paired(base, m.benchmark, m.target, m.metric, m.verdict.value) for m in rows)
            self.task.save(dataclasses.replace(run, paired=paired))
            self._saved.add(run.id)

    def mark_unbuilt(self, sha: str, why: str) -> None:
        """Records that a commit cannot be built, unless it has a run already."""
        self._measured.setdefault(sha, self.task.problem_run(sha, why))

    def is_unbuilt(self, sha: str) -> bool:
        return sha in self._measured and bool(self._measured[sha].problem)

    def discard(self) -> None:
        """Removes the files from which the search could be resumed."""
        for path in self._files:
            path.unlink(missing_ok=True)

    def _load_or_compute(self, key: tuple[object, ...], compute: Callable[[], Any], parse: Callable[[Any], T]) -> T:
        """Returns the parsed answer that is on disk under `key`. If there is none, it computes and writes one.

        A file that a kill has cut short, or that another release wrote in another form, counts as missing.
        """
        path = state_file(self.task.config, self._key, *key)
        self._files.add(path)
        with contextlib.suppress(FileNotFoundError, ValueError, KeyError, TypeError, RunFileError):
            return parse(json.loads(path.read_text()))
        answer = compute()
        path.write_text(json.dumps(answer))
        return parse(answer)


def _parse_run(answer: Any) -> tuple[Run, dict[str, str]]:
    return from_document(answer["run"], "a bisection's saved run"), dict(answer["ids"])
