"""Defines what an importer is, what it is given and what it gives back."""

import abc
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from perfboard.plugins.importers.units import in_base_unit, infer_direction
from perfboard.results import Better, Machine, Metric, Result
from perfboard.results.columnar import ResultColumns
from perfboard.results.memory_budget import MemoryBudget
from perfboard.results.run import Run


class LineError(ValueError):
    """Reports a fault at a known line of the file, counted from 1."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line


@dataclass(frozen=True)
class Hints:
    """Holds what the user has said about things that a file leaves open, such as the order of day and month."""

    benchmark: str | None = None  # for values that the file gives to no benchmark
    day_first: bool | None = None
    decimal_comma: bool | None = None
    columns: Mapping[str, str] = field(default_factory=dict)  # the roles of a table's columns, by their names


@dataclass(eq=False)
class Source:
    """Holds one file for an importer to read, unzipped and decoded.

    `verbatim` is its text with the original line endings. `document` is the JSON in it, without any log lines around
    that, or None.
    """

    path: Path
    verbatim: str
    hints: Hints = field(default_factory=Hints)
    document: Any = None
    notes: list[str] = field(default_factory=list)  # for the user, who sees them if the file is imported
    _guessed: set[str] = field(default_factory=set)  # the metrics for which "lower is better" was assumed
    _budget: MemoryBudget = field(default_factory=MemoryBudget)  # the memory that reading it may still take

    @functools.cached_property
    def text(self) -> str:
        """Returns the text with every line ending as a line feed."""
        return self.verbatim.replace("\r\n", "\n").replace("\r", "\n")

    @functools.cached_property
    def unnamed(self) -> str:
        """Returns the name for a benchmark that the file does not name: `--benchmark`, else the file's name."""
        return self.hints.benchmark or Path(self.path.name.removesuffix(".gz")).stem or self.path.name

    def has(self, *keys: str) -> bool:
        """Says whether the file holds a JSON object with all of these keys."""
        return isinstance(self.document, dict) and all(key in self.document for key in keys)

    def metric(
        self,
        name: str,
        measured: float | Sequence[float],
        unit: str = "",
        better: Better | None = None,
        gates: bool = True,
    ) -> Metric:
        """Returns a noisy metric from a number or from samples, converted to its base unit, such as seconds or bytes.

        Without `better`, the unit and the name decide which way is better, and failing those lower is. `gates` says
        whether the metric can fail a check or raise an alert.
        """
        self._budget.spend(4 * (len(name) + len(unit)))  # one long text may be copied into many metrics' names
        base, convert = in_base_unit(unit)
        if (better := better or infer_direction(name, base)) is None:
            better = Better.LOWER
            self._guessed.add(name)
        gates = gates and better is not Better.NEITHER
        if isinstance(measured, int | float):
            return Metric(name, convert(measured), base, better, False, gates)
        return Metric.sampled(name, map(convert, measured), base, better, gates)


class LazyResults(Sequence[Result]):
    """Makes a run's results only when they are asked for, so that a large file has one run in memory at a time."""

    @abc.abstractmethod
    def to_columns(self) -> ResultColumns: ...

    def __iter__(self) -> Iterator[Result]:
        return iter(self.to_columns())

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        return len(self.to_columns().layout.results)

    def __getitem__(self, index: Any) -> Any:
        return [*iter(self)][index]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and [*iter(self)] == [*iter(other)]


@dataclass(frozen=True)
class Reading:
    """Describes one run, as far as the file does. A date without a time zone is in UTC."""

    results: Sequence[Result]
    commit: str | None = None  # a hash, whole or short, or a tag
    date: datetime | None = None  # the commit's date
    started: datetime | None = None  # when the measurement began
    machine: Machine | None = None
    branch: str | None = None
    dirty: bool = False
    variant: str = ""
    author: str = ""
    subject: str = ""
    packages: Mapping[str, str] = field(default_factory=dict)
    environment: str = ""  # stands in for `variant`, but is not from the file itself and so does not identify the run


@dataclass(frozen=True)
class Importer:
    """Reads one format of file. `recognises` must be quick, and `read` raises ValueError for a file that is wrong."""

    name: str
    recognises: Callable[[Source], bool]
    read: Callable[[Source], Iterable[Reading | Run]]
