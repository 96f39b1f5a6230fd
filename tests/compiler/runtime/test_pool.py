"""The memory of large results is reused, but never while anything still holds it."""

import gc
import itertools
import weakref

import pytest
import torch
from torch._subclasses import FakeTensorMode

from perfboard.compiler import Symbol, compile
from perfboard.compiler.runtime import pool
from perfboard.compiler.runtime.allocation import POOLED_FROM
from perfboard.compiler.torch_internals import UnknownTorchError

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


@pytest.fixture
def untested():
    """Has the pool test torch's use counts again, and forgets the outcome afterwards."""
    pool.use_counts_hold.cache_clear()
    yield
    pool.use_counts_hold.cache_clear()


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode, FakeTensorMode])
def test_the_use_counts_hold_whatever_mode_the_caller_is_in(untested, mode):
    with mode():
        assert pool.use_counts_hold()


def missing_counter(storage):
    raise UnknownTorchError("it has no use counts")


@pytest.mark.parametrize(
    ("counter", "fault"),
    [
        (lambda storage: lambda: 1, "does not keep its memory in use"),
        (lambda storage: itertools.count().__next__, "keeps its memory in use after it is gone"),
        (missing_counter, "it has no use counts"),
    ],
)
def test_the_pool_stays_off_where_torch_counts_in_another_way(untested, monkeypatch, counter, fault):
    monkeypatch.setattr(pool, "storage_use_counter", counter)
    program = compile(doubled, [torch.ones(LENGTH)])
    with pytest.warns(RuntimeWarning, match=fault):
        results = [program(torch.full([LENGTH], float(k))) for k in range(2 * pool.BLOCKS)]
    assert [y.unique().tolist() for y in results] == [[2 * k] for k in range(2 * pool.BLOCKS)]
    memory = weakref.ref(results.pop().untyped_storage())
    assert memory() is None  # no pool holds on to it
