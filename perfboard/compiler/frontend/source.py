"""What a program is compiled from, and the graph that this gives for one kind of call."""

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
    """The graph's inputs are the tensor arguments, then `captured`: parameters, buffers and tensors from closures.

    A trace with `bind` serves other arguments too. It gives the symbols' values, or None outside the trace's guards.
    The graph's outputs are the results, the tensors of `assignments`, and last the new values of the inputs at the
    positions `written`. It holds for as long as the `guards` on Python's state do.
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
        """Whether the two graphs' inputs and outputs stand for the same things."""
        if self.assignments or other.assignments:
            return False
        same_tensors = list(map(id, self.captured)) == list(map(id, other.captured))
        return same_tensors and (self.structure, self.written) == (other.structure, other.written)


class ProgramSource(Protocol):
    @property
    def has_symbols(self) -> bool: ...

    def check(self, arguments: Sequence[Any]) -> None:
        """Raises CompileError for arguments that no variant could take."""

    def trace(self, arguments: Sequence[Any] | None, symbolic: bool) -> Trace:
        """Unless `symbolic`, for just these sizes. Without arguments, for the inputs as they were declared."""


def argument_key(argument: Any) -> Hashable:
    """An argument that is no tensor, in a form in which 1, 1.0 and True differ."""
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
