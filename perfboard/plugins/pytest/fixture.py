"""Defines `Perf`, the object that a test gets as its `perf` fixture."""

from __future__ import annotations

import functools
import math
import numbers
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar, cast

import pytest

from perfboard.plugins import gpu_timing
from perfboard.plugins.compilers.interface import OWN, Job, SubjectError, UnavailableError
from perfboard.plugins.pytest.timed_call import TimedCall
from perfboard.results import Better, Metric, Result, Status
from perfboard.runner.boot.benchmark_internals import FixtureInternals

T = TypeVar("T")

_OWN_SETTINGS = "options", "schedule", "dynamic", "lazy"  # these mean nothing, or something else, to other compilers


def _should_verify() -> bool:
    """Returns whether compiled programs are checked against their source, which PERFBOARD_VERIFY=0 switches off."""
    __tracebackhide__ = True
    setting = os.environ.get("PERFBOARD_VERIFY") or "1"
    if setting not in ("0", "1"):
        raise ValueError(f"PERFBOARD_VERIFY must be 0 or 1, not {setting!r}")
    return setting == "1"


def _describe_unmet(expected: Mapping[str, float], metrics: Mapping[str, Metric], artifacts: Mapping[str, str]) -> str:
    """Returns a message about the metrics that lack their expected values, or "" if all have them."""
    wrong = "; ".join(
        f"{name} is {metrics[name].value:.12g}, expected {value}"
        if name in metrics
        else f"{name} was not recorded; there are {', '.join(metrics) or 'no metrics'}"
        for name, value in expected.items()
        if name not in metrics or not math.isclose(metrics[name].value, value, rel_tol=1e-15)
    )
    return f"{wrong}\n\n{artifacts['explain']}" if wrong and "explain" in artifacts else wrong


class Perf:
    """Records a benchmark's time, metrics and artifacts. It works the same whether or not the session is recorded."""

    def __init__(self, benchmark: Any, compiler: str = "") -> None:
        self._benchmark = benchmark
        self._chosen = compiler  # from `--perfboard-compiler`, for the tests that name no compiler
        self._is_substitute = False  # whether the test was written for another compiler than the one that it got
        self.metrics: dict[str, Metric] = {}
        self.artifacts: dict[str, str] = {}
        self.compiler = self.target = self.note = ""
        self._threads = 0
        self._is_counted = False  # whether this session counts the call's instructions, although it times nothing
        self._parts: list[Result] = []  # a result for each configuration of an autotuned kernel

    @property
    def runs_programs(self) -> bool:
        """Returns whether `compile` runs its program.

        If not, `compile` never reads the values of its inputs, unless it is given a `compiler`.
        """
        return _should_verify() or self._makes_call or self._chosen not in ("", OWN)

    @property
    def _makes_call(self) -> bool:
        return bool(self._benchmark.enabled) or self._is_counted

    def __call__(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        """Times a call, as `benchmark` does, after one call that is not timed. With tensors on a GPU, it is `gpu`.

        A coroutine is awaited, and its result returned.
        """
        if gpu_timing.device_of([function, args, kwargs]) is not None:
            return self.gpu(function, *args, **kwargs)
        if timed := TimedCall.of(self._benchmark):
            timed.warms_up = True  # a slow first call would cut pytest-benchmark's calibration short
        result: T = self._benchmark(function, *args, **kwargs)
        return result

    def gpu(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        """Times a call's kernels on the GPU of its tensors, or else the current one. Skips the test if there is none.

        Also records `launch_time`, and `bandwidth`: for `bytes_moved` if that is recorded, else for the call's tensors.
        """
        __tracebackhide__ = True
        if (device := gpu_timing.device_of([function, args, kwargs]) or gpu_timing.current_device()) is None:
            pytest.skip("torch finds no GPU")
        call = functools.partial(function, *args, **kwargs)
        if not self._benchmark.enabled:
            return cast(T, self._benchmark(call))
        result, moved = call(), self.metrics.get("bytes_moved")
        nbytes = moved.value if moved else gpu_timing.bytes_of([function, args, kwargs, result])
        metrics, note = gpu_timing.time_on_gpu(self._benchmark, call, device, nbytes)
        for metric in metrics:
            self._add(metric)
        self._add_note(note)
        return result

    def import_time(self, module: str) -> None:
        """Times the import of the module with this name, in fresh processes and with its bytecode cached.

        Python's own start is left out. Raises ImportError if the module cannot be imported.
        """
        __tracebackhide__ = True
        from perfboard.plugins.import_time.timer import ImportTimer

        timer = ImportTimer(module)
        share = timer.warm_up()
        if timed := TimedCall.of(self._benchmark):
            timed.collectors = None  # they would measure this process, which only waits
        FixtureInternals(self._benchmark).time_by_own_clock(timer.sample, timer.times, share)

    def compile(
        self,
        function: Any,
        inputs: Sequence[Any] = (),
        target: str = "host",
        *,
        compiler: str | None = None,
        rtol: float | None = None,
        atol: float | None = None,
        **settings: Any,
    ) -> Any:
        """Compiles, records metrics and code, checks against the uncompiled subject, times, and returns the program.

        `compiler` is perfboard's own unless it, or `--perfboard-compiler`, names another. `settings` go to it. Code
        that cannot run here is not timed; perfboard's GPU code is then checked under Triton's interpreter. Meta tensors
        give exact metrics only. PERFBOARD_VERIFY=0 leaves the check out.
        """
        __tracebackhide__ = True
        from perfboard.plugins.compilers.lookup import find_compiler

        if self.compiler:
            raise ValueError("perf.compile takes one subject a test: parametrize the test for more")
        verifies, times = _should_verify(), self._makes_call
        self.compiler = compiler or self._chosen or OWN
        self._is_substitute = not compiler and self.compiler != OWN
        dropped = [name for name in _OWN_SETTINGS if self._is_substitute and settings.pop(name, None) is not None]
        given = [inputs] if hasattr(inputs, "shape") else list(inputs)
        times_compiling = bool(self._benchmark.enabled and (compiler or self._chosen))
        job = Job(function, given, target, settings, verifies or times, times_compiling)
        try:
            build = find_compiler(self.compiler)(job)
        except (UnavailableError, SubjectError) as error:
            if isinstance(error, SubjectError) and not self._is_substitute:
                raise
            pytest.skip(str(error))
        self.target, self._threads = build.target, build.threads
        for metric in build.metrics:
            self._add(metric)
        self.artifacts |= build.artifacts
        timed = build.timed if times else ()
        unchecked = f"not checked{'' if timed else ' or timed'}: PERFBOARD_VERIFY is 0"
        self._add_note(build.check(rtol, atol) if verifies else unchecked)
        if dropped:
            self._add_note(f"compiled without {' and '.join(dropped)}, meant for perfboard's compiler")
        if timed:
            self(*timed)
        return build.program

    def triton(self, kernel: Any, /, grid: Any, *args: Any, target: str | None = None, **kwargs: Any) -> Any:
        """Records the metrics and code of the launch `kernel[grid](*args, **kwargs)`, and times it if the GPU is here.

        Returns the compiled kernel. An autotuned one has a result for each configuration, and gives a dict of them.
        """
        __tracebackhide__ = True
        from perfboard.plugins import triton as triton_plugin

        if self.compiler:
            raise ValueError("perf.triton takes one subject a test: parametrize the test for more")
        self.compiler, times = "triton", bool(self._benchmark.enabled)
        try:
            subject = triton_plugin.compile_launch(kernel, grid, args, kwargs, target)
        except UnavailableError as error:
            pytest.skip(str(error))
        self.target, self._parts = subject.target, subject.configurations(times)
        for metric in subject.metrics:
            self._add(metric)
        self.artifacts |= subject.artifacts
        self._add_note(subject.note)
        if times and subject.device is not None:
            self.gpu(subject.run, *subject.tensors)
        return subject.kernels.get("", subject.kernels)

    def record(
        self,
        name: str,
        value: float | Iterable[float] | None = None,
        *,
        samples: Iterable[float] | None = None,
        unit: str = "",
        better: str = "lower",
        exact: bool = False,
    ) -> None:
        """Records a number, or samples measured elsewhere. Every change of an exact metric is flagged."""
        __tracebackhide__ = True
        if better not in list(Better):
            raise ValueError(f"better must be one of {', '.join(Better)}, not {better!r}")
        if (value is None) == (samples is None):
            raise ValueError(f"metric {name} needs a value or samples, and not both")
        given: Any = samples if value is None else value
        given = given.tolist() if hasattr(given, "tolist") else given  # NumPy's and torch's arrays and scalars
        listed = list(given) if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]
        if not (isinstance(name, str) and isinstance(unit, str) and all(isinstance(x, numbers.Real) for x in listed)):
            raise TypeError(f"metric {name} needs text for its name and unit, and numbers for its value")
        gates = better != Better.NEITHER
        if not exact:
            self._add(Metric.sampled(name, listed, unit, Better(better), gates))
        elif len(set(listed)) == 1:
            self._add(Metric(name, float(listed[0]), unit, Better(better), True, gates))
        else:
            raise ValueError(f"metric {name} is exact, so it needs one value, not {len(set(listed))} different ones")

    def artifact(self, name: str, text: str) -> None:
        """Keeps any text, to be diffed between commits."""
        __tracebackhide__ = True
        if not (isinstance(name, str) and isinstance(text, str)):
            raise TypeError(f"artifact {name} must be text, not {type(text).__name__}")
        if name in self.artifacts:
            raise ValueError(f"artifact {name} is already recorded")
        self.artifacts[name] = text

    def expect(self, values: Mapping[str, float] | None = None, /, **named: float) -> None:
        """Fails the test unless these metrics have these values. Names like `vector_factor[x]` go in a dict.

        Under `--perfboard-compiler`, a metric that this compiler does not give is noted and passed over.
        """
        __tracebackhide__ = True
        expected = {**(values or {}), **named}
        if self._is_substitute and (absent := [name for name in expected if name not in self.metrics]):
            self._add_note(f"{self.compiler} gives no {', '.join(absent)} to check")
            expected = {name: value for name, value in expected.items() if name not in absent}
        if not self._parts and (wrong := _describe_unmet(expected, self.metrics, self.artifacts)):
            pytest.fail(wrong)
        for part in (part for part in self._parts if part.status is Status.OK):
            if wrong := _describe_unmet(expected, {m.name: m for m in part.metrics} | self.metrics, part.artifacts):
                pytest.fail(f"with {part.benchmark}: {wrong}")

    def _add_note(self, note: str) -> None:
        self.note = "; ".join(filter(None, (self.note, note)))

    def _add(self, metric: Metric) -> None:
        __tracebackhide__ = True
        if metric.name in self.metrics:
            raise ValueError(f"metric {metric.name} is already recorded")
        self.metrics[metric.name] = metric
