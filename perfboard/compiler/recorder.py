"""Provides `recording`, which gives a caller the programs that other code compiles, as torch.compile does."""

import contextlib
from collections.abc import Iterator
from typing import Any, Protocol


class RecordedProgram(Protocol):
    """Lists the reports that programs from `compile` and from torch.compile have in common."""

    @property
    def metrics(self) -> dict[str, float]: ...

    @property
    def variants(self) -> int: ...

    def explain(self) -> str: ...

    def describe(self) -> dict[str, Any]: ...

    def listings(self) -> dict[str, str]: ...


# Recordings are not kept by thread, because autograd compiles a backward graph on a thread of its own.
_recordings: dict[int, list[RecordedProgram]] = {}


@contextlib.contextmanager
def recording() -> Iterator[list[RecordedProgram]]:
    """Yields a list that gains each program compiled inside the block, by `compile` or by torch.compile.

    Each has `metrics`, `variants`, `explain()`, `describe()` and `listings()`, as a `Program` does. One from
    torch.compile also has a `kind`: "inference", "forward" or "backward" for a graph, and "eager" for the operators
    that a call runs outside every graph. Programs of all threads are listed.
    """
    programs: list[RecordedProgram] = []
    _recordings[id(programs)] = programs
    try:
        yield programs
    finally:
        del _recordings[id(programs)]


def is_recording() -> bool:
    return bool(_recordings)


def record(program: RecordedProgram) -> None:
    """Adds a program to each open recording that has no equal one."""
    for programs in list(_recordings.values()):
        if program not in programs:
            programs.append(program)
