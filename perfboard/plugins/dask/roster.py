"""The workers that a cluster has now, and which of them are busy with this command's jobs."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from perfboard.errors import PerfboardError
from perfboard.plugins.dask.connection import Connection, Worker
from perfboard.plugins.dask.errand import ClusterError

FRESH = 0.5  # seconds for which a listing is believed

Fits = Callable[[Worker], bool]


class NoWorkerError(ClusterError):
    pass


class Roster:
    def __init__(self, connection: Connection, wait: float, tell: Callable[[str], None]) -> None:
        self.connection, self._wait, self._tell = connection, wait, tell
        self.stop = threading.Event()  # does to the jobs' threads what Ctrl-C does to the main one
        self._known: dict[str, Worker | str] = {}  # by address; or why it is of no use
        self._silent_until: dict[str, float] = {}
        self._listed = -FRESH
        self._listing, self._freed = threading.Lock(), threading.Condition()
        self._busy: list[tuple[Worker, bool]] = []  # each with whether the job is timed
        self.last_loss = ""

    def workers(self) -> list[Worker]:
        if self.stop.is_set():
            raise KeyboardInterrupt
        with self._listing:
            if time.monotonic() - self._listed > FRESH:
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
                self._freed.wait(FRESH)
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
