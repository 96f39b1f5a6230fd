"""The cheapest piecewise-constant level for a series, under any cost of a value's distance from its level."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from perfboard.detect.changes import Array, Indices

BLOCK_LENGTH = 256  # values that are solved together; only levels near them are tried, which keeps the time linear
LEVEL_SPACING = 0.35  # the distance between the levels that are tried, in scales


class Segmentation(NamedTuple):
    """Segment i has the level `levels[i]`, from `edges[i]` up to `edges[i + 1]`."""

    edges: Indices
    levels: Array

    @property
    def fitted(self) -> Array:
        return np.repeat(self.levels, np.diff(self.edges))


def solve_potts(
    values: Array, scale: Array, cost: Callable[[Array], Array], penalty: float, shortest: int
) -> Segmentation:
    """Minimises the sum of `cost((value - level) / scale)`, plus `penalty` for each segment."""
    count = len(values)
    if count < 2 * shortest:
        return Segmentation(np.array([0, count]), np.array([np.median(values)]))
    # Spacings that differ by powers of two share their points.
    spacing = LEVEL_SPACING * scale.min() * 2 ** np.floor(np.log2(scale / scale.min()))
    grid = np.round(values / spacing) * spacing
    # For the best path that ends before each index: its cost, and the start and level of its last segment.
    best, start_of, level_of = np.full(count + 1, np.inf), np.zeros(count + 1, np.intp), np.zeros(count + 1)
    best[0] = 0
    # The segments that began in an earlier block and may yet win.
    open_levels, open_costs, open_starts = np.zeros(0), np.zeros(0), np.zeros(0, np.intp)
    for first in range(0, count - shortest + 1, BLOCK_LENGTH):
        stop = min(first + BLOCK_LENGTH + shortest - 1, count)
        levels = np.union1d(grid[first : stop + BLOCK_LENGTH // 4], open_levels)
        sums = np.zeros((len(levels), stop - first + 1))
        np.cumsum(cost((values[first:stop] - levels[:, None]) / scale[first:stop]), axis=1, out=sums[:, 1:])
        carried, began = np.full(len(levels), np.inf), np.zeros(len(levels), np.intp)
        rows = np.searchsorted(levels, open_levels)
        carried[rows], began[rows] = open_costs, open_starts
        starts, ends = slice(first, stop - shortest + 1), slice(first + shortest, stop + 1)
        # Each round allows one more change in the block, so few rounds of whole arrays replace a loop over values.
        while True:
            entering = best[starts] + penalty - sums[:, :-shortest]
            continues = carried <= entering[:, 0]
            entering[continues, 0] = carried[continues]
            least = np.minimum.accumulate(entering, axis=1)
            totals = least + sums[:, shortest:]
            improved = totals.min(axis=0)
            if not (improved < best[ends] - 1e-9).any():
                break
            best[ends] = improved
        columns = np.arange(entering.shape[1])
        entered = np.maximum.accumulate((entering == least) * (columns + first), axis=1)
        entered = np.where((entered <= first) & continues[:, None], began[:, None], np.maximum(entered, first))
        winners = totals.argmin(axis=0)
        start_of[ends], level_of[ends] = entered[winners, columns], levels[winners]
        costs = least[:, -1] + sums[:, len(columns)]
        alive = costs < costs.min() + penalty
        open_levels, open_costs, open_starts = levels[alive], costs[alive], entered[alive, -1]
    edges = [count]
    while edges[-1]:
        edges.append(int(start_of[edges[-1]]))
    ordered = np.array(edges[::-1])
    return Segmentation(ordered, level_of[ordered[1:]])
