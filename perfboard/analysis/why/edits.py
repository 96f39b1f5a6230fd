"""Finds what a change did to one function, and which of the function's lines that can affect.

An edit *reaches* the statements that it changed, those that run under their control, and those that use a variable that
they set. This is a forward slice by names. It errs on the side of reaching too much.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from perfboard.analysis.why.syntax import Renames, Statement, Syntax, read_syntax
from perfboard.results.blame import EditKind
from perfboard.results.profile import ProfiledFunction
from perfboard.results.source_code import MODULE


@dataclass(frozen=True)
class EditPart:
    """Holds one changed statement, default or definition, or the changed decorators."""

    kind: EditKind
    line: int  # at the head; for a removed statement, the line that now stands in its place
    statements: tuple[Statement, ...] = ()  # those that it changes directly, on either side
    names: frozenset[str] = frozenset()  # the variables and attributes that it gives another value
    definition: str = ""
    reaches_all: bool = False


@dataclass(frozen=True)
class Edit:
    """Holds the differences between the two versions of a function."""

    parts: list[EditPart]
    old: Syntax
    new: Syntax
    _lines: dict[bool, dict[int, Statement]] = field(default_factory=dict)

    @property
    def kind(self) -> EditKind:
        return self.parts[0].kind

    @property
    def changes_decorators(self) -> bool:
        return self.old.decorators != self.new.decorators

    @cached_property
    def reached(self) -> set[Statement]:
        """Returns the statements of both versions that the edit can affect."""
        return self.reach_of(self.parts)

    @cached_property
    def changed(self) -> set[Statement]:
        return {statement for part in self.parts for statement in part.statements}

    @cached_property
    def only_rearranges(self) -> bool:
        """Tells whether both versions have the same ingredients, as after naming a value or swapping branches."""
        is_in_body = all(part.kind is EditKind.EDITED for part in self.parts)
        return is_in_body and self.old.ingredients() == self.new.ingredients()

    @cached_property
    def changes_result(self) -> bool:
        return self.changes_decorators or any(statement.is_result for statement in self.reached)

    def statement_at(self, line: int, is_head: bool) -> Statement | None:
        if is_head not in self._lines:
            statements = (self.new if is_head else self.old).statements
            self._lines[is_head] = {line: statement for statement in statements for line in statement.lines}
        return self._lines[is_head].get(line)

    def with_nested(self, statement: Statement) -> list[Statement]:
        """Returns a statement of either version, and those that are nested in it."""
        return self._versions[statement][statement.body.start - 1 : statement.body.stop]

    def reaches(self, line: int, is_head: bool) -> bool:
        """Tells whether the edit can affect what a line does. It can if the line is not known."""
        statement = self.statement_at(line, is_head)
        return statement is None or statement in self.reached

    def is_near(self, line: int, is_head: bool) -> bool:
        """Tells whether work that was seen at a line may be that of a reached statement.

        A profiler sees a function's own work only at its next call or return, which can be some statements later.
        """
        statement = self.statement_at(line, is_head)
        return statement is None or statement.lines.start >= self._first_reached_lines[is_head]

    @cached_property
    def _first_reached_lines(self) -> list[float]:
        starts = (((s.loop or s).lines.start for s in v.statements if s in self.reached) for v in (self.old, self.new))
        return [min(lines, default=math.inf) for lines in starts]

    def changes_arguments(self, statement: Statement) -> bool:
        """Tells whether the calls in a statement may get other arguments, and were not merely moved or wrapped."""
        return not self._kept_calls.issuperset(statement.call_forms) or bool(statement.reads & self._changed_names)

    @cached_property
    def _kept_calls(self) -> set[tuple[str, ...]]:
        old, new = ({call for s in syntax.statements for call in s.call_forms} for syntax in (self.old, self.new))
        return old & new

    @cached_property
    def _changed_names(self) -> set[str]:
        return set[str]().union(*(part.names for part in self.parts), *(s.writes for s in self.reached))

    @cached_property
    def _versions(self) -> dict[Statement, list[Statement]]:
        """Returns the list that each statement of either version is in."""
        return {statement: version for version in (self.old.statements, self.new.statements) for statement in version}

    @cached_property
    def _linked(self) -> dict[object, list[Statement]]:
        """Returns the statements that read each name, and those that have each key.

        By its key, a statement that is reached on one side is reached on the other, so that both are charged alike.
        """
        linked = defaultdict[object, list[Statement]](list)
        for statement in self._versions:
            for link in (statement.key, *statement.reads):
                linked[link].append(statement)
        return linked

    def reach_of(self, parts: Sequence[EditPart]) -> set[Statement]:
        """Returns the statements of both versions that some parts of the edit can affect."""
        versions = self.old.statements, self.new.statements
        if any(part.reaches_all for part in parts):
            return set(self._versions)
        linked = dict(self._linked)  # each link is followed once
        waiting = [statement for part in parts for statement in part.statements]
        waiting += (statement for part in parts for name in part.names for statement in linked.pop(name, ()))
        has_other_jumps = len({sum(s.is_jump for s in version) for version in versions}) > 1
        reached, tail_starts = set[Statement](), {id(version): len(version) for version in versions}
        while waiting:
            statement = waiting.pop()
            if statement in reached:
                continue
            reached.add(statement)
            version = self._versions[statement]
            waiting += version[statement.body.start : statement.body.stop]
            for link in (statement.key, *statement.writes):
                waiting += linked.pop(link, ())
            is_changed = statement in self.changed
            if statement.holds_jump or (
                is_changed and (statement.has_side_effect or (statement.is_jump and has_other_jumps))
            ):  # it decides on all that runs after it
                start = (statement.loop or statement).body.start
                waiting += version[start : tail_starts[id(version)]]
                tail_starts[id(version)] = min(start, tail_starts[id(version)])
        return reached


def syntax_of(function: ProfiledFunction, renames: Renames) -> Syntax:
    """Takes a function's source apart. The result is empty if the source is not known."""
    return read_syntax(function.source, function.name != MODULE, renames) if function.source else Syntax([], ())


def find_edit(old: ProfiledFunction, new: ProfiledFunction, renames: Renames) -> Edit | None:
    """Returns what differs between two versions of a function, or None if nothing does or a source is not known."""
    if not (old.source and new.source):
        return None
    definitions = _changed_definitions(old, new, renames)
    if old.source.text == new.source.text and not definitions:
        return None
    before, after = syntax_of(old, renames), syntax_of(new, {})
    if before.form == after.form and not definitions:
        return None

    parts = _changed_statements(before.statements, after.statements, new.line) if before.body != after.body else []
    if before.decorators != after.decorators:
        parts.append(EditPart(EditKind.SIGNATURE, after.header_lines.get("@", new.line), reaches_all=True))
    for name in dict.fromkeys([*after.defaults, *before.defaults]):
        if before.defaults.get(name) != after.defaults.get(name):
            parts.append(EditPart(EditKind.SIGNATURE, after.header_lines.get(name, new.line), names=frozenset([name])))
    read = {name for statement in after.statements for name in statement.reads}
    for name in definitions:
        short = _bound_name(name)
        names = frozenset([short, f".{short}"])
        line = new.definitions[name].line
        # A name that no statement reads is in a default or a decorator, or is used through another definition.
        parts.append(EditPart(EditKind.DEFINITION, line, (), names, name, reaches_all=not names & read))
    if not parts:  # only the parameters or the nesting changed, or a source cannot be parsed
        parts.append(EditPart(EditKind.EDITED, new.line, reaches_all=True))
    return Edit(parts, before, after)


def _changed_definitions(old: ProfiledFunction, new: ProfiledFunction, renames: Renames) -> list[str]:
    return [
        name
        for name, after in new.definitions.items()
        if (before := old.definitions.get(name))
        and before.text != after.text
        and read_syntax(before, False, renames).body != read_syntax(after, False, {}).body
        and not (_bound_name(name) in renames and after.text.lstrip().startswith("from "))  # it follows a move
    ]


def _bound_name(definition: str) -> str:
    """Returns the name by which code reads a definition: "limit" for "Cart.limit#2", the second one of that name."""
    return definition.partition("#")[0].rpartition(".")[2]


def _changed_statements(old: Sequence[Statement], new: Sequence[Statement], def_line: int) -> list[EditPart]:
    """Returns a part for each statement that came, went or changed its place, with those at the head first."""
    old_counts, new_counts = (Counter(statement.key for statement in version) for version in (old, new))
    old_kept, new_kept = ([s for s in version if old_counts[s.key] == new_counts[s.key]] for version in (old, new))
    twins = {a: b for a, b in zip(old_kept, new_kept, strict=True) if a.key == b.key}
    unchanged = {*twins, *twins.values()}
    parts = [EditPart(EditKind.EDITED, s.lines.start, (s,)) for s in new if s not in unchanged]
    return parts + list(_removed_statements(old, new, twins, def_line))


def _removed_statements(
    old: Sequence[Statement], new: Sequence[Statement], twins: dict[Statement, Statement], def_line: int
) -> Iterable[EditPart]:
    following = 0  # the position at the head after the last statement that is on both sides
    for statement in old:
        if statement in twins:
            following = twins[statement].body.start
        else:
            line = new[min(following, len(new) - 1)].lines.start if new else def_line
            yield EditPart(EditKind.EDITED, line, (statement,))
