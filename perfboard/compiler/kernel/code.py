"""What a back end makes of a kernel."""

from dataclasses import dataclass, field
from typing import Protocol


@dataclass(frozen=True)
class Widths:
    """The bytes that each tensor access of the main loop moves, read from the compiled code."""

    loads: list[int]
    stores: list[int]
    # The narrowest instruction of each access, by (nest, access), where the code shows which is which.
    by_access: dict[tuple[int, int], int] = field(default_factory=dict)


@dataclass(frozen=True)
class Usage:
    """What a kernel takes, read from the compiled code."""

    instructions: int
    registers: int
    spills: int
    shared_memory: int | None = None  # a CPU has none

    @property
    def figures(self) -> dict[str, int]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def __str__(self) -> str:
        shared = "" if self.shared_memory is None else f", {self.shared_memory} B of shared memory"
        return f"{self.instructions} instructions, {self.registers} registers, {self.spills} spilled{shared}"


class Code(Protocol):
    """Compiles as late as it can: metrics need no loaded code, and a call needs no listing."""

    def prepare(self) -> None:
        """Does the work that the first launch would otherwise do."""

    def listings(self) -> dict[str, str]:
        """The generated code at each level, by name."""

    def widths(self) -> Widths: ...

    def usage(self) -> Usage | None:
        """None for a call of torch."""
