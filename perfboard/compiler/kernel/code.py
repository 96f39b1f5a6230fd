"""Defines the interface of a compiled kernel, which each back end implements."""

from dataclasses import dataclass, field
from typing import Protocol

from perfboard.results.programs.description import Usage


@dataclass(frozen=True)
class Widths:
    """Holds the bytes that each load and store of a kernel's main loop moves, as read from the compiled code."""

    loads: list[int]
    stores: list[int]
    # The bytes of each load's or store's narrowest instruction, where the compiled code can be traced back to it.
    # The key is the nest's number in the kernel, and the position in `Nest.accesses`.
    by_access: dict[tuple[int, int], int] = field(default_factory=dict)


class Code(Protocol):
    """Gives access to the machine code of one dispatch, which is a launch of a generated kernel or a call of torch.

    Each method compiles only what it needs: metrics do not load the code, and running it makes no listing.
    """

    def prepare(self) -> None:
        """Does the work that the first launch would otherwise do."""

    def listings(self) -> dict[str, str]:
        """Returns the generated code at each level, by name."""

    def widths(self) -> Widths: ...

    def usage(self) -> Usage | None:
        """Returns the instructions, registers and memory that the kernel takes, or None for a call of torch."""
