"""A time profile has a frame for each dispatch of a compiled program, and ordinary calls are left as they were."""

import shutil

import pytest
import torch
from torch import nn

from perfboard.compiler import compile
from perfboard.compiler.runtime.dispatch_frames import showing_dispatches
from perfboard.plugins.compilers.interface import Job
from perfboard.plugins.profilers.wall_clock import profile_time
from perfboard.results.profile import Cost, FrameOrigin, read_profile


class Net(nn.Module):
    def __init__(self, middle):
        super().__init__()
        self.a, self.b, self.middle = nn.Linear(32, 32), nn.Linear(32, 32), middle

    def forward(self, x):
        y = self.a(x).relu()
        return self.b(self.middle(y))


X = torch.linspace(-1, 1, 512).view(16, 32)
LINE = Net.forward.__code__.co_firstlineno


def launches(call):
    """Returns the launches in one call of each dispatch in a stored profile, and the dispatches, by their names."""
    profile = read_profile(profile_time(call, seconds=0).to_artifacts(), Cost.TIME)
    functions = {k: f for k, f in enumerate(profile.functions) if f.origin is FrameOrigin.DISPATCH}
    counts = {functions[count.callee].name: count.calls for count in profile.calls if count.callee in functions}
    return counts, {function.name: function for function in functions.values()}


@pytest.mark.parametrize(
    ("middle", "others"), [(torch.neg, []), (lambda y: y.sort()[0], ["aten.sort.default"])], ids=["native", "stepwise"]
)
def test_each_dispatch_has_a_frame_with_its_ops_and_line(middle, others):
    net = Net(middle).requires_grad_(False)
    program = compile(net, [X])
    expected, results = program(X), []
    ordinary = program._variants.binding((X,)).run
    counts, functions = launches(lambda: results.extend([program(X), program(X)]))
    assert counts == dict.fromkeys(["tiled_matmul in a", *others, "tiled_matmul in b"], 2)
    first = functions["tiled_matmul in a"]
    assert first.line == LINE + 1 and ("max", "y = self.a(x).relu()") in [(o.label, o.location.code) for o in first.ops]
    assert all(torch.equal(result, expected) for result in results)
    assert program._variants.binding((X,)).run is ordinary


def test_a_call_that_raises_leaves_the_program_as_it_was():
    index = torch.tensor([0])
    program = compile(lambda x, index: x[index], [X, index])
    ordinary = program._variants.binding((X, index)).run
    with pytest.raises(IndexError), showing_dispatches():
        program(X, index + 99)
    assert program._variants.binding((X, index)).run is ordinary


@pytest.mark.slow
def test_torch_compile_shows_both_passes_and_the_operators_between_regions():
    torch.compiler.reset()
    net = Net(lambda y: torch.fft.fft(y).real)
    function, results = torch.compile(net, backend="perfboard"), []
    counts, functions = launches(lambda: (results.append(function(X)), results[-1].sum().backward()))
    assert {"tiled_matmul in a", "tiled_matmul in a #2", "aten._fft_r2c.default"} <= counts.keys()
    assert functions["tiled_matmul in a #2"].line == LINE + 1
    torch.testing.assert_close(results[-1], net(X))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("g++"), reason="Inductor needs a C++ compiler")
def test_inductors_kernels_and_library_calls():
    from perfboard.plugins.compilers.inductor.build import build

    net = Net(lambda y: y)
    program = build(Job(net, [X])).program
    counts, functions = launches(lambda: torch.testing.assert_close(program(X), net(X)))
    assert counts == {"addmm in a": 1, "relu": 1, "addmm in b": 1}
    assert [functions[name].line - LINE for name in ("addmm in a", "relu", "addmm in b")] == [1, 1, 2]
