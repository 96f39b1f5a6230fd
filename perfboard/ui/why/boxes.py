"""Lays out the inside of one dispatch's box: its ops, and the values that pass between them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from perfboard.ui.why.programs import Op

WIDTH, HEADER, PADDING = 392, 28, 10
CHIP, CHARACTER = 20, 6.7  # an op's height; the width of a letter in the drawing's monospace font
ROW_GAP, CLEARANCE = 16, 7  # for edges: between two rows of ops, and beside an op
MAX_LABEL = 40


@dataclass(frozen=True)
class Chip:
    op: Op
    label: str
    x: float  # its middle
    y: float  # its top
    width: float
    changed: bool


@dataclass(frozen=True)
class BoxContents:
    """From the box's top left corner."""

    chips: list[Chip]
    edges: list[str]  # SVG paths
    height: float


def lay_out_ops(ops: Sequence[Op], changed: Collection[Op], with_edges: bool) -> BoxContents:
    """Without edges, the ops are packed in their order, which takes far less room."""
    chips: dict[str, Chip] = {}
    y, step = HEADER + PADDING, CHIP + (ROW_GAP if with_edges else 5)
    gap = 2 * CLEARANCE if with_edges else 5
    for layer in _layers(ops) if with_edges else [list(ops)]:
        if with_edges:  # under what it reads, so that fewer edges cross
            layer.sort(key=lambda op: _mean([chips[value].x for value in op.operands if value in chips]))
        labels = [shorten(op.label, MAX_LABEL) for op in layer]
        marks = ("+ " if op in changed else "" for op in layer)
        lengths = [len(f"{mark}{label} {op.value}") for mark, label, op in zip(marks, labels, layer, strict=True)]
        widths = [round(length * CHARACTER) + 12 for length in lengths]
        for row in _wrapped(widths, gap):
            x = (WIDTH - sum(widths[k] + gap for k in row) + gap) / 2
            for k in row:
                key = layer[k].value or str(len(chips))  # another compiler's ops have no values
                chips[key] = Chip(layer[k], labels[k], x + widths[k] / 2, y, widths[k], layer[k] in changed)
                x += widths[k] + gap
            y += step
    uses = (
        (chips[value], user) for user in chips.values() for value in dict.fromkeys(user.op.operands) if value in chips
    )
    edges = [_edge(source, user, list(chips.values())) for source, user in uses] if with_edges else []
    return BoxContents(list(chips.values()), edges, y - step + CHIP + PADDING if ops else HEADER)


def shorten(text: str, length: int) -> str:
    """The end says more than the start, of an operator's name as of a weight's."""
    return text if len(text) <= length else f"…{text[1 - length :]}"


def _layers(ops: Sequence[Op]) -> list[list[Op]]:
    """Each op as late as it can be, just above its first user."""
    heights: dict[str, int] = {}
    for op in reversed(ops):
        height = heights.setdefault(op.value, 0)
        for value in op.operands:
            heights[value] = max(heights.get(value, 0), height + 1)
    levels = sorted({heights[op.value] for op in ops}, reverse=True)
    return [[op for op in ops if heights[op.value] == level] for level in levels]


def _mean(places: Sequence[float]) -> float:
    return sum(places) / len(places) if places else WIDTH


def _wrapped(widths: Sequence[int], gap: int) -> list[list[int]]:
    rows: list[list[int]] = []
    room = 0
    for k, width in enumerate(widths):
        if width > room:
            rows.append([])
            room = WIDTH - 2 * PADDING
        rows[-1].append(k)
        room -= width + gap
    return rows


def _edge(source: Chip, user: Chip, chips: Sequence[Chip]) -> str:
    """One that skips rows goes down the nearest way that is clear of their ops."""
    passed = [chip for chip in chips if source.y < chip.y < user.y]
    top, gap = source.y + CHIP, ROW_GAP
    if not passed:
        return f"M{source.x:g} {top:g}{_bend(source.x, top, user.x, user.y)}"
    beside = (chip.x + side * (chip.width / 2 + CLEARANCE) for chip in passed for side in (1, -1))
    ways = [x for x in (source.x, user.x, *beside) if all(abs(x - c.x) > c.width / 2 + CLEARANCE - 1 for c in passed)]
    way = min(ways, key=lambda x: abs(x - source.x) + abs(x - user.x))
    down = f"{_bend(source.x, top, way, top + gap)}V{user.y - gap:g}"
    return f"M{source.x:g} {top:g}{down}{_bend(way, user.y - gap, user.x, user.y)}"


def _bend(x: float, y: float, to_x: float, to_y: float) -> str:
    middle = (y + to_y) / 2
    return f"C{x:g} {middle:g} {to_x:g} {middle:g} {to_x:g} {to_y:g}"
