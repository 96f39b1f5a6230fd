"""Matches the functions of two profiles, and gives each one's cost, calls and edit on both sides.

Two functions are the same one if they have the same file and name. Of the rest, two are the same if their syntax trees
are equal, or if they are much alike, which finds the functions that were moved or renamed.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from perfboard.analysis.why.dispatches import align_dispatches, dispatch_edit
from perfboard.analysis.why.edits import Edit, EditPart, find_edit, syntax_of
from perfboard.analysis.why.hunks import hunk_at
from perfboard.analysis.why.syntax import Syntax
from perfboard.results.blame import EditKind, Hunk
from perfboard.results.profile import CallCount, FrameOrigin, Profile, ProfiledFunction, Stack
from perfboard.results.source_code import MODULE

LEAST_LIKENESS = 0.6  # the share of their statements that two functions must have in common to be the same one
MAX_LIKENED = 100  # functions of each side that are compared with each other for that


@dataclass(frozen=True)
class FunctionCost:
    """Holds what a function costs on one side, in one call of the benchmark."""

    own: float = 0.0  # in the function itself, which is often called its self time
    total: float = 0.0  # with all that it calls; a recursive call counts once
    calls: int | None = None  # None if the profile has no call counts


@dataclass(frozen=True)
class MatchedFunction:
    """Holds one function as each side has it. A side whose profile does not know it has None, and costs of zero."""

    old: ProfiledFunction | None
    new: ProfiledFunction | None
    edit: EditKind
    before: FunctionCost
    after: FunctionCost
    changes: Edit | None = None  # if both sources are known, and differ
    package: tuple[str, str, str] | None = None  # its dependency's name and two versions, if these differ
    is_added: bool = False  # the base is known to lack it; otherwise a new function may just not have run there

    @property
    def latest(self) -> ProfiledFunction:
        """Returns the head's version, or the base's if it ran only there."""
        function = self.new or self.old
        assert function is not None
        return function

    @property
    def formerly(self) -> str:
        """Returns its name and file at the base if it was moved or renamed, and otherwise ""."""
        if self.old and self.new and (self.old.file, self.old.name) != (self.new.file, self.new.name):
            return f"{self.old.name} in {self.old.file}"
        return ""

    def hunk(self, part: EditPart | None = None) -> Hunk | None:
        """Returns the hunk of a part of the edit, by default the first. It is None if no such edit is known."""
        if not (self.new and self.new.source):
            return None
        if not (self.old and self.changes):
            return hunk_at(None, self.new.source, self.new.line) if self.is_added else None
        part = part or self.changes.parts[0]
        if part.definition:
            return hunk_at(self.old.definitions[part.definition], self.new.definitions[part.definition], part.line)
        return hunk_at(self.old.source, self.new.source, part.line)


@dataclass(frozen=True)
class MatchedSide:
    """Holds one profile's stacks and call counts, renumbered to refer to `MatchedProfiles.functions`."""

    profile: Profile
    stacks: list[Stack]
    calls: list[CallCount]


@dataclass(frozen=True)
class MatchedProfiles:
    """Holds two profiles over one list of functions, so that equal stacks have equal numbers on both sides."""

    functions: list[MatchedFunction]  # with the edited ones that ran on neither side, if the profiles list them
    before: MatchedSide
    after: MatchedSide

    def hunk_on(self, file: str, line: int) -> Hunk | None:
        """Returns the edit to the statement on a line of the head's project, or None if none is known."""
        for function in self.functions:
            source, edit = function.new and function.new.source, function.changes
            if not (source and source.file == file and 0 <= line - source.line < source.text.count("\n")):
                continue
            is_edited = function.is_added or (edit and edit.statement_at(line, True) in edit.changed)
            if is_edited and function.latest.origin is FrameOrigin.PROJECT:
                return hunk_at(function.old.source if function.old else None, source, line)
        return None


def is_anonymous(function: ProfiledFunction) -> bool:
    """Tells whether a function is a lambda or a comprehension."""
    return _short_name(function).startswith("<") and function.name != MODULE and bool(function.file)


def enclosing_name(function: ProfiledFunction) -> str:
    """Returns the name of the named function that a lambda or a comprehension is written in, or ""."""
    outer, found, _ = function.name.partition(".<locals>.<")
    return outer if found else ""


def match_profiles(before: Profile, after: Profile) -> MatchedProfiles:
    """Pairs the functions of two profiles of one benchmark."""
    before, after = align_dispatches(before, after)
    pairing = _Pairing(before, after)
    (old, new), twins = pairing.sides, pairing.pair_all()
    pairs: list[tuple[int | None, int | None]] = [(twins.get(k), k) for k in range(len(new))]
    pairs += [(k, None) for k in sorted(set(range(len(old))) - set(twins.values()))]
    sides = [
        _renumber(profile, {pair[side]: number for number, pair in enumerate(pairs)})
        for side, profile in enumerate((before, after))
    ]
    old_costs, new_costs = (_function_costs(side, len(pairs)) for side in sides)

    kept = {_short_name(function) for function in new}
    renames = {_short_name(old[a]): _short_name(new[b]) for b, a in twins.items() if _short_name(old[a]) not in kept}
    renames |= {old[a].name: new[b].name for b, a in twins.items() if old[a].file != new[b].file}
    named = {(function.file, function.name) for function in new}
    changed = _changed_places(after)
    functions = []
    for number, (a, b) in enumerate(pairs):
        first, second = None if a is None else old[a], None if b is None else new[b]
        latest = second or first
        assert latest is not None
        versions = before.packages.get(latest.package), after.packages.get(latest.package)
        package = (latest.package, versions[0], versions[1]) if versions[0] and versions[1] else None
        package = package if package and package[1] != package[2] else None
        is_part = (latest.file, enclosing_name(latest)) in named  # its edit is that of the function around it
        changes = find_edit(first, second, renames) if first and second and not is_part else None
        is_added = first is None and changed is not None and _place(latest) in changed
        if changes:
            kind = changes.kind
        elif latest.origin is FrameOrigin.DISPATCH:
            kind = dispatch_edit(first, second)
        elif first is None and not is_anonymous(latest):
            may_be_new = latest.origin is FrameOrigin.PROJECT and changed is None
            is_new = is_added or may_be_new or (package and latest.source)
            kind = EditKind.NEW if is_new else EditKind.PACKAGE if package else EditKind.NONE
        else:
            is_unknown = package and not is_anonymous(latest) and not all(f.source for f in (first, second) if f)
            kind = EditKind.PACKAGE if is_unknown else EditKind.NONE
        costs = old_costs[number], new_costs[number]
        functions.append(MatchedFunction(first, second, kind, *costs, changes, package, is_added))
    return MatchedProfiles(functions, *sides)


def _place(function: ProfiledFunction) -> tuple[str, str]:
    return function.file, function.name


def _changed_places(profile: Profile) -> set[tuple[str, str]] | None:
    return None if profile.changed_code is None else set(map(_place, profile.changed_code))


def _short_name(function: ProfiledFunction) -> str:
    return function.name.rpartition(".")[2]


def _known_functions(profile: Profile) -> list[ProfiledFunction]:
    """Returns the functions that ran, and after them the changed ones that did not."""
    changed = {_place(function): function for function in profile.changed_code or ()}
    known = []
    for function in profile.functions:  # a large profile has no room for every source
        twin = changed.pop(_place(function), function)
        known.append(function if function.source else replace(function, source=twin.source))
    return known + list(changed.values())


class _Pairing:
    """Pairs two lists of functions, by ever weaker evidence that two are the same."""

    def __init__(self, before: Profile, after: Profile) -> None:
        self.sides = _known_functions(before), _known_functions(after)
        self._changed = [_changed_places(before), _changed_places(after)]
        # The positions that have no partner yet, in the order of their lines.
        self._left = [dict.fromkeys(sorted(range(len(side)), key=lambda k: side[k].line)) for side in self.sides]
        self._twins: dict[int, int] = {}
        self._syntax: Callable[[int, int], Syntax] = cache(lambda side, k: syntax_of(self.sides[side][k], {}))

    def pair_all(self) -> dict[int, int]:
        """Returns the position at the base of each of the head's functions that has one."""
        # Several functions can share a name, such as a property's getter and setter.
        self._pair_by(lambda f, _, __: (f.origin, f.file, f.name, f.source and f.source.text))
        self._pair_by(lambda f, _, __: (f.origin, f.file, f.name))
        self._pair_by(lambda f, side, k: self._can_move(f, side) and (_short_name(f), self._syntax(side, k).form))
        self._pair_by(lambda f, side, k: self._can_move(f, side) and self._syntax(side, k).form)
        self._pair_alike()
        return self._twins

    def _can_move(self, function: ProfiledFunction, side: int) -> bool:
        changed = self._changed[side]
        if function.origin is FrameOrigin.PROJECT and changed is not None and _place(function) not in changed:
            return False  # the other side has it in the same place, and did not run it
        is_source = function.origin in (FrameOrigin.PROJECT, FrameOrigin.PACKAGE)
        return bool(is_source and function.source and not is_anonymous(function))

    def _pair_by(self, key_of: Callable[[ProfiledFunction, int, int], Hashable]) -> None:
        """Pairs the functions with equal keys, in the order of their lines. A function with a false key is left."""
        if not all(self._left):
            return
        groups = defaultdict[Hashable, tuple[list[int], list[int]]](lambda: ([], []))
        for side, left in enumerate(self._left):
            for k in left:
                if key := key_of(self.sides[side][k], side, k):
                    groups[key][side].append(k)
        for olds, news in groups.values():
            for a, b in zip(olds, news, strict=False):
                self._pair(a, b)

    def _pair_alike(self) -> None:
        """Pairs the functions that were edited as well as moved or renamed."""
        if not all(self._left):
            return
        old, new = (
            {
                k: {statement.key[1] for statement in self._syntax(side, k).statements}
                for k in [k for k in left if self._can_move(self.sides[side][k], side)][:MAX_LIKENED]
            }
            for side, left in enumerate(self._left)
        )
        likeness = {}
        for a, ours in old.items():
            for b, theirs in new.items():
                has_same_name = self.sides[0][a].name == self.sides[1][b].name != MODULE
                if (shared := len(ours & theirs)) >= (1 if has_same_name else 2):
                    likeness[a, b] = 2 * shared / (len(ours) + len(theirs)) + 0.3 * has_same_name
        for a, b in sorted(likeness, key=likeness.__getitem__, reverse=True):
            if likeness[a, b] >= LEAST_LIKENESS and a in self._left[0] and b in self._left[1]:
                self._pair(a, b)

    def _pair(self, a: int, b: int) -> None:
        self._twins[b] = a
        del self._left[0][a], self._left[1][b]


def _renumber(profile: Profile, numbers: Mapping[int | None, int]) -> MatchedSide:
    stacks = [Stack(tuple(map(numbers.__getitem__, s.functions)), s.cost, s.lines) for s in profile.stacks]
    calls = [
        CallCount(None if c.caller is None else numbers[c.caller], numbers[c.callee], c.calls) for c in profile.calls
    ]
    return MatchedSide(profile, stacks, calls)


def _function_costs(side: MatchedSide, count: int) -> Sequence[FunctionCost]:
    own, total, calls = [0.0] * count, [0.0] * count, Counter[int]()
    for stack in side.stacks:
        for function in stack.functions[-1:]:
            own[function] += stack.cost
        for function in set(stack.functions):
            total[function] += stack.cost
    for call in side.calls:
        calls[call.callee] += call.calls
    return [FunctionCost(own[k], total[k], calls[k] if side.calls else None) for k in range(count)]
