"""Converts units as tools spell them to base units, and infers whether a metric is better when lower or higher."""

import functools
import re
import unicodedata
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction

from perfboard.results import Better

_PREFIXES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "p": 10**15}
_BYTE_PREFIXES = _PREFIXES | {f"{letter}i": 1024**power for power, letter in enumerate("kmgtp", 1)}
_TIMES = {
    spelling: seconds
    for spellings, seconds in {
        "ps psec picosecond": Fraction(1, 10**12),
        "ns nsec nanosecond nano": Fraction(1, 10**9),
        "us usec \N{GREEK SMALL LETTER MU}s \N{GREEK SMALL LETTER MU}sec microsecond micro": Fraction(1, 10**6),
        "ms msec millisecond milli": Fraction(1, 10**3),
        "s sec second": Fraction(1),
        "min minute": Fraction(60),
        "h hr hour": Fraction(3600),
    }.items()
    for word in spellings.split()
    for spelling in ([word, f"{word}s"] if len(word) > 2 else [word])
}
_AMOUNTS = {
    prefix + spelling: (base, Fraction(size))
    for base, spellings, prefixes in (("B", "b byte bytes", _BYTE_PREFIXES), ("FLOP", "flop flops", _PREFIXES))
    for spelling in spellings.split()
    for prefix, size in prefixes.items()
}
_BITS = re.compile(r"[KMGT]i?b\b|[kKMGT]?bps")  # units of bits, such as Mb; only letter case tells them from bytes
_CALLS = {"op", "ops", "iter", "iteration", "it", "call", "run", "loop"}
_RATES = {"qps", "rps", "tps", "fps", "iops", "hz"}
# Letter case means nothing in these, as it may in a unit with a prefix.
_CASELESS_UNITS = {
    "count",
    "items",
    "rows",
    "req",
    "requests",
    "tokens",
    "samples",
    "images",
    "frames",
    "elements",
    "cycles",
}
_CASELESS_UNITS |= _CALLS | _RATES - {"hz"}

_HIGHER = {"throughput", "thrpt", "bandwidth", "bw", "speed", "speedup", "score", "accuracy", "efficiency", "flops"}
_HIGHER |= {"utilization", "utilisation", "hit", "hits", "ipc", "gflops", "tflops", "gbps", "mbps", *_RATES}
_LOWER = {"time", "runtime", "walltime", "latency", "duration", "elapsed", "delay", "memory", "mem", "peakmem", "rss"}
_LOWER |= {"alloc", "allocs", "allocations", "cycles", "instructions", "misses", "faults", "errors", "error", "loss"}
# These words are recognised even where nothing separates them from others, as in `READTHROUGHPUT`.
_WORDS_INSIDE_NAMES = re.compile(r"throughput|bandwidth|speedup|latency|duration|memory")


@functools.lru_cache(1024)
def in_base_unit(unit: str) -> tuple[str, Callable[[float], float]]:
    """Returns a unit's base unit, and a function that converts a number to it. An unknown unit stays as it is.

    For example, "ms" and "ns/op" have the base "s", and "MB/s" has "B/s".
    """
    base, factor = _parse_unit(unit) or (unit.strip(), Fraction(1))
    if base.lower().removesuffix("/s") in _CASELESS_UNITS:
        base = base.lower()
    if factor == 1:
        return base, float
    # In decimal, so that 4.1 ms is the same number as 0.0041 s.
    return base, lambda number: float(Decimal(repr(float(number))) * factor.numerator / factor.denominator)


def is_unit(text: str) -> bool:
    return _parse_unit(text) is not None


def _parse_unit(unit: str) -> tuple[str, Fraction] | None:
    """Returns a known unit's base and its size in that base, or None for any other text."""
    written = unicodedata.normalize("NFKC", unit).strip()
    amount, _, per = (part.strip() for part in re.sub(r"[ _]per[ _]", "/", written.lower()).partition("/"))
    known = None if _BITS.match(written) else _AMOUNTS.get(amount)
    if per in _TIMES:
        base, size = known or (re.split(r"/|[ _]per[ _]", written, flags=re.I)[0].strip(), Fraction(1))
        return f"{base}/s", size / _TIMES[per]
    if per and per not in _CALLS:
        return None
    if amount in _TIMES:
        return "s", _TIMES[amount]
    if known:
        return ("FLOP/s", known[1]) if amount.endswith("flops") and not per else known
    return (written, Fraction(1)) if amount in {"%", *_RATES} or _BITS.fullmatch(written) else None


def words_of(name: str) -> list[str]:
    """Splits a name such as `readThroughput_p99` into its words, in lower case."""
    return re.findall(r"[^\W_]+|%", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name).casefold())


def split_unit(name: str) -> tuple[str, str]:
    """Returns the name and the unit in a title. Only a unit in brackets is removed from the name.

    For example, "latency (ms)" gives ("latency", "ms"), and "rss_mb" gives ("rss_mb", "mb").
    """
    if (found := re.search(r"[(\[]([^()\[\]]+)([)\]]+)$", name)) and is_unit(found[1]):
        return (name[: found.start()].strip() if len(found[2]) == 1 else "") or name, found[1]
    words = re.split(r"[\s_]+", re.sub(r"[ _]per[ _]", "/", name, flags=re.I))
    quantity, _, after_slash = words[-1].rpartition("/")  # in `time/ms` the slash introduces the unit, and is no rate
    last = after_slash if infer_direction(quantity, "") is Better.LOWER else words[-1]
    # B, H and S are often sizes, as is the end of `copy_4_mb`; and `min` is a minimum.
    is_other = last.lower() in ("min", "h", "b") or name.lower() == "s" or "".join(words[-2:-1]).isdigit()
    return name, last if is_unit(last) and not is_other else ""


@functools.lru_cache(4096)
def infer_direction(name: str, base: str) -> Better | None:
    """Returns which way a metric is better, by its base unit or else by words in its name. None if neither says."""
    if base.endswith("/s") or base.lower() in _RATES or _BITS.fullmatch(base):
        return Better.HIGHER
    if base in ("s", "B") or base.rpartition("/")[2] in _CALLS:
        return Better.LOWER
    words = {*words_of(name), *words_of(base), *_WORDS_INSIDE_NAMES.findall(name.lower())}
    if re.search(r"^ops$|per_?sec(ond)?$", name.lower()):
        words.add("throughput")
    if bool(words & _HIGHER) == bool(words & _LOWER):
        return None
    return Better.HIGHER if words & _HIGHER else Better.LOWER


def metric_name_for(unit: str) -> str:
    """Returns a name for a metric of which a file gives only the unit, such as "time" for "ns/iter"."""
    base = in_base_unit(unit)[0]
    named = {"s": "time", "B": "bytes", "B/s": "bandwidth"}
    return named.get(base) or ("throughput" if infer_direction("", base) is Better.HIGHER and "/" in base else "value")
