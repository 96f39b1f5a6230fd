"""Parses a dask:// address, and talks to the scheduler there. It is the only module that uses Dask's client."""

import contextlib
import logging
import platform
import re
import threading
import uuid
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl

import distributed
from distributed.versions import VersionMismatchWarning

import perfboard
from perfboard.errors import PerfboardError
from perfboard.plugins.dask.job_process import ClusterError
from perfboard.plugins.dask.worker import BROKEN, LOST, TOPIC
from perfboard.report.escaping import one_line
from perfboard.results import Machine

DEFAULT_WAIT = 30.0
DEFAULT_PORT = 8786
_SCHEDULER_ADDRESS = re.compile(r"(?:(?:tcp|tls)://)?(?:[\w.-]{1,253}|\[[0-9a-fA-F:.]+\])(?::(\d{1,5}))?", re.ASCII)
_OPTIONS = {"wait": r"\d{1,6}(\.\d+)?", "machine": r"[0-9a-f]{6}"}


@dataclass(frozen=True)
class DaskAddress:
    """Holds what follows dask:// in `--executor`, as in `head:8786?wait=60&machine=3fa9c2`."""

    scheduler: str
    wait: float = DEFAULT_WAIT  # how many seconds to wait for a worker that can do a job
    machine: str = ""  # the first six characters of the key of the hardware to use

    @classmethod
    def parse(cls, text: str) -> "DaskAddress":
        """Parses an address. An error never repeats the text, since that may hold a password."""
        place, _, query = text.partition("?")
        form = _SCHEDULER_ADDRESS.fullmatch(place.removesuffix("/"))
        if not form or not 0 < int(form[1] or 1) < 2**16:
            raise PerfboardError("dask:// takes a scheduler's HOST:PORT, as in dask://127.0.0.1:8786")
        options = dict(parse_qsl(query, keep_blank_values=True))
        if not all(name in _OPTIONS and re.fullmatch(_OPTIONS[name], value) for name, value in options.items()):
            raise PerfboardError("dask:// has the options wait=SECONDS and machine=KEY, as in ?wait=60&machine=3fa9c2")
        scheduler = form[0] if form[1] else f"{form[0]}:{DEFAULT_PORT}"
        return cls(scheduler, float(options.get("wait", DEFAULT_WAIT)), options.get("machine", ""))


CONNECT_TIMEOUT = 10  # seconds
REPLY_TIMEOUT = 60


@dataclass(frozen=True)
class Worker:
    """Describes one Dask worker that can run perfboard's jobs."""

    address: str
    id: str  # changes when the worker restarts
    host: str  # the same for all the workers of one machine
    threads: int
    gpus: dict[str, float] = field(compare=False)  # the GPU resource that it declares, as a task requests it
    machine: Machine
    packages: dict[str, str] = field(compare=False)


class SchedulerConnection:
    """Wraps a Dask client with time limits, version checks and one-line errors."""

    def __init__(self, scheduler: str) -> None:
        self.scheduler = scheduler
        self._listeners: dict[str, Callable[[str], None]] = {}
        # Dask logs tracebacks and tables about problems that this module reports in one line.
        logging.getLogger("distributed").setLevel(logging.CRITICAL + 1)
        logging.getLogger("distributed.client").setLevel(logging.CRITICAL + 1)
        warnings.filterwarnings("ignore", category=VersionMismatchWarning)
        warnings.filterwarnings("ignore", "Sending large graph")
        connect: Any = distributed.Client  # whose methods have no types
        try:
            self._client = connect(scheduler, timeout=CONNECT_TIMEOUT, set_as_default=False, name="perfboard")
        except Exception as error:  # whatever listens there may not be a scheduler
            why = "" if isinstance(error, OSError) else f" ({_error_line(error)})"
            problem = f"no Dask scheduler answers at {scheduler}{why}; `dask scheduler` starts one"
            raise PerfboardError(problem) from None
        try:
            if mismatch := _version_mismatch(self._call_scheduler(self._client.scheduler.versions)):
                raise PerfboardError(f"the scheduler at {scheduler} {mismatch}")
            self._client.subscribe_topic(TOPIC, self._on_event)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._client.close(timeout=CONNECT_TIMEOUT)

    def list_workers(self) -> dict[str, dict[str, Any]]:
        """Returns what the scheduler knows of each worker, by its address."""
        return dict(self._call_scheduler(self._client.scheduler.identity, n_workers=-1)["workers"])

    def inspect_worker(self, address: str, listed: dict[str, Any]) -> Worker | str | None:
        """Asks a worker for its versions and hardware.

        Returns the worker, or the reason why it cannot be used, or None if it does not answer.
        """

        async def describe(dask_worker: Any) -> Any:  # nested, so that it is pickled by value
            import asyncio
            import importlib

            try:
                version = importlib.import_module("perfboard").__version__
                if version != ours:
                    return f"has perfboard {version}, and this command {ours}; install the same version"
                module = importlib.import_module("perfboard.plugins.dask.worker")
                return {"id": dask_worker.id, **await asyncio.to_thread(module.describe)}
            except Exception as error:
                return f"cannot load perfboard ({error}); run `pip install 'perfboard[dask]=={ours}'` there"

        ours, client = perfboard.__version__, self._client
        try:
            versions = self._call_scheduler(client.scheduler.broadcast, msg={"op": "versions"}, workers=[address])
            if mismatch := _version_mismatch(versions[address]):
                return mismatch
            about = self._call_scheduler(client.run, describe, workers=[address])[address]
        except Exception:  # it may have just died; a dead scheduler shows in the next listing
            return None
        if isinstance(about, str):
            return about
        gpus = {name: min(count, 1) for name, count in listed["resources"].items() if name.upper() == "GPU" and count}
        hardware = Machine(**about["machine"])
        return Worker(address, about["id"], about["host"], listed["nthreads"], gpus, hardware, about["packages"])

    def call(
        self,
        worker: Worker,
        arguments: Any,
        is_exclusive: bool,
        on_event: Callable[[str], None],
        is_present: Callable[[], bool],
    ) -> tuple[str, Any]:
        """Runs `worker.run_request` on a worker, and returns how it ended with its answer or the reason.

        `on_event` gets each encoded event. `is_present` is polled while waiting, and an error in it cancels the task.
        """

        def run_request(*arguments: Any) -> Any:  # pickled by value too, so the scheduler needs no perfboard
            from perfboard.plugins.dask import worker

            return worker.run_request(*arguments)

        key, future = f"perfboard-{uuid.uuid4().hex}", None
        self._listeners[key] = on_event
        try:
            self._require_scheduler()
            placed = {"key": key, "workers": [worker.address], "resources": worker.gpus if is_exclusive else {}}
            future = self._client.submit(run_request, key, worker.id, *arguments, **placed)
            finished = threading.Event()
            future.add_done_callback(lambda _: finished.set())
            while is_present():
                if finished.wait(0.2):
                    with contextlib.suppress(TimeoutError):  # the worker has died with the answer
                        ending, value = future.result(timeout=REPLY_TIMEOUT)
                        return ending, value
            return LOST, "it has left the cluster"
        except PerfboardError:
            raise
        except Exception as error:
            self._require_scheduler()
            is_lost = isinstance(error, distributed.KilledWorker | distributed.CancelledError)
            return (LOST, "it died") if is_lost else (BROKEN, _error_line(error))
        finally:
            del self._listeners[key]
            if future is not None:
                future.release()

    def _on_event(self, event: tuple[float, Any]) -> None:
        if isinstance(message := event[1], dict) and (listener := self._listeners.get(message.get("key", ""))):
            for line in message["lines"]:
                listener(line)

    def _require_scheduler(self) -> None:
        if self._client.status != "running":
            raise self._make_lost_error()

    def _make_lost_error(self) -> ClusterError:
        return ClusterError(f"the scheduler at {self.scheduler} was lost. What was finished is kept")

    def _call_scheduler(self, method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """Calls an asynchronous method of the client with a time limit, which Dask's own calls lack."""

        async def call() -> Any:
            return await method(*arguments, **options)

        self._require_scheduler()
        try:
            return self._client.sync(call, callback_timeout=REPLY_TIMEOUT)
        except OSError:
            raise self._make_lost_error() from None


def _version_mismatch(versions: dict[str, Any]) -> str:
    """Returns how a scheduler's or worker's versions differ from ours, or "" if they match.

    Dask's messages are only sure to be understood by the same release, on the same Python.
    """
    theirs = versions["packages"]
    python, ours = ".".join(theirs["python"].split(".")[:2]), ".".join(platform.python_version_tuple()[:2])
    release = distributed.__version__  # type: ignore[attr-defined]
    for name, there, here in ("Python", python, ours), ("distributed", theirs["distributed"], release):
        if there != here:
            return f"has {name} {there}, and this command {here}; install the same version"
    return ""


def _error_line(error: Exception) -> str:
    return one_line(f"{type(error).__name__}: {error}", 200)
