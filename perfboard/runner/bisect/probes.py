"""Measures a few benchmarks at chosen commits. Each answer is on disk at once, so that a search can be resumed."""

import dataclasses
import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from perfboard.analysis.compare.model import MetricRow
from perfboard.errors import MeasurementError
from perfboard.results import Result, Status
from perfboard.results.json import to_jsonable
from perfboard.results.run import Paired, Run, is_same_toolchain
from perfboard.results.runfile import from_document, to_document
from perfboard.runner.project.node_ids import enclosing_id
from perfboard.runner.resume import environment_key, state_file
from perfboard.runner.sessions.measure import MeasureOptions
from perfboard.runner.task import MeasurementTask


class Probes:
    """`names` are today's, whatever aliases say that the benchmarks were called before."""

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
        self._ids: dict[str, dict[str, str]] = {}  # by commit and benchmark
        self._files: set[Path] = set()
        self.uses_store = True

    def result(self, run: Run, name: str) -> Result | None:
        """The benchmark's; or that of its module, if that did not import."""
        named = {self._current(result.benchmark): result for result in run.results}
        return named.get(enclosing_id(name, named) or "")

    def measure(self, sha: str) -> Run:
        """A run with a `problem` if the commit cannot be built."""
        if sha not in self._measured:
            path = self._file("run", sha, sorted(self.names))
            if (state := _load(path)) is None:
                node_ids: dict[str, str] = {}
                try:
                    run = self.task.measure_at(
                        sha, self.own_benchmarks, options=MeasureOptions(self._only, node_ids=node_ids)
                    )
                except MeasurementError as error:
                    run = self.task.problem_run(sha, str(error))
                state = {"run": to_document(run), "ids": node_ids}
                path.write_text(json.dumps(state))
            self._measured[sha] = from_document(state["run"], str(path))
            self._ids[sha] = {self._current(name): nodeid for name, nodeid in state["ids"].items()}
        return self._measured[sha]

    def stored(self, sha: str, artifacts: bool = False) -> list[Run]:
        """Those from before this search, newest first."""
        return [self.task.store.run(uid, artifacts) for uid in self._runs[self._runs["commit"] == sha]["run"][::-1]]

    @property
    def stored_commits(self) -> set[str]:
        return set(self._runs[self._runs["problem"] == ""]["commit"])

    def read(self, sha: str, like: Run, artifacts: bool = False) -> Run:
        """A stored run if one has what measuring would give, else a new one. `like` was measured just now."""
        stored = None if sha in self._measured else self.stored_substitute(sha, like, artifacts)
        return stored or self.measure(sha)

    def stored_substitute(self, sha: str, like: Run, artifacts: bool = False) -> Run | None:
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
        """The noisy metrics. Raises MeasurementError if a commit cannot be built. Some commit has to be measured."""
        path = self._file("paired rows", base, head, sorted(names))
        if (state := _load(path)) is None:
            anywhere = {name: nodeid for ids in self._ids.values() for name, nodeid in ids.items()}
            old, new = (anywhere | self._ids.get(sha, {}) for sha in (base, head))
            tests = [
                (old[name], new[name]) for name in dict.fromkeys(enclosing_id(name, anywhere) for name in names) if name
            ]
            state = to_jsonable(self.task.compare_times(base, head, self.own_benchmarks, tests))
            path.write_text(json.dumps(state))
        measures = TypeAdapter(list[MetricRow]).validate_python(state)
        return [m.with_benchmark(self._current(m.benchmark)) for m in measures]

    def save(self, sha: str, base: str = "", measures: Collection[MetricRow] = ()) -> None:
        """Stores what was measured at a commit, if anything was, with what a comparison with `base` found."""
        run = self._measured.get(sha)
        if run is not None and run.id not in self._saved:
            paired = tuple(Paired(base, m.benchmark, m.target, m.metric, m.verdict.value) for m in measures)
            self.task.save(dataclasses.replace(run, paired=paired))
            self._saved.add(run.id)

    def mark_unbuilt(self, sha: str, why: str) -> None:
        self._measured.setdefault(sha, self.task.problem_run(sha, why))

    def is_unbuilt(self, sha: str) -> bool:
        return sha in self._measured and bool(self._measured[sha].problem)

    def discard(self) -> None:
        for path in self._files:
            path.unlink(missing_ok=True)

    def _file(self, *key: object) -> Path:
        self._files.add(path := state_file(self.task.config, self._key, *key))
        return path


def _load(path: Path) -> Any:
    try:
        return json.loads(path.read_text())
    except (FileNotFoundError, ValueError):  # not there, or cut short by a kill
        return None
