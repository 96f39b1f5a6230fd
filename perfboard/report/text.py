"""Numbers and names as people read them."""

from collections.abc import Sequence

from perfboard.analysis.series import Series, Verdict
from perfboard.results import Better, Commit

_TIMES = {"s": 0, "ms": -3, "µs": -6, "ns": -9}  # powers of ten
_PREFIXES = {"P": 15, "T": 12, "G": 9, "M": 6, "k": 3, "": 0}
_FAMILIES = [_TIMES, *({p + unit: power for p, power in _PREFIXES.items()} for unit in ("B/s", "FLOP/s", "FLOP", "Hz"))]
_SCALES: dict[str, list[tuple[float, str]]] = {
    unit: [(float(f"1e{power - own}"), name) for name, power in family.items()]
    for family in _FAMILIES
    for unit, own in family.items()
} | {"B": [(1 << 40, "TiB"), (1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB"), (1, "B")]}
_SPELLINGS = {"seconds": "s", "us": "µs", "bytes": "B", "bytes/s": "B/s", "FLOPS": "FLOP/s", "flop/s": "FLOP/s"}
_UNSPOKEN = ("count", "elements")
_UNBOUNDED = 1e6  # an interval that reaches this ratio has no end to speak of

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
    """What to divide values of this size by, and the unit that they then have."""
    scales = _SCALES.get(_SPELLINGS.get(unit, unit), [(1, "" if unit in _UNSPOKEN else unit)])
    if not size:
        return 1, scale_for(1, unit)[1]
    return next((scale for scale in scales if abs(size) >= scale[0]), scales[-1])


def quantity(value: float | None, unit: str, digits: int = 3) -> str:
    if value is None:
        return ""
    divisor, name = scale_for(value, unit)
    value /= divisor
    number = f"{value:,.0f}" if 10**digits <= abs(value) + 0.5 < 1e15 else f"{value:.{digits}g}"
    return join(number, name, by=" ")


def precise_quantity(value: float, series: Series) -> str:
    """With the digits that a single measurement deserves."""
    return quantity(value, series.unit, 7 if series.exact else 4)


def before_and_after(before: float | None, after: float | None, unit: str) -> tuple[str, str]:
    """With as many digits as it takes to tell them apart."""
    for digits in range(3, 18):
        texts = quantity(before, unit, digits), quantity(after, unit, digits)
        if texts[0] != texts[1] or before == after:
            break
    return texts


def percent_change(before: float | None, after: float | None) -> str:
    if not before or after is None or after == before:
        return ""
    percent = (after - before) / abs(before) * 100
    return f"{percent:+,.0f}%" if abs(percent) >= 10 else f"{percent:+.2g}%"


def change(before: float | None, after: float | None) -> str:
    """As `percent_change`, with words for the change that has no percentage."""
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
    """What, beside its benchmark and metric, tells a series from its neighbours."""
    return join(series.target, series.variant)


def full_setting(series: Series, with_machine: bool = False) -> str:
    """With its compiler, and on request its machine and number of threads."""
    return join(series.compiler, setting(series), machine(series) if with_machine else "")


def machine(series: Series) -> str:
    """Returns the machine of a series with its number of threads. Both are empty for an exact metric."""
    return join(series.machine, threads(series))


def threads(series: Series) -> str:
    return plural(series.threads, "thread") if series.threads else ""


def direction(series: Series) -> str:
    return "" if series.better == Better.NEITHER else f"{series.better} is better"


def name_on(name: str, place: str) -> str:
    return join(name, place, by=" on ")


def byline(commit: Commit) -> str:
    return join(commit.sha, commit.author, f"{commit.date:%Y-%m-%d}", by=" · ")


def summary_line(reason: str) -> str:
    """One line of what may be a whole traceback."""
    lines = reason.strip().splitlines() or [""]
    return lines[-1 if lines[0].startswith("Traceback (") else 0]


def detail_lines(reason: str) -> list[str]:
    """The lines that its gist leaves out, such as the end of a log."""
    lines = reason.strip().splitlines()
    return lines if reason.lstrip().startswith("Traceback (") else lines[1:]


def with_reason(benchmark: str, reason: str) -> str:
    return join(benchmark, summary_line(reason), by=": ")


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def join(*parts: str | None, by: str = ", ") -> str:
    """Those that are not empty."""
    return by.join(filter(None, parts))


def short_list(names: Sequence[str], limit: int | None) -> str:
    """Such as "a, b and 3 more"."""
    shown = names[:limit]
    left_out = len(names) - len(shown)
    return ", ".join(shown) + (f" and {left_out} more" if left_out else "")
