"""Defines `Schedule`, and the steps by which a user says how an op's loops run.

The steps are plain data here, and the kernel stage applies them. Each is documented by the `Schedule` method that makes
it. Loops are numbered as in the op: its result's dimensions, then the reduced ones.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

from perfboard.compiler.errors import ScheduleError
from perfboard.compiler.graph.types import Dims


@dataclass(frozen=True)
class ScheduleStep:
    """Holds one step's arguments. As with an op, the text form prints and parses them by name and annotation."""

    name: ClassVar[str]


@dataclass(frozen=True)
class Tile(ScheduleStep):
    """Records a call of `Schedule.tile`."""

    name = "tile"
    sizes: Dims
    peel: Dims = ()


@dataclass(frozen=True)
class Interchange(ScheduleStep):
    """Records a call of `Schedule.interchange`."""

    name = "interchange"
    order: Dims


@dataclass(frozen=True)
class Peel(ScheduleStep):
    """Records a call of `Schedule.peel`."""

    name = "peel"
    loops: Dims


@dataclass(frozen=True)
class PadOperands(ScheduleStep):
    """Records a call of `Schedule.pad`. Each list is empty, or has an entry for every operand and the result."""

    name = "pad"
    operands: Dims = ()
    copy: Dims = ()
    hoist: Dims = ()
    transpose: tuple[Dims, ...] = ()


@dataclass(frozen=True)
class Vectorize(ScheduleStep):
    """Records a call of `Schedule.vectorize`."""

    name = "vectorize"
    loop: int | None = None


@dataclass(frozen=True)
class Unroll(ScheduleStep):
    """Records a call of `Schedule.unroll`."""

    name = "unroll"
    loop: int
    factor: int | None = None


@dataclass(frozen=True)
class Parallel(ScheduleStep):
    """Records a call of `Schedule.parallel`."""

    name = "parallel"
    loops: Dims


STEPS: dict[str, type[ScheduleStep]] = {step.name: step for step in ScheduleStep.__subclasses__()}


@dataclass(frozen=True)
class Schedule:
    """Says how the loops of one op run. `Schedule()` has no steps, and each method returns a schedule with one more.

    Loops are numbered from 0: the dimensions of the op's result, then the reduced ones. A step that cannot apply raises
    `ScheduleError` when compiling.
    """

    _steps: tuple[ScheduleStep, ...] = ()

    def tile(self, sizes: Iterable[int], peel: Iterable[int] = ()) -> Schedule:
        """Puts a loop over tiles outside the op for each size that is not 0, and peels those named in `peel`."""
        return self._then(Tile(_numbers(sizes, "sizes"), _numbers(peel, "peel")))

    def interchange(self, order: Iterable[int]) -> Schedule:
        """Reorders the op's innermost loops, outermost first. A later `tile` makes its loops in this order."""
        return self._then(Interchange(_numbers(order, "order")))

    def peel(self, loops: Iterable[int]) -> Schedule:
        """Gives the last, partial tile of each of these loops code of its own."""
        return self._then(Peel(_numbers(loops, "loops")))

    def pad(
        self,
        operands: Iterable[int] = (),
        copy: Iterable[int] = (),
        hoist: Iterable[int] = (),
        transpose: Iterable[Iterable[int]] = (),
    ) -> Schedule:
        """Copies partial tiles of the operands into whole ones, filled with the op's neutral value.

        Each list has an entry for every operand and then one for the result: 1 in `operands` to pad it (all by
        default), 1 in `copy` to copy it even if its tiles are whole, in `hoist` the number of loops that the copy moves
        out of, and in `transpose` the order of its dimensions in the copy.
        """
        if not isinstance(transpose, Iterable):
            raise ScheduleError(f"transpose must be a list of lists, not {transpose!r}")
        orders = tuple(_numbers(order, "transpose") for order in transpose)
        step = PadOperands(_numbers(operands, "operands"), _numbers(copy, "copy"), _numbers(hoist, "hoist"), orders)
        return self._then(step)

    def vectorize(self, loop: int | None = None) -> Schedule:
        """Keeps the innermost tile in registers, with lanes along `loop`."""
        return self._then(Vectorize(None if loop is None else _number(loop, "loop")))

    def unroll(self, loop: int, factor: int | None = None) -> Schedule:
        """Writes out `factor` iterations of an innermost loop, or all of them."""
        return self._then(Unroll(_number(loop, "loop"), None if factor is None else _number(factor, "factor")))

    def parallel(self, loops: Iterable[int]) -> Schedule:
        """Shares the outermost level of these loops among threads, or among a GPU's programs."""
        return self._then(Parallel(_numbers(loops, "loops")))

    def _then(self, step: ScheduleStep) -> Schedule:
        return Schedule((*self._steps, step))


def _number(given: int, name: str) -> int:
    if not isinstance(given, int):
        raise ScheduleError(f"{name} must be a whole number, not {given!r}")
    return int(given)


def _numbers(given: Iterable[int], name: str) -> Dims:
    numbers = tuple(given) if isinstance(given, Iterable) else None
    if numbers is None or not all(isinstance(number, int) for number in numbers):
        raise ScheduleError(f"{name} must be a list of whole numbers, not {given!r}")
    return tuple(map(int, numbers))
