"""Sets one variant's series against another's, as for two versions of a dependency on one commit."""

from collections.abc import Callable, Collection
from dataclasses import replace

import pandas as pd

from perfboard.analysis.compare.model import VARIANT_MARK, ComparisonSide
from perfboard.analysis.project import MIN_PREFIX, Project
from perfboard.errors import MeasurementError, PerfboardError


def split_name(name: str, variants: Collection[str]) -> tuple[str, str | None]:
    """`main@nightly` is a commit and a variant, `nightly` a variant alone, and `main@` the runs without one."""
    if name and name in variants:
        return "", name
    fitting = [variant for variant in {*variants, ""} if name.endswith(VARIANT_MARK + variant)]
    variant = max(fitting, key=len, default=None)
    return (name, None) if variant is None else (name.removesuffix(VARIANT_MARK + variant), variant)


def find_side(project: Project, name: str, resolve: Callable[[str], str | None] = lambda name: None) -> ComparisonSide:
    """`name` is anything that `resolve` turns into a hash, a stored branch, or the start of a hash or of a run's id.

    `NAME@VARIANT` is that variant's runs there, and a variant alone is its latest run's commit.
    """
    runs, variants = project.runs, variants_of(project)
    try:
        return _side_among(project, runs, name, resolve)
    except PerfboardError:
        place, variant = split_name(name, variants)
        if variant is None and VARIANT_MARK in name and VARIANT_MARK + "{" not in name:
            known = ", ".join(filter(None, variants)) or "none"
            raise PerfboardError(f"{name} is not measured, and names no variant; the variants are {known}") from None
        if variant is None:
            raise
    own = runs[runs["variant"] == variant]
    if place:
        whole = _side_among(project, runs, place, resolve)
        if whole.commit is None or _starting(place, set(whole.runs)):  # it names one run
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
    """In the order of their first runs. Runs without one give the empty name."""
    runs = project.runs[project.runs["run"].isin(side.runs)] if side else project.runs
    return list(dict.fromkeys(runs["variant"].tolist()))


def narrow_to_variants(
    project: Project, base: ComparisonSide, head: ComparisonSide
) -> tuple[ComparisonSide, ComparisonSide]:
    """Where one side is a variant, or the two are runs of one commit in different variants, each side becomes one."""
    is_one_commit = base.commit == head.commit
    if base.variant is None and head.variant is None:
        olds, news = (variants_of(project, side) if is_one_commit else [] for side in (base, head))
        if not (len(olds) == len(news) == 1 and olds != news):
            return base, head

    def one(side: ComparisonSide, other: ComparisonSide) -> ComparisonSide:
        if side.variant is not None:
            return side
        # At another commit the same variant is meant, and at the same commit another.
        variant = min(variants_of(project, side), key=lambda v: ((v == other.variant) == is_one_commit, bool(v)))
        runs = project.runs[project.runs["run"].isin(side.runs) & (project.runs["variant"] == variant)]
        return replace(side, runs=tuple(runs["run"]), variant=variant)

    return one(base, head), one(head, base)


def _side_among(
    project: Project, runs: pd.DataFrame, name: str, resolve: Callable[[str], str | None]
) -> ComparisonSide:
    resolved = resolve(name)
    measured = set(runs["commit"].dropna().tolist())
    if resolved is None and name and name not in measured and (line := project.branch_history(name)):
        resolved = line[-1].sha
    matches = [resolved] if resolved else _starting(name, measured)
    if not matches and len(ids := _starting(name, set(runs["run"]))) == 1:
        chosen = _built(runs[runs["run"] == ids[0]], name)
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
        chosen = _built(runs[runs["commit"] == matches[0]], name)
        # Runs with local edits differ from each other too, so they stand in only one at a time.
        chosen = chosen.tail(1) if chosen["dirty"].all() else chosen[~chosen["dirty"]]
    return ComparisonSide(
        project.commits.get(chosen["commit"].iloc[0]), tuple(chosen["run"]), bool(chosen["dirty"].iloc[0])
    )


def _built(runs: pd.DataFrame, name: str) -> pd.DataFrame:
    """Beside a commit that did not build, every benchmark would seem to be new or removed."""
    if (built := runs[runs["problem"] == ""]).empty:
        cause = runs["problem"].iloc[-1].partition("\n")[0].rstrip(":.")
        raise MeasurementError(f"{name} could not be measured ({cause}); choose another commit")
    return built


def distance_to_measured(project: Project, line: list[str], head: ComparisonSide) -> int:
    """Along a line of ancestors, to the nearest with a clean run. 0 if that is the head, or there is none."""
    runs = project.runs[project.runs["problem"] == ""]
    if not line or line[0] in set(runs["commit"]):
        return 0
    clean = set(runs.loc[~runs["dirty"].astype(bool), "commit"])
    distance = next((index for index, sha in enumerate(line) if sha in clean), 0)
    return 0 if head.commit and head.commit.sha == line[distance] else distance


def _starting(prefix: str, names: set[str]) -> list[str]:
    if prefix in names:
        return [prefix]
    return [name for name in names if len(prefix) >= MIN_PREFIX and name.startswith(prefix.lower())]
