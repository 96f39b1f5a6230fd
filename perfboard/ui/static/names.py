"""The names of a site's files: safe on any file system, and the same from one publishing to the next."""

import re
from collections.abc import Mapping

from perfboard.analysis.series import Series, result_key
from perfboard.results.json import digest

INDEX, BENCHMARKS = "index.html", "benchmarks.html"
MAX_SLUG = 60


def slug(words: str, identity: object) -> str:
    """The words are for people; the hash tells apart what they and a file system that ignores case would not."""
    readable = re.sub(r"[^a-z0-9]+", "-", words.lower())[-MAX_SLUG:].strip("-")
    return f"{readable or 'x'}-{digest(identity)[:10]}"


def overview(view: Mapping[str, str]) -> str:
    return f"{slug('overview', view)}.html" if view else INDEX


def alert(number: str, view: Mapping[str, str]) -> str:
    return f"alerts/{slug(number, view) if view else number}.html"


def history(series: Series) -> str:
    """All the metrics of a benchmark share a page."""
    return f"series/{slug(series.benchmark, result_key(series))}.html"


def anchor(series: Series) -> str:
    return slug(series.metric, series.lineage)


def why(base: str, head: str, series: Series) -> str:
    return f"why/{slug(series.benchmark, result_key(series))}-{base[:12]}-{head[:12]}.html"


def text(content: str) -> str:
    return f"text/{digest(content)[:20]}.txt"
