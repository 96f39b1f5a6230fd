"""Names the functions that account for the difference between two profiles of one benchmark.

The steps are in other modules: `matching` pairs the functions and finds their edits, `charges` gives each sample to one
of them, `profile_noise` says which differences are real, and `far_effects` looks for the edit behind a rise in code
that did not change. docs/reference/statistics.md describes the method.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

from perfboard.analysis.why.charges import Account, Charge, call_counts, charge_stacks, line_at
from perfboard.analysis.why.dispatches import with_dispatch_details
from perfboard.analysis.why.edits import EditPart
from perfboard.analysis.why.far_effects import LIKELY, RAN, find_links
from perfboard.analysis.why.hunks import guilty_part
from perfboard.analysis.why.matching import MatchedProfiles, is_anonymous, match_profiles
from perfboard.analysis.why.profile_noise import estimate_noise
from perfboard.results.blame import Blame, CallChange, Culprit, EditKind
from perfboard.results.profile import GARBAGE_COLLECTION, Cost, FrameOrigin, Profile, ProfileError, read_profile
from perfboard.results.programs.artifacts import Artifacts
from perfboard.results.source_code import MODULE

MAX_CULPRITS = 5
MAX_CALLS = 5  # changed call counts of one culprit
RANKING_ERRORS = 2.0  # an account is ranked by its difference less this many standard errors
CLEAR_ERRORS = 3.0  # a smaller difference is not named after the first
SURE_ERRORS = 4.0  # the first culprit is sure only if its difference is this many standard errors
LEAST_CHANGE = 0.02  # and this share of the benchmark's cost
LEAST_SHARE = 0.25  # and this share of the whole difference
MAIN_SHARE = 0.6  # a site stands for its account only with this share of the account's difference
MINOR_SHARE = 0.1  # another culprit is named only with this share of the first one's difference
COLLECTION_ERROR = 0.45  # of the cost of garbage collection, since a profile holds few full collections, or none

Key = TypeVar("Key", bound=Hashable)


def blame_artifacts(before: Artifacts, after: Artifacts) -> list[Blame]:
    """Returns a blame for each cost that both results have a profile of."""
    blames = []
    for cost in Cost:
        if cost.artifact in before and cost.artifact in after:
            try:
                old, new = read_profile(before, cost), read_profile(after, cost)
                assert old and new
                blames.append(blame_profiles(old, new))
            except ProfileError as error:
                blames.append(Blame(cost, 0.0, 0.0, [], 0.0, False, f"a profile cannot be read: {error}"))
    return blames


def blame_profiles(before: Profile, after: Profile) -> Blame:
    """Returns the functions that account for the difference between two profiles, the likeliest first."""
    problem = before.problem or after.problem
    if not (before.stacks or after.stacks) or (after.cost is Cost.TIME and not (before.stacks and after.stacks)):
        return Blame(after.cost, before.total, after.total, [], 0.0, False, problem or "a profile has no samples")
    return replace(_Ledger(match_profiles(before, after)).blame(), problem=problem)


@dataclass(frozen=True)
class _Entry:
    """Holds the costs of one account, both at the base's speed."""

    account: Account
    before: float
    after: float
    change: float  # positive if it goes the way that the benchmark went
    error: float
    site: int | None = None  # the function in which most of the change arises, if there is one

    @property
    def least_change(self) -> float:
        return self.change - RANKING_ERRORS * self.error


class _Ledger:
    """Sets the two sides' charges against each other."""

    def __init__(self, matched: MatchedProfiles) -> None:
        self._matched, self._functions = matched, matched.functions
        self._noise = estimate_noise(matched)
        self._old, self._new = charge_stacks(matched, is_head=False), charge_stacks(matched, is_head=True)
        old, new = matched.before.profile, matched.after.profile
        # The head's costs are reported at the base's speed, unless both totals were timed at one speed anyway.
        is_paired = old.is_total_paired and new.is_total_paired
        self._to_reported = self._noise.speed if is_paired else 1.0
        self._before, self._after = old.total, new.total / self._noise.speed * self._to_reported
        rises = [self._entry(account) for account in dict.fromkeys([*self._new, *self._old])]
        # Totals that were not timed in pairs can differ by less than their noise, so clear changes give the direction.
        parts = (e for e in rises if e.account.site is not None or not e.account.is_for_edit)  # each charge once
        clear = sum(math.copysign(max(abs(e.change) - CLEAR_ERRORS * e.error, 0), e.change) for e in parts)
        self._sign = -1 if ((0 if is_paired else clear) or self._after - self._before) < 0 else 1
        self._entries = _clearest_parts([replace(entry, change=self._sign * entry.change) for entry in rises])

    def blame(self) -> Blame:
        entries = sorted(self._entries, key=lambda entry: entry.least_change, reverse=True)
        whole = self._sign * (self._after - self._before)
        first = entries[0] if entries and entries[0].change > 0 else None
        cost = self._matched.after.profile.cost
        if first is None:
            return Blame(cost, self._before, self._after, [], 0.0, False)

        others = [
            e for e in entries[1:MAX_CULPRITS] if e.change > max(MINOR_SHARE * first.change, CLEAR_ERRORS * e.error)
        ]
        named = [self._culprit(entry) for entry in (first, *others)]
        rest = whole - sum(entry.change for entry in entries if self._is_collection(entry.account))
        least = max(SURE_ERRORS * first.error, LEAST_CHANGE * min(self._before, self._after), LEAST_SHARE * rest)
        culprits = _merged([culprit for culprit, _ in named])
        covered = self._sign * sum(culprit.after - culprit.before for culprit in culprits)
        after = self._after
        if whole <= 0 < covered:  # the totals' noise hides the change, so the culprits give the better estimate of it
            whole, after = covered, self._before + self._sign * covered
        explained = min(max(covered / whole, 0.0), 1.0) if whole > 0 else 0.0
        return Blame(cost, self._before, after, culprits, explained, first.change >= least and named[0][1])

    def _entry(self, account: Account) -> _Entry:
        before = sum(charge.cost for charge in self._old.get(account, ()))
        after = sum(charge.cost for charge in self._new.get(account, ())) / self._noise.speed
        error = self._noise.error(before, after)
        if self._is_collection(account):
            error += COLLECTION_ERROR * (before + after)
        return _Entry(account, before, after, after - before, error)

    def _is_collection(self, account: Account) -> bool:
        return self._functions[account.function].latest.name == GARBAGE_COLLECTION

    def _charges(self, account: Account) -> Iterator[tuple[Charge, bool, float]]:
        """Yields an account's charges, each with whether it is the head's and with what it adds to the change."""
        for charge in self._new.get(account, ()):
            yield charge, True, self._sign * charge.cost / self._noise.speed
        for charge in self._old.get(account, ()):
            yield charge, False, -self._sign * charge.cost

    def _change_by(self, account: Account, keys_of: Callable[[Charge, bool], set[Key]]) -> dict[Key, float]:
        """Adds up an account's change under each key that its charges have."""
        changes = defaultdict[Key, float](float)
        for charge, is_head, change in self._charges(account):
            for key in keys_of(charge, is_head):
                changes[key] += change
        return changes

    def _culprit(self, entry: _Entry) -> tuple[Culprit, bool]:
        """Returns the culprit for an account's change, and whether no other edit explains the change as well."""
        account = entry.account
        function = self._functions[account.function]
        direct = sum(change for charge, _, change in self._charges(account) if charge.is_direct)
        if function.latest.origin is FrameOrigin.DISPATCH:
            culprit = self._describe(account.function, entry, None)
            return with_dispatch_details(culprit, function.old, function.new, self._matched.hunk_on), True
        if self._is_collection(account) or (account.is_for_edit and not function.changes):
            return self._own_culprit(entry), True
        is_own_work = account.is_for_edit and direct >= entry.change / 2
        if is_own_work and self._is_near_edit(entry):
            return self._own_culprit(entry), True

        site = account.function if entry.site is None else entry.site
        links = find_links(self._matched, self._path(entry), site)
        own = next((link for link in links if account.is_for_edit and link.function == account.function), None)
        rivals = [link for link in links if link is not own and link.strength]
        if is_own_work or not rivals:  # the line of a function's own work is too unsure to clear its edit
            return self._own_culprit(entry), all(link.strength < LIKELY for link in rivals)
        best, next_strength = rivals[0], max((link.strength for link in links if link is not rivals[0]), default=0)
        if own and best.strength <= max(own.strength, RAN):
            return self._own_culprit(entry), best.strength < own.strength or best.strength == RAN
        if best.strength == next_strength == RAN:  # any of several edits, or none
            return self._own_culprit(entry), False
        edit = self._functions[best.function].changes
        culprit = self._describe(best.function, entry, best.part_of(edit) if edit else None)
        is_sure = best.strength > max(next_strength, RAN) and (best.strength == LIKELY or not own)
        return replace(culprit, spent_in=self._label(site), influence=best.influence), is_sure

    def _is_near_edit(self, entry: _Entry) -> bool:
        """Tells whether most of an account's change is on lines that its edit reaches, or after such a line."""
        edit = self._functions[entry.account.function].changes
        assert edit
        changes = self._change_by(entry.account, lambda charge, is_head: {edit.is_near(charge.line, is_head)})
        return changes.get(True, 0.0) >= entry.change / 2

    def _path(self, entry: _Entry) -> dict[int, list[int]]:
        """Returns the functions that much of an account's change passes through, with the head's lines in them."""
        changes = self._change_by(entry.account, lambda charge, _: set(charge.stack.functions))
        ranked = sorted(changes, key=changes.__getitem__, reverse=True)
        path: dict[int, list[int]] = {k: [] for k in ranked if changes[k] >= entry.change / 3}

        def frames(charge: Charge, is_head: bool) -> set[tuple[int, int]]:
            stack = charge.stack
            return {(k, line_at(stack, depth)) for depth, k in enumerate(stack.functions) if is_head and k in path}

        for (k, line), cost in self._change_by(entry.account, frames).items():
            if abs(cost) >= entry.change / 4:
                path[k].append(line)
        return path

    def _own_culprit(self, entry: _Entry) -> Culprit:
        account, part = entry.account, None
        if account.is_for_edit and (edit := self._functions[account.function].changes):
            costs = self._change_by(account, lambda charge, is_head: {edit.statement_at(charge.line, is_head)})
            part = guilty_part(edit, {statement: cost for statement, cost in costs.items() if statement})
        below = self._change_by(account, lambda charge, _: set(charge.stack.functions[charge.depth + 1 :]))
        culprit = self._describe(account.function, entry, part)
        if not account.is_for_edit and culprit.edit is not EditKind.NEW and culprit.hunk:
            culprit = replace(culprit, hunk=None)
        return replace(
            culprit, calls=self._call_changes(account.function, below), spent_in=self._spent_in(entry, below)
        )

    def _describe(self, number: int, entry: _Entry, part: EditPart | None) -> Culprit:
        function = self._functions[number]
        latest, part = function.latest, part or (function.changes.parts[0] if function.changes else None)
        return Culprit(
            latest.name,
            latest.file,
            latest.line,
            latest.origin,
            part.kind if part else function.edit,
            entry.before,
            entry.after * self._to_reported,
            function.hunk(part),
            definition=part.definition if part else "",
            formerly=function.formerly,
            package=function.package,
        )

    def _call_changes(self, caller: int, below: dict[int, float]) -> list[CallChange]:
        """Returns the callees whose calls changed other than in step with the caller's, the costliest change first."""
        old, new = call_counts(self._matched.before), call_counts(self._matched.after)
        if not (old and new):
            return []
        function = self._functions[caller]
        prefix = f"{function.latest.name}.<locals>."
        parts = {
            k for k, f in enumerate(self._functions) if f.latest.name.startswith(prefix) and is_anonymous(f.latest)
        }
        counts = defaultdict[int, list[int]](lambda: [0, 0])
        for side, edges in enumerate((old, new)):
            for (source, callee), calls in edges.items():
                if (source == caller or source in parts) and callee not in parts:
                    counts[callee][side] += calls
        own_before, own_after = function.before.calls or 0, function.after.calls or 0
        changed = [
            k
            for k, (before, after) in counts.items()
            if self._sign * (after - before) > 0 and (before * own_after != after * own_before or not own_before)
        ]
        changed.sort(key=lambda k: (below.get(k, 0.0), abs(counts[k][1] - counts[k][0])), reverse=True)
        return [CallChange(self._label(k), *counts[k]) for k in changed[:MAX_CALLS]]

    def _spent_in(self, entry: _Entry, below: dict[int, float]) -> str:
        """Names the function below a culprit that has most of the change: a new one if any, or else the deepest."""
        holding = {k for k, change in below.items() if change > entry.change / 2 and k != entry.account.function}
        holding = {k for k in holding if not is_anonymous(self._functions[k].latest)}
        if not holding:
            return ""
        charge, _, _ = max(self._charges(entry.account), key=lambda c: (len(holding & {*c[0].stack.functions}), c[2]))
        path = [k for k in charge.stack.functions[charge.depth + 1 :] if k in holding]
        new = (k for k in path if self._functions[k].edit is EditKind.NEW or self._is_new_import(k))
        return self._label(next(new, path[-1])) if path else ""

    def _is_new_import(self, number: int) -> bool:
        function = self._functions[number]
        return function.latest.name == MODULE and not (function.before.total and function.after.total)

    def _label(self, number: int) -> str:
        function = self._functions[number].latest
        return function.file if function.name == MODULE and function.file else function.name


def _clearest_parts(entries: list[_Entry]) -> list[_Entry]:
    """Returns an entry for each account. It is one site's, if most of the change stands out more clearly there."""
    wholes = {entry.account: entry for entry in entries if entry.account.site is None}
    chosen = dict(wholes)
    for entry in entries:
        whole = entry.account._replace(site=None)
        if entry.account.site is not None and entry.change >= MAIN_SHARE * wholes[whole].change:
            if entry.least_change >= chosen[whole].least_change:
                chosen[whole] = replace(entry, site=entry.account.site)
            elif chosen[whole].site is None and entry.change > CLEAR_ERRORS * entry.error:
                chosen[whole] = replace(chosen[whole], site=entry.account.site)
    return list(chosen.values())


def _merged(culprits: list[Culprit]) -> list[Culprit]:
    """Adds up the culprits that are one function, as when its edit made several others slower."""
    merged: dict[tuple[str, str, int], Culprit] = {}
    for culprit in culprits:
        first = merged.setdefault(key := (culprit.function, culprit.file, culprit.line), culprit)
        if first is not culprit:
            merged[key] = replace(first, before=first.before + culprit.before, after=first.after + culprit.after)
    return list(merged.values())
