"""Solves the Potts problem: the piecewise-constant level that best fits a series, with a penalty for each segment.

asv's step detection solves the same problem for the absolute distance. Here the cost of a value's distance from its
level can be any function, so that it can be the negative log-likelihood of noise that was learned from the series. No
formula then gives a segment's best level, so the levels are taken from a grid, and dynamic programming runs over the
pairs of an index and a level, as in the Viterbi algorithm.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from perfboard.detect.changes import Array, Indices

BLOCK_LENGTH = 256  # values that are solved together; only levels near them are tried, which keeps the time linear
LEVEL_SPACING = 0.35  # the distance between candidate levels, as a multiple of the noise's scale


class Segmentation(NamedTuple):
    """Holds a piecewise-constant fit: the values from `edges[i]` up to `edges[i + 1]` have the level `levels[i]`."""

    edges: Indices
    levels: Array

    @property
    def fitted(self) -> Array:
        """Returns the level at each value."""
        return np.repeat(self.levels, np.diff(self.edges))


def solve_potts(
    values: Array, scale: Array, cost: Callable[[Array], Array], penalty: float, shortest: int
) -> Segmentation:
    """Returns the segmentation that minimises the sum of `cost((value - level) / scale)`, plus `penalty` a segment.

    If best[j] is the least cost of values[:j], and S[k, j] is the cost of all those values at level k, then

        best[j] = min over k of (S[k, j] + min over i <= j - shortest of (best[i] + penalty - S[k, i]))

    The inner minimum is a running one, which NumPy takes for all levels at once. It depends on `best` itself, so it is
    repeated until `best` stops falling. The series is solved in blocks, each with the grid's levels that are nearest to
    its values and the levels of the segments that are still open. The result is optimal among those levels.

    Args:
        values: The series, all finite.
        scale: The width of the noise at each value, all positive.
        cost: Maps an array of residuals, in scales, to their costs.
        penalty: The cost of a segment. A step is kept only if it saves more than this.
        shortest: The fewest values in a segment. A series too short for two gets one segment, at its median.

    Example:
        The step saves about 20 in cost. The levels are multiples of 0.35, the grid's spacing.

        >>> values, scale = np.array([0.0, 0, 1, 0, 5, 5, 4, 5]), np.ones(8)
        >>> found = solve_potts(values, scale, lambda z: z * z / 2, penalty=3, shortest=3)
        >>> found.edges.tolist(), found.levels.round(2).tolist()
        ([0, 4, 8], [0.0, 4.9])
        >>> solve_potts(values, scale, lambda z: z * z / 2, penalty=30, shortest=3).edges.tolist()
        [0, 8]
    """
    count = len(values)
    if count < 2 * shortest:
        return Segmentation(np.array([0, count]), np.array([np.median(values)]))
    # Where the noise is wider the grid is coarser, by a power of two so that all the grids share their points.
    spacing = LEVEL_SPACING * scale.min() * 2 ** np.floor(np.log2(scale / scale.min()))
    grid = np.round(values / spacing) * spacing
    # For the best segmentation of values[:i]: its cost, and the start and level of its last segment.
    best, start_of, level_of = np.full(count + 1, np.inf), np.zeros(count + 1, np.intp), np.zeros(count + 1)
    best[0] = 0
    # The segments that began in an earlier block and may yet win.
    open_levels, open_costs, open_starts = np.zeros(0), np.zeros(0), np.zeros(0, np.intp)
    for first in range(0, count - shortest + 1, BLOCK_LENGTH):
        stop = min(first + BLOCK_LENGTH + shortest - 1, count)
        levels = np.union1d(grid[first : stop + BLOCK_LENGTH // 4], open_levels)
        # sums[k, i] is the cost of the block's first i values at level k.
        sums = np.zeros((len(levels), stop - first + 1))
        np.cumsum(cost((values[first:stop] - levels[:, None]) / scale[first:stop]), axis=1, out=sums[:, 1:])
        carried, began = np.full(len(levels), np.inf), np.zeros(len(levels), np.intp)
        rows = np.searchsorted(levels, open_levels)
        carried[rows], began[rows] = open_costs, open_starts
        starts, ends = slice(first, stop - shortest + 1), slice(first + shortest, stop + 1)
        # Each round allows one more change in the block, so few rounds of whole arrays replace a loop over values.
        while True:
            # The cost of starting a segment at each level and index, less the prefix sum that its end adds back.
            entering = best[starts] + penalty - sums[:, :-shortest]
            continues = carried <= entering[:, 0]
            entering[continues, 0] = carried[continues]
            least = np.minimum.accumulate(entering, axis=1)
            totals = least + sums[:, shortest:]
            improved = totals.min(axis=0)
            if not (improved < best[ends] - 1e-9).any():
                break
            best[ends] = improved
        # For each level and end, find the start at which the running minimum was reached.
        columns = np.arange(entering.shape[1])
        entered = np.maximum.accumulate((entering == least) * (columns + first), axis=1)
        entered = np.where((entered <= first) & continues[:, None], began[:, None], np.maximum(entered, first))
        winners = totals.argmin(axis=0)
        start_of[ends], level_of[ends] = entered[winners, columns], levels[winners]
        # A segment that is a whole penalty behind the best can never win: a new one at its level would be cheaper.
        costs = least[:, -1] + sums[:, len(columns)]
        alive = costs < costs.min() + penalty
        open_levels, open_costs, open_starts = levels[alive], costs[alive], entered[alive, -1]
    edges = [count]  # traced back from the end
    while edges[-1]:
        edges.append(int(start_of[edges[-1]]))
    ordered = np.array(edges[::-1])
    return Segmentation(ordered, level_of[ordered[1:]])
