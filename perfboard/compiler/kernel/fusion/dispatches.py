"""Orders a program's loop nests and extern calls (ops that eager torch runs), and groups the nests into kernels.

A dispatch is one launch of a kernel, or one extern call. A stage is a nest or call that has no dispatch yet.

A nest first joins its producers in one scope of shared loops, if they all work on the same rows: see `shared_rows`.
Long reductions are then split in two. Last, each stage gets a level, which is one more than that of its latest producer
(as-soon-as-possible scheduling). The nests of a level become one kernel (horizontal fusion).
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property

from perfboard.compiler.kernel.body import Buffer
from perfboard.compiler.kernel.fusion.long_reductions import split_if_long
from perfboard.compiler.kernel.fusion.shared_rows import (
    SharedRows,
    find_rows,
    follow_consumer_rows,
    reason_not_to_share,
    share_rows,
)
from perfboard.compiler.kernel.nest import Kernel, Nest, Part, stored_tensors
from perfboard.compiler.kernel.plan import ExternCall
from perfboard.compiler.targets import Target
from perfboard.results.programs.decisions import Decision, DecisionKind


@dataclass(frozen=True, eq=False)
class Stage:
    """Holds one unit of work that is still to be given its dispatch: a nest, a scope or an extern call."""

    work: Part | ExternCall
    ops: tuple[str, ...]  # the graph nodes that it computes

    @cached_property
    def reads(self) -> list[Buffer]:
        if isinstance(self.work, ExternCall):
            return self.work.buffers
        return [load.buffer for nest in self.work.nests for load in nest.loads if not load.buffer.is_scratch]

    @cached_property
    def writes(self) -> list[Buffer]:
        return self.work.written if isinstance(self.work, ExternCall) else stored_tensors(self.work)

    @property
    def has_effects(self) -> bool:
        return isinstance(self.work, ExternCall) and self.work.op.has_effects


@dataclass(eq=False)
class _StageGroup:
    """Holds stages that will run as one. `rows` is None for a single stage."""

    stages: list[Stage]
    level: int
    rows: SharedRows | None = None


def arrange_dispatches(
    stages: Sequence[Stage], outputs: Sequence[Buffer], target: Target, fuse: bool, decisions: list[Decision]
) -> tuple[Kernel | ExternCall, ...]:
    """Returns the dispatches in order, given the stages with producers first.

    If `fuse` is set, independent stages share a kernel.
    """
    if fuse:
        groups = _group_stages(stages, outputs, target, decisions)
        stages = _join_groups(groups, outputs, decisions)
    stages = [piece for stage in stages for piece in _split(stage, target, decisions)]
    levels = _levels(stages)

    def slot(at: int) -> tuple[int, int]:
        """Returns a stage's sort key. The nests of a level share one key, and so run before its extern calls."""
        is_shared = fuse and not isinstance(stages[at].work, ExternCall)
        return levels[at], -1 if is_shared else at

    dispatches: list[Kernel | ExternCall] = []
    for _, members in itertools.groupby(sorted(range(len(stages)), key=slot), key=slot):
        group = [stages[at] for at in members]
        if isinstance(group[0].work, ExternCall):
            dispatches.append(group[0].work)
        else:
            parts = tuple(stage.work for stage in group if not isinstance(stage.work, ExternCall))
            dispatches.append(Kernel(f"kernel{len(dispatches)}", parts, _ops(group)))
    return tuple(dispatches)


def temporaries_of(dispatches: Sequence[Kernel | ExternCall], others: set[Buffer]) -> tuple[Buffer, ...]:
    """Returns the dispatches' buffers except `others`.

    What remains are the buffers that pass between dispatches, and empty operands of extern calls, which nothing writes.
    """
    used = (buffer for dispatch in dispatches for buffer in (*dispatch.buffers, *dispatch.written))
    return tuple(dict.fromkeys(buffer for buffer in used if buffer not in others))


def _levels(stages: Sequence[Stage]) -> list[int]:
    """Returns each stage's level, which is one more than that of its latest producer.

    Calls with side effects also keep their order.
    """
    levels: list[int] = []
    written: dict[Buffer, int] = {}
    last_effect = 0
    for stage in stages:
        level = 1 + max((written.get(buffer, -1) for buffer in stage.reads), default=-1)
        if stage.has_effects:
            level = last_effect = max(level, last_effect)
        levels.append(level)
        written.update(dict.fromkeys(stage.writes, level))
    return levels


def _ops(stages: Sequence[Stage]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(op for stage in stages for op in stage.ops))


def _split(stage: Stage, target: Target, decisions: list[Decision]) -> list[Stage]:
    if not isinstance(stage.work, Nest):
        return [stage]
    return [Stage(nest, stage.ops) for nest in split_if_long(stage.work, target, decisions)]


def _group_stages(
    stages: Sequence[Stage], outputs: Sequence[Buffer], target: Target, decisions: list[Decision]
) -> list[_StageGroup]:
    """Groups each nest with its latest producers, if they all work on the same rows and sharing them pays.

    Groups of one level are independent and never move to another level, so joining cannot make a cycle.
    """
    places = {stage: at for at, stage in enumerate(stages)}
    readers: dict[Buffer, set[Stage | None]] = defaultdict(set)
    for buffer in outputs:
        readers[buffer].add(None)  # the caller
    for stage in stages:
        for buffer in stage.reads:
            readers[buffer].add(stage)

    groups: dict[_StageGroup, None] = {}
    owners: dict[Buffer, _StageGroup] = {}
    last_effect = 0
    for stage in stages:
        producers = list(dict.fromkeys(owners[buffer] for buffer in stage.reads if buffer in owners))
        level = max((producer.level for producer in producers), default=-1)
        latest = [producer for producer in producers if producer.level == level]
        members = sorted([stage, *(other for producer in latest for other in producer.stages)], key=places.__getitem__)
        group = _StageGroup([stage], level + 1)
        if latest and (rows := _common_rows(members, readers)):
            if reason := reason_not_to_share(rows, target):
                subject = ", ".join(buffer.name for buffer in stage.writes)
                decisions.append(DecisionKind.LATER_DISPATCH.decision(reason, buffers=subject))
            else:
                group = _StageGroup(members, level, rows)
                for joined in latest:
                    del groups[joined]
        if stage.has_effects:
            group.level = last_effect = max(group.level, last_effect)
        groups[group] = None
        owners.update((buffer, group) for member in group.stages for buffer in member.writes)
    return sorted(groups, key=lambda group: group.level)


def _common_rows(members: Sequence[Stage], readers: Mapping[Buffer, Set[Stage | None]]) -> SharedRows | None:
    """Returns the rows that the stages can share. Returns None unless all are plain nests, and one of them reduces."""
    nests = [member.work for member in members if isinstance(member.work, Nest)]
    if len(nests) < len(members) or not any(nest.reduced for nest in nests):
        return None
    rows, inside = find_rows(nests), set(members)
    is_private = all(readers[buffer] <= inside for member in members[:-1] for buffer in member.writes)
    if is_private and (following := follow_consumer_rows(nests)):
        return max(rows, find_rows(following), key=lambda found: len(found.loops))
    return rows


def _join_groups(groups: Sequence[_StageGroup], outputs: Sequence[Buffer], decisions: list[Decision]) -> list[Stage]:
    """Returns the stages, with one scope in the place of each group that shares its rows."""
    exported = set(outputs)
    for group in groups:
        own = {buffer for stage in group.stages for buffer in stage.writes}
        exported.update(buffer for stage in group.stages for buffer in stage.reads if buffer not in own)
    stages = []
    for group in groups:
        if group.rows is None:
            stages += group.stages
            continue
        scope = share_rows(group.rows, exported)
        subject = ", ".join(buffer.name for stage in group.stages for buffer in stage.writes)
        rows_text = " x ".join(str(var.extent) for var in scope.vars) or "1"
        reason = f"they work on the same {rows_text} rows"
        decisions.append(DecisionKind.SHARED_DISPATCH.decision(reason, buffers=subject))
        stages.append(Stage(scope, _ops(group.stages)))
    return stages
