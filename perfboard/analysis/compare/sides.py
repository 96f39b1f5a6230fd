"""Finds the stored runs that a name such as `main`, `1a2b3c4d` or `main@nightly` stands for in a comparison.

Those runs are one *side* of the comparison, its base or its head. The part after `@` is a *variant*: the user's label
for a configuration in which a commit was measured.
"""

from collections.abc import Callable, Collection
from dataclasses import replace

import pandas as pd

from perfboard.analysis.compare.model import VARIANT_MARK, ComparisonSide
from perfboard.analysis.project import MIN_PREFIX, Project
from perfboard.errors import MeasurementError, PerfboardError


def find_side(project: Project, name: str, resolve: Callable[[str], str | None] = lambda name: None) -> ComparisonSide:
    """Returns the side that a name stands for.

    The name is a stored branch, the start of a commit's hash or of a run's id, or anything that `resolve` turns into a
    hash. `NAME@VARIANT` selects that variant's runs there. A variant alone selects the commit of its latest run.
    """
    runs, variants = project.runs, variants_of(project)
    try:
        return _side_among(project, runs, name, resolve)
    except PerfboardError:
        place, variant = _split_variant(name, variants)
        if variant is None and VARIANT_MARK in name and "@{" not in name:  # git's main@{1} names no variant
            known = ", ".join(filter(None, variants)) or "none"
            raise PerfboardError(f"{name} is not measured, and names no variant; the variants are {known}") from None
        if variant is None:
            raise
    own = runs[runs["variant"] == variant]
    if place:
        whole = _side_among(project, runs, place, resolve)
        if whole.commit is None or _with_prefix(place, set(whole.runs)):  # it names one run
            own = own[own["run"].isin(whole.runs)]
        else:
            own = own[own["commit"] == whole.commit.sha]
    if own.empty:
        which = f"of variant {variant}" if variant else "without a variant"
        raise PerfboardError(f"{place or f'project {project.name}'} has no run {which}")
    last = own.iloc[-1]
    side = _side_among(project, own, last["run"] if pd.isna(last["commit"]) else last["commit"], lambda name: None)
    return replace(side, variant=variant)


def variants_of(project: Project, side: ComparisonSide | None = None) -> list[str]:
    """Returns the variants of a side, or of the project, in order of their first runs. Runs without one give ""."""
    runs = project.runs[project.runs["run"].isin(side.runs)] if side else project.runs
    return list(dict.fromkeys(runs["variant"].tolist()))


def narrow_to_variants(
    project: Project, base: ComparisonSide, head: ComparisonSide
) -> tuple[ComparisonSide, ComparisonSide]:
    """Restricts both sides to one variant each, if the user means to compare variants.

    That is so if either side names a variant, or if the sides are runs of one commit in two different variants. A side
    that names no variant is then given one. Between two commits, it gets the other side's variant. Within one commit,
    it gets a variant other than the other side's.
    """
    is_one_commit = base.commit == head.commit
    if base.variant is None and head.variant is None:
        olds, news = (variants_of(project, side) if is_one_commit else [] for side in (base, head))
        if not (len(olds) == len(news) == 1 and olds != news):
            return base, head

    def narrow(side: ComparisonSide, other: ComparisonSide) -> ComparisonSide:
        if side.variant is not None:
            return side
        variants = variants_of(project, side)
        if is_one_commit:
            fitting = [variant for variant in variants if variant != other.variant]
        else:
            fitting = [variant for variant in variants if variant == other.variant]
        variant = min(fitting or variants, key=bool)  # the runs without a variant are preferred
        runs = project.runs[project.runs["run"].isin(side.runs) & (project.runs["variant"] == variant)]
        return replace(side, runs=tuple(runs["run"]), variant=variant)

    return narrow(base, head), narrow(head, base)


def _side_among(
    project: Project, runs: pd.DataFrame, name: str, resolve: Callable[[str], str | None]
) -> ComparisonSide:
    """Returns the side that a name without a variant stands for, looking only at `runs`."""
    resolved = resolve(name)
    measured = set(runs["commit"].dropna().tolist())
    if resolved is None and name and name not in measured and (line := project.branch_history(name)):
        resolved = line[-1].sha
    matches = [resolved] if resolved else _with_prefix(name, measured)
    if not matches and len(ids := _with_prefix(name, set(runs["run"]))) == 1:
        chosen = _without_unbuilt(runs[runs["run"] == ids[0]], name)
    elif len(matches) > 1:
        raise PerfboardError(f"{name} starts {len(matches)} measured commits; give more of the hash")
    elif not matches:
        raise PerfboardError(f"{name!r} is not a measured commit, a branch or a run of project {project.name}")
    elif matches[0] not in measured:
        others = [other for other in project.store.projects() if other != project.name]
        hint = f"; the store also has project {', '.join(others)}" if others else ""
        missing = f"{name} ({matches[0][:8]}) has no run in project {project.name}"
        raise PerfboardError(f"{missing}; check it out and use `perfboard run`{hint}")
    else:
        chosen = _without_unbuilt(runs[runs["commit"] == matches[0]], name)
        # Runs with local edits differ from each other too, so they are never pooled: the latest stands alone.
        chosen = chosen.tail(1) if chosen["dirty"].all() else chosen[~chosen["dirty"]]
    commit = project.commits.get(chosen["commit"].iloc[0])
    return ComparisonSide(commit, tuple(chosen["run"]), dirty=bool(chosen["dirty"].iloc[0]))


def _without_unbuilt(runs: pd.DataFrame, name: str) -> pd.DataFrame:
    """Drops the runs whose commit did not build, beside which every benchmark would seem new or removed.

    Raises MeasurementError if that leaves none.
    """
    built = runs[runs["problem"] == ""]
    if built.empty:
        cause = runs["problem"].iloc[-1].partition("\n")[0].rstrip(":.")
        raise MeasurementError(f"{name} could not be measured ({cause}); choose another commit")
    return built


def distance_to_measured(project: Project, line: list[str], head: ComparisonSide) -> int:
    """Returns how many commits back the base must move to reach one with a run without local edits.

    `line` is the base and its first parents, newest first. The result is 0 if the base has a run itself, if no ancestor
    has one, or if the nearest that does is the head.
    """
    runs = project.runs[project.runs["problem"] == ""]
    if not line or line[0] in set(runs["commit"]):
        return 0
    clean = set(runs.loc[~runs["dirty"].astype(bool), "commit"])
    distance = next((index for index, sha in enumerate(line) if sha in clean), 0)
    return 0 if head.commit and head.commit.sha == line[distance] else distance


def _with_prefix(prefix: str, names: set[str]) -> list[str]:
    """Returns the name that equals `prefix`, or else all that start with it. A very short prefix matches none."""
    if prefix in names:
        return [prefix]
    return [name for name in names if len(prefix) >= MIN_PREFIX and name.startswith(prefix.lower())]


def _split_variant(name: str, variants: Collection[str]) -> tuple[str, str | None]:
    """Splits a side's name into a commit and a variant, which is None if the name has none of `variants`.

    `main@nightly` gives both, `nightly` gives an empty commit, and `main@` gives the empty variant of the runs that
    have none. A variant may contain `@` itself, so the longest one that fits is taken.
    """
    if name and name in variants:
        return "", name
    fitting = [variant for variant in {*variants, ""} if name.endswith(VARIANT_MARK + variant)]
    variant = max(fitting, key=len, default=None)
    return (name, None) if variant is None else (name.removesuffix(VARIANT_MARK + variant), variant)
