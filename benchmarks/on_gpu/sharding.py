"""Lets several pytest processes share out one selection of tests. This is a pytest plugin."""

import pytest

from perfboard.results.scope import Shard
from perfboard.runner.sessions.shards import parse_shard, select_benchmarks


def pytest_addoption(parser):
    parser.addoption("--shard", type=parse_shard, default=Shard(1, 1))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    ours = select_benchmarks(config.option.shard, [item.nodeid for item in items])
    items[:] = [item for item in items if item.nodeid in ours]
