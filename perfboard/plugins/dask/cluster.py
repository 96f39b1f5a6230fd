"""Tracks a cluster's workers for one command, and sends job requests to them."""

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
from perfboard.runner.task import MeasurementTask, matches_label

LISTING_LIFETIME = 0.5  # seconds for which the scheduler's list of workers is reused

Fits = Callable[[Worker], bool]  # says whether a worker suits a job


class NoWorkerError(ClusterError):
    """Reports that no suitable worker has appeared within the address's `wait`."""


class WorkerPool:
    """Tracks which workers the cluster has now, and which of them are busy with this command's jobs.

    The threads of all jobs share it.
    """

    def __init__(self, connection: SchedulerConnection, wait: float, tell: Callable[[str], None]) -> None:
        self.connection, self._wait, self._tell = connection, wait, tell
        self.stop = threading.Event()  # when set, the jobs' threads raise KeyboardInterrupt
        self._known: dict[str, Worker | str] = {}  # by address; a string says why that worker cannot be used
        self._retry_after: dict[str, float] = {}
        self._listed_at = -LISTING_LIFETIME
        self._listing, self._freed = threading.Lock(), threading.Condition()
        self._busy: list[tuple[Worker, bool]] = []  # each with whether the job is timed
        self.last_loss = ""  # describes the latest loss of a worker, for error messages

    def workers(self) -> list[Worker]:
        """Returns the usable workers, and warns of the others. Raises KeyboardInterrupt once `stop` is set."""
        if self.stop.is_set():
            raise KeyboardInterrupt
        with self._listing:
            if time.monotonic() - self._listed_at > LISTING_LIFETIME:
                listed = self.connection.list_workers()
                met = {at: self._known.get(at) or self._inspect(at, listed[at]) for at in sorted(listed)}
                self._known = {address: worker for address, worker in met.items() if worker}
                self._listed_at = time.monotonic()
            usable = [worker for worker in self._known.values() if isinstance(worker, Worker)]
            for problem in self._problems() if usable else ():
                self._tell(f"warning: {problem}; it is left out")
            return usable

    def forget(self, worker: Worker) -> None:
        """Drops a lost worker, so that the next one at its address is inspected anew."""
        with self._listing:
            self._known = {address: known for address, known in self._known.items() if known != worker}

    def wait_for(self, fits: Fits = lambda worker: True, kind: str = "worker") -> list[Worker]:
        """Returns the workers that `fits` accepts, as soon as there is one. `kind` names them in messages.

        It waits because Dask needs a moment to restart a worker, and a batch system to start any. Raises NoWorkerError
        when the time is up.
        """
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
    def reserve(self, choose: Callable[[], list[Worker]], is_timed: bool) -> Iterator[Worker]:
        """Waits until a worker from `choose` is free, and holds it meanwhile. Timed work needs a whole machine."""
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

    def _inspect(self, address: str, listed: dict[str, Any]) -> Worker | str | None:
        """Inspects a new worker. If it does not answer, the next try is put off for nine times as long as this one
        took.
        """
        if (began := time.monotonic()) < self._retry_after.get(address, 0):
            return None
        if (worker := self.connection.inspect_worker(address, listed)) is None:
            self._retry_after[address] = began + 10 * (time.monotonic() - began)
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
    """Reports that a worker, or the job's process on it, ended before the job did."""


@dataclasses.dataclass(frozen=True)
class PickledCheckout:
    """Holds a pickled `CheckoutBundle`, with its hash as the name under which workers keep it."""

    name: str
    data: bytes
    head: str


class Cluster:
    """Holds what the jobs of one command share: the workers, the choice of hardware and the packed checkout.

    It connects when first needed, so that a nightly with nothing to do needs no cluster.
    """

    def __init__(self, address: DaskAddress, task: MeasurementTask) -> None:
        self.address, self._task = address, task
        self.fatal_benchmarks = set[str]()  # the pytest ids of benchmarks that have failed for killing workers
        self._told = set[str]()
        self._checkouts: dict[tuple[str, ...], PickledCheckout] = {}
        self._sent = set[tuple[Worker, str]]()
        self._packing = threading.Lock()

    @functools.cached_property
    def pool(self) -> WorkerPool:
        return WorkerPool(SchedulerConnection(self.address.scheduler), self.address.wait, self.tell)

    def close(self) -> None:
        if "pool" in vars(self):  # only if it has connected
            self.pool.connection.close()

    def tell(self, message: str, topic: str = "") -> None:
        """Shows a message to the user, once for each `topic`. By default the message is its own topic."""
        if (topic := topic or message) not in self._told:
            self._told.add(topic)
            self._task.log(message)

    @functools.cached_property
    def past_machines(self) -> list[str]:
        return hardware.past_machines(self._task)

    @functools.cached_property
    def timing_worker(self) -> Worker:
        """Returns a worker of the one kind of hardware on which this command times commits.

        A series of times belongs to one kind of hardware, so using several would split it.
        """
        workers, before = self.pool.wait_for(), self.past_machines
        machine = hardware.choose_machine(workers, before, self.address.machine)
        if not self._task.exact_only:
            self.tell(f"Timing on {hardware.describe_machine(machine)}.")
            if others := dict.fromkeys(hardware.describe_machine(w.machine) for w in workers if w.machine != machine):
                self.tell(f"Other hardware would split the series, so only GPU cases may go to {'; '.join(others)}.")
            if before and not any(matches_label(machine, name) for name in before):
                self.tell(f"warning: the stored times are from {before[0]}, so these start series of their own")
        return next(worker for worker in workers if worker.machine == machine)

    def gpu_machine(self) -> Machine | None:
        """Returns the hardware for benchmarks that need a GPU, or None if no worker declares one.

        It prefers the timing hardware, and keeps to its first choice for as long as a worker has that.
        """
        workers = [worker for worker in self.pool.workers() if worker.gpus]
        alike = [worker for worker in workers if worker.machine == self.timing_worker.machine]
        machine = hardware.choose_machine(alike or workers, self.past_machines) if workers else None
        if machine and not alike:
            self.tell(f"GPU cases go to {hardware.describe_machine(machine)}.")
            self.past_machines.append(hardware.describe_machine(machine))
        return machine

    def make_request(
        self, task: MeasurementTask, shas: Sequence[str], own_benchmarks: bool, **fields: Any
    ) -> tuple[JobRequest, PickledCheckout]:
        """Returns the request to measure `shas`, and the checkout that goes with it. `fields` are `JobRequest`'s."""
        config, top = task.config, repository_root(task.config.root)
        with self._packing:
            if task.paths not in self._checkouts:
                bundle = CheckoutBundle.create(Inventory(config, task.paths))
                data = pickle.dumps(bundle)
                self._checkouts[task.paths] = PickledCheckout(
                    hashlib.sha256(data).hexdigest(), data, bundle.head.shas[0]
                )
        checkout = self._checkouts[task.paths]
        commits = CommitBundle.create(top, shas, bool(config.setup), checkout.head)
        task = dataclasses.replace(task, paths=tuple(_absolute(path, top) for path in task.paths))
        variables = {name: os.environ[name] for name in FORWARDED_VARIABLES if name in os.environ}
        return JobRequest(task, commits, shas, own_benchmarks, top, built_in_suites(), variables, **fields), checkout

    def send(
        self, worker: Worker, request: JobRequest, checkout: PickledCheckout, on_event: Callable[..., None]
    ) -> Any:
        """Runs a request on a worker, passes its events to `on_event`, and returns what `JobRequest.run` did.

        Raises WorkerLostError, or the PerfboardError that the request raised.
        """

        def on_line(line: str) -> None:
            kind, *values = decode_event(line)
            if kind == "notice":  # its figures differ from job to job, so only a machine's first on a topic is shown
                topic, message = values
                self.tell(f"{worker.address}: {message}", f"{worker.host} {topic}")
            else:
                on_event(kind, *values)

        def call(data: bytes | None) -> tuple[str, Any]:
            arguments = pickle.dumps(request), checkout.name, data
            return pool.connection.call(
                worker, arguments, request.is_exclusive, on_line, lambda: worker in pool.workers()
            )

        pool = self.pool
        ending, value = call(None) if (worker, checkout.name) in self._sent else (NEEDS_CHECKOUT, None)
        if ending == NEEDS_CHECKOUT:  # it was never sent, or the worker has dropped it
            ending, value = call(checkout.data)
        if ending == LOST:
            pool.forget(worker)
            raise WorkerLostError(value)
        if ending == BROKEN:
            raise ClusterError(f"the worker at {worker.address} cannot run jobs: {value}")
        self._sent.add((worker, checkout.name))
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
