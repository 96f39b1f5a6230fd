"""Formats numbers, units and names for people, in the same way in every report and on the dashboard."""

from collections.abc import Sequence

from perfboard.analysis.series import Series, Verdict
from perfboard.results import Better, Commit

_TIMES = {"s": 0, "ms": -3, "µs": -6, "ns": -9}  # powers of ten
_PREFIXES = {"P": 15, "T": 12, "G": 9, "M": 6, "k": 3, "": 0}
_FAMILIES = [  # units that differ by powers of ten
    _TIMES,
    *({prefix + unit: power for prefix, power in _PREFIXES.items()} for unit in ("B/s", "FLOP/s", "FLOP", "Hz")),
]
# For each unit, the units that a value can be shown in, largest first, each with its size in the given unit.
_SCALES: dict[str, list[tuple[float, str]]] = {
    unit: [(float(f"1e{power - own_power}"), name) for name, power in family.items()]
    for family in _FAMILIES
    for unit, own_power in family.items()
}
_SCALES["B"] = [(1 << 40, "TiB"), (1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB"), (1, "B")]
_SPELLINGS = {"seconds": "s", "us": "µs", "bytes": "B", "bytes/s": "B/s", "FLOPS": "FLOP/s", "flop/s": "FLOP/s"}
_SILENT_UNITS = ("count", "elements")  # a value in these is shown as a bare number
_UNBOUNDED = 1e6  # a ratio of this size is shown as ∞

MARKS = {
    Verdict.WORSE: "✗",
    Verdict.BETTER: "✓",
    Verdict.CHANGED: "~",
    Verdict.NEW: "+",
    Verdict.REMOVED: "-",
    Verdict.UNDECIDED: "?",
    Verdict.SAME: "=",
}


def scale_for(size: float, unit: str) -> tuple[float, str]:
    """Returns what to divide values of this size by, and the unit that they then have, such as `(0.001, "ms")`."""
    scales = _SCALES.get(_SPELLINGS.get(unit, unit), [(1, "" if unit in _SILENT_UNITS else unit)])
    if not size:
        return 1, scale_for(1, unit)[1]
    return next((scale for scale in scales if abs(size) >= scale[0]), scales[-1])


def quantity(value: float | None, unit: str, digits: int = 3) -> str:
    """Returns a value in a fitting unit, such as "1.5 ms", or "" for None."""
    if value is None:
        return ""
    divisor, name = scale_for(value, unit)
    value /= divisor
    number = f"{value:,.0f}" if 10**digits <= abs(value) + 0.5 < 1e15 else f"{value:.{digits}g}"
    return join(number, name, by=" ")


def precise_quantity(value: float, series: Series) -> str:
    """Returns a single measurement with more digits: 7 if its metric is exact, and otherwise 4."""
    return quantity(value, series.unit, 7 if series.exact else 4)


def before_and_after(before: float | None, after: float | None, unit: str) -> tuple[str, str]:
    """Returns two values with as many digits as it takes to tell them apart."""
    for digits in range(3, 18):
        texts = quantity(before, unit, digits), quantity(after, unit, digits)
        if texts[0] != texts[1] or before == after:
            break
    return texts


def percent_change(before: float | None, after: float | None) -> str:
    """Returns a change such as "+12%", or "" if there is none, a value is missing or the first is zero."""
    if not before or after is None or after == before:
        return ""
    percent = (after - before) / abs(before) * 100
    return f"{percent:+,.0f}%" if abs(percent) >= 10 else f"{percent:+.2g}%"


def change(before: float | None, after: float | None) -> str:
    """Returns `percent_change`, or "from 0" for the change that has no percentage."""
    return "from 0" if before == 0 and after else percent_change(before, after)


def format_ratio(ratio: float) -> str:
    if ratio >= _UNBOUNDED:
        return "∞"
    if ratio >= 10:
        return f"{ratio:,.0f}x"
    return f"{ratio:.2f}x" if ratio >= 0.1 else f"{ratio:.2g}x"


def verdict_label(verdict: Verdict) -> str:
    return f"{MARKS[verdict]} {verdict}"


def setting(series: Series) -> str:
    """Returns the target and the variant, which tell apart the series of one benchmark and metric."""
    return join(series.target, series.variant)


def full_setting(series: Series, with_machine: bool = False) -> str:
    """Returns the compiler, target and variant of a series, and on request its machine and number of threads."""
    return join(series.compiler, setting(series), machine(series) if with_machine else "")


def machine(series: Series) -> str:
    """Returns the machine of a series with its number of threads. Both are empty for an exact metric."""
    return join(series.machine, threads(series))


def threads(series: Series) -> str:
    return plural(series.threads, "thread") if series.threads else ""


def direction(series: Series) -> str:
    return "" if series.better == Better.NEITHER else f"{series.better} is better"


def name_on(name: str, place: str) -> str:
    """Returns "NAME on PLACE", or just the name if the place is empty."""
    return join(name, place, by=" on ")


def byline(commit: Commit) -> str:
    """Returns a commit's hash, author and date."""
    return join(commit.sha, commit.author, f"{commit.date:%Y-%m-%d}", by=" · ")


def summary_line(reason: str) -> str:
    """Returns the main line of a reason: the last of a Python traceback, and otherwise the first."""
    lines = reason.strip().splitlines() or [""]
    return lines[-1 if lines[0].startswith("Traceback (") else 0]


def detail_lines(reason: str) -> list[str]:
    """Returns the lines to show below a reason's `summary_line`: all of a traceback, or else the remaining ones."""
    lines = reason.strip().splitlines()
    return lines if reason.lstrip().startswith("Traceback (") else lines[1:]


def with_reason(benchmark: str, reason: str) -> str:
    return join(benchmark, summary_line(reason), by=": ")


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def join(*parts: str | None, by: str = ", ") -> str:
    """Joins the parts that are not empty."""
    return by.join(filter(None, parts))


def short_list(names: Sequence[str], limit: int | None) -> str:
    """Lists the first `limit` names and counts the others, as in "a, b and 3 more"."""
    shown = names[:limit]
    left_out = len(names) - len(shown)
    return ", ".join(shown) + (f" and {left_out} more" if left_out else "")
