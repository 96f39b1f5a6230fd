"""Runs inside a Dask worker: it describes the machine, and starts and supervises each job's process."""

import contextlib
import dataclasses
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from distributed import get_worker

from perfboard.runner.machine import installed_packages, this_machine
from perfboard.runner.processes import describe_exit, process_group

TOPIC = "perfboard"  # all jobs share one event topic, since a scheduler keeps each topic's newest events forever
DONE, LOST, NEEDS_CHECKOUT, BROKEN = "done", "lost", "unsent", "broken"
KEPT_CHECKOUTS = 4
_REQUEST, _CHECKOUT, _EVENTS, _ANSWER = "request", "sent", "events", "answer"  # the files in a job's folder
_MAIN = "import sys; from perfboard.plugins.dask.job_process import main; main(*sys.argv[1:])"
# A nanny sets these for Dask's own tasks. They would give benchmarks one thread and a slow allocator.
_NANNY_VARIABLES = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1") | {
    "MALLOC_TRIM_THRESHOLD_": "65536",
    "PYTHONHASHSEED": "6640",
}


def describe() -> dict[str, Any]:
    """Returns the worker's host, hardware and packages."""
    boot = Path("/proc/sys/kernel/random/boot_id")  # containers share it, but not their host name
    host = boot.read_text().strip() if boot.exists() else socket.gethostname()
    return {"host": host, "machine": dataclasses.asdict(this_machine()), "packages": installed_packages()}


def run_request(
    key: str, worker_id: str, request: bytes, checkout_name: str, checkout: bytes | None
) -> tuple[str, Any]:
    """Runs a pickled `JobRequest` in a subprocess, which ends with the worker or when the task is cancelled.

    Returns DONE with the pickled answer, LOST or BROKEN with the reason, or NEEDS_CHECKOUT if `checkout` is None and
    none is kept under its name.
    """
    worker = get_worker()
    if worker.id != worker_id:  # Dask has tried again by itself, on a new worker at the same address
        return LOST, "it was restarted"
    with tempfile.TemporaryDirectory(prefix="perfboard-", dir=worker.local_directory, ignore_cleanup_errors=True) as at:
        folder = Path(at).resolve()
        kept = Path(worker.local_directory, "perfboard-checkouts", checkout_name)
        if not _place_checkout(kept, checkout, folder / _CHECKOUT):
            return NEEDS_CHECKOUT, None
        (folder / _REQUEST).write_bytes(request)
        return _supervise(worker, key, folder)


def _supervise(worker: Any, key: str, folder: Path) -> tuple[str, Any]:
    """Runs the request in `folder`, and forwards the lines of its events file to the client as Dask events."""
    environment = {
        name: value for name, value in os.environ.items() if not worker.nanny or _NANNY_VARIABLES.get(name) != value
    }
    command = [sys.executable, "-c", _MAIN, *(str(folder / name) for name in (_REQUEST, _CHECKOUT, _EVENTS, _ANSWER))]
    status, unread = None, ""
    with (folder / _EVENTS).open("w+") as events, (folder / "log").open("w+", errors="replace") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        with process_group(command, cwd=folder, env=environment, **streams) as process:
            while status is None:
                if not _is_wanted(worker, key):
                    return LOST, "it was shut down"
                with contextlib.suppress(subprocess.TimeoutExpired):
                    status = process.wait(0.2)
                *lines, unread = (unread + events.read()).split("\n")
                if lines:
                    worker.log_event(TOPIC, {"key": key, "lines": lines})
        log.seek(0)
        if status > 0:
            return BROKEN, log.read().strip().rpartition("\n")[2]
    if status < 0:
        return LOST, f"the job's process {describe_exit(status)}"
    return DONE, (folder / _ANSWER).read_bytes()


def _is_wanted(worker: Any, key: str) -> bool:
    """Says whether the task should go on.

    Dask cannot stop a thread. It only marks the task when the client cancels it or disappears.
    """
    task = worker.state.tasks.get(key)
    return task is not None and task.state != "cancelled" and worker.status.name not in ("closing", "closed")


def _place_checkout(kept: Path, checkout: bytes | None, to: Path) -> bool:
    """Writes the checkout to `to`, and keeps a copy at `kept` for the command's later jobs.

    If `checkout` is None it uses that copy, and returns False if there is none.
    """
    if checkout is None:
        try:
            shutil.copyfile(kept, to)
            os.utime(kept)
        except FileNotFoundError:
            return False
        return True
    to.write_bytes(checkout)
    kept.parent.mkdir(exist_ok=True)
    Path(shutil.copyfile(to, to.with_name("draft"))).replace(kept)
    with contextlib.suppress(FileNotFoundError):  # another thread was quicker
        for old in sorted(kept.parent.iterdir(), key=os.path.getmtime)[:-KEPT_CHECKOUTS]:
            old.unlink()
    return True
