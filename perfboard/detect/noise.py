"""How much a series varies from one run to the next."""

import math

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

_KEPT = 0.8  # the largest differences are steps and spikes
_KEPT_RMS = 0.6616  # the root mean square of the smallest 80% of a standard normal variable


def run_to_run(values: Array) -> float:
    """A standard deviation, from the differences between neighbours, so that a change of level hardly counts."""
    differences = np.sort(np.abs(np.diff(values)))
    kept = differences[: max(1, int(_KEPT * len(differences)))]
    return float(np.sqrt(np.mean(kept**2)) / _KEPT_RMS / math.sqrt(2)) if len(kept) else 0.0
