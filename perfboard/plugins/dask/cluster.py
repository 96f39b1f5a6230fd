"""The workers that a cluster has now, and which of them are busy with this command's jobs."""

import contextlib
import dataclasses
import functools
import hashlib
import os
import pickle
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from perfboard.errors import PerfboardError
from perfboard.plugins.dask import hardware
from perfboard.plugins.dask.bundles import CheckoutBundle, CommitBundle
from perfboard.plugins.dask.connection import DaskAddress, SchedulerConnection, Worker
from perfboard.plugins.dask.job_process import FORWARDED_VARIABLES, ClusterError, JobRequest, decode_event
from perfboard.plugins.dask.worker import BROKEN, LOST, NEEDS_CHECKOUT
from perfboard.results import Machine
from perfboard.runner.git.commands import repository_root
from perfboard.runner.plugin_warnings import warn_once
from perfboard.runner.project.node_ids import file_of, with_file
from perfboard.runner.project.suites import built_in_suites
from perfboard.runner.sides.inventory import Inventory
from perfboard.runner.task import MeasurementTask, is_named

LISTING_LIFETIME = 0.5  # seconds for which a listing is believed

Fits = Callable[[Worker], bool]


class NoWorkerError(ClusterError):
    pass


class WorkerPool:
    def __init__(self, connection: SchedulerConnection, wait: float, tell: Callable[[str], None]) -> None:
        self.connection, self._wait, self._tell = connection, wait, tell
        self.stop = threading.Event()  # does to the jobs' threads what Ctrl-C does to the main one
        self._known: dict[str, Worker | str] = {}  # by address; or why it is of no use
        self._silent_until: dict[str, float] = {}
        self._listed = -LISTING_LIFETIME
        self._listing, self._freed = threading.Lock(), threading.Condition()
        self._busy: list[tuple[Worker, bool]] = []  # each with whether the job is timed
        self.last_loss = ""

    def workers(self) -> list[Worker]:
        if self.stop.is_set():
            raise KeyboardInterrupt
        with self._listing:
            if time.monotonic() - self._listed > LISTING_LIFETIME:
                listed = self.connection.listed()
                met = {at: self._known.get(at) or self._meet(at, listed[at]) for at in sorted(listed)}
                self._known = {address: worker for address, worker in met.items() if worker}
                self._listed = time.monotonic()
            usable = [worker for worker in self._known.values() if isinstance(worker, Worker)]
            for problem in self._problems() if usable else ():
                self._tell(f"warning: {problem}; it is left out")
            return usable

    def forget(self, worker: Worker) -> None:
        """Whoever is at its address next is met anew."""
        with self._listing:
            self._known = {address: known for address, known in self._known.items() if known != worker}

    def awaited(self, fits: Fits = lambda worker: True, kind: str = "worker") -> list[Worker]:
        """Those that fit. A nanny needs a moment to start a worker again, and a batch system to start any."""
        deadline = time.monotonic() + self._wait
        while not (found := list(filter(fits, self.workers()))):
            if not self.last_loss and (problems := self._problems()) and len(problems) == len(self._known):
                raise PerfboardError(problems[0])
            if time.monotonic() >= deadline:
                why = f"{self.last_loss}. What was finished is kept" if self.last_loss else "`dask worker` starts one"
                raise NoWorkerError(f"{self.connection.scheduler} has had no {kind} for {self._wait:g} s; {why}")
            self._tell(f"Waiting up to {self._wait:g} s for a {kind}.")
            self.stop.wait(0.2)
        return found

    @contextlib.contextmanager
    def taken(self, choose: Callable[[], list[Worker]], is_timed: bool) -> Iterator[Worker]:
        """Waits until one of those chosen is free: for timed work, until its whole machine is."""
        while True:
            chosen = choose()
            with self._freed:
                if free := [worker for worker in chosen if self._is_free(worker, is_timed)]:
                    job = min(free, key=self._load), is_timed
                    self._busy.append(job)
                    break
                self._freed.wait(LISTING_LIFETIME)
        try:
            yield job[0]
        finally:
            with self._freed:
                self._busy.remove(job)
                self._freed.notify_all()

    def _meet(self, address: str, listed: dict[str, Any]) -> Worker | str | None:
        """One that does not answer is asked again, but may not take up much of the time."""
        if (began := time.monotonic()) < self._silent_until.get(address, 0):
            return None
        if (worker := self.connection.meet(address, listed)) is None:
            self._silent_until[address] = began + 10 * (time.monotonic() - began)
            self._tell(f"warning: the worker at {address} does not answer")
        return worker

    def _is_free(self, worker: Worker, is_timed: bool) -> bool:
        beside = [timed for other, timed in self._busy if other.host == worker.host]
        if is_timed:
            return not beside
        return not any(beside) and self._load(worker) < 1

    def _load(self, worker: Worker) -> float:
        return sum(other == worker for other, _ in self._busy) / worker.threads

    def _problems(self) -> list[str]:
        return [f"the worker at {address} {why}" for address, why in self._known.items() if isinstance(why, str)]


class WorkerLostError(Exception):
    """The worker, or the job's process on it."""


@dataclasses.dataclass(frozen=True)
class PickledCheckout:
    """A checkout, ready to be sent."""

    name: str
    data: bytes
    head: str


class Cluster:
    """It connects when first needed, so that a nightly with nothing to do needs no cluster."""

    def __init__(self, address: DaskAddress, task: MeasurementTask) -> None:
        self.address, self._task = address, task
        self.killers = set[str]()  # the pytest ids of benchmarks that have failed for killing workers
        self._told = set[str]()
        self._parcels: dict[tuple[str, ...], PickledCheckout] = {}
        self._sent = set[tuple[Worker, str]]()
        self._packing = threading.Lock()

    @functools.cached_property
    def roster(self) -> WorkerPool:
        return WorkerPool(SchedulerConnection(self.address.scheduler), self.address.wait, self.tell)

    def close(self) -> None:
        if "roster" in vars(self):
            self.roster.connection.close()

    def tell(self, news: str) -> None:
        """Each piece of news is told once."""
        if news not in self._told:
            self._told.add(news)
            self._task.tell(news)

    @functools.cached_property
    def timed_before(self) -> list[str]:
        return hardware.past_machines(self._task)

    @functools.cached_property
    def usual(self) -> Worker:
        """One of the hardware that times the commits, since a series belongs to one."""
        workers, before = self.roster.awaited(), self.timed_before
        machine = hardware.choose_machine(workers, before, self.address.machine)
        if not self._task.exact_only:
            self.tell(f"Timing on {hardware.describe_machine(machine)}.")
            if others := dict.fromkeys(hardware.describe_machine(w.machine) for w in workers if w.machine != machine):
                self.tell(f"Other hardware would split the series, so only GPU cases may go to {'; '.join(others)}.")
            if before and not any(is_named(machine, name) for name in before):
                self.tell(f"warning: the stored times are from {before[0]}, so these start series of their own")
        return next(worker for worker in workers if worker.machine == machine)

    def gpu_hardware(self) -> Machine | None:
        """The same all along, as long as a worker has it."""
        workers = [worker for worker in self.roster.workers() if worker.gpus]
        alike = [worker for worker in workers if worker.machine == self.usual.machine]
        machine = hardware.choose_machine(alike or workers, self.timed_before) if workers else None
        if machine and not alike:
            self.tell(f"GPU cases go to {hardware.describe_machine(machine)}.")
            self.timed_before.append(hardware.describe_machine(machine))
        return machine

    def errand(
        self, task: MeasurementTask, shas: Sequence[str], own_benchmarks: bool, **fields: Any
    ) -> tuple[JobRequest, PickledCheckout]:
        config, top = task.config, repository_root(task.config.root)
        with self._packing:
            if task.paths not in self._parcels:
                checkout = CheckoutBundle.packed(Inventory(config, task.paths))
                data = pickle.dumps(checkout)
                self._parcels[task.paths] = PickledCheckout(
                    hashlib.sha256(data).hexdigest(), data, checkout.head.shas[0]
                )
        parcel = self._parcels[task.paths]
        commits = CommitBundle.packed(top, shas, bool(config.setup), parcel.head)
        task = dataclasses.replace(task, paths=tuple(_absolute(path, top) for path in task.paths))
        variables = {name: os.environ[name] for name in FORWARDED_VARIABLES if name in os.environ}
        return JobRequest(task, commits, shas, own_benchmarks, top, built_in_suites(), variables, **fields), parcel

    def send(self, worker: Worker, errand: JobRequest, parcel: PickledCheckout, on_news: Callable[..., None]) -> Any:
        """Its value. Raises LostError, or what the errand did."""

        def hear(line: str) -> None:
            kind, *values = decode_event(line)
            if kind == "tell":  # figures differ from one time to the next, so only the first is told
                if (subject := f"{worker.host} {values[0].partition(':')[0]}") not in self._told:
                    self._told.add(subject)
                    self.tell(f"{worker.address}: {values[0]}")
            else:
                on_news(kind, *values)

        def call(checkout: bytes | None) -> tuple[str, Any]:
            arguments = pickle.dumps(errand), parcel.name, checkout
            return roster.connection.call(worker, arguments, errand.is_alone, hear, lambda: worker in roster.workers())

        roster = self.roster
        how, value = call(None) if (worker, parcel.name) in self._sent else (NEEDS_CHECKOUT, None)
        if how == NEEDS_CHECKOUT:  # or the worker no longer has it
            how, value = call(parcel.data)
        if how == LOST:
            roster.forget(worker)
            raise WorkerLostError(value)
        if how == BROKEN:
            raise ClusterError(f"the worker at {worker.address} cannot run jobs: {value}")
        self._sent.add((worker, parcel.name))
        answer, warnings = pickle.loads(value or b"")
        warn_once(warnings)
        if isinstance(answer, ClusterError):
            raise ClusterError(f"on the worker at {worker.address}, {answer}")
        if isinstance(answer, PerfboardError):
            raise answer
        return answer


def _absolute(path: str, top: Path) -> str:
    absolute = Path(os.path.abspath(file_of(path)))
    return with_file(path, absolute if absolute.is_relative_to(top) else absolute.resolve())
