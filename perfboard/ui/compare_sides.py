"""Works out from the Compare page's URL which two sides to compare, and compares them.

The *sides* are the base and the head. Each is the stored runs of one commit, perhaps narrowed to one machine or one
*variant*, which is the user's label for a configuration.
"""

import itertools
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from perfboard.analysis.compare.commits import compare
from perfboard.analysis.compare.machines import compare_machines, machines_of, on_machine
from perfboard.analysis.compare.model import VARIANT_MARK, Comparison, ComparisonSide
from perfboard.analysis.compare.sides import find_side, narrow_to_variants, variants_of
from perfboard.analysis.project import Project
from perfboard.errors import PerfboardError
from perfboard.report.comparison_lines import TableLine, by_benchmark, by_metric
from perfboard.results.scope import are_partial
from perfboard.ui.snapshot import ProjectSnapshot
from perfboard.ui.urls import Query

SIDES = "base", "head"


@dataclass(frozen=True)
class SideChoice:
    """Holds the commit, machine and variant that the URL, or a default, chooses for one side."""

    name: str  # a commit, a branch or a run
    machine: str = ""  # the store's number for it; empty for any
    variant: str = ""  # empty for any, and VARIANT_MARK for the runs without one


@dataclass(frozen=True)
class ChosenComparison:
    """Holds a comparison with its table's lines, which are cached for the grid's next requests."""

    comparison: Comparison
    names: tuple[str, str]  # the sides' names for links to the Why page, whose URL cannot choose a machine

    @cached_property
    def lines(self) -> list[TableLine]:
        return by_benchmark(self.comparison)

    @cached_property
    def metric_lines(self) -> list[TableLine]:
        return by_metric(self.comparison)


def choose_sides(project: Project, query: Query) -> tuple[SideChoice, SideChoice] | None:
    """Returns the base and the head that a query means, or None if there are not two things to compare.

    By default they are the newest commit and the one before it. A store with only one commit falls back on runs with
    local edits, and then on that commit's variants or machines.
    """
    built = project.runs[project.runs["problem"] == ""]
    others = built["commit"].dropna().tolist()[::-1]
    measured = list(dict.fromkeys([commit.sha for commit in reversed(project.trend)] + others))
    machines = [query.get(f"{side}_machine", "") for side in SIDES]
    variants = [query.get(f"{side}_variant", "") for side in SIDES]
    is_default = not any(machines + variants) and not query.keys() & SIDES
    if is_default and len(measured) < 2:
        alone = built["run"].drop(project.clean_runs.index).tolist()  # with local edits, or outside git
        candidates = measured[:1] + alone[-1:] if len(project.clean_runs) else alone[-2:]
        if len(candidates) == 2:
            return SideChoice(candidates[0]), SideChoice(candidates[1])
        return _sides_within(project, measured[0]) if measured else None
    if not measured and not query.keys() >= set(SIDES):
        return None
    head = query.get("head") or measured[0]
    is_one_commit = _differ(*machines) or _differ(*variants)
    base = query.get("base") or (head if is_one_commit else _default_base(project, head))
    return SideChoice(base, machines[0], variants[0]), SideChoice(head, machines[1], variants[1])


def _differ(base: str, head: str) -> bool:
    """Returns whether two choices of a machine or a variant conflict. An empty one matches anything."""
    return bool(base and head) and base != head


def _sides_within(project: Project, commit: str) -> tuple[SideChoice, SideChoice] | None:
    """Returns two variants of one commit as the sides, or else two of its machines."""
    side = find_side(project, commit)
    labels = [label or VARIANT_MARK for label in variants_of(project, side)]
    if len(labels) > 1:
        return SideChoice(commit, variant=labels[0]), SideChoice(commit, variant=labels[1])
    if len(machines := machines_of(project, side)) > 1:
        return SideChoice(commit, str(machines[0])), SideChoice(commit, str(machines[1]))
    return None


def _default_base(project: Project, name: str) -> str:
    """Returns the commit to compare `name` with by default.

    That is its nearest first-parent ancestor at which all benchmarks ran. Failing that, it is the nearest measured
    earlier commit, then the newest other measured commit, and last `name` itself.
    """
    commit, clean = find_side(project, name).commit, project.clean_runs["commit"].tolist()
    own, measured = commit.sha if commit else "", set(clean)
    scopes = defaultdict(list)
    for sha, scope in zip(clean, project.clean_runs["scope"].tolist(), strict=True):
        scopes[sha].append(scope)
    whole = {sha for sha in scopes if not are_partial(scopes[sha])} - {own}
    if nearest := next((found for found in project.ancestry(own) if found.sha in whole), None):
        return nearest.sha
    earlier = itertools.chain(project.ancestry(own), reversed(project.trend[: project.positions.get(own)]))
    others = itertools.chain((found.sha for found in earlier), reversed(clean))
    return next((sha for sha in others if sha in measured and sha != own), name)


def chosen_comparison(snapshot: ProjectSnapshot, query: Query) -> ChosenComparison:
    """Returns the comparison that a query means, from the snapshot's cache if it is there."""
    asked = tuple(query.get(name) for side in SIDES for name in (side, f"{side}_machine", f"{side}_variant"))
    return snapshot.cached(asked, lambda: _compare(snapshot, query))


def _compare(snapshot: ProjectSnapshot, query: Query) -> ChosenComparison:
    """Compares the chosen sides, as machines if each side is from a single and different machine."""
    project = snapshot.project
    if not (chosen := choose_sides(project, query)):
        raise PerfboardError("comparing takes two measured commits")
    base, head = narrow_to_variants(project, *(_resolve_side(project, choice) for choice in chosen))
    sides = _side_name(project, base), _side_name(project, head)
    base_machines, head_machines = machines_of(project, base), machines_of(project, head)
    if len(base_machines) == len(head_machines) == 1 and base_machines != head_machines:
        found = compare_machines(project, base, head, snapshot.recent)
        # With only exact metrics, the machines matter only to someone who has asked for them.
        if all(choice.machine for choice in chosen) or not all(row.series.exact for row in found.rows):
            return ChosenComparison(found, sides)
    return ChosenComparison(compare(project, base, head, recent=snapshot.recent), sides)


def _side_name(project: Project, side: ComparisonSide) -> str:
    """Returns a name by which `find_side` finds this side again.

    That is its commit, with any variant. A run's id is used instead if the side has no commit, has local edits, or is
    just one of its commit's several runs.
    """
    if side.commit is None or side.dirty:
        return side.runs[0] if side.variant is None else f"{side.runs[0]}{VARIANT_MARK}{side.variant}"
    if side.variant is not None:
        return f"{side.commit.sha}{VARIANT_MARK}{side.variant}"
    is_one_of_several = len(side.runs) == 1 and (project.clean_runs["commit"] == side.commit.sha).sum() > 1
    return side.runs[0] if is_one_of_several else side.commit.sha


def _resolve_side(project: Project, choice: SideChoice) -> ComparisonSide:
    """Returns the stored runs that a choice means."""
    variant = choice.variant if choice.variant in ("", VARIANT_MARK) else VARIANT_MARK + choice.variant
    side = find_side(project, choice.name + variant)
    if not choice.machine:
        return side
    numbers = {str(number): number for number in project.runs["machine"].tolist()}
    if choice.machine not in numbers:
        raise PerfboardError(f"project {project.name} has no machine {choice.machine}; choose one from the list")
    is_branch = bool((project.runs["branch"] == choice.name).any())
    return on_machine(project, side, numbers[choice.machine], or_earlier=is_branch)
