"""Charges each sampled stack of a profile to the function that is responsible for its cost.

A stack is charged to its deepest frame whose edit can affect the line that it is at. Two rules come before that one:

- The cost of calls that the other side does not make belongs to the function that began to make them. If `a` now calls
  `b` twice as often, half of the cost below that call is `a`'s, even where `b` was edited too.
- A new function belongs to the edited function that calls it, and a decorator's wrapper to the function that it wraps.
  So does an old function that the new one calls with other arguments than before, even if that was edited too.

A stack with no such frame is charged to its deepest function in the project or a package, with no edit to explain it.
Garbage collection is charged to itself, since any change to what is allocated moves it to other lines.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from perfboard.analysis.why.edits import syntax_of
from perfboard.analysis.why.matching import MatchedProfiles, MatchedSide, enclosing_name, is_anonymous
from perfboard.results.blame import EditKind
from perfboard.results.profile import GARBAGE_COLLECTION, FrameOrigin, Stack

MAX_ROUTES = 50  # calls through new functions whose arguments are compared
_PLACES = FrameOrigin.PROJECT, FrameOrigin.PACKAGE, FrameOrigin.OPERATOR  # where a reader can be sent to look


class Account(NamedTuple):
    """Names a function that cost is charged to. It is a position in `MatchedProfiles.functions`."""

    function: int
    is_for_edit: bool  # the cost is charged because the function's edit can affect it
    site: int | None = None  # set for the part of such an account that arises in one function


class Charge(NamedTuple):
    """Holds a stack's cost, or a part of it, as charged to an account."""

    cost: float
    stack: Stack
    depth: int  # of the frame that it is charged for
    is_direct: bool  # the frame's own work, or its extra calls; otherwise the same calls, which may have become dearer

    @property
    def line(self) -> int:
        return line_at(self.stack, self.depth)


def line_at(stack: Stack, depth: int) -> int:
    """Returns the line that a frame was at, or 0 if that is not known."""
    return stack.lines[depth] if depth < len(stack.lines) else 0


def call_counts(side: MatchedSide) -> Counter[tuple[int | None, int]]:
    """Returns the number of calls by caller and callee."""
    counts = Counter[tuple[int | None, int]]()
    for call in side.calls:
        counts[call.caller, call.callee] += call.calls
    return counts


def _calls_past_one_sided(matched: MatchedProfiles, frames: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Yields the depth of each edited frame, with that of the next frame below it whose function both sides have."""
    shared = [depth for depth, k in enumerate(frames) if matched.functions[k].old and matched.functions[k].new]
    return ((upper, lower) for upper, lower in itertools.pairwise(shared) if matched.functions[frames[upper]].changes)


def _rerouted_calls(matched: MatchedProfiles) -> set[tuple[int, int]]:
    """Returns each edited function and old callee that a new function now stands between, and passes other arguments.

    A new function that makes the very calls that the base made was only extracted, and is no reason for their cost.
    """
    functions = matched.functions
    routes = dict.fromkeys(
        (stack.functions[upper], stack.functions[lower - 1], stack.functions[lower])
        for stack in matched.after.stacks
        for upper, lower in _calls_past_one_sided(matched, stack.functions)
        if functions[stack.functions[lower - 1]].edit is EditKind.NEW
        and functions[stack.functions[lower]].latest.source
    )
    removed = [f.old for f in functions if f.old and not f.new][:MAX_ROUTES]
    syntaxes = [syntax_of(function, {}) for function in removed] if routes else []
    calls_in_removed = cache(lambda name: {form for syntax in syntaxes for form in syntax.calls_of(name)})
    rerouted = set()
    for caller, helper, callee in itertools.islice(routes, MAX_ROUTES):
        edit, name = functions[caller].changes, functions[callee].latest.name.rpartition(".")[2]
        if edit and syntax_of(functions[helper].latest, {}).calls_of(name) - edit.old.calls_of(name) - calls_in_removed(
            name
        ):
            rerouted.add((caller, callee))
    return rerouted


def charge_stacks(matched: MatchedProfiles, is_head: bool) -> dict[Account, list[Charge]]:
    """Charges all of one side's cost. Both sides are treated alike, so calls that the head dropped count as well.

    An edit's charges are listed a second time by site, since a rise in one place can drown in a large account's noise.
    """
    rules = _Rules.of(matched, is_head)
    charges = defaultdict[Account, list[Charge]](list)
    for stack in (matched.after if is_head else matched.before).stacks:
        if stack.functions:
            for account, charge, site in rules.charge(stack):
                charges[account].append(charge)
                if account.is_for_edit:
                    charges[account._replace(site=account.function if charge.is_direct else site)].append(charge)
    return charges


@dataclass(frozen=True)
class _Rules:
    """Charges the stacks of one side, which is called ours here."""

    matched: MatchedProfiles
    is_head: bool
    our_calls: Sequence[int]  # of each function; all are 0 unless both sides have counts
    their_calls: Sequence[int]
    our_edges: Counter[tuple[int | None, int]]
    their_edges: Counter[tuple[int | None, int]]
    stand_ins: dict[int, int]  # the edited function that a lambda, a comprehension or a wrapper is a part of
    anonymous: set[int]
    rerouted: set[tuple[int, int]]

    @classmethod
    def of(cls, matched: MatchedProfiles, is_head: bool) -> "_Rules":
        functions, is_counted = matched.functions, bool(matched.before.calls and matched.after.calls)
        old_calls = [f.before.calls or 0 if is_counted else 0 for f in functions]
        new_calls = [f.after.calls or 0 if is_counted else 0 for f in functions]
        old_edges, new_edges = call_counts(matched.before), call_counts(matched.after)

        anonymous = {k for k, f in enumerate(functions) if is_anonymous(f.latest)}
        edited = {(v.file, v.name): k for k, f in enumerate(functions) if f.changes for v in (f.old, f.new) if v}
        stand_ins = {}
        for k in anonymous:
            if (outer := (functions[k].latest.file, enclosing_name(functions[k].latest))) in edited:
                stand_ins[k] = edited[outer]
        for edges, others in (old_edges, new_edges), (new_edges, old_edges):
            for caller, callee in edges.keys() - others.keys():
                changes = functions[callee].changes
                if caller is not None and changes and changes.changes_decorators:
                    is_wrapper = "<locals>" in functions[caller].latest.name and not functions[caller].changes
                    if is_wrapper and not (old_calls[caller] and new_calls[caller]):
                        stand_ins[caller] = callee
        rerouted = _rerouted_calls(matched)
        if is_head:
            return cls(matched, is_head, new_calls, old_calls, new_edges, old_edges, stand_ins, anonymous, rerouted)
        return cls(matched, is_head, old_calls, new_calls, old_edges, new_edges, stand_ins, anonymous, rerouted)

    def charge(self, stack: Stack) -> Iterator[tuple[Account, Charge, int]]:
        """Yields the parts of a stack's cost, each with its account and the function in which it arises."""
        leaf = len(stack.functions) - 1
        leaf_function = stack.functions[leaf]
        if self.matched.functions[leaf_function].latest.name == GARBAGE_COLLECTION:
            yield Account(leaf_function, False), Charge(stack.cost, stack, leaf, True), leaf_function
            return
        for depth, k in enumerate(stack.functions):
            # A dispatch has its cost whichever way the runtime reaches it, unless its whole program is called more.
            if self.matched.functions[k].latest.origin is FrameOrigin.DISPATCH:
                if not 0 < self.their_calls[k] < self.our_calls[k]:
                    yield Account(k, True), Charge(stack.cost, stack, depth, True), k
                    return
                break
        for upper, lower in _calls_past_one_sided(self.matched, stack.functions) if self.rerouted else ():
            if (caller := stack.functions[upper], stack.functions[lower]) in self.rerouted:
                yield Account(caller, True), Charge(stack.cost, stack, upper, True), caller
                return
        origin, share = self._extra_calls(stack)
        if share > 0:
            account, depth = self._account(stack, origin, has_extra_calls=True)
            site = stack.functions[self._site(stack, origin)]
            yield account, Charge(stack.cost * share, stack, depth, depth >= origin), site
        if share < 1:
            account, depth = self._account(stack, leaf, has_extra_calls=False)
            site = stack.functions[self._site(stack, leaf)]
            yield account, Charge(stack.cost * (1 - share), stack, depth, self._is_own_work(stack, depth)), site

    def _extra_calls(self, stack: Stack) -> tuple[int, float]:
        """Returns the depth of the frame that makes extra calls on this stack, and the share of them that are extra."""
        frames, ours, theirs = stack.functions, self.our_calls, self.their_calls
        counted = [depth for depth, k in enumerate(frames) if ours[k]]  # a native frame may have no count
        top = len(counted) - 1
        while top > 0 and self._is_called_more(frames[counted[top - 1]], frames[counted[top]]):
            if self._has_other_decorators(frames[counted[top]]):
                return counted[top], 1 - theirs[frames[counted[top]]] / ours[frames[counted[top]]]  # a lost cache
            top -= 1
        if top >= len(counted) - 1:
            return 0, 0.0

        def growth(position: int) -> float:
            """Returns the factor by which the calls that one call of a frame makes to the next have grown."""
            caller, callee = frames[counted[position]], frames[counted[position + 1]]
            if not (theirs[caller] and self.matched.functions[caller].changes):
                return 0.0
            before = self.their_edges[caller, callee] / theirs[caller]
            return self.our_edges[caller, callee] / ours[caller] / before if before else float("inf")

        # In a recursion the extra calls come back to the top, so it may merely be passing them on.
        if ours[frames[counted[top]]] > theirs[frames[counted[top]]]:
            steepest = max(range(top, len(counted) - 1), key=growth)
            top = steepest if growth(steepest) > 1 else top
        # Calls that were only moved into a new function are not extra, so look at the first callee that both sides ran.
        for position in range(top + 1, len(counted)):
            caller, callee = frames[counted[position - 1]], frames[counted[position]]
            if theirs[callee]:
                calls = self.our_edges[caller, callee] or ours[callee]
                extra = min(calls - self.their_edges[caller, callee], ours[callee] - theirs[callee])
                return counted[top], min(extra / calls, 1.0)
        return counted[top], 1.0

    def _is_called_more(self, caller: int, callee: int) -> bool:
        ours, theirs = self.our_edges[caller, callee], self.their_edges[caller, callee]
        return self.our_calls[callee] > self.their_calls[callee] and (ours > theirs or not ours)

    def _has_other_decorators(self, function: int) -> bool:
        changes = self.matched.functions[function].changes
        return bool(changes and changes.changes_decorators)

    def _account(self, stack: Stack, deepest: int, has_extra_calls: bool) -> tuple[Account, int]:
        """Returns the account for a stack's frames down to `deepest`, and the depth of the frame that it is for."""
        frames, functions = stack.functions, self.matched.functions
        if has_extra_calls:  # the callee is looked at too, in case it is new
            below = frames[deepest + 1] if deepest + 1 < len(frames) else None
            deepest += below is not None and (self._is_ours_only(below) or below in self.stand_ins)
        added, is_innermost = None, True
        for depth in range(deepest, -1, -1):
            k = frames[depth]
            function = functions[k]
            if k in self.stand_ins:
                return Account(self.stand_ins[k], True), depth
            if function.latest.origin is FrameOrigin.DISPATCH or function.edit is EditKind.PACKAGE:
                return Account(k, True), depth
            if self._is_ours_only(k):
                added = depth
            elif function.changes:
                # A profiler sees a function's own work only at its next call, so the line of that work is unsure.
                if is_innermost or added is not None or function.changes.reaches(line_at(stack, depth), self.is_head):
                    return Account(k, True), depth
            elif function.latest.origin in _PLACES and k not in self.anonymous:
                if added is not None:
                    break  # it was brought in without an edit to its caller, as an overriding method is
                is_innermost = False
            elif function.latest.origin is FrameOrigin.NATIVE or not has_extra_calls:
                is_innermost = is_innermost and k in self.anonymous
        if added is not None:
            return Account(frames[added], True), added
        depth = self._site(stack, deepest)
        return Account(frames[depth], False), depth

    def _site(self, stack: Stack, deepest: int) -> int:
        """Returns the depth of the deepest named function, down to `deepest`, that a reader can be sent to."""
        frames, functions = stack.functions, self.matched.functions
        places = (d for d in range(deepest, -1, -1) if functions[frames[d]].latest.origin in _PLACES)
        return next((d for d in places if frames[d] not in self.anonymous), deepest)

    def _is_ours_only(self, function: int) -> bool:
        return self.is_head and self.matched.functions[function].is_added

    def _is_own_work(self, stack: Stack, depth: int) -> bool:
        below = stack.functions[depth + 1 : depth + 2]
        return not below or below[0] in self.anonymous or self.matched.functions[below[0]].edit is EditKind.NEW
