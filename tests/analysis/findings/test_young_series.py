"""A series with only one or two values before a change."""

import numpy as np
import pytest

from tests.analysis.support import standing, timings


def runs(*levels):
    return timings(np.array([levels]))


@pytest.mark.parametrize("opening", [[1], [1, 1.1]])
def test_a_jump_is_suspected_then_confirmed_and_stays(nightly, opening):
    history = runs(*opening, 3, 3.1, 2.9, *[3, 3.05, 2.95] * 5, 1, 3)
    edge = len(opening)
    assert [alert.certainty for alert in nightly.each(history[: edge + 1])] == ["suspected"]
    assert [alert.certainty for alert in nightly.each(history[edge + 1 : edge + 3])] == ["confirmed"]
    assert standing(nightly.each(history[edge + 3 :])) == standing(nightly(full=True)) == [(edge, "open")]


def test_a_jump_that_is_undone_is_fixed(nightly):
    assert standing(nightly.each(runs(1, *[3, 3.1, 2.9] * 2, *[1, 1.02, 0.98] * 2))) == [(1, "fixed")]


@pytest.mark.parametrize(
    "levels",
    [(1, 1.9), (1, 1.8, 3), (1, 3, 1), (3, 1, 1, 1), (0, 3)],
    ids=["small", "gradual", "spike", "cold", "zero"],
)
def test_anything_less_leaves_no_alert(nightly, levels):
    assert standing(nightly.each(runs(*levels))) == []
