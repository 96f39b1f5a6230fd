"""Follows a launch through a kernel's autotuner and heuristics, and has Triton's own binder specialise it."""

import contextlib
import functools
import numbers
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from triton import knobs
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime import driver
from triton.runtime.autotuner import Autotuner, Heuristics
from triton.runtime.jit import JITFunction, create_function_from_signature

from perfboard.compiler import TargetUnavailableError


@dataclass(frozen=True)
class KernelCall:
    """Of one plain `@triton.jit` function."""

    function: Any
    grid: Any
    args: Sequence[Any]
    kwargs: dict[str, Any]
    configuration: str = ""  # the autotuner's, as a name
    hooks: tuple[Callable[[], object], ...] = ()  # what the configuration runs before each launch
    note: str = ""

    def __call__(self) -> None:
        for hook in self.hooks:
            hook()
        self.function[self.grid](*self.args, **self.kwargs)


@dataclass(frozen=True)
class Specialization:
    source: Any  # as `triton.compile` takes it
    options: Any
    grid: tuple[int, ...]

    def arguments(self) -> Iterator[tuple[str, str, tuple[int, ...]]]:
        """The name, Triton's type and the path of each. A tuple gives one for each of its items."""

        def flat(name: str, kind: Any, path: tuple[int, ...]) -> Iterator[tuple[str, str, tuple[int, ...]]]:
            if not isinstance(kind, tuple):
                yield name, kind, path
            for number, item in enumerate(kind if isinstance(kind, tuple) else ()):
                yield from flat(f"{name}[{number}]", item, (*path, number))

        for number, (name, kind) in enumerate(self.source.signature.items()):
            yield from flat(name, kind, (number,))


@contextlib.contextmanager
def as_if_on(target: GPUTarget) -> Iterator[None]:
    """Kernels, heuristics and Triton's language ask the driver for the target, whose GPU may not be here."""
    real = driver._active
    driver.set_active(types.SimpleNamespace(get_current_target=lambda: target))
    try:
        yield
    finally:
        driver.set_active(real)


def expand_configurations(launch: KernelCall) -> Iterator[KernelCall]:
    """One for each configuration that the autotuner would try. Specialise each before asking for the next."""
    kernel, kwargs = launch.function, dict(launch.kwargs)
    if isinstance(kernel, Autotuner):
        yield from _configured(launch)
    elif isinstance(kernel, Heuristics):
        for name, heuristic in kernel.values.items():
            kwargs[name] = heuristic(_by_name(launch) | kwargs)
        yield from expand_configurations(replace(launch, function=kernel.fn, kwargs=kwargs))
    elif isinstance(kernel, JITFunction) and not kernel.is_gluon():
        yield launch
    elif knobs.runtime.interpret:
        raise TargetUnavailableError("Triton compiles nothing while TRITON_INTERPRET is set")
    else:
        raise TypeError(f"perf.triton takes a @triton.jit kernel without its [grid], not a {type(kernel).__name__}")


def specialize_call(launch: KernelCall, target: GPUTarget) -> Specialization:
    """The steps of `JITFunction.run`, short of the device."""
    function, backend = launch.function, make_backend(target)
    kwargs = launch.kwargs | {"debug": launch.kwargs.get("debug", function.debug) or knobs.runtime.debug}
    binder = create_function_from_signature(function.signature, function.params, backend)
    try:
        bound, specialisation, extra = binder(*launch.args, **kwargs)
        options, *request = function._pack_args(backend, kwargs, bound, specialisation, extra)
    except (TypeError, KeyError) as error:
        cause = str(error.args[0]).removeprefix("dynamic_func() ")
        raise TypeError(f"kernel {function.__name__} cannot be launched with these arguments: {cause}") from None
    grid = launch.grid(bound) if callable(launch.grid) else launch.grid
    is_grid = isinstance(grid, Sequence) and 1 <= len(grid) <= 3
    if not is_grid or not all(isinstance(size, numbers.Integral) and int(size) >= 0 for size in grid):
        raise TypeError(f"the grid of {function.__name__} must be a tuple of one to three counts, not {grid!r:.80}")
    return Specialization(ASTSource(function, *request), options, tuple(map(int, grid)))


def _by_name(launch: KernelCall) -> dict[str, Any]:
    return dict(zip(launch.function.arg_names, launch.args, strict=False))


def _configured(launch: KernelCall) -> Iterator[KernelCall]:
    configs, note = _pruned(launch)
    for config in configs:
        if twice := sorted(launch.kwargs.keys() & config.all_kwargs().keys()):
            raise TypeError(f"{', '.join(twice)} is set by the kernel's autotuner, so it cannot be given as well")
        kwargs, hooks = launch.kwargs | config.all_kwargs(), launch.hooks
        if config.pre_hook:
            hooks += (functools.partial(config.pre_hook, _by_name(launch) | kwargs),)
            hooks[-1]()  # it may shape an argument, such as the block of a tensor descriptor
        named = (
            f"{k}={getattr(v, '__name__', v)}" for k, v in config.all_kwargs().items() if (k, v) != ("num_ctas", 1)
        )
        name = ",".join(filter(None, (launch.configuration, *named)))
        yield from expand_configurations(
            KernelCall(launch.function.fn, launch.grid, launch.args, kwargs, name, hooks, note)
        )


def _pruned(launch: KernelCall) -> tuple[list[Any], str]:
    tuner = launch.function
    if len(tuner.configs) == 1:
        return tuner.configs, launch.note
    tuner.nargs = _by_name(launch)
    try:
        return tuner.prune_configs(dict(launch.kwargs)), launch.note
    except Exception as error:  # a user's function, which often asks the GPU for its properties
        cause = str(error).partition("\n")[0]
        return tuner.configs, f"no configuration is left out, because pruning raised {type(error).__name__}: {cause}"
    finally:
        tuner.nargs = None
