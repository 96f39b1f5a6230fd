"""Every built-in benchmark runs on both back ends."""

import pytest


@pytest.fixture(params=["host", "sm_90"])
def target(request: pytest.FixtureRequest) -> str:
    return str(request.param)
