"""Reads and applies a project's policy: its thresholds, and the benchmarks that it has renamed or retired.

The policy is the part of `[tool.perfboard]` that decides what counts as a regression.

A *threshold* says how far some metrics may move, and whether they *gate*: whether a change for the worse is a
regression. An *alias* maps a benchmark's old name to its new one, so that its history continues. A *retired* benchmark
may disappear without an alert.
"""

import functools
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

THRESHOLD_KEYS = "benchmark", "metric", "least_change", "tolerance", "gates", "detector"
_SEPARATORS = "[", "::", "/"  # what follows a whole function, module or folder in a benchmark's name


@dataclass(frozen=True)
class Threshold:
    """Holds one `[[tool.perfboard.thresholds]]` entry: the limits for the benchmarks and metrics that match two
    patterns.
    """

    benchmark: str
    metric: str
    limits: dict[str, Any]  # new values for fields of `Series`, by field name


# Nearly every edit changes the number of Python calls a little, so without a tolerance each would be flagged.
_DEFAULTS = (
    Threshold("*", "python_calls", {"tolerance": 0.0, "relative_tolerance": 0.01}),
    # The number of instructions also moves with where objects lie in memory.
    Threshold("*", "cpu_instructions", {"tolerance": 200.0, "relative_tolerance": 0.01}),
    # Unlike valgrind, the CPU's counters cannot leave out the memory allocator, whose work varies much more.
    Threshold("*", "cpu_instructions[cpu:*]", {"relative_tolerance": 0.1}),
    # memray also sees its own first use, and the blocks of 16 KiB in which Python keeps its frames.
    Threshold("*", "peak_memory[memray]", {"tolerance": 20_000.0}),
)


@dataclass(frozen=True)
class Policy:
    """Holds a project's thresholds, its aliases for renamed benchmarks, and the patterns of its retired ones."""

    thresholds: tuple[Threshold, ...] = ()
    aliases: dict[str, str] = field(default_factory=dict)  # old name: new name
    retired: tuple[str, ...] = ()
    source: dict[str, Any] = field(default_factory=dict)  # the settings that `read_policy` made it from
    base: "Policy | None" = None  # in a pull-request check, the base commit's policy; the stricter one applies

    def limits(self, benchmark: str, metric: str) -> dict[str, Any]:
        """Returns the limits for one metric. If several matching thresholds set one limit, the last wins."""
        every = *_DEFAULTS, *self.thresholds
        matching = (t for t in every if matches(t.benchmark, benchmark) and matches(t.metric, metric))
        return {name: value for threshold in matching for name, value in threshold.limits.items()}

    @property
    def detectors(self) -> list[str]:
        """Returns the names of the change detectors that the thresholds ask for."""
        return sorted({t.limits["detector"] for t in self.thresholds if "detector" in t.limits})

    def current_name(self, benchmark: str) -> str:
        """Returns a benchmark's name after every renaming.

        An alias may rename a folder, module, class or function. The longest old name that fits goes first, and each
        alias applies once. With "old" = "bench" and "bench/a.py" = "bench/b.py", the name "old/a.py::test[1]" becomes
        "bench/b.py::test[1]".
        """
        used = set[str]()
        while self.aliases:
            fitting = [old for old in _prefixes(benchmark) if old in self.aliases and old not in used]
            if not fitting:
                break
            old, new = fitting[-1], self.aliases[fitting[-1]]
            used.add(old)
            # With "bench" = "bench/cpu", a name that starts with bench/cpu is a new one already.
            is_renamed = len(new) > len(old) and new in _prefixes(benchmark)
            if not is_renamed:
                benchmark = new + benchmark[len(old) :]
        return benchmark

    def is_retired(self, benchmark: str) -> bool:
        """Says whether a benchmark may disappear without an alert. In a check, the base must have retired it too."""
        was_retired = self.base is None or self.base.is_retired(benchmark)
        return was_retired and any(matches(pattern, benchmark) for pattern in self.retired)


def read_policy(settings: Mapping[str, Any]) -> Policy:
    """Reads the policy from `[tool.perfboard]`. Raises ValueError, with a message that names the setting."""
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
    thresholds = tuple(_read_threshold(entry, f"threshold {number}") for number, entry in enumerate(entries, 1))
    if detector := settings.get("detector"):
        thresholds = Threshold("*", "*", {"detector": detector}), *thresholds
    source = {name: settings[name] for name in ("thresholds", "aliases", "retired", "detector") if settings.get(name)}
    renamed = {_normalize_name(old): _normalize_name(new) for old, new in aliases.items()}
    return Policy(thresholds, renamed, tuple(settings.get("retired", ())), source)


def _normalize_name(name: str) -> str:
    """Spells a path as benchmarks' names do, so that "./bench/" becomes "bench"."""
    return name.removeprefix("./").removesuffix("::").rstrip("/") or name


def _read_threshold(entry: dict[str, Any], place: str) -> Threshold:
    """Reads one threshold. `place` names it in error messages."""
    limits: dict[str, Any] = {}
    for name, value in entry.items():
        wrong = f"{place}: {name} must be {{}}, not {{!r}}"
        if name not in THRESHOLD_KEYS:
            raise ValueError(f"{place} has no setting {name}; it has {', '.join(THRESHOLD_KEYS)}")
        if name == "least_change":
            # A bare 10 or 0.1 could mean either a percentage or a fraction.
            if (fraction := _parse_percentage(value)) is None:
                raise ValueError(wrong.format('a percentage in quotes, such as "10%"', value))
            limits[name] = fraction
        elif name == "tolerance":
            is_amount = type(value) in (int, float) and 0 <= value < 1e300
            if not is_amount and _parse_percentage(value) is None:
                raise ValueError(wrong.format('a number that is not negative, or a percentage such as "1%"', value))
            limits |= {name: float(value) if is_amount else 0.0, "relative_tolerance": _parse_percentage(value) or 0.0}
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


def _parse_percentage(value: object) -> float | None:
    """Returns the fraction that a text such as "10%" stands for, or None for any other value."""
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*%\s*", value) if isinstance(value, str) else None
    return float(match[1]) / 100 if match and math.isfinite(float(match[1])) else None


def _prefixes(name: str) -> list[str]:
    """Returns the names of a benchmark's folders, module, class and function, and its own name, shortest first."""
    return [name[: match.start()] for match in re.finditer("|".join(map(re.escape, _SEPARATORS)), name)] + [name]


def matches(pattern: str, name: str) -> bool:
    """Says whether a pattern with * and ? matches a name, or a folder, module or function that contains it."""
    return bool(_compile_pattern(pattern).match(name))


def accepts(pattern: str, benchmark: str) -> bool:
    """Says whether the pattern of a commit's `Perf-Accept` trailer, which accepts a regression, covers a benchmark.

    The pattern may leave out the benchmark's folders, module and class.
    """
    starts = (match.end() for match in re.finditer("::|/", benchmark.partition("[")[0]))
    return any(matches(pattern.removeprefix("./"), benchmark[start:]) for start in (0, *starts))


@functools.cache
def _compile_pattern(pattern: str) -> re.Pattern[str]:
    """Turns a pattern into a regular expression. Only * and ? are special, since names are full of brackets."""
    simplified = re.sub(r"\*+", "*", pattern).rstrip("/")
    wild = re.escape(simplified).replace(r"\*", ".*").replace(r"\?", ".")
    return re.compile(rf"{wild}(?:\Z|{'|'.join(map(re.escape, _SEPARATORS))})", re.DOTALL)
