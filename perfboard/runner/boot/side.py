"""Defines the first plugin that pytest loads on a *side*, which is one version of the project, prepared to run.

It makes subprocesses import the same version, keeps pytest from writing reports, and loads the plugins of
pytest-benchmark and perfboard.
"""

from __future__ import annotations

import functools
import os
import subprocess
import sys
from collections.abc import Generator
from typing import Any

import pytest

from . import pytest_internals, startup

_SIDE_VARIABLES = "PERFBOARD_SIDE", "PERFBOARD_USAGE", "PERFBOARD_ABSENT", "PYTHONPATH"

if not startup.IS_INSTALLED:
    raise pytest.UsageError(f"{sys.executable} ignores PYTHONPATH, so it cannot be kept from the other side's code")


def _with_side_variables(start: Any) -> Any:
    """Wraps `Popen.__init__`, so that a process that gets an environment of its own still imports this side's code."""
    variables = {name: value for name, value in os.environ.items() if name in _SIDE_VARIABLES}

    @functools.wraps(start)
    def start_on_this_side(process: Any, *args: Any, env: Any = None, **kwargs: Any) -> None:
        if env is not None and "PERFBOARD_SIDE" not in env:
            env = {**env, **variables, "PYTHONPATH": env.get("PYTHONPATH", "")}
        if env is not None and env["PERFBOARD_SIDE"] == variables["PERFBOARD_SIDE"]:
            folders = [
                *variables["PYTHONPATH"].split(os.pathsep),
                *os.fspath(env.get("PYTHONPATH", "")).split(os.pathsep),
            ]
            env = {**env, "PYTHONPATH": os.pathsep.join(dict.fromkeys(filter(None, folders)))}
        start(process, *args, **kwargs, **({} if env is None else {"env": env}))

    return start_on_this_side


subprocess.Popen.__init__ = _with_side_variables(subprocess.Popen.__init__)  # type: ignore[method-assign]


def pytest_load_initial_conftests() -> None:
    """Marks the end of pytest's start-up in the usage log. The project's own code runs from here on."""
    if startup.USAGE:
        startup.USAGE.is_starting = False


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, Any, Any]:
    """Switches off the reports that the project's `addopts` ask for, which are meant for its own test runs."""
    pytest_internals.set_cache_folder(config, os.path.join(startup.PLAN["scratch"], "pytest-cache"))
    for name in "xmlpath", "benchmark_json", "benchmark_histogram", "benchmark_compare", "htmlpath", "report_log":
        if getattr(config.option, name, None):
            setattr(config.option, name, [] if name in ("benchmark_histogram", "benchmark_compare") else None)
    config.option.benchmark_compare_fail = None
    return (yield)


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    """Loads pytest-benchmark and perfboard under the names of their entry points.

    A Python that imports them from the runner's environment does not see those entry points.
    """
    for name, module in ("benchmark", "pytest_benchmark.plugin"), ("perfboard", "perfboard.plugins.pytest.plugin"):
        if not pluginmanager.has_plugin(name) and not pluginmanager.is_blocked(name):
            __import__(module)
            if not pluginmanager.is_registered(sys.modules[module]):
                # An older pytest-benchmark would empty the file of --benchmark-json as soon as it parses the flag.
                with pytest.MonkeyPatch.context() as patch:
                    patch.setattr("argparse.FileType", lambda *mode: str)
                    pluginmanager.register(sys.modules[module], name)
