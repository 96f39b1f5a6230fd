"""Defines a pytest plugin that hides the GPUs and skips GPU benchmarks, for a cluster's worker that declares no GPU.

Any GPU of its machine belongs to another worker.
"""

from __future__ import annotations

import os

import pytest

os.environ["CUDA_VISIBLE_DEVICES"] = ""  # before a conftest.py imports torch


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if item.get_closest_marker("gpu"):
            item.add_marker(pytest.mark.skip(reason="it is marked as needing a GPU"))
