"""One piece of measuring, done in a process of its own on a worker, in a checkout that is made for it."""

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
from perfboard.runner.sides.installed_copies import is_in_site_packages
from perfboard.runner.task import MeasurementTask

# Of the user's environment, only what says how to measure. The rest may be secret, or about another machine.
FORWARDED_VARIABLES = "PERFBOARD_COLLECTORS", "PERFBOARD_VERIFY", "PERFBOARD_DISABLE_PLUGINS", "PYTEST_ADDOPTS"

Emit = Callable[..., None]  # sends the client a kind of news, and its values
PathMap = Sequence[tuple[Path, Path]]  # folders of the client, each with its place on the worker


class ClusterError(PerfboardError):
    """No MeasurementError, which would be held against the commit."""

    status = Exit.FAILED


@dataclasses.dataclass(frozen=True)
class JobRequest:
    """A run of one commit, or with `tests` a comparison of two. Its paths are absolute, and the client's."""

    task: MeasurementTask
    commits: CommitBundle
    shas: Sequence[str]
    own_benchmarks: bool
    top: Path
    built_in: Path
    variables: dict[str, str]
    arguments: Sequence[str] = ()
    controls: MeasureOptions = dataclasses.field(default_factory=MeasureOptions)  # without those that cannot be sent
    tests: Sequence[tuple[str, str]] | None = None

    @property
    def is_alone(self) -> bool:
        """Whether it needs the machine to itself: if it is timed, or its sessions cannot be alive side by side."""
        return not (self.task.exact_only and self.task.config.concurrent)

    def run(self, checkout: CheckoutBundle, folder: Path, say: Emit) -> object:
        from perfboard.plugins.dask.machine_lock import machine_lock  # which a client on Windows cannot import

        top = folder / "checkout" / self.top.name
        moves = [(self.top, top), (self.built_in, built_in_suites())]
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(
                    machine_lock(self.is_alone, lambda: say("tell", "waiting for another job to finish"))
                )
                if not self.task.exact_only and (warning := busy_warning()):
                    say("tell", warning)
                checkout.unpack(top)
                self.commits.unpack(top)
            except (PerfboardError, OSError) as error:
                raise ClusterError(f"the job cannot be set up: {error}") from None
            path = [*(str(top / source) for source in checkout.sources), os.environ.get("PYTHONPATH")]
            os.environ.update(self.variables, PYTHONPATH=os.pathsep.join(filter(None, path)))
            task = _relocate_task(self.task, moves)
            if self.tests is not None:
                tests = [(_relocate(old, moves), _relocate(new, moves)) for old, new in self.tests]
                return task.pair(self.shas[0], self.shas[1], self.own_benchmarks, tests)
            located: dict[str, str] = {}
            controls = dataclasses.replace(
                self.controls,
                on_start=functools.partial(say, "start"),
                on_progress=functools.partial(say, "progress"),
                on_result=functools.partial(say, "result"),
                located=located,
            )
            run = task.measure_at(self.shas[0], self.own_benchmarks, self.arguments, controls)
            back = [(to, start) for start, to in moves]
            return run, {name: _relocate(nodeid, back) for name, nodeid in located.items()}


def _relocate_task(task: MeasurementTask, moves: PathMap) -> MeasurementTask:
    config = task.config
    suites = tuple(_relocate(suite, moves) for suite in config.suites)
    paths = tuple(_relocate(path, moves) for path in task.paths)
    for path in (Path(file_of(suite)) for suite in (*paths, *suites)):
        if path.is_absolute() and not path.is_relative_to(moves[0][1]) and not path.exists():
            raise ClusterError(f"there is no suite at {path}; one outside the repository is not sent")
    config = dataclasses.replace(config, root=Path(_relocate(str(config.root), moves)), suites=suites)
    return dataclasses.replace(task, config=config, paths=paths)


def _relocate(nodeid: str, moves: PathMap) -> str:
    file = Path(file_of(nodeid))
    for start, to in moves:
        if file.is_relative_to(start) and not is_in_site_packages(file.relative_to(start)):
            return with_file(nodeid, to / file.relative_to(start))
    return nodeid


def decode_event(line: str) -> tuple[Any, ...]:
    """What `say` was given."""
    return tuple(pickle.loads(zlib.decompress(base64.b64decode(line))))


def main(errand: str, checkout: str, news: str, answer: str) -> None:
    """The arguments are files. The answer is a value or an error; without one, the process was killed."""

    def say(*values: object) -> None:
        with open(news, "ab") as file:
            file.write(base64.b64encode(zlib.compress(pickle.dumps(values))) + b"\n")

    tempfile.tempdir = os.getcwd()  # which the worker removes, even if this process is killed
    try:
        value = pickle.loads(Path(errand).read_bytes()).run(pickle.loads(Path(checkout).read_bytes()), Path.cwd(), say)
    except PerfboardError as error:
        value = error
    except KeyboardInterrupt:
        raise KeyboardInterrupt from None  # on this very type Python ends by the signal, which counts as a loss
    Path(answer).write_bytes(pickle.dumps((value, plugin_warnings.issued)))
