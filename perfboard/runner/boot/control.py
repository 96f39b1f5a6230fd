"""Defines the pytest plugin through which `sessions/pytest_session.py` controls its subprocess.

The two share a folder. The plugin appends its progress to the file `events`. After collection it waits for the file
`selection`, which lists the tests to run.
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from . import pytest_internals

pytest_plugins = [f"{__package__}.session_defaults"]

VARIABLE = "PERFBOARD_CONTROL"  # names the folder that is shared with the runner
BROKEN, EVENTS, IGNORED, SELECTION = "broken", "events", "ignored", "selection"  # files in that folder
# The runner writes BROKEN (the modules and folders that crashed an earlier session, each with a reason) and IGNORED
# (the paths not to collect) before it starts pytest.


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, Any, Any]:
    """Registers the plugin, and overrides the project's options that would skip benchmarks or run them in parallel."""
    if folder := os.environ.pop(VARIABLE, None):  # a session that a benchmark starts must not see it
        config.pluginmanager.register(ControlPlugin(Path(folder)))
        pytest_internals.set_cache_folder(config, os.path.join(folder, "cache"))
        config.option.benchmark_skip = False
        if "--benchmark-enable" not in config.invocation_params.args:  # an untimed run, whatever the addopts say
            config.option.benchmark_enable = config.option.benchmark_only = False
        if hasattr(config.option, "numprocesses"):  # -n0, which would be an unknown flag without xdist
            config.option.numprocesses = 0
    return (yield)


class ControlPlugin:
    """Reports what pytest collects, and runs only the tests that the runner selects."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.parent = folder, os.getppid()
        self.broken: dict[str, str] = json.loads((folder / BROKEN).read_text())
        self.ignored = set(map(Path, json.loads((folder / IGNORED).read_text())))
        self.imported: set[Path] = set()  # the test modules that were collected without an error or a skip
        self.not_imported: set[Path] = set()
        self.deselected: list[str] = []

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        return collection_path in self.ignored or None

    def pytest_deselected(self, items: list[Any]) -> None:
        self.deselected += (_absolute_id(item) for item in items if "benchmark" in getattr(item, "fixturenames", ()))

    def send(self, **event: Any) -> None:
        with (self.folder / EVENTS).open("a") as file:
            file.write(json.dumps(event) + "\n")

    @pytest.hookimpl(wrapper=True, specname="pytest_make_collect_report")
    def pytest_report_collecting(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        """Tells the runner what is being collected, so that it knows what to blame for a crash or a hang."""
        self.send(collecting=None if isinstance(collector, pytest.Session) else _key(collector))
        report = yield
        self.send(collecting=None)
        if not report.passed:
            self.not_imported.add(collector.path)
        elif isinstance(collector, pytest.Module):
            self.imported.add(collector.path)
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> pytest.CollectReport | None:
        """Fails a module or folder that crashed an earlier session, as if it did not import."""
        reason = self.broken.get(_key(collector))
        return pytest.CollectReport(collector.nodeid, "failed", reason, []) if reason else None

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """Reports the collected tests, and waits for the selection.

        It runs after the recorder has listed every benchmark, so that the run's scope still covers the whole suite.
        """
        others = self.imported - self.not_imported - {item.path for item in session.items}
        others -= {Path(nodeid.partition("::")[0]) for nodeid in self.deselected}
        collected = {item.nodeid: _absolute_id(item) for item in session.items}
        self.send(collected=collected, others=list(map(str, others)), deselected=self.deselected)
        selection = self.folder / SELECTION
        while not selection.exists():
            if os.getppid() != self.parent:
                pytest.exit("perfboard has gone")
            time.sleep(0.005)
        wanted = set(json.loads(selection.read_text()))
        session.items[:] = [item for item in session.items if item.nodeid in wanted]

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        self.send(finished=True)


def _key(collector: pytest.Collector) -> str:
    return f"{type(collector).__name__} {collector.path}::{collector.name}"


def _absolute_id(item: pytest.Item) -> str:
    return f"{item.path}::{item.nodeid.partition('::')[2]}"
