"""The call path on a CPU: its guards and its one native call."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import BaseTorchDispatchMode

from perfboard.compiler import UnsupportedError, compile
from perfboard.compiler.program.guards import matcher

LENGTH = 64


@pytest.fixture
def warm():
    """A program that doubles its input, and has been called."""
    program = compile(lambda x: x * 2, [torch.ones(LENGTH)])
    program(torch.ones(LENGTH))
    return program


def test_threads_get_results_and_temporaries_of_their_own():
    def centred(x):
        return (x - x.mean(0)) @ x[:256].t()

    inputs = [torch.randn(300, 256, generator=torch.Generator().manual_seed(seed)) for seed in range(4)]
    program = compile(centred, inputs[:1])
    assert program.metrics["dispatches"] > 1
    wanted = [program(x).clone() for x in inputs]

    def is_always_right(k):
        return all(torch.equal(program(inputs[k]), wanted[k]) for _ in range(25))

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(is_always_right, range(4)))


@pytest.mark.parametrize(
    "other",
    [
        [torch.ones(4, 8)[:, :7], 2],
        [torch.ones(8, 4).t(), 2],
        [torch.ones(4, 8, dtype=torch.int32), 2],
        [torch.ones(33)[1:].view(4, 8), 2],
        [torch._neg_view(torch.ones(4, 8)), 2],
        [torch.ones(4, 8, device="meta"), 2],
        [torch.ones(4, 8).to_sparse(), 2],
        [torch.ones(4, 8), 2.0],
        [torch.ones(4, 8), 3],
        [torch.ones(4, 8), torch.tensor(2)],
        [torch.ones(4, 8)],
        [2, 2],
    ],
)
def test_the_quick_guard_lets_no_other_call_through(other):
    matches = matcher([torch.zeros(4, 8), 2])
    assert matches([torch.ones(4, 8), 2])
    assert not matches(other)


def test_a_tensor_without_memory_is_not_taken_for_the_last_one(warm):
    x, freed = torch.ones(LENGTH), torch.ones(LENGTH)
    freed.untyped_storage().resize_(0)
    for call in lambda: warm(freed), lambda: torch.func.functionalize(warm)(x):
        with pytest.raises(UnsupportedError, match="has no data"):
            call()
        assert warm(x).eq(2).all()


def test_a_call_under_a_fake_mode_is_refused(warm):
    x = torch.ones(LENGTH)
    with FakeTensorMode(allow_non_fake_inputs=True), pytest.raises(UnsupportedError, match="fake tensors"):
        warm(x)
    with BaseTorchDispatchMode():
        assert warm(x).eq(2).all()
