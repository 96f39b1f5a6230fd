"""Matches the dispatches of two programs, and the ops and accesses inside them."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from perfboard.analysis.why.text_diff import stretches
from perfboard.ui.why.diffs import unnumbered
from perfboard.ui.why.programs import Access, Dispatch, Op

T = TypeVar("T")
Placed = tuple[Dispatch, Access]


@dataclass(frozen=True)
class AccessPair:
    before: Placed | None
    after: Placed | None

    @property
    def access(self) -> Access:
        placed = self.after or self.before
        assert placed
        return placed[1]

    @property
    def change(self) -> str:
        """Empty if there is none."""
        if not (self.before and self.after):
            return "new" if self.after else "removed"
        old, new = self.before[1], self.after[1]
        for was, now in (old.factor, new.factor), (old.emitted_bytes, new.emitted_bytes):
            if was and now and was != now:
                return "narrower" if now < was else "wider"
        return "" if (old.factor, old.index) == (new.factor, new.index) else "changed"


@dataclass(frozen=True)
class DispatchMatch:
    """Dispatches that do the same part of the work on the two sides. One side may have none."""

    before: Sequence[Dispatch]
    after: Sequence[Dispatch]

    @cached_property
    def changed_ops(self) -> tuple[set[Op], set[Op]]:
        """Those of each side that the other lacks, or has with another shape or attribute."""
        old, new = ([op for dispatch in side for op in dispatch.ops] for side in (self.before, self.after))
        old, new = list(dict.fromkeys(old)), list(dict.fromkeys(new))  # a view can be in several dispatches
        pairs = _paired(old, new, lambda op: (op.label, op.type, op.attributes))
        return {a for a, b in pairs if a and not b}, {b for a, b in pairs if b and not a}

    @cached_property
    def accesses(self) -> list[AccessPair]:
        old, new = ([(d, access) for d in side for access in d.accesses] for side in (self.before, self.after))
        pairs = _paired(
            old,
            new,
            lambda placed: (placed[1].kind, unnumbered(placed[1].tensor), placed[1].index),
            lambda placed: (placed[1].kind, unnumbered(placed[1].tensor)),
            lambda placed: (placed[1].kind, placed[1].index),  # a renamed tensor
        )
        return [AccessPair(*pair) for pair in pairs]

    @cached_property
    def change(self) -> str:
        """Empty if there is none."""
        if not (self.before and self.after):
            return "new" if self.after else "removed"
        if len(self.before) != len(self.after):
            return "regrouped"
        is_alike = list(map(_outline, self.before)) == list(map(_outline, self.after))
        differs = not is_alike or any(self.changed_ops) or any(pair.change for pair in self.accesses)
        return "changed" if differs else ""


def match_dispatches(before: Sequence[Dispatch], after: Sequence[Dispatch]) -> list[DispatchMatch]:
    found = []
    for old, new, _ in stretches(list(map(_outline, before)), list(map(_outline, after))):
        if len(old) == len(new):
            found += [DispatchMatch([before[a]], [after[b]]) for a, b in zip(old, new, strict=True)]
        else:
            found.append(DispatchMatch(before[old.start : old.stop], after[new.start : new.stop]))
    return found


def _outline(dispatch: Dispatch) -> Hashable:
    return dispatch.kind, tuple(op.label for op in dispatch.ops)


def _paired(old: Sequence[T], new: Sequence[T], *keys: Callable[[T], Hashable]) -> list[tuple[T | None, T | None]]:
    """Each key pairs some of what the keys before it left, whatever their order. What was removed comes last."""
    spare, partners = dict(enumerate(old)), dict[int, T]()
    for key in keys:
        waiting: dict[Hashable, list[int]] = {}
        for at in reversed(spare):
            waiting.setdefault(key(spare[at]), []).append(at)
        for at, item in enumerate(new):
            if at not in partners and (candidates := waiting.get(key(item))):
                partners[at] = spare.pop(candidates.pop())
    return [*((partners.get(at), item) for at, item in enumerate(new)), *((item, None) for item in spare.values())]
