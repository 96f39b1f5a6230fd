"""Defines what `perf.compile` asks of a compiler, and what it gets back.

The *subject* is what the benchmark asks to compile, such as a function. *Artifacts* are named texts, such as the
generated code, that are stored with a result so that a change can be explained.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from perfboard.errors import PerfboardError
from perfboard.results import Metric

OWN = "perfboard"  # the compiler that measures a test when neither the test nor the session names one


class UnavailableError(PerfboardError):
    """Reports that a compiler cannot do a job on this machine, as for a missing target. The benchmark is skipped."""


class SubjectError(PerfboardError):
    """Reports a subject that a compiler does not take. A test that named the compiler fails; any other skips."""


@dataclass(frozen=True)
class Job:
    """Asks for a subject, such as a function, a module or a file, to be compiled for example inputs and a target."""

    subject: Any
    inputs: Sequence[Any]
    target: str = "host"
    settings: Mapping[str, Any] = field(default_factory=dict)  # the other keywords of `perf.compile`
    runs: bool = True  # whether the program will be checked or timed
    times_compiling: bool = False  # whether `compile_time` is wanted


@dataclass
class Build:
    """Holds a compiled program with its metrics and artifacts, and the means to check and time it.

    Leave out a metric that the compiler cannot give. Artifacts must hold no path or name that differs between
    processes.
    """

    program: Any  # what `perf.compile` returns
    target: str  # its concrete name, never "host"
    metrics: Sequence[Metric]
    artifacts: Mapping[str, str] = field(default_factory=dict)
    # Takes rtol and atol, each of which may be None. Raises AssertionError, or returns what it left undone.
    check: Callable[[float | None, float | None], str] = lambda rtol, atol: "not checked: there is no reference"
    timed: tuple[Any, ...] = ()  # a function and its arguments; empty if the code cannot run here
    threads: int = 0  # how many the timed call uses; 0 if not known


class Compiler(Protocol):
    """Compiles a job. Any function with this signature is a compiler."""

    def __call__(self, job: Job, /) -> Build: ...
