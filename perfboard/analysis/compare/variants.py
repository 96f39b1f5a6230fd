"""Sets one variant's series against another's, as for two versions of a dependency on one commit."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterable

from perfboard.analysis.series import Series

MARK = "@"  # in the name of a side, between a commit and a variant


def split_name(name: str, variants: Collection[str]) -> tuple[str, str | None]:
    """`main@nightly` is a commit and a variant, `nightly` a variant alone, and `main@` the runs without one."""
    if name and name in variants:
        return "", name
    fitting = [variant for variant in {*variants, ""} if name.endswith(MARK + variant)]
    variant = max(fitting, key=len, default=None)
    return (name, None) if variant is None else (name.removesuffix(MARK + variant), variant)


def counterparts(of_series: Iterable[Series], others: Iterable[Series], variant: str) -> dict[Series, Series]:
    """For each series, the one among `others` that measures the same; failing that, itself under their variant.

    A variant may be another compiler, so the compilers need match only where there is a choice.
    """
    alike = defaultdict[tuple[object, ...], list[Series]](list)
    for other in others:
        alike[_measurement(other)].append(other)
    found = {}
    for series in of_series:
        choice = alike.get(_measurement(series), [])
        fitting = [other for other in choice if other.compiler == series.compiler or len(choice) == 1]
        found[series] = fitting[0] if fitting else dataclasses.replace(series, variant=variant)
    return found


def _measurement(s: Series) -> tuple[object, ...]:
    return s.benchmark, s.params, s.version, s.metric, s.target, s.unit, s.better, s.exact, s.machine, s.threads
