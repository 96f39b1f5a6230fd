"""Matches the dispatches of two profiles of a compiled program, so that they can be compared like functions.

A dispatch has no name that lasts: one more op renumbers the kernels, and a change in fusion splits or joins them. So
dispatches are matched by the ops in them. Those that do the same part of the work on the two sides form a group, and
each group becomes one function, with the same name in both profiles.
"""

import dataclasses
import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

from perfboard.analysis.why.program_changes import keys_by_location, pair_by_keys
from perfboard.results.blame import Culprit, DispatchChange, EditKind, Hunk, OpsAtLine
from perfboard.results.profile import CallCount, FrameOrigin, Profile, ProfiledFunction, Stack
from perfboard.results.programs.description import DescribedNode
from perfboard.results.programs.locations import SourceLocation, without_layer_numbers

MAX_LINES = 10  # locations in the list of a culprit's ops
ALIKE_RISE = 0.25  # unchanged layers are named together if each rose by at least this share of the largest rise

_ORDINAL = re.compile(r" #\d+$")


@dataclass(frozen=True)
class _TimedDispatch:
    """Holds a dispatch of one profile, with its position among the profile's functions and its seconds."""

    function: ProfiledFunction
    position: int
    seconds: float


@dataclass(eq=False)
class _DispatchGroup:
    """Holds the dispatches of each side that do the same part of the work."""

    old: list[_TimedDispatch]
    new: list[_TimedDispatch]
    name: str = ""  # if it differs from that of `main`
    is_changed: bool = True

    @property
    def main(self) -> ProfiledFunction:
        """Returns the dispatch that names the group: the head's slowest, or the base's if the head has none."""
        return max(self.new or self.old, key=lambda dispatch: dispatch.seconds).function

    @property
    def rise(self) -> float:
        return sum(d.seconds for d in self.new) - sum(d.seconds for d in self.old)


def align_dispatches(before: Profile, after: Profile) -> tuple[Profile, Profile]:
    """Returns the profiles with one function for each group of dispatches, named alike in both."""
    old, new = _dispatches_of(before), _dispatches_of(after)
    if not (old and new):
        return before, after
    groups, taken = _join_layers(_groups(old, new)), Counter[tuple[str, str]]()
    sides: tuple[dict[int, ProfiledFunction], ...] = {}, {}
    for group in groups:
        main = group.main
        name = group.name or _ORDINAL.sub("", main.name)
        taken[main.file, name] += 1
        name += f" #{count}" if (count := taken[main.file, name]) > 1 else ""
        for replaced, members in zip(sides, (group.old, group.new), strict=True):
            slowest_first = sorted(members, key=lambda member: -member.seconds)
            ops = tuple(op for member in slowest_first for op in member.function.ops)
            joined = dataclasses.replace(main, name=name, ops=ops, dispatches=len(members))
            replaced.update((member.position, joined) for member in members)
    return _with_functions(before, sides[0]), _with_functions(after, sides[1])


def dispatch_edit(old: ProfiledFunction | None, new: ProfiledFunction | None) -> EditKind:
    """Says whether an aligned group is new, has other ops or another number of dispatches, or is as it was."""
    if not (old and new):
        return EditKind.NEW if new else EditKind.NONE
    is_same = old.dispatches == new.dispatches and Counter(old.ops) == Counter(new.ops)
    return EditKind.NONE if is_same else EditKind.EDITED


def with_dispatch_details(
    culprit: Culprit,
    old: ProfiledFunction | None,
    new: ProfiledFunction | None,
    hunk_on: Callable[[str, int], Hunk | None],
) -> Culprit:
    """Returns the culprit for an aligned group with its ops, at the line of its first new op if it has one.

    `hunk_on` returns the change's edit to a line of a file, if there is one. The culprit gets the first such edit to a
    line of its ops.
    """
    latest = new or old
    assert latest is not None
    added = _added_ops(old, new) if new else []
    before, after = (side.dispatches if side else 0 for side in (old, new))
    change = DispatchChange(before, after, _op_lines(latest.ops), _op_lines(added) if old else [])
    added_lines, all_lines = _lines(added), _lines((*added, *new.ops) if new else ())
    hunk = next(filter(None, itertools.starmap(hunk_on, all_lines)), None)
    file, line = (hunk.file, hunk.line) if hunk else next(iter(added_lines), (culprit.file, culprit.line))
    return dataclasses.replace(culprit, file=file, line=line, hunk=hunk, dispatch=change)


def _lines(ops: Sequence[DescribedNode]) -> list[tuple[str, int]]:
    return list(dict.fromkeys((op.location.file, op.location.line) for op in ops if op.location and op.location.file))


def _op_lines(ops: Sequence[DescribedNode]) -> list[OpsAtLine]:
    """Returns the ops' labels by location. Locations that differ only in the number of a layer become one."""
    by_line = defaultdict[Hashable, list[tuple[SourceLocation, str]]](list)
    for op in ops:
        where = op.location or SourceLocation()
        by_line[where.file, where.line, without_layer_numbers(where.module)].append((where, op.label))
    lines = []
    for members in list(by_line.values())[:MAX_LINES]:
        locations, labels = zip(*members, strict=True)
        where = dataclasses.replace(locations[0], module=_common_name([other.module for other in locations]))
        lines.append(OpsAtLine(where, list(dict.fromkeys(labels))))
    return lines


def _added_ops(old: ProfiledFunction | None, new: ProfiledFunction) -> list[DescribedNode]:
    """Returns the ops of a group that the base lacks, or has with another type. Those of edited lines come first."""
    earlier = old.ops if old else ()
    known = {op.location.code for op in earlier if op.location}
    pairs = pair_by_keys(earlier, new.ops, *keys_by_location(_op_key))
    added = [op for was, op in pairs if op and not was]
    return sorted(added, key=lambda op: not op.location or op.location.code in known)


def _op_key(op: DescribedNode) -> Hashable:
    return op.label, op.type


def _dispatches_of(profile: Profile) -> list[_TimedDispatch]:
    """Returns a profile's dispatches, each with the time of all that it calls."""
    seconds = defaultdict[int, float](float)
    for stack in profile.stacks:
        for position in set(stack.functions):
            seconds[position] += stack.cost
    listed = enumerate(profile.functions)
    return [_TimedDispatch(f, k, seconds[k]) for k, f in listed if f.origin is FrameOrigin.DISPATCH]


def _work(dispatch: _TimedDispatch, *fields: str) -> frozenset[Hashable]:
    """Returns a dispatch's ops, each as its label and these fields of its location."""
    ops = dispatch.function.ops
    return frozenset((op.label, *(getattr(op.location, field, "") for field in fields)) for op in ops)


def _groups(old: Sequence[_TimedDispatch], new: Sequence[_TimedDispatch]) -> list[_DispatchGroup]:
    """Pairs the dispatches with the same ops, and groups each of the others with the one that it shares most with."""
    pairs = pair_by_keys(
        old,
        new,
        lambda dispatch: (_work(dispatch, "module", "code"), dispatch.function.name),
        lambda dispatch: _work(dispatch, "module", "code"),
        lambda dispatch: _work(dispatch, "module"),  # a line was reworded
        lambda dispatch: _work(dispatch, "code"),  # a module was renamed
    )
    groups = [
        _DispatchGroup([a], [b], is_changed=dispatch_edit(a.function, b.function) is not EditKind.NONE)
        for a, b in pairs
        if a and b
    ]
    gone = [_DispatchGroup([a], []) for a, b in pairs if a and not b]
    added = [_DispatchGroup([], [b]) for a, b in pairs if b and not a]
    links = [*_closest(added, gone), *_closest(gone, added)]
    joined_to = {group: group for group in (*added, *gone)}  # a union-find forest

    def root(group: _DispatchGroup) -> _DispatchGroup:
        while joined_to[group] is not group:
            group = joined_to[group]
        return group

    for one, other in links:
        if (kept := root(one)) is not (dropped := root(other)):
            kept.old, kept.new, joined_to[dropped] = kept.old + dropped.old, kept.new + dropped.new, kept
    return groups + [group for group, parent in joined_to.items() if parent is group]


def _closest(
    singles: Sequence[_DispatchGroup], others: Sequence[_DispatchGroup]
) -> Iterator[tuple[_DispatchGroup, _DispatchGroup]]:
    """Yields each group of one dispatch with the one of `others` that it shares most ops with, if there is any."""

    def work(single: _DispatchGroup) -> frozenset[Hashable]:
        (dispatch,) = single.old + single.new
        return _work(dispatch, "module") | _work(dispatch, "module", "code")  # an op of the same line counts twice

    holders = defaultdict[Hashable, list[_DispatchGroup]](list)
    for other in others:
        for op in work(other):
            holders[op].append(other)
    order = {other: position for position, other in enumerate(others)}
    for single in singles:
        if shared := Counter(other for op in work(single) for other in holders[op]):
            yield single, max(shared, key=lambda other: (shared[other], -order[other]))


def _join_layers(groups: Sequence[_DispatchGroup]) -> list[_DispatchGroup]:
    """Joins the groups that changed alike in a model's repeated layers, under a name such as `add in layer.*.norm`.

    An edit to a layer's code slows every layer, and no single one of them would explain much of that.
    """
    repeats = defaultdict[Hashable, list[_DispatchGroup]](list)
    for group in groups:
        main = group.main
        repeats[main.file, main.line, without_layer_numbers(main.name), group.is_changed].append(group)
    found = []
    for alike in repeats.values():
        rises = [group.rise for group in alike]
        if len(alike) > 1 and (alike[0].is_changed or min(rises) > max(ALIKE_RISE * max(rises), 0)):
            old, new = (
                [d for side in sides for d in side] for sides in zip(*((g.old, g.new) for g in alike), strict=True)
            )
            found.append(_DispatchGroup(old, new, _common_name([group.main.name for group in alike])))
        else:
            found += alike
    return found


def _common_name(names: Sequence[str]) -> str:
    """Returns names that differ only in their numbers as one, with a star for each number that differs."""
    parts = itertools.zip_longest(*(re.split(r"([. ])", _ORDINAL.sub("", name)) for name in names))
    return "".join(same[0] if len(set(same)) == 1 else "*" for same in parts)


def _with_functions(profile: Profile, replaced: dict[int, ProfiledFunction]) -> Profile:
    """Returns a profile with some functions replaced. Those that get the same object become one.

    Stacks end at those functions. What lies below a dispatch depends on which runner its program happens to need, and
    would otherwise look like a change in the dispatch's own time.
    """
    listed = [replaced.get(position, function) for position, function in enumerate(profile.functions)]
    functions = {id(function): function for function in listed}
    positions = {key: position for position, key in enumerate(functions)}
    moved = [positions[id(function)] for function in listed]
    stacks = []
    for stack in profile.stacks:
        end = next((depth + 1 for depth, k in enumerate(stack.functions) if k in replaced), None)
        stacks.append(Stack(tuple(moved[k] for k in stack.functions[:end]), stack.cost, stack.lines[:end]))
    counts = Counter[tuple[int | None, int]]()
    for count in profile.calls:
        counts[None if count.caller is None else moved[count.caller], moved[count.callee]] += count.calls
    kept = tuple(functions.values())
    # A group counts as called once when each of its dispatches is, so a split does not look like more calls.
    calls = tuple(CallCount(a, b, math.ceil(number / kept[b].dispatches)) for (a, b), number in counts.items())
    return dataclasses.replace(profile, functions=kept, stacks=tuple(stacks), calls=calls)
