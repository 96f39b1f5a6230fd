"""Defines the description of a compiled program: its dispatches, their memory accesses, and its compiler's decisions.

Every compiler builds a `Description`. `Program.describe()` returns it as a dict, a benchmark stores it as the artifact
`explain.json`, and alerts, checks and the Why page compare two of them. The fields of these classes are the keys of
that JSON, so none may be renamed. A field with a default may be added; any other change needs a new `VERSION`.

Two descriptions that differ only in their locations are equal.

A *dispatch* is one launch of a kernel or one call of a library. The *vector factor* of a load or store is the number of
adjacent, aligned elements that it can move at once.
"""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal

from perfboard.results.json import to_jsonable
from perfboard.results.programs.decisions import Decision
from perfboard.results.programs.locations import SourceLocation

VERSION = 2  # version 1 has no key "version"


class DispatchKind(StrEnum):
    """Says who runs a dispatch."""

    KERNEL = "kernel"  # generated code
    LIBRARY = "library call"  # an operator that is handed to a library on purpose, such as a very large matmul
    FALLBACK = "fallback to eager torch"  # an operator that the compiler does not know


@dataclass(frozen=True)
class DescribedNode:
    """Describes one op of the graph, as in `v1: f32[64] = slice(x, start=[3])`. Other compilers give only a label."""

    label: str
    value: str = ""  # the name of its result
    type: str = ""
    operands: tuple[str, ...] = ()
    attributes: str = ""
    location: SourceLocation | None = field(default=None, compare=False)

    @property
    def name(self) -> str:
        """Returns the label and the value, as in `slice v1`."""
        return f"{self.label} {self.value}" if self.value else self.label

    def __str__(self) -> str:
        arguments = ", ".join(filter(None, (*self.operands, self.attributes)))
        return f"{self.value}: {self.type} = {self.label}({arguments})" if self.type else self.name


@dataclass(frozen=True)
class DescribedAccess:
    """Describes one load or store, with its vector factor and the reason why that is no larger."""

    kind: Literal["load", "store"]
    tensor: str
    index: str
    factor: int | None  # None if the address does not move along the lanes
    emitted_bytes: int | None  # the width of its narrowest instruction, where the compiled code shows it
    reason: str
    location: SourceLocation | None = field(
        default=None, compare=False
    )  # of the op that it loads for, or whose result it stores


@dataclass(frozen=True)
class DescribedNest:
    """Describes one loop nest of a kernel."""

    loops: dict[str, int | str]  # each loop's extent, outermost first; a symbolic extent is a string
    accesses: tuple[DescribedAccess, ...]


@dataclass(frozen=True)
class Usage:
    """Holds the resources that a kernel uses, as read from its compiled code. Each is the metric of its name."""

    instructions: int
    registers: int
    spills: int
    shared_memory: int | None = None  # a CPU has none

    @property
    def figures(self) -> dict[str, int]:
        """Returns the fields that have a value."""
        return {name: value for name, value in vars(self).items() if value is not None}

    def __str__(self) -> str:
        shared = "" if self.shared_memory is None else f", {self.shared_memory} B of shared memory"
        return f"{self.instructions} instructions, {self.registers} registers, {self.spills} spilled{shared}"


@dataclass(frozen=True)
class DescribedDispatch:
    """Describes one launch of a call. Only kernels of perfboard's compiler and of `perf.triton` have nests."""

    name: str
    kind: DispatchKind
    nodes: tuple[DescribedNode, ...]  # the ops that it computes
    reads: dict[str, str] = field(default_factory=dict)  # the type of each tensor, by name
    writes: dict[str, str] = field(default_factory=dict)
    nests: tuple[DescribedNest, ...] = ()
    usage: Usage | None = None
    location: SourceLocation | None = field(default=None, compare=False)  # of its main op, such as its matmul

    @property
    def ops(self) -> list[str]:
        """Returns the names of its nodes."""
        return [node.name for node in self.nodes]

    @property
    def accesses(self) -> list[DescribedAccess]:
        return [access for nest in self.nests for access in nest.accesses]

    def factor(self, tensor: str) -> int | None:
        """Returns the least vector factor of its accesses to a tensor, or None if none of them has one."""
        return min((a.factor for a in self.accesses if a.tensor == tensor and a.factor), default=None)

    def to_dict(self) -> dict[str, Any]:
        """Returns it in JSON's types, with `ops` added, and without the figures of usage that it lacks."""
        document: dict[str, Any] = {"name": self.name, "kind": self.kind.value, "ops": self.ops} | to_jsonable(self)
        del document["usage"]
        return document | ({"usage": self.usage.figures} if self.usage else {})


@dataclass(frozen=True)
class DescribedEagerOp:
    """Describes an operator that torch.compile leaves to eager torch, between or outside the compiled regions."""

    operator: str
    kind: str  # "fallback", "library", or "copy" for the write to an input that the function changes
    reason: str
    origin: str | None = field(compare=False)  # the `file:line` of its location
    bytes_moved: int
    location: SourceLocation | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Description:
    """Describes a compiled program. The dispatches are in the order in which they run."""

    target: str
    dispatches: tuple[DescribedDispatch, ...]
    decisions: tuple[Decision, ...]
    eager: tuple[DescribedEagerOp, ...] | None = None  # only a program from torch.compile has this

    @property
    def heading(self) -> str:
        """Returns the first line of its explanation, such as `2 dispatches on sm_90`."""
        count = len(self.dispatches)
        return f"{count} dispatch{'' if count == 1 else 'es'} on {self.target}"

    def to_dict(self) -> dict[str, Any]:
        """Returns it in JSON's types, with its version. `artifacts.read_description` reads that back."""
        document = {
            "version": VERSION,
            "target": self.target,
            "dispatches": [dispatch.to_dict() for dispatch in self.dispatches],
            "decisions": to_jsonable(self.decisions),
        }
        if self.eager is not None:
            document["eager"] = to_jsonable(self.eager)
        _drop_unknown_locations(document)
        return document


def _drop_unknown_locations(value: object) -> None:
    if isinstance(value, dict) and value.get("location", "") is None:
        del value["location"]
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        _drop_unknown_locations(item)
