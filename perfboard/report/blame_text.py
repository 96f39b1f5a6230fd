"""Words a blame, in the same way in every report and on the dashboard. Names and places are in backticks."""

from collections.abc import Iterable, Iterator

from perfboard.report import text
from perfboard.results.blame import Blame, CallChange, Culprit, DispatchChange, EditKind, Hunk, Influence
from perfboard.results.profile import Cost, FrameOrigin

MAX_CULPRITS = 3
MAX_CALLS = 2  # changed call counts of the first culprit; the others get one
MAX_OP_LINES, MAX_OPS = 3, 8  # the locations of a dispatch's ops that are named, and the ops of each

_MODULE = "<module>"
_KINDS = {FrameOrigin.OPERATOR: "the operator", FrameOrigin.DISPATCH: "the dispatch"}
_EDITS = {
    EditKind.EDITED: "which this change edited",
    EditKind.NEW: "which this change added",
    EditKind.SIGNATURE: "whose defaults or decorators this change edited",
    EditKind.NONE: "which this change did not edit",
}
_INFLUENCES = {
    Influence.ARGUMENTS: "it passes other arguments to `{}`",
    Influence.RESULT: "its result is handed to `{}`",
    Influence.STATE: "it sets something that `{}` reads",
    Influence.SET_UP: "it prepares something that `{}` uses",
    Influence.UNKNOWN: "no other edit could have affected `{}`",
}


def unit_of(cost: Cost) -> str:
    return "B" if cost is Cost.MEMORY else "s"


def amount(value: float, cost: Cost) -> str:
    """Returns a time or a size in a fitting unit, such as "1.5 ms"."""
    return text.quantity(value, unit_of(cost))


def signed_amount(value: float, cost: Cost) -> str:
    """Returns a difference with its sign, such as "+1.5 ms"."""
    return ("+" if value > 0 else "") + amount(value, cost)


def place(file: str, line: int) -> str:
    """Returns "FILE:LINE", or as much of that as is known."""
    return f"{file}:{line}" if file and line > 0 else file


def can_tell(blame: Blame) -> bool:
    """Tells whether a blame names its first culprit as the cause. Otherwise that is at most a guess."""
    return bool(blame.is_confident and blame.culprits and not blame.problem)


def headline(benchmark: str, blame: Blame) -> str:
    """Returns the change of the whole benchmark, such as "test_checkout is 3.10x slower (2 ms → 6.2 ms)"."""
    levels = " → ".join(text.before_and_after(blame.before, blame.after, unit_of(blame.cost)))
    low, high = sorted((blame.before, blame.after))
    if not 0 < low < high:
        return f"{benchmark} ({levels})"
    ratio, rose = text.format_ratio(high / low), blame.after > blame.before
    if blame.cost is Cost.MEMORY:
        return f"{benchmark} needs {ratio} {'more' if rose else 'less'} memory ({levels})"
    return f"{benchmark} is {ratio} {'slower' if rose else 'faster'} ({levels})"


def sentences(blame: Blame, is_brief: bool = False) -> list[str]:
    """Returns the explanation, whose first sentence names the function if the profiles can tell.

    A brief one has only one sentence for each culprit.
    """
    if not can_tell(blame):
        return list(_doubts(blame))
    if is_brief:
        return [_culprit_sentence(blame, culprit) for culprit in blame.culprits[:MAX_CULPRITS]]
    return list(_findings(blame))


def hunks(blames: Iterable[Blame]) -> list[Hunk]:
    """Returns the edits to the culprits that `sentences` names as causes, each once and the likeliest first."""
    found: list[Hunk] = []
    for blame in filter(can_tell, blames):
        for culprit in blame.culprits[:MAX_CULPRITS]:
            if culprit.hunk and culprit.hunk.lines and culprit.hunk not in found:
                found.append(culprit.hunk)
    return found


def _findings(blame: Blame) -> Iterator[str]:
    named = blame.culprits[:MAX_CULPRITS]
    for rank, culprit in enumerate(named):
        yield _culprit_sentence(blame, culprit)
        if culprit.formerly:
            yield f"It was `{culprit.formerly}` before."
        yield from map(_call_sentence, culprit.calls[: 1 if rank else MAX_CALLS])
        verb = "allocated" if blame.cost is Cost.MEMORY else "spent"
        if culprit.influence:
            link = _INFLUENCES[culprit.influence].format(culprit.spent_in)
            yield f"It costs little itself, but {link}, where the {blame.cost} is {verb}."
        elif culprit.spent_in and not rank:
            yield f"Most of the difference is {verb} below it, in `{culprit.spent_in}`."
    if (left_out := len(blame.culprits) - len(named)) or len(named) > 1:
        others = f" and {left_out} more" if left_out else ""
        yield f"These{others} explain {blame.explained:.0%} of the difference."
    else:
        yield f"That explains {blame.explained:.0%} of the difference."


def _doubts(blame: Blame) -> Iterator[str]:
    what = "memory" if blame.cost is Cost.MEMORY else "time"
    why = blame.problem.rstrip(".") or "no function stands out from their noise"
    yield f"The profiles cannot tell why the {what} changed: {why}."
    for guess in blame.culprits[:1]:
        change = signed_amount(guess.after - guess.before, blame.cost)
        yield f"The best guess, with {change}, is {text.join(_subject(guess), _edit(guess))}."


def _culprit_sentence(blame: Blame, culprit: Culprit) -> str:
    verb = "come from" if culprit.influence else "are allocated in" if blame.cost is Cost.MEMORY else "are in"
    return f"{_share(blame, culprit)} {verb} {text.join(_subject(culprit), _edit(culprit))}."


def _share(blame: Blame, culprit: Culprit) -> str:
    """Returns the start of a culprit's sentence, such as "+4 ms of the 4.2 ms"."""
    part, whole = culprit.after - culprit.before, blame.after - blame.before
    if part * whole <= 0:
        return signed_amount(part, blame.cost)
    if abs(part) >= abs(whole):  # the rest of the benchmark went the other way, if only by noise
        return f"All of the {signed_amount(whole, blame.cost)}"
    return f"{signed_amount(part, blame.cost)} of the {amount(abs(whole), blame.cost)}"


def _subject(culprit: Culprit) -> str:
    """Names a culprit with its file and line. The line is that of the edit, if the edit is in the culprit itself."""
    hunk = culprit.hunk
    is_inside = hunk and hunk.file == culprit.file and culprit.edit is not EditKind.DEFINITION
    where = place(culprit.file, hunk.line if hunk and is_inside else culprit.line)
    if culprit.function == _MODULE and where:
        return f"the import of `{_module_name(culprit.file)}` (`{where}`)"
    return text.join(_KINDS.get(culprit.origin), f"`{culprit.function}`", where and f"(`{where}`)", by=" ")


def _module_name(file: str) -> str:
    return file.removeprefix("src/").removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _edit(culprit: Culprit) -> str:
    """Returns the clause that says what the change did to a culprit."""
    upgrade = "`{}` going from {} to {}".format(*culprit.package) if culprit.package else ""
    if culprit.edit is EditKind.PACKAGE:
        return f"which may have changed with {upgrade or 'the version of its package'}"
    if culprit.edit is EditKind.DEFINITION:
        where = f" (`{place(culprit.hunk.file, culprit.hunk.line)}`)" if culprit.hunk else ""
        edited = f"that changed with {upgrade}" if upgrade else "that this change edited"
        return f"which uses `{culprit.definition}`{where}, a definition {edited}"
    if upgrade and culprit.edit is not EditKind.NONE:
        return f"which {'came' if culprit.edit is EditKind.NEW else 'changed'} with {upgrade}"
    if culprit.dispatch:
        return _dispatch_clause(culprit.dispatch)
    if culprit.origin in _KINDS:  # it has no source that a change could edit
        return "which is new" if culprit.edit is EditKind.NEW else ""
    return _EDITS[culprit.edit]


def _dispatch_clause(change: DispatchChange) -> str:
    """Returns the clause that says what a dispatch computes, or what it computes that it did not before."""
    lines = change.added or change.ops
    parts = [
        text.join(
            text.short_list([f"`{op}`" for op in line.ops], MAX_OPS),
            f"from `{line.location}`" if str(line.location) else "",
            by=" ",
        )
        for line in lines[:MAX_OP_LINES]
    ]
    if left_out := len(lines) - len(parts):
        parts.append(f"ops from {text.plural(left_out, 'more place')}")
    verb = "has new or resized ops:" if change.added else "computes"
    clauses = [f"{verb} {'; '.join(parts)}" if parts else "only copies"]
    if not change.before:
        clauses.insert(0, "is new")
    elif change.after != change.before:
        clauses.insert(0, f"is now launched in {text.plural(change.after, 'piece')} instead of {change.before}")
    return f"which {' and '.join(clauses)}"


def _call_sentence(change: CallChange) -> str:
    if change.callee.endswith(".py") or change.callee.startswith("import "):  # a module's file, or a compiled module
        module = _module_name(change.callee.removeprefix("import "))
        return f"It {'now' if change.after else 'no longer'} imports `{module}`."
    times = "once" if change.after == 1 else f"{change.after:,} times"
    if not change.after:
        return f"It no longer calls `{change.callee}`."
    return f"It now calls `{change.callee}` {times}, " + (f"from {change.before:,}." if change.before else "from none.")
