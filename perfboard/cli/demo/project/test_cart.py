"""Benchmarks the cart with pytest-benchmark alone."""

import cart
import pytest


@pytest.mark.benchmark(max_time=0.05)
def test_checkout(benchmark):
    benchmark(cart.checkout, [f"item {number % 50}" for number in range(200)])
