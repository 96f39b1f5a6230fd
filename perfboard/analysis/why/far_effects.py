"""Finds the edits that can have made other code costlier, although that code is not theirs.

Profiles show where the cost is, and cannot show how data flows there. So each edit is linked to the *path*, the frames
that most of the rise passes through, as far as the sources and the call counts allow.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache

from perfboard.analysis.why.edits import Edit, EditPart, syntax_of
from perfboard.analysis.why.hunks import MAX_PARTS
from perfboard.analysis.why.matching import MatchedProfiles
from perfboard.analysis.why.syntax import Statement, Syntax, read_syntax
from perfboard.results.blame import EditKind, Influence
from perfboard.results.source_code import MODULE

MAX_PATH = 60  # functions
MAX_CALLEES = 200  # of the path's functions, whose results are followed through their callers' statements
MAX_STEPS = 3  # calls that a changed result is followed through

# The strength of a link.
NONE, RAN, POSSIBLE, LIKELY = range(4)


@dataclass(frozen=True)
class Link:
    """Says how an edited function can have caused a rise in other code."""

    function: int  # a position in `MatchedProfiles.functions`
    strength: int
    influence: Influence = Influence.UNKNOWN
    ends: tuple[Statement, ...] = ()  # the function's statements from which the effect leaves it

    def part_of(self, edit: Edit) -> EditPart | None:
        """Returns the part of the function's edit that the link starts from, if that is known."""
        return next((part for part in edit.parts[:MAX_PARTS] if not edit.reach_of([part]).isdisjoint(self.ends)), None)


def find_links(matched: MatchedProfiles, path: Mapping[int, list[int]], site: int) -> list[Link]:
    """Returns each edited function's strongest link to a rise, the strongest first.

    `path` has the head's lines in each function of the path, and `site` is the function that the rise is charged to.
    """
    search = _LinkSearch(matched, dict(itertools.islice(path.items(), MAX_PATH)), site)
    links = []
    for k, function in enumerate(matched.functions):
        if function.changes:
            link = max(search.links(k, function.changes), key=lambda link: link.strength)
            is_doubtful = link.strength == LIKELY and function.changes.only_rearranges
            links.append(replace(link, strength=POSSIBLE) if is_doubtful else link)
    return sorted(links, key=lambda link: link.strength, reverse=True)


class _LinkSearch:
    """Knows which names the path reads, and which results can flow to it."""

    def __init__(self, matched: MatchedProfiles, path: Mapping[int, list[int]], site: int) -> None:
        self._matched, self._functions, self._path = matched, matched.functions, path
        self._read = {name for k in path for name in self._names_read_by(k)}
        self._read_at_site = self._names_read_by(site)
        self._sources = self._sources_of_values(site)

    def links(self, k: int, edit: Edit) -> Iterator[Link]:
        function = self._functions[k]
        name, has_run = function.latest.name, bool(function.after.calls or function.after.total)
        yield Link(k, RAN if has_run or name != MODULE else NONE)
        if k in self._path:
            statements = [edit.statement_at(line, is_head=True) for line in self._path[k]]
            calling = tuple(s for s in statements if s and s in edit.reached and edit.changes_arguments(s))
            if calling or not any(statements):
                is_edited = not edit.changed.isdisjoint(calling) or any(part.names for part in edit.parts)
                yield Link(k, LIKELY if is_edited else POSSIBLE, Influence.ARGUMENTS, calling)
            return
        if setting := tuple(s for s in edit.reached if _without_dots(s.state) & self._read):
            is_direct = any(s in edit.changed and _without_dots(s.state) & self._read_at_site for s in setting)
            yield Link(k, LIKELY if is_direct else POSSIBLE, Influence.STATE, setting)
        results = tuple(s for s in edit.reached if s.is_result)
        if edit.changes_result and k in self._sources:
            yield Link(k, self._sources[k], Influence.RESULT, results)
        if edit.changes_result and not has_run and (short := name.rpartition(".")[2]) in self._read:
            yield Link(k, LIKELY if short in self._read_at_site else POSSIBLE, Influence.SET_UP, results)
        if not has_run and any(self._functions[j].latest.name.startswith(f"{name}.<locals>.") for j in self._path):
            yield Link(k, POSSIBLE, Influence.SET_UP)  # it made a closure that is on the path

    def _names_read_by(self, k: int) -> set[str]:
        """Returns the names in a function and in the definitions that it uses, such as `build` in `TABLE = build()`."""
        function = self._functions[k].latest
        definitions = (read_syntax(source, False, {}) for source in function.definitions.values())
        syntaxes: list[Syntax] = [syntax_of(function, {}), *definitions]
        return _without_dots({name for syntax in syntaxes for s in syntax.statements for name in s.reads})

    def _sources_of_values(self, site: int) -> dict[int, int]:
        """Returns the functions whose results can flow to the path's lines, each with the strength of that link."""
        after, callees = self._matched.after, defaultdict[int | None, set[int]](set)
        sampled = (pair for stack in after.stacks for pair in itertools.pairwise(stack.functions))
        for caller, callee in [(call.caller, call.callee) for call in after.calls] or sampled:
            callees[caller].add(callee)

        sources: dict[int, int] = {}
        nearest_first = sorted(self._path, key=lambda k: k != site)
        edges = ((caller, callee) for caller in nearest_first for callee in sorted(callees[caller] - {*self._path}))
        unedited = cache(lambda k: Edit([], Syntax([], ()), syntax_of(self._functions[k].latest, {})))
        for caller, callee in itertools.islice(edges, MAX_CALLEES):
            # The result reaches what an edit to a definition of the callee's name would reach.
            edit, name = unedited(caller), self._functions[callee].latest.name.rpartition(".")[2]
            reached = edit.reach_of([EditPart(EditKind.DEFINITION, 0, names=frozenset([name, f".{name}"]))])
            statements = [edit.statement_at(line, is_head=True) for line in self._path[caller]]
            if any(s in reached for s in statements):
                is_near = caller == site or site in callees[caller]
                sources[callee] = max(sources.get(callee, NONE), LIKELY if is_near else POSSIBLE)
            elif not reached or not any(statements):  # it is called under another name, or no line is known
                sources.setdefault(callee, POSSIBLE)
        for _ in range(MAX_STEPS - 1):
            sources = {callee: POSSIBLE for caller in sources for callee in callees[caller]} | sources
        return sources


def _without_dots(names: set[str]) -> set[str]:
    return {name.lstrip(".") for name in names}
