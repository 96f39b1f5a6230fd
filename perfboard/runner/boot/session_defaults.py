"""Defines a pytest plugin for every session that perfboard starts. It fixes the order of tests, and saves some time."""

from __future__ import annotations

import atexit
import gc
import importlib.util
import random
from collections.abc import Generator
from typing import Any

import pytest


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    """Blocks Dash's plugin, which imports all of Dash and does nothing without `dash[testing]`. `-p dash` loads it."""
    if not pluginmanager.has_plugin("dash") and importlib.util.find_spec("dash_testing_stub") is None:
        pluginmanager.set_blocked("dash")


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, Any, Any]:
    """Gives pytest-randomly and pytest-random-order a seed, unless the user has."""
    if getattr(config.option, "randomly_seed", None) in ("default", "last"):
        config.option.randomly_seed = 0
    if str(getattr(config.option, "random_order_seed", "")).startswith("default:"):
        config.option.random_order_seed = "default:0"
    return (yield)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_collection_modifyitems() -> Generator[None, Any, Any]:
    """Seeds any other plugin's shuffle too, since a benchmark's result may depend on the ones before it."""
    state = random.getstate()
    random.seed(0)
    try:
        return (yield)
    finally:
        random.setstate(state)


@pytest.hookimpl(trylast=True)
def pytest_sessionfinish() -> None:
    """Exempts all existing objects from garbage collection, to make pytest exit sooner.

    pytest is about to collect garbage several times, and would walk all of torch's objects each time.
    """
    gc.freeze()
    atexit.register(gc.unfreeze)
