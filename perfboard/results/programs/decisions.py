"""Defines a compiler's decisions, and lists every kind of decision with its wording.

A decision is identified by its kind and its fields. Its sentences are only for people, so they can be reworded
without making two commits look different:

    >>> decision = DecisionKind.NOT_FUSED.decision("it is used twice", op="exp", value="v2", buffer="tmp0")
    >>> decision.kind, decision.fields
    ('not_fused', {'buffer': 'tmp0', 'op': 'exp', 'value': 'v2'})
    >>> print(decision)
    exp v2: not fused, kept in tmp0 (it is used twice)
"""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum

from perfboard.results.programs.locations import SourceLocation, at

# These fields say what a decision is about. Any other field says what was decided.
SUBJECT_FIELDS = {"op", "value", "buffers", "input", "symbol", "kernel", "code", "function", "file", "subject"}
# These fields hold names that the compiler numbers in order, such as v2 or tmp0. One more op renumbers all later ones.
NUMBERED_FIELDS = {"value", "buffer", "buffers", "kernel", "subject", "outcome"}


@dataclass(frozen=True)
class Decision:
    """Records one choice of a compiler, with its reason. `DecisionKind.decision` makes one.

    `kind` is a string, so that a decision of a kind that only a later version knows can still be read and compared.
    """

    stage: str
    subject: str
    outcome: str
    reason: str
    kind: str
    fields: dict[str, str]
    location: SourceLocation | None = field(default=None, compare=False)  # of its subject

    @property
    def is_scheduling(self) -> bool:
        return self.stage == "schedule"

    def __str__(self) -> str:
        # A subject that ends in its file needs only the line.
        place = f":{self.location.line}" if self.location and "file" in self.fields else at(self.location)
        return f"{self.subject}{place}: {self.outcome} ({self.reason})"


class DecisionKind(Enum):
    """Lists the kinds of decision, each with its stage and the templates of its subject and its outcome.

    A member's name, in lower case, and the names of its fields are stored, so they must not change.
    """

    COPY_BACK = "trace", "{input}", "copy back"
    FIXED_SYMBOL = "trace", "{symbol}", "fixed at {size}"
    COMPILE_PER_SHAPE = "trace", "symbolic sizes", "compile for each shape"

    REWRITE = "simplify", "{op} {value}", "{rule}"
    KEEP_PADDING = "simplify", "{op} {value}", "keep padding value"
    LIBRARY_CALL = "library", "{op} {value}", "handed to torch"
    REGISTER_TILES = "tile data", "{op} {value}", "tiles of {rows} x {lanes}"
    UNPACKED_WEIGHTS = "tile data", "the weights", "read where they lie"

    NOT_FUSED = "fuse", "{op} {value}", "not fused, kept in {buffer}"
    PACKED_ONCE = "fuse", "{op} {value}", "packed once, into {buffer}"
    SHARED_DISPATCH = "fuse", "{buffers}", "one dispatch"
    LATER_DISPATCH = "fuse", "{buffers}", "in a later dispatch than what it reads"
    SPLIT_REDUCTION = "fuse", "{buffers}", "split into {parts} partial results each"

    USER_STEP = "schedule", "{op} {value}", "{step}"

    # The automatic schedules of the CPU back end
    ONE_THREAD = "schedule", "{buffers}", "one thread"
    PARALLEL_TASKS = "schedule", "{buffers}", "{tasks} parallel tasks"
    LANES = "schedule", "{buffers}", "{lanes} lanes"
    INTERLEAVED_STORES = "schedule", "{buffers}", "lanes along {loop}, interleaved on storing"
    REGISTER_TRANSPOSE = "schedule", "{buffers}", "{rows} rows transposed in registers"
    SCRATCH_TRANSPOSE = "schedule", "{buffers}", "blocks of {rows} x {columns} through scratch"
    CACHE_BLOCKS = "schedule", "{buffers}", "cache blocks of {rows} x {columns}"
    ROWS_AT_A_TIME = "schedule", "{buffers}", "{rows} rows at a time"
    RESULT_STRIPS = "schedule", "{buffers}", "strips of {results} results"
    SUM_LEVELS = "schedule", "{buffers}", "sums in {levels} levels"
    ACCUMULATORS = "schedule", "{buffers}", "{rows} x {lanes} accumulators"
    SUM_SLABS = "schedule", "{buffers}", "the sum goes in slabs of {steps}"
    ROW_BLOCKS = "schedule", "{buffers}", "blocks of {rows} rows"
    DOT_PRODUCTS = "schedule", "{buffers}", "{rows} dot products at a time"
    PACKED_OPERAND = "schedule", "{buffers}", "operand {operand} packed"
    PACKED_IN_PIECES = "schedule", "{buffers}", "operand {operand} packed a {piece} at a time"
    PANEL_PREFETCH = "schedule", "{buffers}", "operand {operand} prefetched a panel ahead"
    PREFETCH = "schedule", "{buffers}", "prefetching"
    STREAMING_STORES = "schedule", "{buffers}", "stores past the caches"

    # The automatic schedules of the GPU back end
    GPU_BLOCKS = "schedule", "{buffers}", "blocks of {shape}, warps: {warps}"
    GPU_DOT_BLOCKS = "schedule", "{buffers}", "tl.dot on blocks of {shape}, warps: {warps}"
    GPU_PROGRAMS = "schedule", "{buffers}", "{programs} programs, warps: {warps}"
    CUT_BACK = "schedule", "{kernel}", "cut back to blocks of {shapes}, warps: {warps}"
    CUT_STAGES = "schedule", "{kernel}", "cut back to blocks of {shapes}, warps: {warps}, pipeline stages: {stages}"

    # What Dynamo does under Inductor's plugin
    GRAPH_BREAK = "dynamo", "`{code}` in {function} of {file}", "breaks the graph"
    GRAPH_BREAK_WITHOUT_SOURCE = "dynamo", "{function} of {file}", "breaks the graph"
    RECOMPILE = "dynamo", "{function} of {file}", "is compiled again"
    ALL_EAGER = "dynamo", "the whole call", "runs in eager torch"

    def decision(self, reason: str, location: SourceLocation | None = None, /, **fields: object) -> Decision:
        """Returns a decision of this kind. `fields` must have every name in the kind's two templates."""
        stage, subject, outcome = self.value
        texts = {name: str(fields[name]) for name in sorted(fields)}
        subject, outcome = subject.format_map(texts), outcome.format_map(texts)
        return Decision(stage, subject, outcome, reason, self.name.lower(), texts, location)

    def choice(self, reason: str, **fields: object) -> Choice:
        """Returns a decision of this kind whose remaining fields will be given later."""
        return Choice(self, reason, tuple((name, str(value)) for name, value in fields.items()))


@dataclass(frozen=True)
class Choice:
    """Holds a scheduler's decision before its subject is known, since kernels that are alike share one schedule."""

    kind: DecisionKind
    reason: str
    fields: tuple[tuple[str, str], ...]

    def decision(self, **more_fields: object) -> Decision:
        return self.kind.decision(self.reason, **more_fields, **dict(self.fields))
