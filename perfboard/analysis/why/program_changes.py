"""Compares the descriptions of two compiled programs, and puts each difference into a sentence."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from perfboard.analysis.why.text_diff import strip_numbering
from perfboard.results.programs.decisions import NUMBERED_FIELDS, SUBJECT_FIELDS, Decision
from perfboard.results.programs.description import (
    DescribedAccess,
    DescribedDispatch,
    DescribedNode,
    Description,
    DispatchKind,
)
from perfboard.results.programs.locations import SourceLocation, at, without_layer_numbers

_TEMPORARY = re.compile(r"tmp\d+")

T = TypeVar("T")
Located = TypeVar("Located", bound=Decision | DescribedDispatch | DescribedNode | DescribedAccess)


@dataclass(frozen=True)
class ProgramChange:
    """Says in a sentence what a compiler did differently. A saved check holds it, so no field may be renamed."""

    sentence: str
    location: SourceLocation | None = None  # in the later program's code; None for something that it no longer has


def describe_changes(old: Description, new: Description) -> list[ProgramChange]:
    """Returns each change of a decision, a dispatch, an access or the spills, likeliest cause first."""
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
        for position in reversed(spare):
            waiting.setdefault(key(spare[position]), []).append(position)
        for position, item in enumerate(new):
            if position not in partners and (candidates := waiting.get(key(item))):
                partners[position] = spare.pop(candidates.pop())
    pairs: list[tuple[T | None, T | None]] = [(partners.get(position), item) for position, item in enumerate(new)]
    return pairs + [(item, None) for item in spare.values()]


def keys_by_location(key: Callable[[Located], Hashable]) -> list[Callable[[Located], Hashable]]:
    """Returns keys for `pair_by_keys` that pair what `key` pairs, by preference in the same module and the same code.

    A model makes the same decision in each of its layers, so only the location tells which of them is the new one. A
    line's number is not used, since any edit above moves it.
    """

    def with_fields(*names: str) -> Callable[[Located], Hashable]:
        return lambda item: (key(item), *(getattr(item.location, name, "") for name in names))

    return [with_fields("module", "code"), with_fields("module"), with_fields("code"), key]


def _unmatched(
    old: Sequence[Located], new: Sequence[Located], key: Callable[[Located], Hashable]
) -> tuple[list[Located], list[Located]]:
    """Returns the items of each side that are left when those with equal keys have cancelled each other."""
    pairs = pair_by_keys(old, new, *keys_by_location(key))
    return [a for a, b in pairs if a and not b], [b for a, b in pairs if b and not a]


def _once_for_all_layers(items: Sequence[Located], key: Callable[[Located], Hashable]) -> list[tuple[Located, str]]:
    """Returns the items without their repeats in other layers of a model, each with words that count those layers."""
    repeats = defaultdict[Hashable, list[Located]](list)
    for position, item in enumerate(items):
        where = item.location or SourceLocation()
        pattern = without_layer_numbers(where.module)
        repeats[(key(item), where.file, where.line, pattern) if pattern != where.module else position].append(item)
    found = []
    for alike in repeats.values():
        modules = [item.location.module if item.location else "" for item in alike]
        others = len(set(modules)) - 1
        words = f"; likewise in {others} more layer{'' if others == 1 else 's'}" if others else ""
        found += [(item, words) for item, module in zip(alike, modules, strict=True) if module == modules[0]]
    return found


def _formerly_at(location: SourceLocation | None) -> str:
    """Returns the words for a location in the earlier code, whose line may hold something else by now."""
    return f", formerly{at(location)}" if location and location.file else at(location)


def _comparable_fields(decision: Decision) -> frozenset[tuple[str, str]]:
    fields = decision.fields.items()
    return frozenset((name, strip_numbering(text) if name in NUMBERED_FIELDS else text) for name, text in fields)


def _decision_key(decision: Decision) -> Hashable:
    return decision.stage, decision.kind, _comparable_fields(decision)


def _subject_key(decision: Decision) -> Hashable:
    return decision.stage, frozenset(field for field in _comparable_fields(decision) if field[0] in SUBJECT_FIELDS)


def _subject_and_kind(decision: Decision) -> Hashable:
    return _subject_key(decision), decision.kind


def _decision_changes(
    old: Sequence[Decision], new: Sequence[Decision]
) -> tuple[list[ProgramChange], list[ProgramChange]]:
    """Returns the changes that are likely causes, and those that mostly follow from another.

    The second list has the new decisions about schedules, and then the decisions that are no longer made.
    """
    causes, consequences = list[ProgramChange](), list[ProgramChange]()
    dropped, made = _unmatched(old, new, _decision_key)
    # A new decision replaces a dropped one about the same subject, and by preference one of its own kind.
    pairs = pair_by_keys(dropped, made, *keys_by_location(_subject_and_kind), *keys_by_location(_subject_key))
    replaced = {id(after): before for before, after in pairs if before and after}
    for after, likewise in _once_for_all_layers(made, _decision_key):
        instead = f", instead of: {replaced[id(after)].outcome}" if id(after) in replaced else ""
        change = ProgramChange(f"{after.stage}: {after}{instead}{likewise}", after.location)
        (consequences if after.is_scheduling else causes).append(change)
    for before, likewise in _once_for_all_layers([a for a, b in pairs if a and not b], _decision_key):
        subject = f"{before.stage}: {before.subject}{_formerly_at(before.location)}"
        consequences.append(ProgramChange(f"{subject}: no longer so: {before.outcome} ({before.reason}){likewise}"))
    return causes, consequences


def dispatch_key(dispatch: DescribedDispatch) -> Hashable:
    """Returns what two programs' dispatches have in common if they do the same work: their kind and their ops."""
    return dispatch.kind, tuple(node.label for node in dispatch.nodes)


def _dispatch_changes(old: Description, new: Description) -> Iterator[ProgramChange]:
    before, after = old.dispatches, new.dispatches
    if len(before) != len(after):
        yield ProgramChange(f"dispatches went from {len(before)} to {len(after)}")
    # A kernel with nests is explained by its decisions and accesses. Another compiler's has neither.
    gone, added = (
        _once_for_all_layers([d for d in side if d.kind is not DispatchKind.KERNEL or not d.nests], dispatch_key)
        for side in _unmatched(before, after, dispatch_key)
    )
    for dispatch, likewise in added:
        name, location = ", ".join(dispatch.ops) or dispatch.name, dispatch.location
        yield ProgramChange(f"{name}{at(location)} is now a {dispatch.kind}{likewise}", location)
    for dispatch, likewise in gone:
        name, location = ", ".join(dispatch.ops) or dispatch.name, dispatch.location
        yield ProgramChange(f"{name} is no longer a {dispatch.kind}{_formerly_at(location)}{likewise}")


def _spill_changes(old: Description, new: Description) -> Iterator[ProgramChange]:
    keys = keys_by_location(dispatch_key)
    if len(old.dispatches) == len(new.dispatches):  # otherwise a kernel's number has gone to another kernel
        keys.append(lambda dispatch: dispatch.name)
    for was, dispatch in pair_by_keys(old.dispatches, new.dispatches, *keys):
        before, after = was and was.usage, dispatch and dispatch.usage
        if dispatch and before and after and before.spills != after.spills:
            registers = f"with {after.registers} registers"
            if after.registers != before.registers:
                registers += f" instead of {before.registers}"
            subject = f"spills of {dispatch.name}{at(dispatch.location)}"
            sentence = f"{subject} went from {before.spills} to {after.spills}, {registers}"
            yield ProgramChange(sentence, dispatch.location)


def _access_changes(old: Description, new: Description) -> Iterator[ProgramChange]:
    by_module = all(any(dispatch.location for dispatch in side.dispatches) for side in (old, new))
    before = _vector_accesses(old, by_module)
    for key, accesses in _vector_accesses(new, by_module).items():
        for was, now in _changed_accesses(before.get(key, []), accesses):
            subject = f"{now.kind} of {now.tensor}{at(now.location)}"
            if was.factor != now.factor:
                verb = "narrowed" if _factor(now) < _factor(was) else "widened"
                yield ProgramChange(f"{subject} {verb} from {was.factor} to {now.factor}: {now.reason}", now.location)
            elif was.emitted_bytes and now.emitted_bytes not in (None, was.emitted_bytes):
                widths = f"{now.emitted_bytes} B wide instead of {was.emitted_bytes} B"
                yield ProgramChange(f"{subject} is emitted {widths}", now.location)


def _changed_accesses(
    old: Sequence[DescribedAccess], new: Sequence[DescribedAccess]
) -> Iterator[tuple[DescribedAccess, DescribedAccess]]:
    """Pairs each changed access to one tensor with its counterpart among the old ones.

    The counterpart has the same index, or else is the next access that went. An additional access is set against the
    narrowest old one, and only if it is narrower still.
    """

    def key(access: DescribedAccess) -> Hashable:
        return strip_numbering(access.index), access.factor, access.emitted_bytes

    gone, added = _unmatched(old, new, key)
    for access in added:
        if gone:
            position = next((k for k, other in enumerate(gone) if other.index == access.index), 0)
            yield gone.pop(position), access
        elif old and _factor(access) < _factor(narrowest := min(old, key=_factor)):
            yield narrowest, access


def _factor(access: DescribedAccess) -> int:
    return access.factor or 0


def _vector_accesses(description: Description, by_module: bool) -> dict[Hashable, list[DescribedAccess]]:
    """Returns the accesses that have a vector factor, by their kind and tensor.

    With `by_module`, a temporary is known by the module that accesses it, since one more op renumbers the temporaries.
    """
    found = defaultdict[Hashable, list[DescribedAccess]](list)
    for dispatch in description.dispatches:
        for access in (access for access in dispatch.accesses if access.factor):
            tensor: Hashable = access.tensor
            if by_module and _TEMPORARY.match(access.tensor):
                tensor = strip_numbering(access.tensor), access.location and access.location.module
            found[access.kind, tensor].append(access)
    return found
