"""Measures benchmark suites on one side, in pytest subprocesses."""

import dataclasses
import os
import uuid
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from pathlib import Path

from perfboard.config import Config
from perfboard.errors import PerfboardError
from perfboard.results.run import CONFIGURED_SUITES, Run
from perfboard.results.runfile import write_run
from perfboard.runner.environment import this_machine
from perfboard.runner.errors import Interrupted
from perfboard.runner.gathering import Controls, Gathering
from perfboard.runner.journal import Progress
from perfboard.runner.node_ids import file_of
from perfboard.runner.processes import sigterm_as_interrupt
from perfboard.runner.sides.side import Side
from perfboard.runner.suites import suite_paths

# A project's own settings may turn timing off, or stop at the first failure, for its ordinary test runs.
_FLAGS = "-q", "--perfboard", "--continue-on-collection-errors", "--maxfail=0"


def new_run_file(config: Config) -> Path:
    return config.work_folder("runs") / f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:8]}.json.gz"


def measure(
    config: Config,
    side: Side,
    paths: Sequence[str] = (),
    pytest_arguments: Sequence[str] = (),
    controls: Controls | None = None,
    timed: bool = True,
) -> Run:
    """Measures the suites. A benchmark that crashes or hangs fails, and the rest go on. Raises `Interrupted`."""
    controls = controls or Controls()
    found = _on_side(config, side.ready(), paths)
    flags = *_FLAGS, "--benchmark-enable" if timed else "--benchmark-disable"
    gathering, shard = Gathering(controls), controls.shard

    def so_far(is_partial: bool) -> Run:
        run = gathering.run() or Run(uuid.uuid4().hex, config.project, datetime.now(UTC), this_machine(), ())
        found_nothing = not (gathering.collected or run.results)
        scope = () if is_partial or (shard and found_nothing) else run.scope or ()
        if scope and config.suites and not paths:
            scope = CONFIGURED_SUITES, *scope
        if shard and not is_partial and not found_nothing:  # even under a filter, or it would pass for all the shards
            scope = *scope, shard.mark
        run = dataclasses.replace(run, project=config.project, scope=scope)
        return side.checkout.applied_to(run) if side.checkout else run

    try:
        with sigterm_as_interrupt():
            if found:
                arguments = [*map(side.argument, found), *flags, *pytest_arguments]
                ignored = [side.path_of(path, config) for path in controls.ignored]
                gathering.gather(side, arguments, config.timeout, ignored)
    except KeyboardInterrupt:
        raise Interrupted(so_far(is_partial=True)) from None
    if controls.located is not None:
        for nodeid, listed in gathering.wanted.items():
            if nodeid in gathering.collected:
                controls.located[listed.benchmark] = _in_checkout(gathering.collected[nodeid], config, side)
    for into, places in (controls.other_modules, gathering.other_modules), (controls.deselected, gathering.deselected):
        if into is not None:
            into.update(_in_checkout(place, config, side) for place in places)
    return so_far(is_partial=controls.only is not None)


def _on_side(config: Config, side: Side, paths: Sequence[str]) -> list[str]:
    """An older commit need not have every suite."""
    found = []
    for path in suite_paths(config, paths):
        if _exists(there := side.path_of(path, config)):
            found.append(there)
        elif side.root == config.root or (paths and not _exists(path)):
            raise PerfboardError(f"there is no suite at {path}")
    return found


def _exists(path: str) -> bool:
    return os.path.exists(file_of(path))


def _in_checkout(nodeid: str, config: Config, side: Side) -> str:
    root = f"{side.root}{os.sep}"
    return f"{config.root}{os.sep}{nodeid.removeprefix(root)}" if nodeid.startswith(root) else nodeid


def run_suites(
    config: Config, pytest_arguments: Sequence[str] = (), on_progress: Callable[[Progress], None] | None = None
) -> tuple[Run, Path]:
    """Measures the checkout as it stands, and writes the run file. After Ctrl-C, it keeps what was measured."""
    output = new_run_file(config)
    try:
        run = measure(config, Side(config.root), (), pytest_arguments, Controls(on_progress=on_progress))
    except Interrupted as interruption:
        if not interruption.run.results:
            raise
        run = interruption.run
    write_run(run, output)
    return run, output
