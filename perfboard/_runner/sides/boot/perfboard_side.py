"""The pytest plugin that every side loads first."""

from __future__ import annotations

import sys
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest
import sitecustomize  # type: ignore[import-not-found]

if not getattr(sitecustomize, "PLAN", None):
    raise pytest.UsageError(f"{sys.executable} ignores PYTHONPATH, so it cannot be kept from the other side's code")


def pytest_load_initial_conftests() -> None:
    """The project's own code starts here."""
    if sitecustomize.USAGE:
        sitecustomize.USAGE.is_starting = False


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, Any, Any]:
    """The files that the project's addopts ask for are for its own test runs."""
    config._inicache["cache_dir"] = str(Path(__file__).parents[1] / "pytest-cache")
    for name in "xmlpath", "benchmark_json", "benchmark_histogram", "benchmark_compare", "htmlpath", "report_log":
        if getattr(config.option, name, None):
            setattr(config.option, name, [] if name in ("benchmark_histogram", "benchmark_compare") else None)
    config.option.benchmark_compare_fail = None
    return (yield)


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    """Loads these under the names of their entry points, which a Python that has them only on loan lacks."""
    for name, module in ("benchmark", "pytest_benchmark.plugin"), ("perfboard", "perfboard.plugins.pytest.plugin"):
        if not pluginmanager.has_plugin(name) and not pluginmanager.is_blocked(name):
            __import__(module)
            if not pluginmanager.is_registered(sys.modules[module]):
                # An older pytest-benchmark would empty the file of --benchmark-json as soon as it parses the flag.
                with pytest.MonkeyPatch.context() as patch:
                    patch.setattr("argparse.FileType", lambda *mode: str)
                    pluginmanager.register(sys.modules[module], name)
