"""Reads what follows dask://."""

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
    scheduler: str
    wait: float = DEFAULT_WAIT  # seconds without a worker that can do a job
    machine: str = ""  # the start of a key

    @classmethod
    def parse(cls, text: str) -> "DaskAddress":
        """What is refused is not repeated, since it may hold a password."""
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
    address: str
    id: str  # another after a restart
    host: str  # the same for all the workers of one machine
    threads: int
    gpus: dict[str, float] = field(compare=False)  # the resource that it declares, if it does
    machine: Machine
    packages: dict[str, str] = field(compare=False)


class SchedulerConnection:
    def __init__(self, scheduler: str) -> None:
        self.scheduler = scheduler
        self._listeners: dict[str, Callable[[str], None]] = {}
        # Dask logs tracebacks and tables about what is said here in a line.
        logging.getLogger("distributed").setLevel(logging.CRITICAL + 1)
        logging.getLogger("distributed.client").setLevel(logging.CRITICAL + 1)
        warnings.filterwarnings("ignore", category=VersionMismatchWarning)
        warnings.filterwarnings("ignore", "Sending large graph")
        connect: Any = distributed.Client  # whose methods have no types
        try:
            self._client = connect(scheduler, timeout=CONNECT_TIMEOUT, set_as_default=False, name="perfboard")
        except Exception as error:  # what answers may be anything
            why = "" if isinstance(error, OSError) else f" ({_error_line(error)})"
            problem = f"no Dask scheduler answers at {scheduler}{why}; `dask scheduler` starts one"
            raise PerfboardError(problem) from None
        try:
            if mismatch := _version_mismatch(self._ask(self._client.scheduler.versions)):
                raise PerfboardError(f"the scheduler at {scheduler} {mismatch}")
            self._client.subscribe_topic(TOPIC, self._hear)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._client.close(timeout=CONNECT_TIMEOUT)

    def listed(self) -> dict[str, dict[str, Any]]:
        """What the scheduler knows of each worker, by its address."""
        return dict(self._ask(self._client.scheduler.identity, n_workers=-1)["workers"])

    def meet(self, address: str, listed: dict[str, Any]) -> Worker | str | None:
        """Or why it is of no use; None if it does not answer."""

        async def introduce(dask_worker: Any) -> Any:  # nested, so that it is sent by value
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
            versions = self._ask(client.scheduler.broadcast, msg={"op": "versions"}, workers=[address])[address]
            about = _version_mismatch(versions) or self._ask(client.run, introduce, workers=[address])[address]
        except Exception:  # it has just died, say; if the scheduler has, the next listing says so
            return None
        if isinstance(about, str):
            return about
        gpus = {name: min(count, 1) for name, count in listed["resources"].items() if name.upper() == "GPU" and count}
        hardware = Machine(**about["machine"])
        return Worker(address, about["id"], about["host"], listed["nthreads"], gpus, hardware, about["packages"])

    def call(
        self, worker: Worker, arguments: Any, alone: bool, on_news: Callable[[str], None], is_there: Callable[[], bool]
    ) -> tuple[str, Any]:
        """What `attend` returns there. An error in `is_there` cancels it."""

        def attend(*arguments: Any) -> Any:  # by value too: the scheduler unpickles it, and needs no perfboard
            from perfboard.plugins.dask import worker

            return worker.run_request(*arguments)

        key, future = f"perfboard-{uuid.uuid4().hex}", None
        self._listeners[key] = on_news
        try:
            self._require_scheduler()
            placed = {"key": key, "workers": [worker.address], "resources": worker.gpus if alone else {}}
            future = self._client.submit(attend, key, worker.id, *arguments, **placed)
            finished = threading.Event()
            future.add_done_callback(lambda _: finished.set())
            while is_there():
                if finished.wait(0.2):
                    with contextlib.suppress(TimeoutError):  # the worker has died with the answer
                        how, value = future.result(timeout=REPLY_TIMEOUT)
                        return how, value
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

    def _hear(self, event: tuple[float, Any]) -> None:
        if isinstance(message := event[1], dict) and (listener := self._listeners.get(message.get("key", ""))):
            for line in message["lines"]:
                listener(line)

    def _require_scheduler(self) -> None:
        if self._client.status != "running":
            raise self._lost()

    def _lost(self) -> ClusterError:
        return ClusterError(f"the scheduler at {self.scheduler} was lost. What was finished is kept")

    def _ask(self, method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """With a time limit, which Dask's own calls lack."""

        async def asking() -> Any:
            return await method(*arguments, **options)

        self._require_scheduler()
        try:
            return self._client.sync(asking, callback_timeout=REPLY_TIMEOUT)
        except OSError:
            raise self._lost() from None


def _version_mismatch(versions: dict[str, Any]) -> str:
    """Dask's messages are only sure to be understood by the same release, on the same Python."""
    theirs = versions["packages"]
    python, ours = ".".join(theirs["python"].split(".")[:2]), ".".join(platform.python_version_tuple()[:2])
    release = distributed.__version__  # type: ignore[attr-defined]
    for name, there, here in ("Python", python, ours), ("distributed", theirs["distributed"], release):
        if there != here:
            return f"has {name} {there}, and this command {here}; install the same version"
    return ""


def _error_line(error: Exception) -> str:
    return one_line(f"{type(error).__name__}: {error}", 200)
