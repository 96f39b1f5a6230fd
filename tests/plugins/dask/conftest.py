"""A real scheduler on loopback, and workers in processes of their own, far from the repository that is measured."""

import contextlib
import os
import subprocess
import sys

import pytest

from perfboard.runner.processes import process_group
from tests.cli.conftest import perfboard  # noqa: F401
from tests.cli.histories import History

distributed = pytest.importorskip("distributed")

# Dask is imported once. Each line of input then forks a worker, which is started again whenever it is killed.
NURSERY = """
import asyncio, dataclasses, json, os, sys, distributed, perfboard
from perfboard.plugins.dask import worker
async def serve(name, gpu=0, version=None, cpu=None):
    perfboard.__version__ = version or perfboard.__version__
    os.environ.update(WORKER=name, WORKER_PID=str(os.getpid()))
    if cpu:
        os.environ.update(OTHER_CPU=cpu)
        machine = dataclasses.replace(worker.this_machine(), cpu=cpu)
        worker.this_machine = lambda: machine
    options = dict(host="127.0.0.1", dashboard_address="127.0.0.1:0", dashboard=False, nthreads=2, memory_limit=0)
    async with distributed.Worker(sys.argv[1], name=name, resources={"GPU": gpu}, **options) as it:
        await it.finished()
for line in sys.stdin:
    if not os.fork():
        while pid := os.fork():
            if not os.WIFSIGNALED(os.waitpid(pid, 0)[1]): os._exit(0)
        asyncio.run(serve(**json.loads(line)))
        os._exit(0)
"""
QUIET = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "1h",
}


class Cluster:
    def __init__(self, client, nursery, folder):
        self.client, self._nursery, self.calls = client, nursery, folder / "calls"
        self.url = f"dask://{client.scheduler.address.removeprefix('tcp://')}"

    def have(self, *workers):
        """Just these: each is the keywords of `serve`, in JSON."""
        self.client.retire_workers(list(self.client.nthreads()), close_workers=True)
        self._nursery.stdin.write("".join(f"{worker}\n" for worker in workers).encode())
        self._nursery.stdin.flush()
        if workers:
            self.client.wait_for_workers(len(workers), timeout=120)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    import dask

    folder = tmp_path_factory.mktemp("workers")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTEST_", "DASK_"))}
    environment |= {f"DASK_{name.upper().replace('.', '__').replace('-', '_')}": str(v) for name, v in QUIET.items()}
    environment |= {"TMPDIR": str(folder), "CALLS": f"{folder}/calls", "PERFBOARD_MACHINE_LOCK": f"{folder}/lock"}
    environment |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "GIT_CONFIG_GLOBAL": os.devnull}
    with contextlib.ExitStack() as stack:
        stack.enter_context(dask.config.set(QUIET))
        local = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
        scheduler = stack.enter_context(distributed.LocalCluster(0, scheduler_kwargs={"dashboard": False}, **local))
        client = stack.enter_context(distributed.Client(scheduler.scheduler_address, set_as_default=False))
        command = [sys.executable, "-c", NURSERY, scheduler.scheduler_address]
        log = stack.enter_context((folder / "log").open("w"))
        nursery = stack.enter_context(
            process_group(command, cwd=folder, env=environment, stdin=subprocess.PIPE, stderr=log)
        )
        stack.callback(nursery.stdin.close)
        yield Cluster(client, nursery, folder)


@pytest.fixture
def history(tmp_path, monkeypatch, cluster):
    made = History(tmp_path, monkeypatch)
    made.log = cluster.calls
    made.calls()
    return made
