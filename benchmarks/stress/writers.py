"""Starts many writers together on an empty database, while a dashboard reads it."""

import contextlib
import itertools
import os
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import requests

from benchmarks.stress import history
from benchmarks.stress.children import Child, perfboard, start
from benchmarks.stress.findings import Findings
from perfboard.results.protocol import API
from perfboard.store import ResultStore

PAGES = "/", "/series", "/runs", "/compare"
ROUTES = "/alerts", "/series", "/runs"


def writers(folder: Path, findings: Findings, empty: dict[str, Callable[[], str]], count: int, turns: int) -> None:
    """Runs the race on each kind of database. `empty` has a function for each that makes a new one."""
    files = history.run_files(folder / "runs", count * turns, 20)
    start(folder, "import", "runs", "--db", "alone.db").wait()
    alerts = history.alerts_in(str(folder / "alone.db"))
    findings.require(len(alerts) == 2, f"a lone writer raises {len(alerts)} alerts, not the 2 that were planted")
    for (kind, make), command in itertools.product(empty.items(), ("import", "push")):
        location, began = make(), time.monotonic()
        said, reads, faults = _race(folder, location, command, list(files), count)
        faults += history.differences(location, {path: [run] for path, run in files.items()}, files)
        stored = Counter(path for path in files for line in said.splitlines() if line == f"{path}: stored")
        faults += [f"{path.name} was called new {stored[path]} times" for path in files if stored[path] != 1]
        if history.alerts_in(location) != alerts:
            faults.append("the alerts differ from a lone writer's")
        with ResultStore(location) as store:
            counts = len(store.series(history.PROJECT)), len(store.points(history.PROJECT))
        if counts != (40, 40 * len(files)):
            faults.append(f"there are {counts} series and points")
        for fault in faults:
            findings.require(False, f"{kind}, {command}: {fault}")
        about = f"{len(files)} runs, each sent twice, and {reads} reads in {time.monotonic() - began:.0f} s"
        findings.say(f"{kind}, {count} writers that {command}: {about}; {len(faults)} faults")


def _race(folder: Path, location: str, command: str, paths: list[Path], count: int) -> tuple[str, int, list[str]]:
    """Runs the writers at once, and returns their output, the number of reads meanwhile, and what went wrong."""
    gate, opener = os.pipe()

    def write(number: int, *where: object) -> None:
        os.environ["PERFBOARD_OUTBOX"] = str(folder / f"outbox-{number}")
        os.read(gate, 1)
        # Each run is its neighbour's too, as when a job is run again.
        for pair in zip(paths[number::count], paths[(number + 1) % count :: count], strict=True):
            perfboard(command, *pair, *where)

    with contextlib.ExitStack() as stack:
        stack.callback(os.close, gate)
        stack.callback(os.close, opener)
        serve = "serve", "--db", location, "--port", 0, "--project", history.PROJECT
        if command == "push":
            server = stack.enter_context(start(folder, *serve))
            where = "--server", server.address(), "--retries", 0
        else:  # it races with the writers to make the tables
            server = stack.enter_context(start(folder, *serve, first=lambda: os.read(gate, 1)))
            where = "--db", location
        children = [stack.enter_context(Child(folder, lambda n=n: write(n, *where))) for n in range(count)]
        os.write(opener, bytes(count + 1))
        address, reads, faults = server.address(), 0, []
        for path in itertools.cycle([*PAGES, *(API + route for route in ROUTES)]):
            if reads >= len(PAGES) + len(ROUTES) and not any(child.is_running for child in children):
                break
            faults += _read(address, path)
            reads += 1
        ended = [child.wait() for child in children]
        faults += [f"a writer ends with {end.status}: {end.errors}" for end in ended if not end.is_clean]
        faults += [f"the server says: {line}" for line in server.kill().errors.splitlines() if _is_trouble(line)]
    return "".join(end.output for end in ended), reads, faults


def _read(address: str, path: str) -> list[str]:
    """Requests a page as a browser would, or a route of the API, and returns what was wrong with the answer."""
    with requests.Session() as session:
        session.trust_env = False  # no proxy
        if path.startswith(API):
            has_runs = session.get(f"{address}{API}/projects").json()["projects"]
            answer = session.get(address + path) if has_runs else None
        else:
            outputs = [{"id": name, "property": "children"} for name in ("page", "tabs")]
            inputs = [{"id": "url", "property": n, "value": v} for n, v in (("pathname", path), ("search", ""))]
            asked = {"output": "..page.children...tabs.children..", "outputs": outputs, "inputs": inputs}
            answer = session.post(f"{address}/_dash-update-component", json=asked)
    is_fine = answer is None or (answer.status_code == 200 and not any(words in answer.text for words in _TROUBLES))
    return [] if is_fine else [f"{path} answers {answer.status_code}: {answer.text[:300]}"]


_TROUBLES = "cannot be", "could not", "not updated"


def _is_trouble(line: str) -> bool:
    return not line.startswith(("Serving ", "The store ", "Task queue depth"))
