"""Runs one measurement on a worker, in a process of its own and in a checkout that is made for it.

`worker.run_request` starts `main`, and exchanges the request, the events and the answer with it through files.

The *client* is the machine on which the user's command runs.
"""

from __future__ import annotations

import base64
import contextlib
import dataclasses
import functools
import os
import pickle
import tempfile
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from perfboard.errors import PerfboardError
from perfboard.exit_status import Exit
from perfboard.plugins.dask.bundles import CheckoutBundle, CommitBundle
from perfboard.runner import plugin_warnings
from perfboard.runner.machine import busy_warning
from perfboard.runner.project.node_ids import file_of, with_file
from perfboard.runner.project.suites import built_in_suites
from perfboard.runner.sessions.measure import MeasureOptions
from perfboard.runner.sessions.profiling import ProfileRequest
from perfboard.runner.sides.installed_copies import is_in_site_packages
from perfboard.runner.task import MeasurementTask

# Only variables that say how to measure are sent. The rest may be secret, or apply only to the client's machine.
FORWARDED_VARIABLES = (
    "PERFBOARD_COLLECTORS",
    "PERFBOARD_VERIFY",
    "PERFBOARD_DISABLE_PLUGINS",
    "PERFBOARD_PROFILE_SECONDS",
    "PYTEST_ADDOPTS",
)

Emit = Callable[..., None]  # sends the client an event: its kind, then its values
PathMap = Sequence[tuple[Path, Path]]  # folders of the client, each with its place on the worker


class ClusterError(PerfboardError):
    """Reports a fault of the cluster. Unlike a MeasurementError, it is not held against the commit."""

    status = Exit.FAILED


@dataclasses.dataclass(frozen=True)
class JobRequest:
    """Asks a worker for a run of one commit, or for a paired comparison (`tests`) or the `profiles` of two.

    Its paths are absolute paths on the client, which `run` maps to the worker's.
    """

    task: MeasurementTask
    commits: CommitBundle
    shas: Sequence[str]
    own_benchmarks: bool
    top: Path  # the root of the repository
    built_in: Path  # the folder of the built-in suites
    variables: dict[str, str]
    arguments: Sequence[str] = ()
    # These options have no callbacks, which cannot be sent.
    controls: MeasureOptions = dataclasses.field(default_factory=MeasureOptions)
    tests: Sequence[tuple[str, str]] | None = None
    profiles: Sequence[ProfileRequest] = ()

    @property
    def is_exclusive(self) -> bool:
        """Says whether the job needs the machine to itself: if it is timed, or the project forbids concurrent runs."""
        return not (self.task.exact_only and self.task.config.concurrent)

    def run(self, checkout: CheckoutBundle, folder: Path, emit: Emit) -> object:
        """Recreates the repository in `folder`, and measures there.

        Returns a comparison's rows, profiles, or a run with each benchmark's pytest id as the client would write it.
        """
        from perfboard.plugins.dask.machine_lock import machine_lock  # which a client on Windows cannot import

        top = folder / "checkout" / self.top.name
        path_map = [(self.top, top), (self.built_in, built_in_suites())]
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(
                    machine_lock(self.is_exclusive, lambda: emit("notice", "lock", "waiting for another job to finish"))
                )
                if not self.task.exact_only and (warning := busy_warning()):
                    emit("notice", "load", warning)
                checkout.unpack(top)
                self.commits.unpack(top)
            except (PerfboardError, OSError) as error:
                raise ClusterError(f"the job cannot be set up: {error}") from None
            path = [*(str(top / source) for source in checkout.sources), os.environ.get("PYTHONPATH")]
            os.environ.update(self.variables, PYTHONPATH=os.pathsep.join(filter(None, path)))
            task = _relocate_task(self.task, path_map)
            if self.tests is not None:
                tests = [(_relocate(old, path_map), _relocate(new, path_map)) for old, new in self.tests]
                return task.compare_times(self.shas[0], self.shas[1], self.own_benchmarks, tests)
            if self.profiles:
                requests = [
                    dataclasses.replace(request, ids=tuple(_relocate(nodeid, path_map) for nodeid in request.ids))
                    for request in self.profiles
                ]
                return task.profile(self.shas[0], self.shas[1], self.own_benchmarks, requests)
            located: dict[str, str] = {}
            controls = dataclasses.replace(
                self.controls,
                on_start=functools.partial(emit, "start"),
                on_progress=functools.partial(emit, "progress"),
                on_result=functools.partial(emit, "result"),
                node_ids=located,
            )
            run = task.measure_at(self.shas[0], self.own_benchmarks, self.arguments, controls)
            back = [(to, start) for start, to in path_map]
            return run, {name: _relocate(nodeid, back) for name, nodeid in located.items()}


def _relocate_task(task: MeasurementTask, path_map: PathMap) -> MeasurementTask:
    config = task.config
    suites = tuple(_relocate(suite, path_map) for suite in config.suites)
    paths = tuple(_relocate(path, path_map) for path in task.paths)
    for path in (Path(file_of(suite)) for suite in (*paths, *suites)):
        if path.is_absolute() and not path.is_relative_to(path_map[0][1]) and not path.exists():
            raise ClusterError(f"there is no suite at {path}; one outside the repository is not sent")
    config = dataclasses.replace(config, root=Path(_relocate(str(config.root), path_map)), suites=suites)
    return dataclasses.replace(task, config=config, paths=paths)


def _relocate(nodeid: str, path_map: PathMap) -> str:
    """Maps a path or pytest id from the first folder that holds it to that folder's counterpart."""
    file = Path(file_of(nodeid))
    for start, to in path_map:
        if file.is_relative_to(start) and not is_in_site_packages(file.relative_to(start)):
            return with_file(nodeid, to / file.relative_to(start))
    return nodeid


def decode_event(line: str) -> tuple[Any, ...]:
    """Returns the kind and the values of the event that `main` wrote as this line."""
    return tuple(pickle.loads(zlib.decompress(base64.b64decode(line))))


def main(request: str, checkout: str, events: str, answer: str) -> None:
    """Runs a pickled request. Each argument is the path of a file.

    The answer is the request's value or its PerfboardError, with any warnings about plugins. If none is written, the
    process was killed.
    """

    def emit(*values: object) -> None:
        with open(events, "ab") as file:
            file.write(base64.b64encode(zlib.compress(pickle.dumps(values))) + b"\n")

    tempfile.tempdir = os.getcwd()  # which the worker removes, even if this process is killed
    try:
        job = pickle.loads(Path(request).read_bytes())
        value = job.run(pickle.loads(Path(checkout).read_bytes()), Path.cwd(), emit)
    except PerfboardError as error:
        value = error
    except KeyboardInterrupt:
        # Only this exact type makes Python exit by SIGINT, which the client then counts as a lost worker.
        raise KeyboardInterrupt from None
    Path(answer).write_bytes(pickle.dumps((value, plugin_warnings.issued)))
