"""Defines the interface of a compiled kernel, which each back end implements."""

from dataclasses import dataclass, field
from typing import Protocol

from perfboard.results.programs.description import Usage


@dataclass(frozen=True)
class Widths:
    """Holds the bytes that each load and store of a kernel's main loop moves, as read from the compiled code."""

    loads: list[int]
    stores: list[int]
    # The narrowest instruction of each access, by (nest, access), where the code shows which is which.
    by_access: dict[tuple[int, int], int] = field(default_factory=dict)


class Code(Protocol):
    """Gives access to one dispatch's machine code.

    It compiles as late as it can, since metrics need no loaded code and a call needs no listing.
    """

    def prepare(self) -> None:
        """Does the work that the first launch would otherwise do."""

    def listings(self) -> dict[str, str]:
        """Returns the generated code at each level, by name."""

    def widths(self) -> Widths: ...

    def usage(self) -> Usage | None:
        """Returns the instructions, registers and memory that the kernel takes, or None for a call of torch."""
