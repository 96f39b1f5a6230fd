"""Lays out the inside of one dispatch's box: its ops, and the values that pass between them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from perfboard.results.programs.description import DescribedDispatch, DescribedNode, DispatchKind
from perfboard.results.programs.locations import SourceLocation

# All lengths are in pixels.
WIDTH, HEADER, PADDING = 392, 28, 10  # a box's measurements, in pixels
CHIP, CHARACTER = 20, 6.7  # an op's height; the width of a letter in the drawing's monospace font
ROW_GAP, CLEARANCE = 16, 7  # for edges: between two rows of ops, and beside an op
MAX_LABEL = 40  # characters
LOCATION, MAX_LOCATION = 14, 58  # the height of a line that names a location, and its most characters
MAX_LOCATIONS = 3  # the lines in one box


@dataclass(frozen=True)
class Chip:
    """Holds the place of the small rectangle that shows one op."""

    op: DescribedNode
    label: str
    x: float  # its middle
    y: float  # its top
    width: float
    changed: bool


@dataclass(frozen=True)
class BoxContents:
    """Holds the ops and edges inside a box, measured from its top left corner."""

    chips: list[Chip]
    edges: list[str]  # SVG paths
    height: float
    locations: list[tuple[str, float]]  # the lines that say where the ops come from, each with its baseline


def lay_out_ops(dispatch: DescribedDispatch, changed: Collection[DescribedNode], with_edges: bool) -> BoxContents:
    """Places a dispatch's locations, and under them its ops in centred rows.

    Without edges, the ops are packed in order, which takes far less room.
    """
    ops = dispatch.nodes if dispatch.kind is DispatchKind.KERNEL else ()  # the name of a call says it all
    lines = [(line, HEADER + 5.0 + row * LOCATION) for row, line in enumerate(_location_lines(dispatch, changed))]
    header = HEADER + len(lines) * LOCATION
    chips: dict[str, Chip] = {}  # by the op's value
    y, step = header + PADDING, CHIP + (ROW_GAP if with_edges else 5)
    gap = 2 * CLEARANCE if with_edges else 5
    for layer in _layers(ops) if with_edges else [list(ops)]:
        if with_edges:  # the barycentre heuristic: an op goes under its operands, so that fewer edges cross
            layer.sort(key=lambda op: _mean_x([chips[value].x for value in op.operands if value in chips]))
        labels = [shorten(op.label, MAX_LABEL) for op in layer]
        widths = [_chip_width(label, op.value, op in changed) for label, op in zip(labels, layer, strict=True)]
        for row in _wrap_into_rows(widths, gap):
            x = (WIDTH - sum(widths[k] + gap for k in row) + gap) / 2
            for k in row:
                key = layer[k].value or str(len(chips))  # another compiler's ops have no values
                chips[key] = Chip(layer[k], labels[k], x + widths[k] / 2, y, widths[k], layer[k] in changed)
                x += widths[k] + gap
            y += step

    placed, edges = list(chips.values()), list[str]()
    for user in placed if with_edges else ():
        sources = [chips[value] for value in dict.fromkeys(user.op.operands) if value in chips]
        edges += [_edge_path(source, user, placed) for source in sources]
    return BoxContents(placed, edges, y - step + CHIP + PADDING if ops else header, lines)


def _location_lines(dispatch: DescribedDispatch, changed: Collection[DescribedNode]) -> list[str]:
    """Returns the texts of a dispatch's first few locations: those of changed ops, then its own, then the others."""
    ops = dispatch.nodes
    locations = [*(op.location for op in ops if op in changed), dispatch.location, *(op.location for op in ops)]
    lines = [_short_location(location) for location in dict.fromkeys(locations) if location]
    if len(lines) > MAX_LOCATIONS:
        lines[MAX_LOCATIONS - 1 :] = [f"and {len(lines) - MAX_LOCATIONS + 1} more lines or modules"]
    return lines


def _short_location(location: SourceLocation) -> str:
    """Shortens a location's line and module separately, so that a long module path does not push the line out."""
    line = shorten(location.file_and_line or "", max(MAX_LOCATION // 2, MAX_LOCATION - len(location.module_name) - 4))
    return " in ".join(filter(None, (line, shorten(location.module_name, max(MAX_LOCATION - len(line) - 4, 2)))))


def _chip_width(label: str, value: str, is_marked: bool) -> int:
    text = f"{'+ ' if is_marked else ''}{label} {value}"
    return round(len(text) * CHARACTER) + 12


def shorten(text: str, length: int) -> str:
    """Cuts a text to a length from the left, since the end of an operator's or a weight's name says the most."""
    return text if len(text) <= length else f"…{text[1 - length :]}"


def _layers(ops: Sequence[DescribedNode]) -> list[list[DescribedNode]]:
    """Returns the ops in layers from top to bottom, each op as low as it can be: just above its first user."""
    heights: dict[str, int] = {}
    for op in reversed(ops):
        height = heights.setdefault(op.value, 0)
        for value in op.operands:
            heights[value] = max(heights.get(value, 0), height + 1)
    levels = sorted({heights[op.value] for op in ops}, reverse=True)
    return [[op for op in ops if heights[op.value] == level] for level in levels]


def _mean_x(places: Sequence[float]) -> float:
    """Returns the mean of some positions, or the right edge of the box if there are none."""
    return sum(places) / len(places) if places else WIDTH


def _wrap_into_rows(widths: Sequence[int], gap: int) -> list[list[int]]:
    """Returns the indices of the widths, split into rows that fit into a box."""
    rows: list[list[int]] = []
    room = 0
    for k, width in enumerate(widths):
        if width > room:
            rows.append([])
            room = WIDTH - 2 * PADDING
        rows[-1].append(k)
        room -= width + gap
    return rows


def _edge_path(source: Chip, user: Chip, chips: Sequence[Chip]) -> str:
    """Returns the SVG path of an edge. One that skips rows goes down the nearest line that is clear of their ops."""
    passed = [chip for chip in chips if source.y < chip.y < user.y]
    top, gap = source.y + CHIP, ROW_GAP
    if not passed:
        return f"M{source.x:g} {top:g}{_curve(source.x, top, user.x, user.y)}"
    beside = (chip.x + side * (chip.width / 2 + CLEARANCE) for chip in passed for side in (1, -1))
    clear = [x for x in (source.x, user.x, *beside) if all(abs(x - c.x) > c.width / 2 + CLEARANCE - 1 for c in passed)]
    route_x = min(clear, key=lambda x: abs(x - source.x) + abs(x - user.x))
    down = f"{_curve(source.x, top, route_x, top + gap)}V{user.y - gap:g}"
    return f"M{source.x:g} {top:g}{down}{_curve(route_x, user.y - gap, user.x, user.y)}"


def _curve(x: float, y: float, to_x: float, to_y: float) -> str:
    middle = (y + to_y) / 2
    return f"C{x:g} {middle:g} {to_x:g} {middle:g} {to_x:g} {to_y:g}"
