"""Decides from pairs of measurements whether a metric has moved, and may be asked again as pairs come in."""

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit

REPORT_ALARMS = 0.01  # the chance that a report on unchanged code calls anything worse
# The numbers of pairs at which a verdict is sought, and once more when time is up. Each look gets an equal share.
LOOKS = 4, 6, 8, 10, 12, 16, 20, 24, 32, 40, 48, 64, 80, 100
OVERSIGHT = 0.01  # the chance, at one look, of calling a change of the size sought none
SOUGHT = 5 / 3  # that size, in least changes
LEAST_NOISE = 0.005  # a few pairs can agree better than this by luck
MOST_NOISE = 0.3  # of a pair, unless the pairs show more


class Move(enum.Enum):
    UP = enum.auto()
    DOWN = enum.auto()
    NONE = enum.auto()
    UNDECIDED = enum.auto()


@dataclass(frozen=True)
class Shift:
    """In logarithms of head / base. The interval is the one that the verdict rests on."""

    move: Move
    value: float
    low: float
    high: float


def pair_shift(base: Sequence[float], head: Sequence[float]) -> float:
    """The logarithm of head / base in one pair of processes, from neighbouring samples if there are equally many."""
    before, after = (np.array(side if len(base) == len(head) else [np.median(side)]) for side in (base, head))
    if min(before.min(), after.min()) > 0:
        return float(np.median(np.log(after) - np.log(before)))
    size = np.abs(before) / 2 + np.abs(after) / 2  # close to the logarithm where there is one
    return float(np.median((after - before) / np.where(size > 0, size, 1)))


def judge_shifts(shifts: Sequence[float], least_change: float, family: int) -> Shift:
    """A t test of the trimmed mean (Tukey and McLaughlin), for one of `family` metrics in a report."""
    count = len(shifts)
    cut = max(count - 2, 0) // 5
    ordered = np.sort(shifts)
    value, kept = float(ordered[cut : count - cut].mean()), count - 2 * cut
    clipped = ordered.clip(ordered[cut], ordered[count - cut - 1])
    squares = max(float(np.square(clipped - clipped.mean()).sum()), LEAST_NOISE**2 * (kept - 1))
    error, chance = math.sqrt(squares / (kept * max(kept - 1, 1))), REPORT_ALARMS / family / (len(LOOKS) + 1)
    strict, lenient = (-float(stdtrit(kept - 1, p)) * error if kept > 1 else math.inf for p in (chance, OVERSIGHT))
    # Too few pairs say nothing of the noise, and the slower a benchmark has become, the fewer it gets.
    strict = min(strict, -float(ndtri(chance)) * max(MOST_NOISE / math.sqrt(count), 3 * error))
    if abs(value) >= math.log1p(least_change):
        move = Move.UNDECIDED if abs(value) <= strict else Move.UP if value > 0 else Move.DOWN
    elif abs(value) + lenient < math.log1p(max(SOUGHT * least_change, 0.01)):
        return Shift(Move.NONE, value, value - lenient, value + lenient)
    else:
        move = Move.UNDECIDED
    return Shift(move, value, value - strict, value + strict)
