"""Gives back to the noise the short stays at another level that the series has a habit of making."""

import itertools

import numpy as np
from numpy.typing import NDArray

from perfboard.detect.change import Array, Indices
from perfboard.detect.path import Path

VISIT = 12  # values; a level that is left within as many, for the one before, may be noise
HABIT = 3  # this many visits of about one size are noise
MEMORY = 200  # values on each side, among which habits are sought
BURST = 12  # values; no longer stay is taken for a run of spikes
BURST_MARGIN = 3  # the values by which a stay must outlast every run of spikes
ALIKE = 0.6  # a spike of this share of a step's size, or more, is like it
APART = 3.0  # scales; levels that are closer share values anyway
SIDE, MIXED = 50, 0.1  # among this many values beside a step, this share at its other level makes a mix


def without_episodes(values: Array, scale: Array, path: Path) -> Path:
    path = _without_bursts(values, scale, path)
    while len(visits := _habitual_visits(path)):
        path = _merged(path, np.concatenate([visits, visits + 1]))
    return _merged(path, np.array(flips)) if (flips := _flips(values, scale, path)) else path


def _flips(values: Array, scale: Array, path: Path) -> list[int]:
    """Edges at which only the mix of two kinds of machine changed."""
    jumps, flips = np.diff(path.levels), []
    # For each edge, whether the new level was common before it, and the old one after it.
    early, late = np.zeros((2, len(path.edges)), bool)
    for at, jump in enumerate(jumps.tolist(), 1):
        start, edge, stop = path.edges[at - 1 : at + 2].tolist()
        if abs(jump) > APART * min(scale[edge - 1], scale[edge]):
            early[at] = _is_common(values[max(start, edge - SIDE) : edge], path.levels[at], jump)
            late[at] = _is_common(values[edge : min(stop, edge + SIDE)], path.levels[at - 1], jump)
            if early[at] and late[at]:
                flips.append(at)
            if early[at - 1] and late[at] and _cancel(jumps[at - 2], jumps[at - 1]):
                flips += [at - 1, at]
    return flips


def _is_common(values: Array, level: float, jump: float) -> bool:
    return bool(np.sum(np.abs(values - level) < abs(jump) / 4) >= max(MIXED * len(values), 3))


def _habitual_visits(path: Path) -> Indices:
    """Segments of a series that keeps going to another level and coming back, as on two kinds of machine."""
    if len(path.levels) < 2 * HABIT:
        return np.zeros(0, np.intp)
    jumps = np.diff(path.levels)
    out, back = jumps[:-1], jumps[1:]
    visits = np.flatnonzero(_cancel(out, back) & (np.diff(path.edges)[1:-1] <= VISIT))
    starts, sizes = path.edges[visits + 1], np.log(np.abs(out[visits]))
    nearby = zip(np.searchsorted(starts, starts - MEMORY), np.searchsorted(starts, starts + MEMORY), sizes, strict=True)
    habits = np.array([np.sum(np.abs(sizes[first:stop] - size) < 0.5) >= HABIT for first, stop, size in nearby], bool)
    segments: Indices = visits[habits] + 1
    return segments


def _cancel(out: Array, back: Array) -> NDArray[np.bool_]:
    return np.less(np.abs(out + back), 0.4 * np.minimum(np.abs(out), np.abs(back)))


def _without_bursts(values: Array, scale: Array, path: Path) -> Path:
    """Spikes come in runs, which a density cannot know. A short segment must outlast those of its size."""
    lengths, last = np.diff(path.edges), len(path.levels) - 1
    if not last or lengths.min() > BURST:
        return path
    residuals, dropped = values - path.fitted, []
    for at in np.flatnonzero(lengths <= BURST).tolist():
        start, stop = path.edges[at : at + 2]
        neighbours = [other for other in (at - 1, at + 1) if 0 <= other <= last]
        nearest = min(neighbours, key=lambda other: abs(path.levels[other] - path.levels[at]))
        size = path.levels[at] - path.levels[nearest]
        if lengths[nearest] < lengths[at] or not size:
            continue
        around = slice(max(start - MEMORY, 0), stop + MEMORY)
        spikes = residuals[around] / scale[around] * scale[start] / size > ALIKE
        longest = np.diff(np.flatnonzero(np.concatenate([[True], ~spikes, [True]]))).max() - 1
        if np.sum(residuals[start:stop] / size > -0.5) < longest + BURST_MARGIN:
            dropped.append(max(at, nearest))
            if len(neighbours) == 2 and _cancel(size, path.levels[2 * at - nearest] - path.levels[at]):
                dropped += [at, at + 1]
    return _merged(path, np.array(dropped)) if dropped else path


def _merged(path: Path, dropped: Indices) -> Path:
    """Without the edges of these numbers. Segments that join take the level at which they spent longest."""
    kept, lengths = np.delete(np.arange(len(path.edges)), dropped), np.diff(path.edges)
    levels = [
        np.sort(np.repeat(path.levels[a:b], lengths[a:b]))[lengths[a:b].sum() // 2] for a, b in itertools.pairwise(kept)
    ]
    return Path(path.edges[kept], np.array(levels))
