"""Matches the functions of two profiles, and gives each one's cost, calls and edit on both sides."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from perfboard.analysis.why.syntax import normal_form
from perfboard.analysis.why.text_diff import unified_diff
from perfboard.results.blame import EditKind, Hunk
from perfboard.results.profile import CallCount, Profile, ProfiledFunction, Stack


@dataclass(frozen=True)
class FunctionCost:
    """Holds what a function costs on one side, in one call of the benchmark."""

    own: float = 0.0  # in the function itself, which is often called its self time
    total: float = 0.0  # with all that it calls; a recursive call counts once
    calls: int | None = None  # None if the profile has no call counts


@dataclass(frozen=True)
class MatchedFunction:
    """Holds one function as each side has it. A side on which it did not run has None, and costs of zero."""

    old: ProfiledFunction | None
    new: ProfiledFunction | None
    edit: EditKind
    before: FunctionCost
    after: FunctionCost

    @property
    def latest(self) -> ProfiledFunction:
        """Returns the head's version, or the base's if it ran only there."""
        function = self.new or self.old
        assert function is not None
        return function

    def hunk(self) -> Hunk | None:
        """Returns the edit to the function, or None if it has none or its source is not known."""
        if not (self.old and self.old.source and self.new and self.new.source) or self.edit is EditKind.NONE:
            return None
        lines = unified_diff(self.old.source.text.splitlines(), self.new.source.text.splitlines())
        return Hunk(self.new.file, self.new.line, list(lines))


@dataclass(frozen=True)
class MatchedSide:
    """Holds one profile's stacks and call counts, renumbered to refer to `MatchedProfiles.functions`."""

    profile: Profile
    stacks: list[Stack]
    calls: list[CallCount]


@dataclass(frozen=True)
class MatchedProfiles:
    """Holds two profiles over one list of functions, so that equal stacks have equal numbers on both sides."""

    functions: list[MatchedFunction]
    before: MatchedSide
    after: MatchedSide


def match_profiles(before: Profile, after: Profile) -> MatchedProfiles:
    """Pairs the functions of two profiles of one benchmark."""
    old, new = ({(f.file, f.name): f for f in profile.functions} for profile in (before, after))
    numbers = {key: number for number, key in enumerate(new | old)}
    sides = [
        _renumber(profile, {k: numbers[f.file, f.name] for k, f in enumerate(profile.functions)})
        for profile in (before, after)
    ]
    old_costs, new_costs = (_function_costs(side, len(numbers)) for side in sides)
    functions = [
        MatchedFunction(old.get(key), new.get(key), _edit(old.get(key), new.get(key)), old_costs[k], new_costs[k])
        for key, k in numbers.items()
    ]
    return MatchedProfiles(functions, *sides)


def _edit(old: ProfiledFunction | None, new: ProfiledFunction | None) -> EditKind:
    if old and new and old.source and new.source and normal_form(old.source) != normal_form(new.source):
        return EditKind.EDITED
    return EditKind.NONE


def _renumber(profile: Profile, numbers: Mapping[int, int]) -> MatchedSide:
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
