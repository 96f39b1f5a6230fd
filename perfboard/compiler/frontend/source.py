"""Defines `ProgramSource`, the function or graph that a program is compiled from, and `Trace`, its graph for a call."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch

from perfboard.compiler.errors import UnsupportedError
from perfboard.compiler.frontend.python_state.places import PLAIN_TYPES, Assignment, Guard
from perfboard.compiler.graph.graph import Graph
from perfboard.compiler.index.sizes import Sizes
from perfboard.compiler.torch_internals import pytree
from perfboard.results.programs.decisions import Decision


@dataclass(frozen=True)
class Trace:
    """Holds the graph for one class of calls, and all that is needed to call it in place of the function.

    The graph's inputs are the tensor arguments, then `captured`: the parameters, buffers and other tensors that the
    function reads without being given them. Its outputs are, in this order:

    - the function's results, which `structure` puts back into their tuples and dicts;
    - the tensors that `assignments` store in Python variables;
    - the new values of the inputs that the function changes in place, whose positions are in `written`.

    The trace is valid for as long as its `guards` on Python's state hold. A trace with `bind` also serves calls with
    other sizes: `bind` returns the values of the graph's symbols for a call, or None if the trace is not valid for that
    call.
    """

    graph: Graph
    captured: tuple[torch.Tensor, ...]
    structure: pytree.TreeSpec
    guards: list[Guard] = field(default_factory=list)
    bind: Callable[[Sequence[Any]], Sizes | None] | None = None
    decisions: tuple[Decision, ...] = ()
    written: tuple[int, ...] = ()
    assignments: tuple[Assignment, ...] = ()

    def has_same_ports(self, other: "Trace") -> bool:
        """Tells whether the two graphs' inputs and outputs stand for the same tensors."""
        if self.assignments or other.assignments:
            return False
        same_tensors = list(map(id, self.captured)) == list(map(id, other.captured))
        return same_tensors and (self.structure, self.written) == (other.structure, other.written)


class ProgramSource(Protocol):
    """Gives the graph for each class of calls of a program. It wraps a function, a graph or a region of an FX graph."""

    @property
    def has_symbols(self) -> bool: ...

    def check(self, arguments: Sequence[Any]) -> None:
        """Raises `CompileError` for arguments that no trace of this source could take."""

    def trace(self, arguments: Sequence[Any] | None, symbolic: bool) -> Trace:
        """Returns the trace for these arguments, or without arguments for the inputs as they were declared.

        If `symbolic`, the graph keeps its symbolic sizes. Otherwise it is for exactly these sizes.
        """


def argument_key(argument: Any) -> Hashable:
    """Returns a key for an argument that is not a tensor. The keys of 1, 1.0 and True all differ."""
    if type(argument) is int:
        return argument
    for leaf in pytree.tree_leaves(argument):
        if isinstance(leaf, torch.Tensor):
            raise UnsupportedError(f"a {type(argument).__name__} holds tensors; pass each as an argument of its own")
        if not isinstance(leaf, PLAIN_TYPES):
            raise UnsupportedError(
                f"an argument of type {type(leaf).__name__} is not supported; pass tensors, Python numbers or strings"
            )
    return repr(argument)


def tensors_of(arguments: Sequence[Any] | None) -> list[torch.Tensor]:
    return [x for x in arguments or () if isinstance(x, torch.Tensor)]
