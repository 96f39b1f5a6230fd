"""Defines a pytest plugin that switches timing off, whatever the other flags say."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, Any, Any]:
    config.option.benchmark_disable, config.option.benchmark_enable = True, False
    config.option.benchmark_only = False  # pytest-benchmark refuses this flag when timing is off
    return (yield)
