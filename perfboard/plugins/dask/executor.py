"""Provides the executor `dask`, which runs each commit's job in a thread here and has a worker do its measuring."""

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
    """Runs the jobs of a range of commits on a cluster, as many at a time as its workers allow."""

    @contextlib.contextmanager
    def remote(self, task: MeasurementTask, address: str) -> Iterator[DaskRemote]:
        """Opens the cluster for a whole command, so that confirmations and bisections are measured there too."""
        with contextlib.closing(Cluster(DaskAddress.parse(address), task)) as cluster:
            yield DaskRemote(cluster)

    def __call__(self, jobs: Sequence[CommitJob], address: str) -> Iterator[JobResult]:
        if not jobs:
            return
        if isinstance(opened := jobs[0].task.remote, DaskRemote):
            yield from _run_jobs(opened.cluster, jobs)
        else:
            with self.remote(jobs[0].task, address) as remote:
                yield from _run_jobs(remote.cluster, jobs)


def _run_jobs(cluster: Cluster, jobs: Sequence[CommitJob]) -> Iterator[JobResult]:
    """Yields the jobs' results as they finish. Of those that finish together, a failure comes last, so none is lost."""
    _ = cluster.timing_worker  # reads the store, which only this thread may do
    waiting = deque(jobs)
    running: set[Future[JobResult]] = set()
    threads = ThreadPoolExecutor(MAX_PROCESSES)
    try:
        while waiting or running:
            capacity = _capacity(cluster, jobs[0]) if waiting else 0
            while waiting and len(running) < capacity:
                job = waiting.popleft()
                # With several commits under way, one commit's progress says nothing about the time left.
                job = job if capacity == 1 else dataclasses.replace(job, on_progress=None)
                running.add(threads.submit(_run_job, cluster, job))
            finished, running = wait(running, 0.5, FIRST_COMPLETED)
            for future in sorted(finished, key=lambda future: future.exception() is not None):
                yield future.result()
    finally:
        if running:
            cluster.pool.stop.set()
        threads.shutdown(cancel_futures=True)


def _capacity(cluster: Cluster, job: CommitJob) -> int:
    """Returns how many jobs like this one the present workers can run at once.

    It is at least 1: with no worker, one job waits for one and reports if none comes.
    """
    workers = cluster.pool.workers()
    if job.is_timed:
        suitable = [worker for worker in workers if worker.machine == cluster.timing_worker.machine or worker.gpus]
        capacity = len({worker.host for worker in suitable})
    else:
        capacity = sum(worker.threads for worker in workers)
    return min(max(capacity, 1), MAX_PROCESSES)


def _run_job(cluster: Cluster, job: CommitJob) -> JobResult:
    remote = DaskRemote(cluster)
    done = dataclasses.replace(job, task=dataclasses.replace(job.task, remote=remote))()
    return dataclasses.replace(done, other_runs=tuple(remote.gpu_runs))


executor = DaskExecutor()
