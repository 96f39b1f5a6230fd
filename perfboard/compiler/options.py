"""Defines the switches that a user can give the compiler."""

from collections.abc import Mapping
from dataclasses import dataclass, fields

from perfboard.compiler.errors import CompileError


@dataclass(frozen=True, kw_only=True)
class Options:
    """Holds the switches for `compile` and torch.compile, which also take them as a dict.

    fuse: ops share kernels. Off, every computing op gets its own dispatch.
    simplify: the graph is rewritten first. Off, it stays as it was written.
    pack_weights: declares the weights frozen, so that packed copies are kept. Off, each call reads the weights anew.
    library_calls: torch runs the largest matmuls. Off, matmuls and convolutions are always generated.
    cache: compiled kernels are kept in memory and on disk. Off, they are compiled afresh.
    cuda_graphs: a chain of kernels on a GPU is launched as one graph. Off, they are launched one by one.
    autotune: other shapes of block are timed on a GPU, and the fastest is kept. Off, blocks follow fixed rules.
    """

    fuse: bool = True
    simplify: bool = True
    pack_weights: bool = False
    library_calls: bool = True
    cache: bool = True
    cuda_graphs: bool = True
    autotune: bool = False

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, bool):
                raise CompileError(f"option {name} must be True or False, not {value!r}")


def options_from(given: Options | Mapping[str, bool] | None) -> Options:
    """Checks a user's `options` argument, and returns it as `Options`."""
    if given is None:
        return Options()
    if isinstance(given, Options):
        return given
    if not isinstance(given, Mapping):
        raise CompileError(f"options must be an Options or a dict, not {type(given).__name__}")
    known = [field.name for field in fields(Options)]
    if unknown := [name for name in given if name not in known]:
        raise CompileError(f"unknown option {unknown[0]!r}; the options are {', '.join(known)}")
    return Options(**given)
