"""A pytest plugin for every session that perfboard starts: it fixes the order of tests, and spares needless work."""

from __future__ import annotations

import atexit
import gc
import importlib.util
import random
from collections.abc import Generator
from typing import Any

import pytest


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    """Dash's plugin imports all of Dash, although it does nothing without `dash[testing]`. `-p dash` still loads it."""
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
    """Any other shuffle comes out the same each time too. What a benchmark finds may depend on those before it."""
    state = random.getstate()
    random.seed(0)
    try:
        return (yield)
    finally:
        random.setstate(state)


@pytest.hookimpl(trylast=True)
def pytest_sessionfinish() -> None:
    """pytest now collects garbage several times over, and each time would walk every object of a library like torch."""
    gc.freeze()
    atexit.register(gc.unfreeze)
