"""The worked examples in the detectors' docstrings give the results that they show."""

import doctest

import pytest

from perfboard.detect import changes, drift, potts, screening, shared, steps, two_sample


@pytest.mark.parametrize("module", [changes, drift, potts, screening, shared, steps, two_sample])
def test_the_examples_hold(module):
    results = doctest.testmod(module, verbose=False)
    assert results.attempted
    assert not results.failed
