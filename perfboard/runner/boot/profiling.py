"""Defines the pytest plugin that profiles each benchmark's call instead of timing it.

It runs on top of `turns`, which selects the tests and lets the runner notice a crash or a hang. The variable
PERFBOARD_PROFILING holds its plan, from `sessions/profiling.py`:

    folder    where it writes each profile, as SLOT.COST
    costs     for each slot, the costs to profile
    native    for each slot, whether a profile of memory includes native allocations
    seconds   how long to sample each benchmark
    packages  the runner's folders from which to import perfboard's profilers, and pyinstrument if it is missing
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import importlib.util
import json
import os
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

import pytest

from . import benchmark_internals
from .benchmark_internals import FixtureInternals

_PROFILERS = "perfboard.plugins.profilers.by_cost"
_PLAN: dict[str, Any] = json.loads(os.environ.pop("PERFBOARD_PROFILING", "{}"))


def pytest_configure(config: pytest.Config) -> None:
    """Replaces the timing methods that `turns` has installed."""
    turns = sys.modules[f"{__package__}.turns"]
    if importlib.util.find_spec("pyinstrument") is None:
        with contextlib.suppress(ImportError):  # it is built for the runner's Python; the sampler can do without it
            _import_from(_PLAN["packages"]["pyinstrument"], "pyinstrument")
    profiling = _Profiling(_runners_profilers(), turns.current_slot)
    benchmark_internals.install_turn_timing(  # as plain functions, since a bound method would not be given the fixture
        lambda *args, **kwargs: profiling.calibrated(*args, **kwargs),
        lambda *args, **kwargs: profiling.pedantic(*args, **kwargs),
    )


class _Profiling:
    """Does the work of the `benchmark` fixture: it makes the call for the test, and then has it profiled."""

    def __init__(self, profilers: Any, current_slot: Callable[[], int]) -> None:
        self._profilers, self._current_slot = profilers, current_slot

    def calibrated(self, fixture: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        call = functools.partial(_unwrapped(function), *args, **kwargs)
        self._profile(fixture, function, lambda: contextlib.nullcontext(call), is_repeatable=True)
        return result

    def pedantic(self, fixture: Any, function: Any, /, **options: Any) -> Any:
        setup, teardown, results = options.get("setup"), options.get("teardown"), []

        @contextlib.contextmanager
        def make_call() -> Iterator[Callable[[], Any]]:
            args, kwargs = (setup and setup()) or (options["args"], options["kwargs"] or {})
            yield functools.partial(_unwrapped(function), *args, **kwargs)
            if teardown:
                teardown(*args, **kwargs)

        if setup or (options["rounds"] + options["warmup_rounds"]) * options["iterations"] > 1:
            with make_call() as call:
                results.append(call())
            self._profile(fixture, function, make_call, is_repeatable=not (setup or teardown))
        else:  # the test times one call, and a second might find the work done
            with make_call() as call:
                keeping = functools.partial(self._profilers.keep_result, call, results)
                self._profile(fixture, function, lambda: contextlib.nullcontext(keeping), is_single=True)
        return results[0] if results else None

    def _profile(self, fixture: Any, function: Any, make_call: Any, **traits: bool) -> None:
        """Writes each profile as soon as it is taken, so that a later crash does not lose it."""
        slot, internals = self._current_slot(), FixtureInternals(fixture)
        traits["is_native"] = _PLAN["native"][slot]
        subject = self._profilers.ProfiledCall(_unwrapped(function), make_call, _PLAN["seconds"], **traits)

        def write_profiles() -> None:
            for cost in _PLAN["costs"][slot]:
                (text,) = self._profilers.take_profile(cost, subject).to_artifacts().values()
                Path(_PLAN["folder"], f"{slot}.{cost}").write_text(text)

        internals.make_plain_runner(write_profiles)(None)  # which disables garbage collection if the test asks for that


def _unwrapped(function: Any) -> Any:
    """Returns the test's own function, unless perfboard's wrapper around it is needed to await a coroutine."""
    is_wrapper = type(function).__name__ == "TimedFunction" and type(function).__module__.startswith("perfboard.")
    return function.function if is_wrapper and function.is_async is False else function


def _runners_profilers() -> Any:
    """Imports the runner's profilers, so that both sides are profiled alike whichever perfboard each one has.

    If this side has another perfboard, the runner's is imported beside it, and then hidden from the benchmarks.
    """
    folder = _PLAN["packages"]["perfboard"]
    if Path(sys.modules["perfboard"].__path__[0]).parent == Path(folder):
        return importlib.import_module(_PROFILERS)
    own, finders = _forget_perfboard(), sys.meta_path
    try:
        sys.meta_path = [PathFinder, *finders]  # or the side's finder would lead to the side's files
        _import_from(folder, "perfboard")
        return importlib.import_module(_PROFILERS)
    finally:
        sys.meta_path = finders
        _forget_perfboard()
        sys.modules.update(own)


def _forget_perfboard() -> dict[str, Any]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == "perfboard"}


def _import_from(folder: str, name: str) -> None:
    spec = PathFinder.find_spec(name, [folder])
    if spec is None or spec.loader is None:
        raise ImportError(f"the runner has no {name}")
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
