"""The adapters for private names: a release that lacks one gets a clear message, and no other module uses them."""

import ast
import asyncio
import types
from pathlib import Path

import pytest
import pytest_benchmark
from pytest_benchmark.fixture import BenchmarkFixture

import perfboard
from perfboard.plugins.pytest.event_loop import EventLoop
from perfboard.plugins.pytest.fixture import Perf
from perfboard.runner.boot import benchmark_internals, pytest_internals
from perfboard.runner.boot.benchmark_internals import FixtureInternals

PRIVATE_NAMES = {
    *("_raw", "_raw_pedantic", "_make_runner", "_make_stats", "_min_time", "_max_time", "_warmup"),
    *("_benchmarksession", "_nodeid", "_inicache", "_must_rewrite", "_bootstrap_external"),
}


@pytest.fixture
def unused(benchmark):
    yield benchmark
    benchmark.skipped = True  # or pytest-benchmark would warn that nothing was timed


@pytest.mark.parametrize("name", ["_raw", "_make_runner"])
def test_an_unknown_pytest_benchmark_is_named_with_what_it_lacks(unused, monkeypatch, name):
    monkeypatch.delattr(BenchmarkFixture, name)
    monkeypatch.setattr(pytest_benchmark, "__version__", "99.0")
    message = rf"needs BenchmarkFixture\.{name}, which pytest-benchmark 99\.0 does not have.*5\.0 to 5\.3"
    with pytest.raises(pytest.UsageError, match=message):
        Perf(unused)(int)
    with pytest.raises(pytest.UsageError, match=message):
        benchmark_internals.install_turn_timing(int, int)


def test_a_newer_pytest_benchmark_that_has_everything_works(unused, monkeypatch):
    monkeypatch.setattr(pytest_benchmark, "__version__", "99.0")
    unused.disabled = True
    assert Perf(unused)(abs, -3) == 3


def test_a_config_without_the_private_names_is_refused():
    with pytest.raises(pytest.UsageError, match=rf"Config\._inicache, which pytest {pytest.__version__} does not"):
        pytest_internals.set_cache_folder(types.SimpleNamespace(), "cache")
    with pytest.raises(pytest.UsageError, match=r"Config\._benchmarksession, which pytest-benchmark"):
        benchmark_internals.is_timing_disabled(types.SimpleNamespace())


def test_wrapped_runners_nest_and_are_restored(unused):
    internals = FixtureInternals(unused)
    with internals.wrap_runners(lambda make_runner, *call: "outer"):
        with internals.wrap_runners(lambda make_runner, *call: f"inner {make_runner(*call)}"):
            assert internals.make_runner(int, (), {}) == "inner outer"
        assert internals.make_runner(int, (), {}) == "outer"
    _, result = internals.make_runner(abs, (-3,), {})(None)
    assert result == 3


def test_an_unknown_asyncio_is_refused_before_the_running_loop_is_touched(monkeypatch):
    async def test():
        future = asyncio.get_running_loop().create_future()
        with monkeypatch.context() as patch:
            patch.delattr(asyncio, "_enter_task")
            with pytest.raises(RuntimeError, match="needs asyncio's _enter_task, which Python 3"):
                EventLoop().run(future)
        return await asyncio.sleep(0, "still running")

    assert asyncio.run(test()) == "still running"


def test_only_the_adapters_use_the_private_names():
    package = Path(perfboard.__file__).parent
    users = set()
    for file in (*package.glob("runner/**/*.py"), *package.glob("plugins/**/*.py")):
        for node in ast.walk(ast.parse(file.read_text())):
            if {getattr(node, field, None) for field in ("attr", "name")} & PRIVATE_NAMES:
                users.add(file.name)
            if isinstance(node, ast.Constant) and node.value in PRIVATE_NAMES:
                users.add(file.name)
    assert users == {"benchmark_internals.py", "pytest_internals.py"}
