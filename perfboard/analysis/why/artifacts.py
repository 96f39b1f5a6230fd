"""Compares the artifacts of two results of one benchmark, and finds the compiler's stage at which they first differ."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from perfboard.analysis.why.blame import blame_artifacts
from perfboard.analysis.why.program_changes import ProgramChange, describe_changes
from perfboard.analysis.why.text_diff import unified_diff
from perfboard.results.blame import Blame
from perfboard.results.profile import without_profiles
from perfboard.results.programs.artifacts import (
    GRAPH_PREFIX,
    LOOP_LISTINGS,
    Artifacts,
    DescriptionError,
    final_graph_name,
    listing_names,
    read_description,
    to_comparable,
)
from perfboard.results.programs.description import Description, DispatchKind

MAX_DIFF_LINES = 10_000  # an artifact's diff is cut to this length, since reports store it

# Says which diffs get their lines: all, none, or only that of the artifact in which the change began.
Diffs = bool | Literal["first"]


@dataclass(frozen=True)
class ArtifactDiff:
    """Names an artifact that differs."""

    name: str
    lines: list[str]  # a unified diff without its header; empty if it was not asked for


@dataclass(frozen=True)
class Difference:
    """Says how the artifacts of two results of one benchmark differ."""

    diffs: list[ArtifactDiff]
    first_stage: str | None  # the compiler's first listing that differs
    decisions: list[str]  # sentences on what the compiler did differently, or on why that cannot be told
    same_code: bool | None  # None unless both sides were compiled
    has_artifacts: bool  # other than profiles
    blames: list[Blame] = field(default_factory=list)  # one for each cost that both sides have a profile of
    # The first of `decisions` that is about a line of the project, for an annotation on that line.
    first_change: ProgramChange | None = None


def compare_artifacts(before: Artifacts, after: Artifacts, diffs: Diffs = True) -> Difference:
    """Compares two results' artifacts. Leaving out the lines of the diffs saves most of the time."""
    blames = blame_artifacts(before, after)
    before, after = comparable_artifacts(before, after)
    differing = [name for name in merged_names(before, after) if before.get(name) != after.get(name)]
    listings = {*listing_names(before), *listing_names(after)}
    stages = [name for name in differing if name in listings]

    wanted = (stages or differing)[:1] if diffs == "first" else differing if diffs else []
    artifact_diffs = [
        ArtifactDiff(name, _diff_lines(before.get(name, ""), after.get(name, "")) if name in wanted else [])
        for name in differing
    ]

    (old, new), problems = read_descriptions(before, after)
    changes = describe_changes(old, new) if old and new else []
    sentences = [change.sentence for change in changes] + problems
    first = next((change for change in changes if change.location and change.location.in_project), None)
    # A program that runs wholly in eager torch has a description and no listings.
    if not (listings and (old or listing_names(before)) and (new or listing_names(after))):
        return Difference(artifact_diffs, None, sentences, None, bool(before or after), blames, first)
    same_code = _is_same_code(stages, new, final_graph_name(after))
    return Difference(artifact_diffs, next(iter(stages), None), sentences, same_code, True, blames, first)


def comparable_artifacts(before: Artifacts, after: Artifacts) -> tuple[Artifacts, Artifacts]:
    """Returns the artifacts that are compared as text. Profiles are left out, since no two are alike."""
    return to_comparable(without_profiles(before), without_profiles(after))


def read_descriptions(before: Artifacts, after: Artifacts) -> tuple[list[Description | None], list[str]]:
    """Returns each side's description or None, and a sentence for each description that cannot be read."""
    descriptions, problems = list[Description | None](), []
    for side, artifacts in ("before", before), ("after", after):
        try:
            descriptions.append(read_description(artifacts))
        except DescriptionError as error:
            descriptions.append(None)
            problems.append(f"The description of the program {side} the change cannot be read: {error}.")
    return descriptions, problems


def merged_names(before: Artifacts, after: Artifacts) -> list[str]:
    """Returns the names of both sides' artifacts in order. A pass that ran only before keeps its place."""
    names, position = list(after), 0
    for name in before:
        if name not in after:
            names.insert(position, name)
        position = names.index(name) + 1
    return names


def _is_same_code(stages: Sequence[str], description: Description | None, final_graph: str | None) -> bool:
    """Tells whether the same code runs on both sides, given the listings that differ."""
    only_kernels = description is not None and all(d.kind is DispatchKind.KERNEL for d in description.dispatches)
    if final_graph in stages and not only_kernels:
        return False  # what is handed to torch shows only in the graph
    return all(name.startswith(GRAPH_PREFIX) or name in LOOP_LISTINGS for name in stages)


def _diff_lines(before: str, after: str) -> list[str]:
    old, new = before.splitlines(), after.splitlines()
    if old == new:
        return ["@@ only the line endings differ @@" if old else "@@ it is empty, and on one side only @@"]
    lines = unified_diff(old, new)
    shown = list(itertools.islice(lines, MAX_DIFF_LINES))
    if left_out := sum(1 for _ in lines):
        shown.append(f"@@ {left_out} more lines of this diff are left out @@")
    return shown
