"""Prints measurements as Markdown, a row as soon as it is known."""

from collections.abc import Iterable, Sequence

TITLES = {"inductor": "Inductor", "xla": "XLA", "iree": "IREE"}


def row(cells: Iterable[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def heading(title: str, columns: Sequence[str]) -> None:
    print(f"\n## {title}\n")
    row(TITLES.get(column, column) for column in columns)
    print(f"|---|{'--:|' * (len(columns) - 1)}", flush=True)


def number(value: float) -> str:
    return f"{value:,.{int(value < 100)}f}"


def times(result: dict, subjects: Sequence[str], unit: float) -> list[str]:
    return [number(result["seconds"][name] / unit) if name in result["seconds"] else "cannot" for name in subjects]


def lead(result: dict, peers: Iterable[str]) -> float | None:
    """Returns the time of the fastest of these compilers divided by perfboard's, or None if none of them ran."""
    seconds = result["seconds"]
    return min((seconds[peer] / seconds["perfboard"] for peer in peers if peer in seconds), default=None)


def ratio(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}"


def failures(results: Iterable[dict]) -> None:
    for result in results:
        for peer, reason in result["failures"].items():
            print(f"\n{TITLES.get(peer, peer)} cannot run {result['name']}: {reason}")
