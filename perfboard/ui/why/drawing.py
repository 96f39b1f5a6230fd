"""Lays out two programs' dispatch graphs side by side, with matching dispatches at the same height.

Each program's dispatches run down one column, in order, which keeps a graph of any size narrow. Tensors are drawn
between them. If a tensor is read further down than the next dispatch, its edge runs down a *lane*, a vertical track in
the left margin.
"""

import itertools
from collections.abc import Iterator, Sequence, Sized
from dataclasses import dataclass, field

from perfboard.results.programs.description import DescribedDispatch, DispatchKind
from perfboard.ui.why import boxes
from perfboard.ui.why.boxes import WIDTH, BoxContents
from perfboard.ui.why.dispatch_matches import DispatchMatch

# All lengths are in pixels.
TENSOR_WIDTH, TENSOR_HEIGHT = 126, 32
STACKED = 34  # from a tensor's top to that of the one below it
LINK = 16  # the length of an edge between a box and a tensor
LANE = 9  # from one lane to the next
MAX_OPS_WITH_EDGES = 60  # a program with more ops is drawn without the edges between them
MIN_FOLD = 3  # a shorter run of unchanged dispatches is not folded

_HEAD_DOWN, _HEAD_RIGHT = "m-3.5 -5l3.5 5 3.5 -5", "m-5 -3.5l5 3.5 -5 3.5"  # arrowheads, as SVG paths
# The middles of the three places where tensors can be stacked.
_LEFT, _MIDDLE, _RIGHT = TENSOR_WIDTH / 2, WIDTH / 2, WIDTH - TENSOR_WIDTH / 2


class FoldedDispatches(DescribedDispatch):
    """Stands for a run of unchanged dispatches, with the tensors that cross the run's border."""


@dataclass
class Box:
    """Holds a dispatch as it is drawn. `change` is that of its match, and `y` is its top."""

    dispatch: DescribedDispatch
    change: str
    contents: BoxContents
    changed_tensors: set[str]
    y: float = 0

    @property
    def kind(self) -> str:
        """Returns its CSS class: `kernel`, `library`, `fallback` or `folded`."""
        return "folded" if isinstance(self.dispatch, FoldedDispatches) else self.dispatch.kind.name.lower()


@dataclass(frozen=True)
class TensorNode:
    """Holds a tensor as it is drawn."""

    name: str
    type: str
    role: str  # input, temporary or output
    factor: int | None
    changed: bool
    x: float  # its middle
    y: float  # its top


@dataclass
class Drawing:
    """Holds the layout of one program, which the template `graph.html` turns into SVG."""

    boxes: list[Box]
    tensors: list[TensorNode] = field(default_factory=list)
    edges: list[str] = field(default_factory=list)  # SVG paths
    margin: int = 0  # left of the boxes
    height: float = 0


def fold_unchanged(matches: Sequence[DispatchMatch]) -> list[DispatchMatch]:
    """Replaces each long run of unchanged dispatches by one box, apart from the dispatches next to a change."""
    near = {at + step for at, match in enumerate(matches) if match.change for step in (-1, 0, 1)}
    found: list[DispatchMatch] = []
    for is_near, group in itertools.groupby(range(len(matches)), key=near.__contains__):
        places = list(group)
        run, later = matches[places[0] : places[-1] + 1], matches[places[-1] + 1 :]
        if is_near or len(run) < MIN_FOLD:
            found += run
        else:
            before = _fold([d for m in run for d in m.before], [d for m in later for d in m.before])
            after = _fold([d for m in run for d in m.after], [d for m in later for d in m.after])
            found.append(DispatchMatch([before], [after]))
    return found


def _fold(run: list[DescribedDispatch], later: list[DescribedDispatch]) -> DescribedDispatch:
    """Returns the stand-in for a run of dispatches.

    Its outputs are the tensors that `later` dispatches read, and those that nothing in the run reads.
    """
    needed, consumed = ({name for d in dispatches for name in d.reads} for dispatches in (later, run))
    written = {name: type_ for d in run for name, type_ in d.writes.items()}
    reads = {name: type_ for d in run for name, type_ in d.reads.items() if name not in written}
    writes = {name: type_ for name, type_ in written.items() if name in needed or name not in consumed}
    return FoldedDispatches(f"{len(run)} unchanged dispatches", DispatchKind.KERNEL, (), reads, writes)


def draw(matches: Sequence[DispatchMatch]) -> tuple[Drawing, Drawing]:
    """Returns the layouts of the earlier and the later program."""
    sides = [[(match.before, match.after)[side] for match in matches] for side in (0, 1)]
    with_edges = all(sum(len(d.nodes) for group in side for d in group) <= MAX_OPS_WITH_EDGES for side in sides)
    before = _Column([box for match in matches for box in _make_boxes(match, 0, with_edges)])
    after = _Column([box for match in matches for box in _make_boxes(match, 1, with_edges)])
    for match in matches:
        columns = [(column, len(group)) for column, group in ((before, match.before), (after, match.after)) if group]
        level = max(column.next_top() for column, _ in columns)
        for column, count in columns:
            for _ in range(count):
                column.place(max(level, column.next_top()))
    return before.finish(), after.finish()


def _make_boxes(match: DispatchMatch, side: int, with_edges: bool) -> Iterator[Box]:
    """Yields the boxes of one side of a match: 0 for before, and 1 for after."""
    resized = [pair for pair in match.accesses if pair.change in ("narrower", "wider")]
    on_this_side = (pair.after if side else pair.before for pair in resized)
    tensors = {access.tensor for _, access in filter(None, on_this_side)}
    for dispatch in (match.before, match.after)[side]:
        yield Box(dispatch, match.change, boxes.lay_out_ops(dispatch, match.changed_ops[side], with_edges), tensors)


class _Column:
    """Places one side's boxes from the top down."""

    def __init__(self, placed: list[Box]) -> None:
        self.drawing = Drawing(placed)
        self.done = 0  # how many boxes are placed
        self.inputs: list[list[str]] = []  # for each box, the tensors that it reads and no earlier box writes
        self.readers: list[dict[str, list[int]]] = []  # for each box and tensor that it writes, the boxes that read it
        writers: dict[str, int] = {}
        for at, box in enumerate(placed):
            reads, is_folded = box.dispatch.reads, isinstance(box.dispatch, FoldedDispatches)
            self.inputs.append([name for name in reads if name not in writers and not is_folded])
            for name in (name for name in reads if name in writers):
                self.readers[writers[name]][name].append(at)
            self.readers.append({name: [] for name in box.dispatch.writes})
            writers |= dict.fromkeys(box.dispatch.writes, at)
        self.bottom = 0.0  # of the last box
        self.stacks: dict[float, list[TensorNode]] = {}  # the tensors under the last box, by their middle
        self.travelling: list[tuple[TensorNode, int, list[int]]] = []  # each with its writer and its far readers

    def next_top(self) -> float:
        """Returns the highest place for the next box that leaves room for the tensors above it."""
        stacks: list[Sized] = [*self.stacks.values(), *self._input_stacks().values()]
        rows = max(map(len, stacks), default=0)
        links = (LINK if self.done else 0) + (LINK if rows else 0)  # under the last box, and above the next
        return self.bottom + links + rows * STACKED + 2

    def place(self, top: float) -> None:
        """Places the next box, with its inputs above it and the tensors that it writes below it."""
        box = self.drawing.boxes[self.done]
        box.y = top
        for x, stack in self.stacks.items():
            if any(self.done in self.readers[self.done - 1][tensor.name] for tensor in stack):
                self.drawing.edges.append(f"M{x:g} {stack[-1].y + TENSOR_HEIGHT:g}V{top:g}{_HEAD_DOWN}")
        for x, names in self._input_stacks().items():
            self._stack(box, names, x, top - LINK - len(names) * STACKED, is_input=True)
            self.drawing.edges.append(f"M{x:g} {top - LINK - 2:g}V{top:g}{_HEAD_DOWN}")
        self.bottom, self.stacks = top + box.contents.height, {}
        readers = self.readers[self.done]
        far = {name: [at for at in places if at > self.done + 1] for name, places in readers.items()}
        # What the next box reads lies lowest, where the arrow to it starts.
        ordered = sorted(readers, key=lambda name: self.done + 1 in readers[name])
        for x, names in (_LEFT, [n for n in ordered if far[n]]), (_MIDDLE, [n for n in ordered if not far[n]]):
            if names:
                self.stacks[x] = self._stack(box, names, x, self.bottom + LINK, is_input=False)
                self.drawing.edges.append(f"M{x:g} {self.bottom:g}v{LINK}")
        self.travelling += [(tensor, self.done, far[tensor.name]) for tensor in self.stacks.get(_LEFT, ())]
        self.done += 1

    def finish(self) -> Drawing:
        """Routes each tensor with far readers down the first lane that is free, and returns the drawing."""
        drawing = self.drawing
        busy_until: list[int] = []  # for each lane, the last box that it leads to
        entries = [0] * self.done  # for each box, the lanes that have led into it
        for tensor, writer, readers in self.travelling:
            lane = next((k for k, last in enumerate(busy_until) if last <= writer), len(busy_until))
            busy_until[lane : lane + 1] = [readers[-1]]
            x, start = -LINK - lane * LANE, tensor.y + TENSOR_HEIGHT / 2
            for at in readers:
                box = drawing.boxes[at]
                end = box.y + min(boxes.HEADER / 2 + 9 * entries[at], box.contents.height - 5)
                entries[at] += 1
                drawing.edges.append(f"M0 {start:g}H{x + 6}q-6 0 -6 6V{end - 6:g}q0 6 6 6H0{_HEAD_RIGHT}")
        drawing.margin = 2 + (LINK + (len(busy_until) - 1) * LANE if busy_until else 0)
        drawing.height = max([self.bottom, *(tensor.y + TENSOR_HEIGHT for tensor in drawing.tensors)]) + 2
        return drawing

    def _input_stacks(self) -> dict[float, list[str]]:
        """Returns the next box's inputs by their middle, in the places that the last box's results leave free."""
        names = self.inputs[self.done]
        free = [x for x in (_RIGHT, _MIDDLE, _LEFT) if x not in self.stacks][: len(names)][::-1]
        if not self.stacks:
            free = [_MIDDLE + (k - (len(free) - 1) / 2) * (_MIDDLE - _LEFT) for k in range(len(free))]
        return {x: names[k :: len(free)] for k, x in enumerate(free)}

    def _stack(self, box: Box, names: list[str], x: float, top: float, is_input: bool) -> list[TensorNode]:
        dispatch, stack = box.dispatch, []
        for row, name in enumerate(names):
            role = "input"
            if not is_input:
                role = "temporary" if self.readers[self.done][name] else "output"
            type_ = (dispatch.reads if is_input else dispatch.writes)[name].replace(", ", ",")
            changed = name in box.changed_tensors
            stack.append(TensorNode(name, type_, role, dispatch.factor(name), changed, x, top + row * STACKED))
        self.drawing.tensors += stack
        return stack
