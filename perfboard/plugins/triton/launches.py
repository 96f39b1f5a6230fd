"""Follows a launch through a kernel's autotuner and heuristics, down to the plain kernels that Triton would compile."""

import functools
import numbers
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from perfboard.compiler import TargetUnavailableError
from perfboard.compiler.gpu import triton_internals
from perfboard.compiler.gpu.triton_internals import Autotuner, CompileRequest, Heuristics, UnknownTritonError
from perfboard.compiler.targets import GpuTarget


@dataclass(frozen=True)
class KernelCall:
    """Holds a launch `function[grid](*args, **kwargs)`. Calling it makes the launch."""

    function: Any
    grid: Any
    args: Sequence[Any]
    kwargs: dict[str, Any]
    configuration: str = ""  # the name of the autotuner's configuration, such as `BLOCK=256,num_warps=4`
    hooks: tuple[Callable[[], object], ...] = ()  # what the configuration runs before each launch
    note: str = ""  # for the result, if pruning failed

    def __call__(self) -> None:
        for hook in self.hooks:
            hook()
        self.function[self.grid](*self.args, **self.kwargs)


@dataclass(frozen=True)
class Specialization:
    """Holds a launch as Triton would compile it, with its grid worked out."""

    request: CompileRequest
    grid: tuple[int, ...]

    @property
    def source(self) -> Any:
        """Returns Triton's `ASTSource`, which has the function and the types, constants and hints of its arguments."""
        return self.request.source

    def arguments(self) -> Iterator[tuple[str, str, tuple[int, ...]]]:
        """Yields each argument's name, Triton type and position. A tuple yields each of its items instead."""

        def flatten(name: str, kind: Any, path: tuple[int, ...]) -> Iterator[tuple[str, str, tuple[int, ...]]]:
            if not isinstance(kind, tuple):
                yield name, kind, path
            for number, item in enumerate(kind if isinstance(kind, tuple) else ()):
                yield from flatten(f"{name}[{number}]", item, (*path, number))

        for number, (name, kind) in enumerate(self.source.signature.items()):
            yield from flatten(name, kind, (number,))


def expand_configurations(launch: KernelCall) -> Iterator[KernelCall]:
    """Yields a launch of a plain `triton.jit` function for each configuration that an autotuner would try.

    Specialise each before asking for the next, since a configuration's hook may change the arguments.
    """
    kernel, kwargs = launch.function, dict(launch.kwargs)
    if isinstance(kernel, Autotuner):
        yield from _expand_autotuner(launch)
    elif isinstance(kernel, Heuristics):
        for name, heuristic in kernel.values.items():
            kwargs[name] = heuristic(_arguments_by_name(launch) | kwargs)
        yield from expand_configurations(replace(launch, function=kernel.fn, kwargs=kwargs))
    elif triton_internals.is_plain_kernel(kernel):
        yield launch
    elif triton_internals.is_interpreting():
        raise TargetUnavailableError("Triton compiles nothing while TRITON_INTERPRET is set")
    else:
        raise TypeError(f"perf.triton takes a @triton.jit kernel without its [grid], not a {type(kernel).__name__}")


def specialize_call(launch: KernelCall, target: GpuTarget) -> Specialization:
    """Specialises a plain kernel on its arguments. Raises TypeError if they, or the grid, are wrong."""
    function = launch.function
    request, bound = triton_internals.bind_launch(function, launch.args, launch.kwargs, target)
    grid = launch.grid(bound) if callable(launch.grid) else launch.grid
    is_grid = isinstance(grid, Sequence) and 1 <= len(grid) <= 3
    if not is_grid or not all(isinstance(size, numbers.Integral) and int(size) >= 0 for size in grid):
        raise TypeError(f"the grid of {function.__name__} must be a tuple of one to three counts, not {grid!r:.80}")
    return Specialization(request, tuple(map(int, grid)))


def _arguments_by_name(launch: KernelCall) -> dict[str, Any]:
    return dict(zip(launch.function.arg_names, launch.args, strict=False))


def _expand_autotuner(launch: KernelCall) -> Iterator[KernelCall]:
    """Yields the launches for each of an autotuner's configurations, with that configuration's keywords and name."""
    configs, note = _prune(launch)
    for config in configs:
        if twice := sorted(launch.kwargs.keys() & config.all_kwargs().keys()):
            raise TypeError(f"{', '.join(twice)} is set by the kernel's autotuner, so it cannot be given as well")
        kwargs, hooks = launch.kwargs | config.all_kwargs(), launch.hooks
        if config.pre_hook:
            hooks += (functools.partial(config.pre_hook, _arguments_by_name(launch) | kwargs),)
            hooks[-1]()  # it may shape an argument, such as the block of a tensor descriptor
        settings = [
            f"{key}={getattr(value, '__name__', value)}"
            for key, value in config.all_kwargs().items()
            if (key, value) != ("num_ctas", 1)
        ]
        name = ",".join(filter(None, (launch.configuration, *settings)))
        yield from expand_configurations(
            KernelCall(launch.function.fn, launch.grid, launch.args, kwargs, name, hooks, note)
        )


def _prune(launch: KernelCall) -> tuple[list[Any], str]:
    """Returns the configurations that an autotuner keeps, and a note. If its pruning fails, all of them are kept."""
    tuner = launch.function
    if len(tuner.configs) == 1:
        return tuner.configs, launch.note
    try:
        kept = triton_internals.prune_configurations(tuner, _arguments_by_name(launch), dict(launch.kwargs))
        return kept, launch.note
    except UnknownTritonError:
        raise
    except Exception as error:  # a user's function, which often asks the GPU for its properties
        cause = str(error).partition("\n")[0]
        return tuner.configs, f"no configuration is left out, because pruning raised {type(error).__name__}: {cause}"
