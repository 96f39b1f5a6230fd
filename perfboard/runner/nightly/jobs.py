"""Defines the job that measures one commit, and the executor that runs such jobs on this machine."""

import dataclasses
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from perfboard.errors import MeasurementError, PerfboardError
from perfboard.results.run import Run
from perfboard.results.scope import Shard
from perfboard.runner.resume import ResumeFile, environment_key, state_file
from perfboard.runner.sessions.journal import Progress
from perfboard.runner.sessions.measure import MeasureOptions
from perfboard.runner.task import MeasurementTask

MAX_PROCESSES = 256


@dataclasses.dataclass(frozen=True)
class JobResult:
    """Holds the run that a job has measured, which is not stored yet."""

    commit: str
    run: Run
    resume_file: Path | None = None  # to be deleted once the run is stored
    other_runs: tuple[Run, ...] = ()  # runs of the benchmarks that other hardware, such as a GPU, has measured


@dataclasses.dataclass
class CommitJob:
    """Measures one commit when it is called, and stores nothing. It can be pickled, which drops its callbacks."""

    task: MeasurementTask
    commit: str
    shard: Shard | None = None
    again: bool = False  # whether to discard what an interrupted run had finished
    on_start: Callable[[str], None] | None = None
    on_progress: Callable[[Progress], None] | None = None
    stop: threading.Event | None = None

    @property
    def is_timed(self) -> bool:
        """Returns whether the job takes times, so that nothing else may run on its machine meanwhile."""
        return not self.task.exact_only

    def __call__(self) -> JobResult:
        """Measures the commit. One that cannot be built gives a run with a `problem`."""
        task, sha = self.task, self.commit
        if self.on_start:
            self.on_start(sha)
        for own_benchmarks in task.benchmark_sources:
            resume = self.resume_file(sha, own_benchmarks, with_edits=not own_benchmarks)
            try:
                run = task.measure_at(sha, own_benchmarks, options=self.options(resume))
            except MeasurementError as error:
                task.log(f"{sha[:8]}: {error}")
                return JobResult(sha, task.problem_run(sha, str(error)))
            if run.results or run.scope.shard:  # a shard may have nothing to do
                return JobResult(sha, run, resume.path)
        # The arguments may be at fault, rather than the commit.
        return JobResult(sha, run if task.pytest_arguments else task.problem_run(sha, "it has no benchmarks"))

    def resume_file(self, *key: object, with_edits: bool) -> ResumeFile:
        """Returns the file with what an interrupted run of this job had finished."""
        config, mark = self.task.config, self.shard and self.shard.flag
        path = state_file(config, self.task.key, mark, environment_key(self.task, with_edits), *key)
        if self.again:
            path.unlink(missing_ok=True)
        return ResumeFile(path)

    def options(self, resume: ResumeFile | None) -> MeasureOptions:
        """Returns the options for `measure` that reuse the results in `resume`, and add new ones to it."""
        options = MeasureOptions(shard=self.shard, stop=self.stop, on_progress=self.on_progress)
        if resume is None:
            return options
        if resume.results:
            self.task.log(f"Resuming an interrupted run after {len(resume.results)} of its benchmarks.")
        return dataclasses.replace(options, earlier=resume.results, on_result=resume.add)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | dict.fromkeys(("on_start", "on_progress", "stop"))


Executor = Callable[[Sequence[CommitJob]], Iterable[JobResult]]


def run_locally(jobs: Sequence[CommitJob], address: str = "") -> Iterator[JobResult]:
    """Runs jobs on this machine, and yields their results in order.

    Jobs that take no times run in parallel. `address` is how many at once, as in local://4; by default, one per core.
    """
    if address and not (address.isascii() and address.isdigit() and 0 < int(address[:9]) <= MAX_PROCESSES):
        raise PerfboardError(f"local:// takes a number of processes from 1 to {MAX_PROCESSES}, as in local://4")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    at_once = min(int(address or cores), len(jobs))
    if at_once < 2 or any(job.is_timed or not job.task.config.concurrent for job in jobs):
        return (job() for job in jobs)
    return _run_in_parallel(jobs, at_once)


def _run_in_parallel(jobs: Sequence[CommitJob], at_once: int) -> Iterator[JobResult]:
    """Runs jobs in threads. That is enough, since each only waits for its pytest process."""
    stop, pool = threading.Event(), ThreadPoolExecutor(at_once)
    try:
        # Progress within one commit says nothing about the time left for several, so it is not reported.
        yield from pool.map(CommitJob.__call__, (dataclasses.replace(job, on_progress=None, stop=stop) for job in jobs))
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)
