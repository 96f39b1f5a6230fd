"""What a project counts as a regression: its thresholds, and the benchmarks that it has renamed or retired."""

import functools
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

THRESHOLD_KEYS = "benchmark", "metric", "least_change", "tolerance", "gates", "detector"
_PARTS = "[", "::", "/"  # what follows a whole function, module or folder in a benchmark's name


@dataclass(frozen=True)
class Threshold:
    benchmark: str
    metric: str
    limits: dict[str, Any]  # by the names of the fields of a series that they replace


# Every edit moves the number of calls a little, so without this each would be flagged.
_DEFAULTS = (Threshold("*", "python_calls", {"tolerance": 0.0, "relative_tolerance": 0.01}),)


@dataclass(frozen=True)
class Policy:
    thresholds: tuple[Threshold, ...] = ()
    aliases: dict[str, str] = field(default_factory=dict)  # old name: new name
    retired: tuple[str, ...] = ()
    source: dict[str, Any] = field(default_factory=dict)  # the settings that `read_policy` made it from
    base: "Policy | None" = None  # in a check, the base's: a pull request is judged by the stricter of the two

    def limits(self, benchmark: str, metric: str) -> dict[str, Any]:
        """Of the thresholds that match, a later one outranks an earlier, setting by setting."""
        every = *_DEFAULTS, *self.thresholds
        matching = (t for t in every if matches(t.benchmark, benchmark) and matches(t.metric, metric))
        return {name: value for threshold in matching for name, value in threshold.limits.items()}

    @property
    def detectors(self) -> list[str]:
        """The names of those that it asks for."""
        return sorted({t.limits["detector"] for t in self.thresholds if "detector" in t.limits})

    def current_name(self, benchmark: str) -> str:
        """After every renaming. The longest old name that fits goes first, and each alias applies once."""
        used = set[str]()
        while fitting := self.aliases and [
            old for old in _beginnings(benchmark) if old in self.aliases and old not in used
        ]:
            old, new = fitting[-1], self.aliases[fitting[-1]]
            used.add(old)
            if not (len(new) > len(old) and new in _beginnings(benchmark)):  # a folder that moved into itself
                benchmark = new + benchmark[len(old) :]
        return benchmark

    def is_retired(self, benchmark: str) -> bool:
        was_retired = self.base is None or self.base.is_retired(benchmark)
        return was_retired and any(matches(pattern, benchmark) for pattern in self.retired)


def read_policy(settings: Mapping[str, Any]) -> Policy:
    """From `[tool.perfboard]`. Raises ValueError, with a message that names the setting."""
    entries, aliases = settings.get("thresholds", []), settings.get("aliases", {})
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise ValueError("thresholds must be a list of tables: start each with [[tool.perfboard.thresholds]]")
    if not isinstance(aliases, dict) or not all(old and new and isinstance(new, str) for old, new in aliases.items()):
        raise ValueError('aliases must be a table of "old name" = "new name", with both names in quotes')
    for start in aliases:
        name = start
        for _ in aliases:
            if (name := aliases.get(name, "")) == start:
                raise ValueError(f"aliases lead from {start} back to itself; keep only those that lead to today's name")
    thresholds = tuple(_threshold(entry, f"threshold {number}") for number, entry in enumerate(entries, 1))
    if detector := settings.get("detector"):
        thresholds = Threshold("*", "*", {"detector": detector}), *thresholds
    source = {name: settings[name] for name in ("thresholds", "aliases", "retired", "detector") if settings.get(name)}
    renamed = {_bare(old): _bare(new) for old, new in aliases.items()}
    return Policy(thresholds, renamed, tuple(settings.get("retired", ())), source)


def _bare(name: str) -> str:
    """As it stands in a benchmark's name: "./bench/" is the folder "bench"."""
    return name.removeprefix("./").removesuffix("::").rstrip("/") or name


def _threshold(entry: dict[str, Any], place: str) -> Threshold:
    limits: dict[str, Any] = {}
    for name, value in entry.items():
        wrong = f"{place}: {name} must be {{}}, not {{!r}}"
        if name not in THRESHOLD_KEYS:
            raise ValueError(f"{place} has no setting {name}; it has {', '.join(THRESHOLD_KEYS)}")
        if name == "least_change":
            # A bare 10 or 0.1 could mean either a percentage or a fraction.
            if (fraction := _fraction(value)) is None:
                raise ValueError(wrong.format('a percentage in quotes, such as "10%"', value))
            limits[name] = fraction
        elif name == "tolerance":
            is_amount = type(value) in (int, float) and 0 <= value < 1e300
            if not is_amount and _fraction(value) is None:
                raise ValueError(wrong.format('a number that is not negative, or a percentage such as "1%"', value))
            limits |= {name: float(value) if is_amount else 0.0, "relative_tolerance": _fraction(value) or 0.0}
        elif name == "gates":
            if not isinstance(value, bool):
                raise ValueError(wrong.format("true or false", value))
            limits[name] = value
        elif not isinstance(value, str) or not value:
            raise ValueError(wrong.format("a name in quotes" if name == "detector" else "a pattern in quotes", value))
        elif name == "detector":
            limits[name] = value
    if not limits:
        raise ValueError(f"{place} sets nothing; give it least_change, tolerance, gates or detector")
    return Threshold(entry.get("benchmark", "*"), entry.get("metric", "*"), limits)


def _fraction(value: object) -> float | None:
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*%\s*", value) if isinstance(value, str) else None
    return float(match[1]) / 100 if match and math.isfinite(float(match[1])) else None


def _beginnings(name: str) -> list[str]:
    """Its folders, module, class and function, and itself, shortest first."""
    return [name[: match.start()] for match in re.finditer("|".join(map(re.escape, _PARTS)), name)] + [name]


def matches(pattern: str, name: str) -> bool:
    return bool(_compiled(pattern).match(name))


def accepts(pattern: str, benchmark: str) -> bool:
    """Whether a `Perf-Accept` pattern covers a benchmark. It may leave out the folders, the module and the class."""
    starts = (match.end() for match in re.finditer("::|/", benchmark.partition("[")[0]))
    return any(matches(pattern.removeprefix("./"), benchmark[start:]) for start in (0, *starts))


@functools.cache
def _compiled(pattern: str) -> re.Pattern[str]:
    """Only * and ? are special, since names are full of brackets. A pattern also matches what lies inside it."""
    wild = re.escape(re.sub(r"\*+", "*", pattern).rstrip("/")).replace(r"\*", ".*").replace(r"\?", ".")
    return re.compile(rf"{wild}(?:\Z|{'|'.join(map(re.escape, _PARTS))})", re.DOTALL)
