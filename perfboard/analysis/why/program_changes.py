"""Compares the descriptions of two compiled programs, and puts each difference into a sentence."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TypeVar

from perfboard.analysis.why.text_diff import strip_numbering
from perfboard.results.programs.decisions import NUMBERED_FIELDS, SUBJECT_FIELDS, Decision
from perfboard.results.programs.description import DescribedAccess, DescribedDispatch, Description, DispatchKind

T = TypeVar("T")


def describe_changes(old: Description, new: Description) -> list[str]:
    """Returns a sentence for each change of a decision, a dispatch, an access or the spills, likeliest cause first."""
    causes, consequences = _decision_changes(old.decisions, new.decisions)
    effects = [*_dispatch_changes(old, new), *_access_changes(old, new), *_spill_changes(old, new)]
    return list(dict.fromkeys(causes + effects + consequences))


def pair_by_keys(old: Sequence[T], new: Sequence[T], *keys: Callable[[T], Hashable]) -> list[tuple[T | None, T | None]]:
    """Pairs items with equal keys, in any order. Each key is tried on the items that the keys before it left unpaired.

    The pairs are in the order of `new`, followed by the items that were removed.
    """
    spare, partners = dict(enumerate(old)), dict[int, T]()
    for key in keys:
        waiting: dict[Hashable, list[int]] = {}
        for at in reversed(spare):
            waiting.setdefault(key(spare[at]), []).append(at)
        for at, item in enumerate(new):
            if at not in partners and (candidates := waiting.get(key(item))):
                partners[at] = spare.pop(candidates.pop())
    pairs: list[tuple[T | None, T | None]] = [(partners.get(at), item) for at, item in enumerate(new)]
    return pairs + [(item, None) for item in spare.values()]


def _unmatched(items: Sequence[T], others: Sequence[T], key: Callable[[T], Hashable]) -> list[T]:
    """Returns the items that are left when each of `others` has cancelled one with the same key."""
    spare, left = Counter(map(key, others)), []
    for item in items:
        if spare[key(item)]:
            spare[key(item)] -= 1
        else:
            left.append(item)
    return left


def _comparable_fields(decision: Decision) -> frozenset[tuple[str, str]]:
    fields = decision.fields.items()
    return frozenset((name, strip_numbering(text) if name in NUMBERED_FIELDS else text) for name, text in fields)


def _decision_key(decision: Decision) -> Hashable:
    return decision.stage, decision.kind, _comparable_fields(decision)


def _subject_key(decision: Decision) -> Hashable:
    return decision.stage, frozenset(field for field in _comparable_fields(decision) if field[0] in SUBJECT_FIELDS)


def _decision_changes(old: Sequence[Decision], new: Sequence[Decision]) -> tuple[list[str], list[str]]:
    """Returns the changes that are likely causes, and those that mostly follow from another.

    The second list has the new decisions about schedules, and then the decisions that are no longer made.
    """
    causes, consequences = list[str](), list[str]()
    made, dropped = _unmatched(new, old, _decision_key), _unmatched(old, new, _decision_key)
    # A new decision replaces a dropped one about the same subject, and by preference one of its own kind.
    for before, after in pair_by_keys(dropped, made, lambda d: (_subject_key(d), d.kind), _subject_key):
        if after:
            instead = f", instead of: {before.outcome}" if before else ""
            (consequences if after.is_scheduling else causes).append(f"{after.stage}: {after}{instead}")
        elif before:
            consequences.append(f"{before.stage}: {before.subject}: no longer so: {before.outcome} ({before.reason})")
    return causes, consequences


def _dispatch_changes(old: Description, new: Description) -> Iterator[str]:
    def key(dispatch: DescribedDispatch) -> Hashable:
        return dispatch.kind, tuple(node.label for node in dispatch.nodes)

    before, after = old.dispatches, new.dispatches
    if len(before) != len(after):
        yield f"dispatches went from {len(before)} to {len(after)}"
    for dispatches, others, verb in (after, before, "is now"), (before, after, "is no longer"):
        for dispatch in _unmatched(dispatches, others, key):
            # A kernel with nests is explained by its decisions and accesses. Another compiler's has neither.
            if dispatch.kind is not DispatchKind.KERNEL or not dispatch.nests:
                yield f"{', '.join(dispatch.ops) or dispatch.name} {verb} a {dispatch.kind}"


def _spill_changes(old: Description, new: Description) -> Iterator[str]:
    old_usages = {dispatch.name: dispatch.usage for dispatch in old.dispatches}
    for dispatch in new.dispatches:
        before, after = old_usages.get(dispatch.name), dispatch.usage
        if before and after and before.spills != after.spills:
            registers = f"with {after.registers} registers"
            if after.registers != before.registers:
                registers += f" instead of {before.registers}"
            yield f"spills of {dispatch.name} went from {before.spills} to {after.spills}, {registers}"


def _access_changes(old: Description, new: Description) -> Iterator[str]:
    before = _vector_accesses(old)
    for (kind, tensor), accesses in _vector_accesses(new).items():
        for was, now in _changed_accesses(before.get((kind, tensor), []), accesses):
            if was.factor != now.factor:
                verb = "narrowed" if _factor(now) < _factor(was) else "widened"
                yield f"{kind} of {tensor} {verb} from {was.factor} to {now.factor}: {now.reason}"
            elif was.emitted_bytes and now.emitted_bytes not in (None, was.emitted_bytes):
                yield f"{kind} of {tensor} is emitted {now.emitted_bytes} B wide instead of {was.emitted_bytes} B"


def _changed_accesses(
    old: Sequence[DescribedAccess], new: Sequence[DescribedAccess]
) -> Iterator[tuple[DescribedAccess, DescribedAccess]]:
    """Pairs each changed access to one tensor with its counterpart among the old ones.

    The counterpart has the same index, or else is the next access that went. An additional access is set against the
    narrowest old one, and only if it is narrower still.
    """

    def key(access: DescribedAccess) -> Hashable:
        return strip_numbering(access.index), access.factor, access.emitted_bytes

    gone = _unmatched(old, new, key)
    for access in _unmatched(new, old, key):
        if gone:
            position = next((k for k, other in enumerate(gone) if other.index == access.index), 0)
            yield gone.pop(position), access
        elif old and _factor(access) < _factor(narrowest := min(old, key=_factor)):
            yield narrowest, access


def _factor(access: DescribedAccess) -> int:
    return access.factor or 0


def _vector_accesses(description: Description) -> dict[tuple[str, str], list[DescribedAccess]]:
    """Returns the accesses that have a vector factor, by their kind and tensor."""
    found = defaultdict[tuple[str, str], list[DescribedAccess]](list)
    for dispatch in description.dispatches:
        for access in dispatch.accesses:
            if access.factor:
                found[access.kind, access.tensor].append(access)
    return found
