"""Defines a blame: the functions that account for the difference between two profiles of one benchmark.

`analysis/why/` works it out. It is part of a saved check and of JSON output, so its fields may not be renamed.
"""

from dataclasses import dataclass, field
from enum import StrEnum

from perfboard.results.profile import Cost, FrameOrigin
from perfboard.results.programs.locations import SourceLocation


class EditKind(StrEnum):
    """Lists what a change can have done to a function."""

    EDITED = "edited"  # its body
    NEW = "new"
    SIGNATURE = "signature"  # a default or a decorator
    DEFINITION = "definition"  # a constant or an attribute that it uses
    PACKAGE = "package"  # it belongs to a dependency whose version changed, and its source is not known
    NONE = "none"  # nothing: its cost changed because of something else


class Influence(StrEnum):
    """Lists how an edit can make code costlier that is not its own."""

    ARGUMENTS = "arguments"  # it calls that code with other arguments
    RESULT = "result"  # what it returns is handed to that code
    STATE = "state"  # it sets an attribute or a global variable that the code reads
    SET_UP = "set-up"  # it runs only in a fixture or at import, and makes something that the code uses
    UNKNOWN = "unknown"  # no link is known, but nothing else was edited


@dataclass(frozen=True)
class Hunk:
    """Holds the edit to a function or to a definition, as a unified diff without a file header."""

    file: str
    line: int  # the head's changed line that most likely causes the cost, for an annotation
    lines: list[str]


@dataclass(frozen=True)
class CallChange:
    """Says that a blamed function calls another one a different number of times, in one call of the benchmark."""

    callee: str
    before: int
    after: int


@dataclass(frozen=True)
class OpsAtLine:
    """Lists the kinds of op, such as `mul`, that one line and module put into a dispatch."""

    location: SourceLocation
    ops: list[str]


@dataclass(frozen=True)
class DispatchChange:
    """Says what the blamed dispatches of a compiled program compute, and how that has changed."""

    before: int  # how many dispatches did this part of the work
    after: int
    ops: list[OpsAtLine]
    added: list[OpsAtLine]  # those that the base lacks, or has with another type or shape


@dataclass(frozen=True)
class Culprit:
    """Holds a function, and the cost that is charged to it on each side."""

    function: str
    file: str
    line: int
    origin: FrameOrigin
    edit: EditKind
    before: float
    after: float
    hunk: Hunk | None = None
    calls: list[CallChange] = field(default_factory=list)  # the most telling first
    definition: str = ""  # the name of the changed constant or attribute, for `EditKind.DEFINITION`
    formerly: str = ""  # its name and file at the base, if it was moved or renamed
    package: tuple[str, str, str] | None = None  # the dependency's name and its two versions, if these differ
    spent_in: str = ""  # the function below it in which most of the rise is spent, if that is another
    # Set if the culprit is cheap itself. The costs are then those of `spent_in`, which need not run below it.
    influence: Influence | None = None
    dispatch: DispatchChange | None = None  # if its origin is a dispatch


@dataclass(frozen=True)
class Blame:
    """Holds the culprits of one benchmark's change, the likeliest first."""

    cost: Cost
    before: float  # of one call of the benchmark
    after: float
    culprits: list[Culprit]
    explained: float  # the share of `after - before` that the culprits account for, from 0 to 1
    is_confident: bool  # the first culprit stands out from the profiles' noise; otherwise they cannot tell
    problem: str = ""  # why a profile is missing or incomplete
