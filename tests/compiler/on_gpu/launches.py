"""Launching, on a GPU or under fake_cuda.py. It is collected only where it is named."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from perfboard.compiler import Symbol, compile
from perfboard.compiler.runtime import cuda_graphs
from tests.compiler.gpu.test_gpu_kernels import reused_row

DEVICE, TARGET = ("cuda", "host") if torch.cuda.is_available() else ("cpu", "sm_90")

pytestmark = pytest.mark.filterwarnings("error:kernels are launched one by one")


def random(*shape):
    return torch.randn(shape, device=DEVICE)


def five_steps(x, y):
    return (x * y * y * y * x) * y


def unfused(function, inputs, dynamic=None, **options):
    return compile(function, inputs, TARGET, options={"fuse": False, **options}, dynamic=dynamic)


@pytest.fixture
def replays(monkeypatch):
    """The stream of each launch of a graph."""
    streams, plain = [], cuda_graphs.CudaGraph.__call__
    monkeypatch.setattr(cuda_graphs.CudaGraph, "__call__", lambda *call: streams.append(call[2]) or plain(*call))
    return streams


@pytest.fixture(scope="module")
def program():
    return unfused(five_steps, [random(50), random(50)])


def test_a_graph_follows_the_addresses_and_leaves_earlier_results_alone(program, replays):
    calls = [(random(50), random(50)) for _ in range(4)]
    calls += [calls[-1], calls[0], calls[0][::-1], calls[1][:1] * 2]
    results = [program(*call) for call in calls]
    assert len(replays) >= len(calls) - 2
    torch.testing.assert_close(results, [five_steps(*call) for call in calls], rtol=0, atol=0)


@pytest.mark.parametrize(("function", "options"), [(five_steps, {"cuda_graphs": False}), (torch.mul, {})])
def test_no_graph_for_one_kernel_or_when_switched_off(replays, function, options):
    inputs = random(50), random(50)
    program = unfused(function, inputs, **options)
    torch.testing.assert_close([program(*inputs) for _ in range(3)], [function(*inputs)] * 3)
    assert not replays


def test_threads_in_streams_of_their_own(program, replays):
    streams = [torch.cuda.Stream() for _ in range(3)]

    def work(stream):
        with torch.cuda.stream(stream):
            calls = [(random(50), random(50)) for _ in range(4)]
            return [torch.equal(program(*call), five_steps(*call)) for call in calls]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(work, streams)) == [[True] * 4] * 3
    assert sorted(replays) == sorted([stream.cuda_stream for stream in streams] * 2)


def test_in_a_users_capture(program, replays):
    """It holds only what is launched in its own stream."""
    x, y, graph = random(50), random(50), torch.cuda.CUDAGraph()
    program(x, y)
    replays.clear()
    with torch.cuda.graph(graph):
        found = [program(x, y) for _ in range(3)]
    x.normal_()
    graph.replay()
    assert not replays
    torch.testing.assert_close(found, [five_steps(x, y)] * 3)


def test_a_bad_index_is_reported_and_a_gather_can_be_captured():
    x, indices, graph = random(9), torch.tensor([3, 9], device=DEVICE), torch.cuda.CUDAGraph()
    program = compile(lambda x, i: x[i], [x, indices], TARGET)
    with pytest.raises(IndexError, match="out of range"):
        program(x, indices)
    indices[1] = 8
    with torch.cuda.graph(graph):
        found = program(x, indices)
    graph.replay()
    assert torch.equal(found, x[indices])


def test_graphs_on_both_sides_of_a_call_of_torch(replays):
    def function(x, y):
        ordered = five_steps(x, y).sort().values
        return five_steps(ordered, y), x.sort().values

    with warnings.catch_warnings(action="ignore"):
        program = unfused(function, [random(50), random(50)])
    for _ in range(4):
        inputs = random(50), random(50)
        torch.testing.assert_close(program(*inputs), function(*inputs))
    assert (program.metrics["fallback_ops"], len(replays)) == (2, 4)


def test_sizes_reach_a_graph(replays):
    dynamic = {name: {0: Symbol("n")} for name in "xy"}
    program = unfused(five_steps, [random(50), random(50)], dynamic)
    for size in [7, 1500] * 3:
        inputs = random(size), random(size)
        assert torch.equal(program(*inputs), five_steps(*inputs))
    assert (program.variants, len(replays)) == (1, 2)


def test_a_workspace():
    x = random(3, 24)
    torch.testing.assert_close(compile(reused_row, [x], TARGET)(x), reused_row(x))


@pytest.mark.skipif(DEVICE == "cpu", reason="the fake has no clock")
@pytest.mark.parametrize("function", [lambda x: x.t().contiguous(), lambda x: x.softmax(1), lambda x: x @ x])
def test_autotuned_kernels_are_right(function):
    x = random(1000, 1000)
    program = compile(function, [x], options={"autotune": True})
    torch.testing.assert_close(program(x), function(x), rtol=1e-3, atol=1e-3)
