"""One command's use of a cluster: its workers, its usual hardware, and the sending of errands."""

import dataclasses
import functools
import hashlib
import os
import pickle
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from perfboard.errors import PerfboardError
from perfboard.plugins.dask import hardware
from perfboard.plugins.dask.address import Address
from perfboard.plugins.dask.connection import Connection, Worker
from perfboard.plugins.dask.errand import VARIABLES, ClusterError, Errand, heard
from perfboard.plugins.dask.roster import Roster
from perfboard.plugins.dask.shipment import Checkout, Commits
from perfboard.plugins.dask.worker import BROKEN, LOST, UNSENT
from perfboard.results import Machine
from perfboard.runner.git.commands import repository_root
from perfboard.runner.plugin_warnings import warn_once
from perfboard.runner.project.node_ids import file_of, with_file
from perfboard.runner.project.suites import built_in_suites
from perfboard.runner.sides.inventory import Inventory
from perfboard.runner.task import MeasurementTask, is_named


class LostError(Exception):
    """The worker, or the job's process on it."""


@dataclasses.dataclass(frozen=True)
class Parcel:
    """A checkout, ready to be sent."""

    name: str
    data: bytes
    head: str


class Cluster:
    """It connects when first needed, so that a nightly with nothing to do needs no cluster."""

    def __init__(self, address: Address, task: MeasurementTask) -> None:
        self.address, self._task = address, task
        self.killers = set[str]()  # the pytest ids of benchmarks that have failed for killing workers
        self._told = set[str]()
        self._parcels: dict[tuple[str, ...], Parcel] = {}
        self._sent = set[tuple[Worker, str]]()
        self._packing = threading.Lock()

    @functools.cached_property
    def roster(self) -> Roster:
        return Roster(Connection(self.address.scheduler), self.address.wait, self.tell)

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
        return hardware.timed_before(self._task)

    @functools.cached_property
    def usual(self) -> Worker:
        """One of the hardware that times the commits, since a series belongs to one."""
        workers, before = self.roster.awaited(), self.timed_before
        machine = hardware.usual(workers, before, self.address.machine)
        if not self._task.exact_only:
            self.tell(f"Timing on {hardware.described(machine)}.")
            if others := dict.fromkeys(hardware.described(w.machine) for w in workers if w.machine != machine):
                self.tell(f"Other hardware would split the series, so only GPU cases may go to {'; '.join(others)}.")
            if before and not any(is_named(machine, name) for name in before):
                self.tell(f"warning: the stored times are from {before[0]}, so these start series of their own")
        return next(worker for worker in workers if worker.machine == machine)

    def gpu_hardware(self) -> Machine | None:
        """The same all along, as long as a worker has it."""
        workers = [worker for worker in self.roster.workers() if worker.gpus]
        alike = [worker for worker in workers if worker.machine == self.usual.machine]
        machine = hardware.usual(alike or workers, self.timed_before) if workers else None
        if machine and not alike:
            self.tell(f"GPU cases go to {hardware.described(machine)}.")
            self.timed_before.append(hardware.described(machine))
        return machine

    def errand(
        self, task: MeasurementTask, shas: Sequence[str], own_benchmarks: bool, **fields: Any
    ) -> tuple[Errand, Parcel]:
        config, top = task.config, repository_root(task.config.root)
        with self._packing:
            if task.paths not in self._parcels:
                checkout = Checkout.packed(Inventory(config, task.paths))
                data = pickle.dumps(checkout)
                self._parcels[task.paths] = Parcel(hashlib.sha256(data).hexdigest(), data, checkout.head.shas[0])
        parcel = self._parcels[task.paths]
        commits = Commits.packed(top, shas, bool(config.setup), parcel.head)
        task = dataclasses.replace(task, paths=tuple(_absolute(path, top) for path in task.paths))
        variables = {name: os.environ[name] for name in VARIABLES if name in os.environ}
        return Errand(task, commits, shas, own_benchmarks, top, built_in_suites(), variables, **fields), parcel

    def send(self, worker: Worker, errand: Errand, parcel: Parcel, on_news: Callable[..., None]) -> Any:
        """Its value. Raises LostError, or what the errand did."""

        def hear(line: str) -> None:
            kind, *values = heard(line)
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
        how, value = call(None) if (worker, parcel.name) in self._sent else (UNSENT, None)
        if how == UNSENT:  # or the worker no longer has it
            how, value = call(parcel.data)
        if how == LOST:
            roster.forget(worker)
            raise LostError(value)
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
