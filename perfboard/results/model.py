"""Defines the parts of a run: results, metrics, machines and commits. Each validates itself when it is built."""

import enum
import math
import re
import statistics
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from perfboard.results.json import canonical_json, digest

MAX_SAMPLES = 10_000
MAX_NUMBER = 2**31 - 1  # the limit on versions, threads and cores, which every database's integer holds
LOG = "log"  # the artifact in which a failed result keeps its traceback and output
# The reasons why a benchmark that ran to its end is still recorded as skipped: it measured nothing, or it only timed
# while timing was off. Stored results are recognised by these texts, so they are part of the format and must stay.
MEASURED_NOTHING = "the test measured nothing"
TIMING_IS_OFF = "timing is switched off"
ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+|\b0x[0-9a-fA-F]{9,16}(?=>)")  # a memory address in a test's id
MASKED = re.compile(r"<(?:secret|(?:PERFBOARD|GITHUB|GH)_\w+)>")  # what replaces a secret in a benchmark's name
# The values of these two metrics depend on how they are taken. So a method's name follows in brackets, as in
# `peak_memory[memray]`, and each method has a series of its own.
CPU_INSTRUCTIONS, PEAK_MEMORY = "cpu_instructions", "peak_memory"
NATIVE_PEAK_MEMORY = f"{PEAK_MEMORY}[memray]"
UNKNOWN_PARENTS = ("0" * 40,)  # marks a commit imported without its repository; a first commit has no parents


class Status(enum.StrEnum):
    """Lists how a benchmark can end."""

    OK = "ok"
    FAILED = "failed"
    SKIPPED = "skipped"


class Better(enum.StrEnum):
    """Lists the directions in which a metric can improve."""

    LOWER = "lower"
    HIGHER = "higher"
    NEITHER = "neither"


@dataclass(frozen=True)
class Metric:
    """Holds one measured quantity of a benchmark.

    An exact metric, such as a count of queries, is the same on every machine. A noisy one, such as a time, keeps its
    samples. Only a metric that gates can count as a regression.
    """

    name: str
    value: float
    unit: str
    better: Better
    exact: bool
    gates: bool = True
    samples: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        # An import makes millions of these, so a message is put together only for a fault.
        if not self.name:
            raise ValueError("a metric needs a name")
        if not math.isfinite(self.value) or (self.samples and not all(map(math.isfinite, self.samples))):
            raise ValueError(f"metric {self.name} is not a finite number")
        if self.exact and self.samples:
            raise ValueError(f"metric {self.name} is exact, so it cannot have samples")

    @classmethod
    def sampled(cls, name: str, samples: Iterable[float], unit: str, better: Better, gates: bool = True) -> "Metric":
        """Makes a noisy metric whose value is the samples' median. Past MAX_SAMPLES, it keeps evenly spaced ones."""
        every = tuple(map(float, samples))
        require(every, f"metric {name} has no samples")
        require(all(map(math.isfinite, every)), f"metric {name} has a sample that is not a finite number")
        kept = every[:: math.ceil(len(every) / MAX_SAMPLES)]
        return cls(name, statistics.median(every), unit, better, False, gates, kept)


@dataclass(frozen=True)
class Result:
    """Holds what one benchmark did in one run.

    `fingerprint` is a hash of the benchmark's source, and `version` a number that its author raises when old values are
    no longer comparable. `target` is what it was compiled for, if anything. Artifacts are named texts, such as a log or
    generated code, in the order in which they were made.
    """

    benchmark: str
    status: Status
    reason: str = ""
    params: dict[str, Any] = field(default_factory=dict)
    version: int = 1
    fingerprint: str = ""
    compiler: str = ""
    target: str = ""
    threads: int = 0  # 0 if not known
    metrics: tuple[Metric, ...] = ()
    artifacts: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.benchmark:
            raise ValueError("a result needs a benchmark name")
        if not 0 <= self.version <= MAX_NUMBER:
            raise ValueError(f"{self.benchmark}: version {self.version} is out of range")
        if not 0 <= self.threads <= MAX_NUMBER:
            raise ValueError(f"{self.benchmark}: {self.threads} threads is out of range")
        if len(self.metrics) > 1:
            require_unique([metric.name for metric in self.metrics], f"{self.benchmark}: metric")

    @property
    def identity(self) -> tuple[str, str, str, str]:
        """Returns what tells the result from the others of its run: its name, parameters, compiler and target."""
        return self.benchmark, canonical_json(self.params) if self.params else "{}", self.compiler, self.target


@dataclass(frozen=True)
class Machine:
    """Describes the hardware that a run was measured on. It has no host name, since those change from day to day."""

    cpu: str
    cores: int
    arch: str
    system: str
    gpu: str = ""

    def __post_init__(self) -> None:
        require(0 <= self.cores <= MAX_NUMBER, f"{self.cores} cores is out of range")

    @property
    def key(self) -> str:
        """Returns a short hash that is the same for machines with the same hardware."""
        return digest([self.cpu, self.cores, self.arch, self.system, self.gpu])[:16]

    def __str__(self) -> str:
        return ", ".join(filter(None, (self.cpu, f"{self.cores} cores" if self.cores else "", self.gpu)))


@dataclass(frozen=True)
class Commit:
    """Describes a git commit, so that a store can order and show it without the repository."""

    sha: str
    parents: tuple[str, ...]
    date: datetime
    author: str = ""
    subject: str = ""
    accepts: tuple[str, ...] = ()  # its Perf-Accept patterns, and those of the commits that it merges

    def __post_init__(self) -> None:
        for sha in self.sha, *self.parents:
            require(re.fullmatch(r"[0-9a-f]{4,64}", sha), f"{sha[:80]!r} is not a commit hash")
        require_time(self.date, f"the date of commit {self.short}")

    @property
    def short(self) -> str:
        return self.sha[:8]

    @property
    def is_placed(self) -> bool:
        """Says whether the commit's parents are known. If not, only its date says where it belongs."""
        return self.parents != UNKNOWN_PARENTS


def without_method(metric: str) -> str:
    """Returns a metric's name without the method by which it was taken, if it names one."""
    quantity = metric.partition("[")[0]
    return quantity if quantity in (CPU_INSTRUCTIONS, PEAK_MEMORY) else metric


def require(condition: object, problem: str) -> None:
    """Raises ValueError with the message `problem` unless the condition holds."""
    if not condition:
        raise ValueError(problem)


def require_time(time: datetime, what: str) -> None:
    """Raises ValueError unless a time has a zone, and a year that a store can hold."""
    require(time.tzinfo, f"{what} needs a time zone")
    # A store gives it back in UTC, which may be in another year.
    require(1 < time.year < 9999 and 1 < time.astimezone(UTC).year < 9999, f"{what} is out of range")


def require_unique(names: Iterable[str], what: str) -> None:
    """Raises ValueError, naming the first duplicate, unless all the names differ."""
    if len(every := list(names)) != len(set(every)):
        name, count = next(counted for counted in Counter(every).items() if counted[1] > 1)
        raise ValueError(f"{what} {name} appears {count} times")
