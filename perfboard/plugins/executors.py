"""Finds the executor that `--executor NAME[://ADDRESS]` asks for, and checks that it measures each commit once."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence

from perfboard.errors import MeasurementError, PerfboardError
from perfboard.plugins.registry import RegistryEntry, registry
from perfboard.runner.nightly import jobs as nightly
from perfboard.runner.nightly.jobs import Executor, JobResult
from perfboard.runner.task import MeasurementTask

__all__ = ["Job"]


class Job:
    """Measures one commit when it is called. It can be pickled, for a worker with the repository at the same path."""

    def __init__(self, job: nightly.CommitJob) -> None:
        self._job = job

    @property
    def commit(self) -> str:
        return self._job.commit

    @property
    def is_timed(self) -> bool:
        """Says whether the job times anything. If so, nothing else may run on its machine meanwhile."""
        return self._job.is_timed

    def __call__(self) -> object:
        """Measures, and stores nothing. The executor gives back what this returns, which can be pickled too."""
        return self._job()


def executor_for(choice: str) -> Executor:
    return functools.partial(_run_jobs, *_parse_choice(choice))


@contextlib.contextmanager
def with_remote(task: MeasurementTask, choice: str) -> Iterator[MeasurementTask]:
    """Yields the task, set to confirm and bisect where the executor measures. Only built-in executors can do that."""
    entry, address = _parse_choice(choice)
    if not (entry.plugin.is_built_in and hasattr(entry.value, "remote")):
        yield task
        return
    with entry.value.remote(task, address) as remote:
        yield dataclasses.replace(task, remote=remote)


def _parse_choice(choice: str) -> tuple[RegistryEntry, str]:
    """Returns the executor's entry and its address. No error repeats the address, which may hold a password."""
    name, colon, address = choice.partition(":")
    if colon and not address.startswith("//"):
        raise PerfboardError("an executor is NAME or NAME://ADDRESS, as in local://4")
    return registry().named("executors", name), address.removeprefix("//")


def _run_jobs(entry: RegistryEntry, address: str, jobs: Sequence[nightly.CommitJob]) -> Iterator[JobResult]:
    """Yields each job's result once, even if the executor ran it twice after losing a worker.

    If the executor fails, no other stands in, because times belong to the machine that took them.
    """
    remaining = {job.commit for job in jobs}
    given = jobs if entry.plugin.is_built_in else list(map(Job, jobs))
    with entry.guarded(PerfboardError, GeneratorExit, secret=address):
        for done in entry.value(given, address):
            if not isinstance(done, JobResult):
                raise TypeError(f"an executor must give what its jobs return, not {type(done).__name__}")
            if done.commit in remaining:
                remaining.remove(done.commit)
                yield done
    if remaining:
        raise MeasurementError(f"the {entry.label} left {len(remaining)} of {len(jobs)} commits unmeasured")
