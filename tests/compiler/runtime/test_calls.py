"""The call path on a CPU: its guards, its one native call, and the pool of results."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import BaseTorchDispatchMode

from perfboard.compiler import Symbol, UnsupportedError, compile
from perfboard.compiler.program.guards import matcher
from perfboard.compiler.runtime import pool
from perfboard.compiler.runtime.allocation import POOLED_FROM

LENGTH = POOLED_FROM // 4


def doubled(x):
    return x * 2


@pytest.fixture
def warm():
    """A program whose next result comes from its pool."""
    program = compile(doubled, [torch.ones(LENGTH)])
    for _ in range(2):
        program(torch.ones(LENGTH))
    return program


def test_a_freed_result_lends_its_memory_to_the_next(warm):
    x = torch.ones(LENGTH)
    address = warm(x).data_ptr()
    rivals = [torch.empty(LENGTH) for _ in range(4)]  # these would get it, had it been freed
    assert warm(x).data_ptr() == address not in [rival.data_ptr() for rival in rivals]


def saved_by_autograd(y):
    weight = torch.ones(LENGTH, requires_grad=True)
    loss = (y * weight).sum()
    return lambda: torch.autograd.grad(loss, weight)[0]


def held(hold, read=lambda kept: kept):
    return lambda y: (lambda kept: lambda: read(kept))(hold(y))


HOLDERS = {
    "tensor": held(lambda y: y),
    "view": held(lambda y: y[3:9]),
    "detached": held(torch.Tensor.detach),
    "numpy": held(torch.Tensor.numpy, torch.from_numpy),
    "storage": held(torch.Tensor.untyped_storage, lambda storage: torch.empty(0).set_(storage)),
    "dlpack": held(torch.to_dlpack, torch.from_dlpack),
    "lazy copy": held(torch._lazy_clone),
    "autograd": saved_by_autograd,
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_result_that_is_still_held_is_never_overwritten(warm, holder):
    read = HOLDERS[holder](warm(torch.ones(LENGTH)))
    for _ in range(2 * pool.BLOCKS):
        assert warm(torch.zeros(LENGTH)).eq(0).all()
    assert read().eq(2).all()


@pytest.mark.parametrize(
    "spoil",
    [
        torch.Tensor.share_memory_,
        torch.Tensor.numpy,
        torch.Tensor.requires_grad_,
        lambda y: y.resize_(2 * LENGTH),
        lambda y: y.untyped_storage().resize_(0),
        lambda y: y.unsqueeze_(0),
    ],
)
def test_a_result_is_ordinary_whatever_was_done_to_the_last(warm, spoil):
    spoil(warm(torch.ones(LENGTH)))
    y = warm(torch.ones(LENGTH))
    assert (y.shape, y.untyped_storage().nbytes(), y._version) == ((LENGTH,), 4 * LENGTH, 0)
    assert not (y.is_shared() or y.requires_grad or y._is_view())
    assert y.resize_(3 * LENGTH)[:LENGTH].eq(2).all()


def test_memory_from_inference_mode_serves_autograd_later():
    program, x = compile(doubled, [torch.ones(LENGTH)]), torch.ones(LENGTH)
    with torch.inference_mode():
        for _ in range(3):
            program(x)
    assert saved_by_autograd(program(x))().eq(2).all()


def test_the_pools_are_bounded_and_go_with_their_program(monkeypatch):
    monkeypatch.setattr(pool, "USUAL_BYTES", 8 * POOLED_FROM)
    program = compile(doubled, [torch.ones(LENGTH)], dynamic={"x": {0: Symbol("n")}})
    kept = []
    for extra in range(20):
        kept += [program(torch.ones(LENGTH + extra)) for _ in range(6)]
        assert 0 < pool.pooled_bytes() <= 8 * POOLED_FROM
    assert all(y.eq(2).all() for y in kept)
    memory = weakref.ref(kept[-1].untyped_storage())
    del program, kept
    gc.collect()
    assert memory() is None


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
