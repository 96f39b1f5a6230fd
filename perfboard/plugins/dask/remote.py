"""Chooses the worker for each measurement of a task, and tries again elsewhere when that worker is lost."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from perfboard.errors import MeasurementError
from perfboard.plugins.dask import hardware
from perfboard.plugins.dask.cluster import Cluster, NoWorkerError, PickledCheckout, WorkerLostError
from perfboard.plugins.dask.connection import Worker
from perfboard.plugins.dask.job_process import JobRequest
from perfboard.results import Machine, Result, Status
from perfboard.results.run import Run
from perfboard.runner.git.checkout import read_checkout
from perfboard.runner.sessions.measure import MeasureOptions
from perfboard.runner.sessions.profiling import ProfileRequest, Profiles
from perfboard.runner.task import MeasurementTask, matches_label

if TYPE_CHECKING:
    from perfboard.analysis.compare.model import MetricRow

MAX_LOSSES = 3  # workers lost in a row, with no benchmark finished between them
_PAUSE = 1.0  # seconds that runner/boot/start_delay.py adds to a benchmark


class RunTracker:
    """Follows a run's events over all the workers that it takes, and passes them on to the caller's callbacks."""

    def __init__(self, controls: MeasureOptions) -> None:
        self._listeners: dict[str, Callable[..., None] | None] = {
            "start": controls.on_start,
            "progress": controls.on_progress,
            "result": controls.on_result,
        }
        self.results = dict(controls.earlier)
        self.running: tuple[str, Result] | None = None  # its pytest id, and the benchmark as it was listed
        self.losses = 0

    def handle(self, kind: str, *values: Any) -> None:
        """Takes an event of the kind "start", "progress" or "result", with the arguments of that callback."""
        if kind == "start":
            self.running = values[0], values[1]
        elif kind == "result":
            nodeid, result = values
            self.results[nodeid] = result
            self.losses = 0
            if self.running and self.running[0] == nodeid:
                self.running = None
        if listener := self._listeners[kind]:
            listener(*values)


@dataclasses.dataclass
class DaskRemote:
    """Implements the runner's `Remote` protocol on a Dask cluster.

    With `is_pinned`, as in a bisection, it keeps to one worker for as long as that lives. Otherwise it takes a free
    worker for each measurement.
    """

    cluster: Cluster
    machine: Machine | None = None  # None means the hardware of `cluster.timing_worker`, or any for untimed work
    needs_gpu: bool = False
    is_pinned: bool = False
    worker: Worker | None = None  # the last one used
    gpu_runs: list[Run] = dataclasses.field(default_factory=list)  # the GPU cases' runs, if made on other hardware
    _lacked_gpu: bool = False  # whether any worker of the latest run had no GPU

    def environment(self, task: MeasurementTask) -> tuple[Machine, dict[str, str]]:
        worker = self.worker or (self.eligible_workers(task)[0] if self.machine else self.cluster.timing_worker)
        return worker.machine, worker.packages

    def on_machine(self, task: MeasurementTask, machine: str) -> DaskRemote | None:
        kinds = (worker.machine for worker in self.cluster.pool.wait_for() if matches_label(worker.machine, machine))
        found = next(kinds, None)
        return DaskRemote(self.cluster, found, is_pinned=True) if found or not machine else None

    def eligible_workers(self, task: MeasurementTask) -> list[Worker]:
        """Returns the workers that may take the next measurement, and waits if there is none."""
        pool = self.cluster.pool
        accepts_any_hardware = task.exact_only and not (self.is_pinned or self.cluster.address.machine)
        if self.is_pinned and self.worker and self.worker in pool.workers():
            return [self.worker]
        machine = self.machine or (None if accepts_any_hardware else self.cluster.timing_worker.machine)
        kind = "GPU worker" if self.needs_gpu else "worker"
        if machine:
            kind += f" on {hardware.describe_machine(machine)}"
        found = pool.wait_for(lambda w: machine in (None, w.machine) and bool(w.gpus or not self.needs_gpu), kind)
        if self.is_pinned:  # prefer a GPU, since the benchmark may turn out to need one
            return [worker for worker in found if worker.gpus] or found
        hardware.warn_of_differences(found, task.config.project, self.cluster.tell)
        return found

    def measure_at(
        self, task: MeasurementTask, sha: str, own_benchmarks: bool, arguments: Sequence[str], controls: MeasureOptions
    ) -> Run:
        """Measures a commit. If the worker had no GPU, the benchmarks that may need one then go to a GPU worker."""
        self._lacked_gpu = bool(controls.earlier)  # resumed results may come from any worker
        run = self._measure(task, sha, own_benchmarks, arguments, controls)
        candidates = hardware.gpu_candidates(run, is_timed=not (task.exact_only or self.is_pinned))
        if not (candidates and self._lacked_gpu):
            return run
        if (machine := self.cluster.gpu_machine()) is None:
            self.cluster.tell("No worker declares a GPU, so whatever needs one is skipped, or compiled and not timed.")
            return run
        gpu_remote = DaskRemote(self.cluster, machine, needs_gpu=True, is_pinned=self.is_pinned)
        if self.is_pinned:
            if self.machine is not None:  # the series in question is from this hardware
                return run
            on_gpu = gpu_remote._measure(task, sha, own_benchmarks, arguments, controls)
            if not hardware.new_results(run, on_gpu, candidates):
                return run
            # The benchmark in question needs a GPU, so the rest of the search happens there too.
            self.machine, self.needs_gpu, self.worker = machine, True, gpu_remote.worker
            return on_gpu
        try:
            on_gpu = gpu_remote._measure(task, sha, own_benchmarks, arguments, MeasureOptions(only=candidates))
        except NoWorkerError:
            self.cluster.tell("warning: the workers that declare a GPU are gone, so whatever needs one is not timed")
            return run
        except MeasurementError as error:
            cause = str(error).partition("\n")[0].rstrip(":")
            return hardware.mark_failed(run, candidates, f"on the GPU worker, {cause}")
        run, *self.gpu_runs = hardware.merge_runs(run, on_gpu, candidates)
        return run

    def compare_times(
        self, task: MeasurementTask, base: str, head: str, own: bool, tests: Sequence[tuple[str, str]]
    ) -> list[MetricRow]:
        """Runs a paired comparison on one worker. If that is lost, both commits start again on another."""
        request, checkout = self.cluster.make_request(task, [base, head], own, tests=tests)
        return list(self._send_with_retries(task, request, checkout, RunTracker(MeasureOptions())))

    def profile(
        self, task: MeasurementTask, base: str, head: str, own: bool, requests: Sequence[ProfileRequest]
    ) -> list[list[Profiles]]:
        """Profiles both commits on one worker."""
        request, checkout = self.cluster.make_request(task, [base, head], own, profiles=requests)
        return list(self._send_with_retries(task, request, checkout, RunTracker(MeasureOptions())))

    def _measure(
        self, task: MeasurementTask, sha: str, own: bool, arguments: Sequence[str], controls: MeasureOptions
    ) -> Run:
        sent = MeasureOptions(controls.only, controls.shard)
        request, checkout = self.cluster.make_request(task, [sha], own, arguments=arguments, controls=sent)
        run, located = self._send_with_retries(task, request, checkout, RunTracker(controls))
        if controls.node_ids is not None:
            controls.node_ids.update(located)
        # The worker has been sent neither the branches nor the ancestors.
        return read_checkout(task.config.root, task.config.branch, sha).apply_to(run)

    def _send_with_retries(
        self, task: MeasurementTask, request: JobRequest, checkout: PickledCheckout, tracker: RunTracker
    ) -> Any:
        """Returns the request's value, from however many workers it takes."""
        cluster, is_retry = self.cluster, False
        while True:
            try:
                with cluster.pool.reserve(lambda: self.eligible_workers(task), request.is_exclusive) as worker:
                    self.worker, tracker.running = worker, None
                    self._lacked_gpu |= not worker.gpus
                    return cluster.send(
                        worker, _request_for_attempt(request, worker, tracker, is_retry), checkout, tracker.handle
                    )
            except WorkerLostError as why:
                is_retry = True
                tracker.losses += 1
                during = f" during {tracker.running[1].benchmark}" if tracker.running else ""
                loss = f"the worker at {worker.address} was lost at {request.shas[-1][:8]}{during}"
                cluster.pool.last_loss = loss
                task.log(f"warning: {loss}: {why}")
            _fail_repeated_losses(tracker, cluster.fatal_benchmarks)


def _fail_repeated_losses(tracker: RunTracker, fatal_benchmarks: set[str]) -> None:
    """Fails a benchmark that keeps killing workers, so that the others go on. If none was running, the commit fails."""
    if tracker.running and (tracker.losses >= MAX_LOSSES or tracker.running[0] in fatal_benchmarks):
        nodeid, listed = tracker.running
        fatal_benchmarks.add(nodeid)
        tracker.handle(
            "result", nodeid, dataclasses.replace(listed, status=Status.FAILED, reason="it kills the workers")
        )
    elif tracker.losses >= MAX_LOSSES:
        raise MeasurementError(f"{MAX_LOSSES} workers in a row were lost while they measured it")


def _request_for_attempt(request: JobRequest, worker: Worker, tracker: RunTracker, is_retry: bool) -> JobRequest:
    """Returns the request as this worker should get it, without the benchmarks that have finished.

    A retry pauses before each of its first benchmarks, so that the start is reported before the worker can be killed.
    """
    task, plugins = request.task, []
    if not worker.gpus:
        plugins += ["-p", "perfboard_boot.without_gpu"]
    if is_retry and request.tests is None:
        plugins += ["-p", "perfboard_boot.start_delay"]
        limit = task.config.timeout and task.config.timeout + _PAUSE
        task = dataclasses.replace(task, config=dataclasses.replace(task.config, timeout=limit))
    task = dataclasses.replace(task, pytest_arguments=(*plugins, *task.pytest_arguments))
    controls = dataclasses.replace(request.controls, earlier=dict(tracker.results))
    return dataclasses.replace(request, task=task, controls=controls)
