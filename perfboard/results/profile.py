"""Defines a profile: where one call of a benchmark spent its time or its memory, and the code that it ran.

A profile is stored as a JSON artifact of a result. It carries the source of the functions that ran, so two profiles are
enough to tell which functions a change edited, with no repository at hand and for a dependency too. It holds no path of
the machine that took it. The fields of these classes are the keys of the JSON, so none may be renamed. A field with a
default may be added; any other change needs a new `VERSION`.
"""

import contextlib
import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from perfboard.results.json import to_jsonable
from perfboard.results.model import CPU_INSTRUCTIONS, PEAK_MEMORY
from perfboard.results.programs.description import DescribedNode
from perfboard.results.runfile import first_error, validator_for

VERSION = 1
MAX_SIZE = 4_000_000  # characters of JSON; the profilers stay well below it, so a larger profile is not read
GARBAGE_COLLECTION = "garbage collection"  # the native frame for it, below the line that happened to set it off


class ProfileError(ValueError):
    """Reports that a stored profile cannot be read. The message says why."""


class Cost(StrEnum):
    """Lists what a profile can measure."""

    TIME = "time"  # wall-clock seconds
    MEMORY = "memory"  # bytes that are allocated at the peak

    @property
    def artifact(self) -> str:
        """Returns the name of the artifact that holds a profile of this cost."""
        return f"profile/{self}.json"


# The names of the time of a benchmark's call. It has the first if the test records a `time` of its own.
TIME_METRICS = "benchmark.time", "time"
_COST_BEHIND = dict.fromkeys((*TIME_METRICS, "python_calls", CPU_INSTRUCTIONS), Cost.TIME) | {PEAK_MEMORY: Cost.MEMORY}


def cost_behind(metric: str) -> Cost | None:
    """Returns the cost to profile when a metric gets worse, or None if no profile can explain it."""
    return _COST_BEHIND.get(metric.partition("[")[0])  # a collector may add its method, as in `peak_memory[memray]`


class FrameOrigin(StrEnum):
    """Lists where the code of a frame can come from."""

    PROJECT = "project"
    PACKAGE = "package"  # an installed dependency
    STANDARD_LIBRARY = "stdlib"
    NATIVE = "native"  # a built-in function, or compiled code
    OPERATOR = "operator"  # one of torch's eager operators
    DISPATCH = "dispatch"  # a kernel or an extern call of a compiled program


@dataclass(frozen=True)
class SourceText:
    """Holds consecutive lines of a source file."""

    file: str
    line: int  # of the first, from 1
    text: str


@dataclass(frozen=True)
class ProfiledFunction:
    """Describes a function that ran. A module's own code is the function `<module>`."""

    name: str  # qualified, such as `Cart.total`
    file: str = ""  # from the top of the repository, or as imported for any other code, such as `json/decoder.py`
    line: int = 0  # of its `def`
    origin: FrameOrigin = FrameOrigin.PROJECT
    package: str = ""  # the distribution that it belongs to, if its origin is a package
    source: SourceText | None = None  # with its decorators
    # The definitions outside it that it uses by name, such as a module's constants and a class's attributes.
    definitions: dict[str, SourceText] = field(default_factory=dict)
    # A dispatch is named after its main op and that op's module, and has that op's file and line.
    ops: tuple[DescribedNode, ...] = ()  # of a dispatch, each with only its label, its type and its location
    dispatches: int = 1  # how many it stands for, once those of two profiles have been matched


@dataclass(frozen=True)
class Stack:
    """Holds the cost that was sampled with exactly these frames on the stack."""

    functions: tuple[int, ...]  # positions in `Profile.functions`, outermost first
    cost: float  # in one call of the benchmark
    lines: tuple[int, ...] = ()  # the line that each frame was at, or 0; empty if none is known


@dataclass(frozen=True)
class CallCount:
    """Says exactly how often one function called another in one call of the benchmark."""

    caller: int | None  # a position in `Profile.functions`; None for the benchmark's own call or a thread's start
    callee: int
    calls: int


@dataclass(frozen=True)
class Profile:
    """Holds the sampled stacks and the call counts of one benchmark on one side."""

    cost: Cost
    total: float  # of one call with no profiler running, which the stacks' costs are scaled to
    functions: tuple[ProfiledFunction, ...]
    stacks: tuple[Stack, ...]
    calls: tuple[CallCount, ...] = ()
    samples: int = 0  # how many the stacks were made from, which sets their uncertainty; 0 if they are exact
    packages: dict[str, str] = field(default_factory=dict)  # the version of each one that the functions belong to
    problem: str = ""  # why the profile is empty or incomplete
    version: int = VERSION
    # This side's version of each of the project's functions that the other side lacks or has with another text, whether
    # it ran or not. It is None if the profile was taken without another side.
    changed_code: tuple[ProfiledFunction, ...] | None = None
    is_total_paired: bool = False  # `total` was timed in turns with the other side, so the machine's speed is no factor

    def __post_init__(self) -> None:
        named = {position for stack in self.stacks for position in stack.functions}
        named.update(
            position for count in self.calls for position in (count.caller, count.callee) if position is not None
        )
        if not named.issubset(range(len(self.functions))):
            raise ValueError("it refers to a function that it does not list")
        amounts = self.total, self.samples, *(stack.cost for stack in self.stacks), *(c.calls for c in self.calls)
        if not all(amount == 0 or 1e-30 < amount < 1e30 for amount in amounts):  # which refuses NaN too
            raise ValueError("it has a cost or a count that is negative or out of range")

    @classmethod
    def empty(cls, cost: Cost, problem: str) -> "Profile":
        return cls(cost, 0.0, (), (), problem=problem)

    def scaled_to(self, total: float) -> "Profile":
        """Returns the profile with the same shares of another total."""
        factor = total / (sum(stack.cost for stack in self.stacks) or 1)
        stacks = tuple(dataclasses.replace(stack, cost=stack.cost * factor) for stack in self.stacks)
        return dataclasses.replace(self, total=total, stacks=stacks)

    def to_artifacts(self) -> dict[str, str]:
        return {self.cost.artifact: json.dumps(to_jsonable(self), separators=(",", ":"))}


def read_profile(artifacts: Mapping[str, str], cost: Cost) -> Profile | None:
    """Returns the profile of this cost among a result's artifacts, or None. Raises ProfileError if it is unreadable."""
    from pydantic import ValidationError  # recording a benchmark must not need pydantic

    if cost.artifact not in artifacts:
        return None
    if len(artifacts[cost.artifact]) > MAX_SIZE:
        raise ProfileError(f"it has more than {MAX_SIZE:,} characters")
    try:
        profile: Profile = validator_for(Profile).validate_json(artifacts[cost.artifact], strict=True)
    except ValidationError as error:
        with contextlib.suppress(ValidationError):  # a newer version may have other fields
            _require_known(validator_for(_AnyVersion).validate_json(artifacts[cost.artifact], strict=True).version)
        raise ProfileError(": ".join(filter(None, first_error(error)))) from None
    _require_known(profile.version)
    return profile


@dataclass(frozen=True)
class _AnyVersion:
    """Holds the one field that every version of a profile has."""

    version: int


def _require_known(version: int) -> None:
    if version > VERSION:
        raise ProfileError(f"it has version {version}, which needs a newer perfboard") from None


def without_profiles(artifacts: Mapping[str, str]) -> dict[str, str]:
    """Returns a result's artifacts other than its profiles."""
    profiles = {cost.artifact for cost in Cost}
    return {name: text for name, text in artifacts.items() if name not in profiles}
