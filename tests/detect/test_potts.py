"""The blocked search for the cheapest path, against a plain one."""

import numpy as np
import pytest

from perfboard.detect import potts


def cost(residuals):
    return np.minimum(residuals**2, 9) / 2


@pytest.mark.parametrize("block", [7, 256])
@pytest.mark.parametrize("seed", range(5))
def test_the_path_is_the_cheapest(seed, block, monkeypatch):
    monkeypatch.setattr(potts, "BLOCK_LENGTH", block)
    monkeypatch.setattr(potts, "LEVEL_SPACING", 1)
    rng = np.random.default_rng(seed)
    # Every level occurs in every block, so that none is left untried.
    values = np.repeat(rng.integers(0, 3, 12), rng.integers(4, 15, 12)).astype(float)
    values[::2] = np.arange(len(values[::2])) % 3
    best = [0.0, np.inf, np.inf]
    for stop in range(3, len(values) + 1):
        segments = cost(values[:stop] - np.arange(3)[:, None])[:, ::-1].cumsum(axis=1).min(axis=0)[::-1]
        best.append(min(best[start] + 1.3 + segments[start] for start in range(stop - 2)))
    found = potts.solve_potts(values, np.ones(len(values)), cost, 1.3, 3)
    assert np.diff(found.edges).min() >= 3
    assert cost(values - found.fitted).sum() + 1.3 * len(found.levels) == pytest.approx(best[-1])
