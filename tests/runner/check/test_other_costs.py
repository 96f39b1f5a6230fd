"""A check and a bisection compare and explain memory, import time and counts of instructions."""

import pytest

from perfboard.analysis.check.coverage import lost_metrics
from perfboard.policy import Policy
from perfboard.runner.bisect.request import BisectRequest
from tests.made import exact, result


@pytest.mark.parametrize(
    ("base", "head", "is_lost"),
    [
        (["peak_memory", "peak_memory[memray]"], ["peak_memory"], False),
        (["cpu_instructions[cpu:a]"], ["cpu_instructions[valgrind:b]"], False),
        (["cpu_instructions[cpu:a]"], ["peak_memory"], True),
        (["queries[a]"], ["queries[b]"], True),
    ],
)
def test_a_metric_that_the_head_takes_by_another_method_is_not_lost(base, head, is_lost):
    old, new = (result(*(exact(1, name) for name in names)) for names in (base, head))
    assert bool(list(lost_metrics("bench", old, new, Policy()))) == is_lost


def test_a_bisection_follows_a_metric_by_whichever_method_this_machine_has():
    request = BisectRequest("a", "b", ("bench",), (("bench", "cpu_instructions[cpu:a]"),))
    assert (request.rank("bench", "cpu_instructions[valgrind:b]"), request.rank("bench", "time")) == (0, None)
