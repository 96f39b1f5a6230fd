"""How the artifacts of two results of one benchmark differ, and at which stage of the compiler that begins."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from perfboard.analysis.why.program_changes import changed_decisions, only_kernels
from perfboard.store import ResultStore

MAX_LINES = 5000  # difflib is quadratic at worst
Diffs = bool | Literal["first"]  # whose lines are wanted: all, none, or those of the one where the change began
_EXPLANATION, _DESCRIPTION = "explain", "explain.json"  # a compiled benchmark's listings lie between these
_BEFORE_CODE = "graph/", "steps", "loops", "schedule"


@dataclass(frozen=True)
class ArtifactDiff:
    name: str
    lines: list[str]  # a unified diff, without its header


@dataclass(frozen=True)
class Difference:
    """Between two results of one benchmark."""

    diffs: list[ArtifactDiff]
    first_stage: str | None  # the compiler's first listing that differs
    decisions: list[str]
    same_code: bool | None  # None unless both sides were compiled
    has_artifacts: bool


def compare_results(store: ResultStore, base_result: int, head_result: int, diffs: Diffs = True) -> Difference:
    return compare_artifacts(store.artifacts(base_result), store.artifacts(head_result), diffs)


def compare_artifacts(before: Mapping[str, str], after: Mapping[str, str], diffs: Diffs = True) -> Difference:
    """Of two results' artifacts. Without `diffs`, their lines are left out, which saves most of the time."""
    differing = [name for name in merged_names(before, after) if before.get(name) != after.get(name)]
    stages = [name for name in differing if name in _listings(before) or name in _listings(after)]
    wanted = differing if diffs else []
    if diffs == "first":
        wanted = (stages or differing)[:1]
    listed = [ArtifactDiff(n, _diff(before.get(n, ""), after.get(n, "")) if n in wanted else []) for n in differing]
    if not (_listings(before) and _listings(after)):
        return Difference(listed, None, [], None, bool(before or after))
    same_code = all(name.startswith(_BEFORE_CODE) for name in stages)
    if not only_kernels(after[_DESCRIPTION]):  # what is handed to torch shows only in the graph
        graphs = [name for name in _listings(after) if name.startswith("graph/")]
        if graphs and graphs[-1] in stages:
            same_code = False
    decisions = changed_decisions(before[_DESCRIPTION], after[_DESCRIPTION])
    return Difference(listed, next(iter(stages), None), decisions, same_code, True)


def _listings(artifacts: Mapping[str, str]) -> list[str]:
    names = list(artifacts)
    is_compiled = _EXPLANATION in artifacts and _DESCRIPTION in artifacts
    return names[names.index(_EXPLANATION) + 1 : names.index(_DESCRIPTION)] if is_compiled else []


def merged_names(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    """A pass that ran only before keeps its place among the others."""
    names, place = list(after), 0
    for name in before:
        if name not in after:
            names.insert(place, name)
        place = names.index(name) + 1
    return names


def _diff(before: str, after: str) -> list[str]:
    old, new = before.splitlines(), after.splitlines()
    if old == new:
        return ["@@ only the line endings differ @@" if old else "@@ it is empty, and on one side only @@"]
    # A long listing is compared from just before its first difference.
    same = next((n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))
    start = max(same - 3, 0) if max(len(old), len(new)) > MAX_LINES else 0
    lines = list(difflib.unified_diff(old[start:][:MAX_LINES], new[start:][:MAX_LINES], lineterm=""))[2:]
    if start:
        lines.insert(0, f"@@ lines are counted from line {start + 1} @@")
    if max(len(old), len(new)) > start + MAX_LINES:
        lines.append(f"@@ only the first {MAX_LINES} lines were compared @@")
    return lines
