"""Where on a cluster a task is measured, and what is done when the worker there is lost."""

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
from perfboard.runner.task import MeasurementTask, is_named

if TYPE_CHECKING:
    from perfboard.analysis.compare.model import MetricRow

MAX_LOSSES = 3  # in a row, with no benchmark finished between them
_PAUSE = 1.0  # that boot/perfboard_unhurried.py adds to a benchmark


class RunTracker:
    """What has been heard of a run, over all the workers that it has had. It is passed on to the controls."""

    def __init__(self, controls: MeasureOptions) -> None:
        self._listeners: dict[str, Callable[..., None] | None] = {
            "start": controls.on_start,
            "progress": controls.on_progress,
            "result": controls.on_result,
        }
        self.results = dict(controls.earlier)
        self.running: tuple[str, Result] | None = None  # its pytest id, and the benchmark as it was listed
        self.losses = 0

    def hear(self, kind: str, *values: Any) -> None:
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
    """A `Remote`. One that `stays` keeps to its worker for as long as that lives; others take any that is free."""

    cluster: Cluster
    machine: Machine | None = None  # else the usual hardware, or any for work that is not timed
    needs_gpu: bool = False
    stays: bool = False
    worker: Worker | None = None  # the latest
    more: list[Run] = dataclasses.field(default_factory=list)  # of GPU cases, from other hardware
    _lacked_gpu: bool = False  # whether any worker of the latest run did

    def setting(self, task: MeasurementTask) -> tuple[Machine, dict[str, str]]:
        worker = self.worker or (self.fitting(task)[0] if self.machine else self.cluster.usual)
        return worker.machine, worker.packages

    def on(self, task: MeasurementTask, machine: str) -> DaskRemote | None:
        kinds = (worker.machine for worker in self.cluster.roster.awaited() if is_named(worker.machine, machine))
        found = next(kinds, None)
        return DaskRemote(self.cluster, found, stays=True) if found or not machine else None

    def fitting(self, task: MeasurementTask) -> list[Worker]:
        roster = self.cluster.roster
        is_free_to_roam = task.exact_only and not (self.stays or self.cluster.address.machine)
        if self.stays and self.worker and self.worker in roster.workers():
            return [self.worker]
        machine = self.machine or (None if is_free_to_roam else self.cluster.usual.machine)
        kind = "GPU worker" if self.needs_gpu else "worker"
        if machine:
            kind += f" on {hardware.describe_machine(machine)}"
        found = roster.awaited(lambda w: machine in (None, w.machine) and bool(w.gpus or not self.needs_gpu), kind)
        if self.stays:  # nothing says yet whether it will be asked for GPU cases
            return [worker for worker in found if worker.gpus] or found
        hardware.warn_of_differences(found, task.config.project, self.cluster.tell)
        return found

    def measure_at(
        self, task: MeasurementTask, sha: str, own_benchmarks: bool, arguments: Sequence[str], controls: MeasureOptions
    ) -> Run:
        self._lacked_gpu = bool(controls.earlier)  # for all that is known
        run = self._measure(task, sha, own_benchmarks, arguments, controls)
        names = hardware.gpu_cases(run, is_timed=not (task.exact_only or self.stays))
        if not (names and self._lacked_gpu):
            return run
        if (machine := self.cluster.gpu_hardware()) is None:
            if not all(hardware.was_skipped(r) for r in run.results if r.benchmark in names):
                self.cluster.tell(f"Code for GPUs is compiled and not timed: {hardware.NOBODY}.")
            return hardware.unplaced(run)
        if self.stays:
            if self.machine is None:  # the benchmark in question needs a GPU, so the whole search moves there
                self.machine, self.needs_gpu, self.worker = machine, True, None
                return self._measure(task, sha, own_benchmarks, arguments, controls)
            return run
        there = DaskRemote(self.cluster, machine, needs_gpu=True)
        try:
            on_gpu = there._measure(task, sha, own_benchmarks, arguments, MeasureOptions(only=names))
        except NoWorkerError:
            return hardware.unplaced(run, "the workers that declare a GPU are gone")
        except MeasurementError as error:
            return hardware.failed(run, names, "on the GPU worker, " + str(error).partition("\n")[0].rstrip(":"))
        run, *self.more = hardware.joined(run, on_gpu, names)
        return run

    def pair(
        self, task: MeasurementTask, base: str, head: str, own: bool, tests: Sequence[tuple[str, str]]
    ) -> list[MetricRow]:
        """After a loss, both sides start again."""
        errand, parcel = self.cluster.errand(task, [base, head], own, tests=tests)
        return list(self._until_done(task, errand, parcel, RunTracker(MeasureOptions())))

    def _measure(
        self, task: MeasurementTask, sha: str, own: bool, arguments: Sequence[str], controls: MeasureOptions
    ) -> Run:
        sent = MeasureOptions(controls.only, controls.shard)
        errand, parcel = self.cluster.errand(task, [sha], own, arguments=arguments, controls=sent)
        run, located = self._until_done(task, errand, parcel, RunTracker(controls))
        if controls.located is not None:
            controls.located.update(located)
        # The worker has been sent neither the branches nor the ancestors.
        return read_checkout(task.config.root, task.config.branch, sha).applied_to(run)

    def _until_done(self, task: MeasurementTask, errand: JobRequest, parcel: PickledCheckout, news: RunTracker) -> Any:
        """The errand's value, from however many workers it takes."""
        cluster, has_lost = self.cluster, False
        while True:
            try:
                with cluster.roster.taken(lambda: self.fitting(task), errand.is_alone) as worker:
                    self.worker, news.running = worker, None
                    self._lacked_gpu |= not worker.gpus
                    return cluster.send(worker, _request_for_attempt(errand, worker, news, has_lost), parcel, news.hear)
            except WorkerLostError as why:
                has_lost = True
                news.losses += 1
                during = f" during {news.running[1].benchmark}" if news.running else ""
                loss = f"the worker at {worker.address} was lost at {errand.shas[-1][:8]}{during}"
                cluster.roster.last_loss = loss
                task.tell(f"warning: {loss}: {why}")
            _fail_repeated_losses(news, cluster.killers)


def _fail_repeated_losses(news: RunTracker, killers: set[str]) -> None:
    """Fails the benchmark that keeps killing workers, so that the others go on; else the commit."""
    if news.running and (news.losses >= MAX_LOSSES or news.running[0] in killers):
        nodeid, listed = news.running
        killers.add(nodeid)
        news.hear("result", nodeid, dataclasses.replace(listed, status=Status.FAILED, reason="it kills the workers"))
    elif news.losses >= MAX_LOSSES:
        raise MeasurementError(f"{MAX_LOSSES} workers in a row were lost while they measured it")


def _request_for_attempt(errand: JobRequest, worker: Worker, news: RunTracker, has_lost: bool) -> JobRequest:
    """For this worker, and without what is finished."""
    task, plugins = errand.task, []
    if not worker.gpus:
        plugins += ["-p", "perfboard_without_gpu"]
    if has_lost and errand.tests is None:
        plugins += ["-p", "perfboard_unhurried"]
        limit = task.config.timeout and task.config.timeout + _PAUSE
        task = dataclasses.replace(task, config=dataclasses.replace(task.config, timeout=limit))
    task = dataclasses.replace(task, pytest_arguments=(*plugins, *task.pytest_arguments))
    controls = dataclasses.replace(errand.controls, earlier=dict(news.results))
    return dataclasses.replace(errand, task=task, controls=controls)
