"""Runs every built-in benchmark on the CPU and for three GPUs, and keeps garbage collection cheap meanwhile."""

import atexit
import gc
import os
from pathlib import Path

import pytest

atexit.register(gc.unfreeze)  # or Triton would report what is frozen as leaked

FOR_ARRAYS = "iree", "xla"  # these compilers take no torch, so they have a suite of their own


def chosen_compiler(config: pytest.Config) -> str:
    return str(config.getoption("--perfboard-compiler", ""))  # an older perfboard has no such flag


def pytest_ignore_collect(collection_path: Path, config: pytest.Config) -> bool | None:
    if not collection_path.match("test_*.py"):
        return None
    return (collection_path.name == "test_iree_and_xla.py") != (chosen_compiler(config) in FOR_ARRAYS) or None


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "compiler" in metafunc.fixturenames:
        chosen = chosen_compiler(metafunc.config)
        metafunc.parametrize("compiler", [chosen] if chosen in FOR_ARRAYS else FOR_ARRAYS)


@pytest.fixture(params=(os.environ.get("PERFBOARD_SUITE_TARGETS") or "host,sm_80,sm_90,gfx942").split(","))
def target(request: pytest.FixtureRequest) -> str:
    return str(request.param)


@pytest.fixture(autouse=True)
def survivors_frozen() -> None:
    """Freezes the objects that outlive a benchmark, mostly torch's and Triton's modules, to spare the collector."""
    gc.collect()
    gc.freeze()
