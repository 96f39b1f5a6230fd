"""The executor `dask`. Each job keeps its thread and its state here, and only the measuring is done elsewhere."""

import contextlib
import dataclasses
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from perfboard.plugins.dask.cluster import Cluster
from perfboard.plugins.dask.connection import DaskAddress
from perfboard.plugins.dask.remote import DaskRemote
from perfboard.runner.nightly.jobs import MAX_PROCESSES, CommitJob, JobResult
from perfboard.runner.task import MeasurementTask


class DaskExecutor:
    @contextlib.contextmanager
    def remote(self, task: MeasurementTask, address: str) -> Iterator[DaskRemote]:
        with contextlib.closing(Cluster(DaskAddress.parse(address), task)) as cluster:
            yield DaskRemote(cluster)

    def __call__(self, jobs: Sequence[CommitJob], address: str) -> Iterator[JobResult]:
        if not jobs:
            return
        if isinstance(seat := jobs[0].task.remote, DaskRemote):
            yield from _run_jobs(seat.cluster, jobs)
        else:
            with self.remote(jobs[0].task, address) as seat:
                yield from _run_jobs(seat.cluster, jobs)


def _run_jobs(cluster: Cluster, jobs: Sequence[CommitJob]) -> Iterator[JobResult]:
    _ = cluster.usual  # found on this thread, which has the store
    waiting = deque(jobs)
    running: set[Future[JobResult]] = set()
    pool = ThreadPoolExecutor(MAX_PROCESSES)
    try:
        while waiting or running:
            room = _capacity(cluster, jobs[0]) if waiting else 0
            while waiting and len(running) < room:
                job = waiting.popleft()
                # One commit's place among its benchmarks says nothing about the time left for several.
                job = job if room == 1 else dataclasses.replace(job, on_progress=None)
                running.add(pool.submit(_run_job, cluster, job))
            finished, running = wait(running, 0.5, FIRST_COMPLETED)
            for future in sorted(finished, key=lambda future: future.exception() is not None):
                yield future.result()
    finally:
        if running:
            cluster.roster.stop.set()
        pool.shutdown(cancel_futures=True)


def _capacity(cluster: Cluster, job: CommitJob) -> int:
    """How many jobs can be under way. Workers may come and go; with none, one job does the waiting."""
    workers = cluster.roster.workers()
    if job.is_timed:
        room = len({worker.host for worker in workers if worker.machine == cluster.usual.machine or worker.gpus})
    else:
        room = sum(worker.threads for worker in workers)
    return min(max(room, 1), MAX_PROCESSES)


def _run_job(cluster: Cluster, job: CommitJob) -> JobResult:
    seat = DaskRemote(cluster)
    done = dataclasses.replace(job, task=dataclasses.replace(job.task, remote=seat))()
    return dataclasses.replace(done, more=tuple(seat.more))


executor = DaskExecutor()
