"""Defines the description of a compiled program."""

from dataclasses import dataclass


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
