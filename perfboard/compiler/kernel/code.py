"""What a back end makes of a kernel."""

from dataclasses import dataclass, field
from typing import Protocol

from perfboard.results.programs.description import Usage


@dataclass(frozen=True)
class Widths:
    """The bytes that each tensor access of the main loop moves, read from the compiled code."""

    loads: list[int]
    stores: list[int]
    # The narrowest instruction of each access, by (nest, access), where the code shows which is which.
    by_access: dict[tuple[int, int], int] = field(default_factory=dict)


class Code(Protocol):
    """Compiles as late as it can: metrics need no loaded code, and a call needs no listing."""

    def prepare(self) -> None:
        """Does the work that the first launch would otherwise do."""

    def listings(self) -> dict[str, str]:
        """The generated code at each level, by name."""

    def widths(self) -> Widths: ...

    def usage(self) -> Usage | None:
        """None for a call of torch."""
