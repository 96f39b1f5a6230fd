"""Finds the executor that NAME or NAME://ADDRESS asks for, and sees that it gives each commit's run once."""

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
    """The measuring of one commit. It can be pickled, for a worker that has the repository at the same path."""

    def __init__(self, job: nightly.CommitJob) -> None:
        self._job = job

    @property
    def commit(self) -> str:
        return self._job.commit

    @property
    def is_timed(self) -> bool:
        """If so, nothing else may run on its machine meanwhile."""
        return self._job.is_timed

    def __call__(self) -> object:
        """Measures, and stores nothing. The executor gives back what this returns, which can be pickled too."""
        return self._job()


def executor_for(choice: str) -> Executor:
    return functools.partial(_run_jobs, *_parse_choice(choice))


@contextlib.contextmanager
def with_remote(task: MeasurementTask, choice: str) -> Iterator[MeasurementTask]:
    """The task, with its comparisons made where the executor measures, if that offers it."""
    entry, address = _parse_choice(choice)
    if not (entry.plugin.is_built_in and hasattr(entry.value, "remote")):
        yield task
        return
    with entry.value.remote(task, address) as remote:
        yield dataclasses.replace(task, remote=remote)


def _parse_choice(choice: str) -> tuple[RegistryEntry, str]:
    """No message repeats the address, which may hold a password."""
    name, colon, address = choice.partition(":")
    if colon and not address.startswith("//"):
        raise PerfboardError("an executor is NAME or NAME://ADDRESS, as in local://4")
    return registry().named("executors", name), address.removeprefix("//")


def _run_jobs(entry: RegistryEntry, address: str, jobs: Sequence[nightly.CommitJob]) -> Iterator[JobResult]:
    """It may run a job twice, after losing a worker. If it fails, no other stands in: times belong to a machine."""
    left = {job.commit for job in jobs}
    given = jobs if entry.plugin.is_built_in else list(map(Job, jobs))
    with entry.guarded(PerfboardError, GeneratorExit, secret=address):
        for done in entry.value(given, address):
            if not isinstance(done, JobResult):
                raise TypeError(f"an executor must give what its jobs return, not {type(done).__name__}")
            if done.commit in left:
                left.remove(done.commit)
                yield done
    if left:
        raise MeasurementError(f"the {entry.label} left {len(left)} of {len(jobs)} commits unmeasured")
