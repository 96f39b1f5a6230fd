"""Matches the dispatches of two programs, and the ops and accesses inside them."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

from perfboard.analysis.why.program_changes import dispatch_key, keys_by_location, pair_by_keys
from perfboard.analysis.why.text_diff import diff_blocks, strip_numbering
from perfboard.results.programs.description import DescribedAccess, DescribedDispatch, DescribedNode

PlacedAccess = tuple[DescribedDispatch, DescribedAccess]  # an access, with the dispatch that it is in


@dataclass(frozen=True)
class AccessPair:
    """Holds an access and its counterpart in the other program. A new or removed access has None on one side."""

    before: PlacedAccess | None
    after: PlacedAccess | None

    @property
    def access(self) -> DescribedAccess:
        """Returns the later access, or the earlier one if it was removed."""
        placed = self.after or self.before
        assert placed
        return placed[1]

    @property
    def change(self) -> str:
        """Returns "new", "removed", "narrower", "wider" or "changed", or an empty string if nothing changed."""
        if not (self.before and self.after):
            return "new" if self.after else "removed"
        old, new = self.before[1], self.after[1]
        for was, now in (old.factor, new.factor), (old.emitted_bytes, new.emitted_bytes):
            if was and now and was != now:
                return "narrower" if now < was else "wider"
        return "" if (old.factor, old.index) == (new.factor, new.index) else "changed"


@dataclass(frozen=True)
class DispatchMatch:
    """Holds the dispatches that do the same part of the work in the two programs. One side may have none."""

    before: Sequence[DescribedDispatch]
    after: Sequence[DescribedDispatch]

    @cached_property
    def changed_ops(self) -> tuple[set[DescribedNode], set[DescribedNode]]:
        """Returns the ops of each side that the other lacks, or has with another type or attribute."""
        old, new = ([op for dispatch in side for op in dispatch.nodes] for side in (self.before, self.after))
        old, new = list(dict.fromkeys(old)), list(dict.fromkeys(new))  # a view can be in several dispatches
        pairs = pair_by_keys(old, new, *keys_by_location(_op_key))
        return {a for a, b in pairs if a and not b}, {b for a, b in pairs if b and not a}

    @cached_property
    def accesses(self) -> list[AccessPair]:
        """Pairs the accesses of the two sides: by tensor and index, then by tensor alone, then by index alone."""
        old, new = ([(d, access) for d in side for access in d.accesses] for side in (self.before, self.after))
        pairs = pair_by_keys(
            old,
            new,
            lambda placed: (placed[1].kind, strip_numbering(placed[1].tensor), placed[1].index),
            lambda placed: (placed[1].kind, strip_numbering(placed[1].tensor)),
            lambda placed: (placed[1].kind, placed[1].index),  # a renamed tensor
        )
        return [AccessPair(*pair) for pair in pairs]

    @cached_property
    def change(self) -> str:
        """Returns "new", "removed", "regrouped" or "changed", or an empty string if nothing changed."""
        if not (self.before and self.after):
            return "new" if self.after else "removed"
        if len(self.before) != len(self.after):
            return "regrouped"
        is_alike = list(map(dispatch_key, self.before)) == list(map(dispatch_key, self.after))
        differs = not is_alike or any(self.changed_ops) or any(pair.change for pair in self.accesses)
        return "changed" if differs else ""


def match_dispatches(before: Sequence[DescribedDispatch], after: Sequence[DescribedDispatch]) -> list[DispatchMatch]:
    """Aligns two programs' dispatches by their kinds and ops. Changed runs of unequal length make one match."""
    found = []
    for old, new, _ in diff_blocks(list(map(dispatch_key, before)), list(map(dispatch_key, after))):
        if len(old) == len(new):
            found += [DispatchMatch([before[a]], [after[b]]) for a, b in zip(old, new, strict=True)]
        else:
            found.append(DispatchMatch(before[old.start : old.stop], after[new.start : new.stop]))
    return found


def _op_key(op: DescribedNode) -> Hashable:
    return op.label, op.type, op.attributes
