"""A pytest plugin by which several processes share out one selection of tests."""

import pytest

from perfboard.runner.sessions.shards import Shard


def pytest_addoption(parser):
    parser.addoption("--shard", type=Shard.parse, default=Shard(1, 1))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    ours = config.option.shard.among([item.nodeid for item in items])
    items[:] = [item for item in items if item.nodeid in ours]
