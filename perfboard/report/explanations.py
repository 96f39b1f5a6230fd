"""Says why a benchmark changed, in the same words for an alert, a check and a bisection.

The evidence is the difference between the benchmark's *artifacts* at two commits. Those are the texts stored with a
result, such as a compiler's *listings* of the program after each stage. *Suspects* are whatever changed besides the
code: the packages, the machine or its set-up.
"""

import shlex
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from perfboard.analysis.check.bisection import Bisection
from perfboard.analysis.why.artifacts import ArtifactDiff, Difference
from perfboard.analysis.why.explanations import Explanation, Why
from perfboard.analysis.why.suspects import Suspects
from perfboard.report import blame_text, text
from perfboard.results.blame import Blame
from perfboard.results.profile import Cost

MAX_NAMED = 8  # the most decisions or packages that a summary names
MAX_FILES = 10  # the most changed files that a bisection names

# What each of the compiler's listings shows, to complete the sentence that names the first one to differ.
_ORIGINS = {
    "graph/input": "the graph that the compiler was given",
    "steps": "from the schedule steps",
    "loops": "from fusion",
    "schedule": "from scheduling",
    "triton": "the kernel's source",
    "launch": "the arguments as Triton specialises them",
}
# These repeat the other artifacts, or are long and say little more than the source that they were compiled from.
_ON_REQUEST = "explain", "explain.json", "ptx", "amdgcn", "assembly", "llvm"


def subject(explanation: Explanation) -> str:
    """Returns the name of the explained benchmark, with its target and variant."""
    series = explanation.series[0]
    return text.name_on(series.benchmark, text.setting(series))


class Reasons(NamedTuple):
    """Holds the sentences that explain one benchmark's change, in the order of reading."""

    culprits: list[str]  # the functions or dispatches that the profiles blame
    decisions: list[str]  # what the compiler did differently
    conclusions: list[str]


def reasons(difference: Difference, is_noisy: bool, benchmark_edited: bool, limit: int | None = None) -> list[str]:
    """Returns the sentences of `grouped_reasons` as one list."""
    return [line for group in grouped_reasons(difference, is_noisy, benchmark_edited, limit) for line in group]


def grouped_reasons(
    difference: Difference, is_noisy: bool, benchmark_edited: bool, limit: int | None = None
) -> Reasons:
    """Returns sentences about a difference: the blamed functions, the compiler's changed decisions, and the rest.

    `is_noisy` says that a noisy metric is among those that moved. `limit` caps the number of decisions, and of the
    sentences about each cost.
    """
    decisions = difference.decisions[:limit]
    if left_out := len(difference.decisions) - len(decisions):
        decisions.append(f"and {text.plural(left_out, 'more decision')}")
    culprits, conclusions = list[str](), list[str]()
    for blame in difference.blames:
        if blame_text.can_tell(blame):
            # The details of a blame would push a compiler's decisions out of sight.
            culprits += blame_text.sentences(blame, is_brief=bool(decisions))[:limit]
        elif is_noisy or blame.cost is not Cost.TIME:  # a time that has not moved needs no explaining
            conclusions += blame_text.sentences(blame)[:limit]
    if stage := difference.first_stage:
        origin = f"from the pass {stage.removeprefix('graph/')}" if stage.startswith("graph/") else "from the back end"
        conclusions.insert(0, f"The first output that differs is {stage}, {_ORIGINS.get(stage, origin)}.")
    if difference.same_code:
        elsewhere = ", so look at the machine, the packages or the code around it" if is_noisy and not culprits else ""
        conclusions.append(f"The generated code is identical{elsewhere}.")
    elif difference.same_code is None and difference.has_artifacts:
        names = ", ".join(diff.name for diff in difference.diffs)
        conclusions.append(f"Artifacts that differ: {names}." if names else "Every artifact is the same on both sides.")
    if benchmark_edited:
        conclusions.append("The benchmark itself was edited here, without a new version.")
    return Reasons(culprits, decisions, conclusions)


def how_to_profile(benchmark: str, base: str, head: str) -> str:
    """Returns the advice for a benchmark that has no profiles at two commits."""
    command = shlex.join(["perfboard", "profile", benchmark, base, head])
    return f"No function can be named without a profile of both sides. `{command}` takes them, and says why it changed."


def advice_for(why: Why) -> str:
    """Returns how to get an explanation for an alert whose benchmarks have none, or ""."""
    if not why.explanations or any(map(reasons_for, why.explanations)):
        return ""
    first = why.explanations[0]
    if all(series.exact for series in first.series):
        return "Record a plan or a listing with `perf.artifact`, and its diff will be here."
    return how_to_profile(first.series[0].benchmark, first.base.short, first.head.short)


def reasons_for(explanation: Explanation, limit: int | None = None) -> list[str]:
    """Returns the `reasons` for one benchmark of an alert."""
    is_noisy = any(not series.exact for series in explanation.series)
    return reasons(explanation.difference, is_noisy, explanation.benchmark_edited, limit)


def hunk_diffs(blames: Iterable[Blame]) -> list[ArtifactDiff]:
    """Returns the edits to the blamed functions as diffs, each named by its file and line."""
    return [ArtifactDiff(blame_text.place(hunk.file, hunk.line), hunk.lines) for hunk in blame_text.hunks(blames)]


def main_diffs(difference: Difference) -> Iterator[ArtifactDiff]:
    """Yields the diffs that are worth reading first.

    Most of a compiler's passes hand the same difference on, so repeats are left out, and so is low-level code.
    """
    shown = set[tuple[str, ...]]()
    for diff in difference.diffs:
        changed = tuple(line for line in diff.lines if line[:1] in "+-")
        is_minor = difference.same_code is not None and diff.name != difference.first_stage
        if not (is_minor and (diff.name in _ON_REQUEST or changed in shown)):
            shown.add(changed)
            yield diff


def suspect_lines(suspects: Suspects, limit: int | None = None) -> Iterator[str]:
    """Yields a sentence each for the packages, the set-up and the hardware that changed. `limit` caps each list."""
    # Upgrades come first: a package that came or went is seldom the one that does the work.
    ordered = sorted(suspects.packages.items(), key=lambda item: None in item[1])
    if packages := [f"{name} {old or 'absent'} → {new or 'absent'}" for name, (old, new) in ordered]:
        yield f"Suspects, which changed at the same point: {text.short_list(packages, limit)}."
    if facts := [f"{name} {old} → {new}" for name, (old, new) in suspects.facts.items()]:
        yield f"The machine's set-up changed at the same point: {text.short_list(facts, limit)}."
    for old, new in suspects.machines:
        yield f"The machine changed at the same point: {old} ({old.system}) → {new} ({new.system})."


def bisection_reasons(found: Bisection) -> list[str]:
    """Returns the sentences that explain the commit that a bisection blames."""
    lines = list(suspect_lines(found.suspects, MAX_NAMED))
    if found.difference and found.change:
        lines = reasons(found.difference, not found.change.exact, found.benchmark_edited) + lines
    if found.files:
        lines.append(f"Files changed: {text.short_list(found.files, MAX_FILES)}")
    if found.culprit and len(found.culprit.parents) > 1:
        first, merged = (sha[:8] for sha in found.culprit.parents[:2])
        lines.append(f"It is a merge. To look inside, bisect from $(git merge-base {first} {merged}) to {merged}.")
    return lines
