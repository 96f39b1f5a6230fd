"""`torch.compile(backend="perfboard")` against eager torch."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

from perfboard.compiler import pack, recording, unpack
from perfboard.compiler.frontend.regions.partition import RegionPartitioner
from perfboard.compiler.frontend.regions.region_source import RegionSource
from perfboard.compiler.graph.call_ops import TorchCall
from perfboard.compiler.program import variant_cache
from tests.compiler.support import tensor

# A region that fails to compile runs in eager torch with this warning, and would pass any comparison.
pytestmark = pytest.mark.filterwarnings("error:perfboard runs part of a graph")


@pytest.fixture
def programs():
    torch.compiler.reset()
    with recording() as found:
        yield found


def compiled(function, **settings):
    return torch.compile(function, backend="perfboard", **settings)


def total(programs, metric):
    assert programs
    return sum(program.metrics[metric] for program in programs)


def assert_matches(function, *calls, **settings):
    ours = compiled(function, **settings)
    for inputs in calls:
        torch.manual_seed(0)
        got = ours(*inputs), torch.rand(1)
        torch.manual_seed(0)
        torch.testing.assert_close(got, (function(*inputs), torch.rand(1)), check_stride=True)


class Block(torch.nn.Module):
    def __init__(self, width=16, heads=2):
        super().__init__()
        self.heads, self.first, self.second = heads, torch.nn.LayerNorm(width), torch.nn.LayerNorm(width)
        self.qkv, self.out = torch.nn.Linear(width, 3 * width), torch.nn.Linear(width, width)
        self.up, self.down = torch.nn.Linear(width, 2 * width), torch.nn.Linear(2 * width, width)

    def forward(self, x):
        q, k, v = self.qkv(self.first(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.out(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.second(x))))


def test_gradients_of_a_transformer_block(programs):
    torch.manual_seed(0)
    block, x = Block(), tensor([2, 5, 16]).requires_grad_()
    ours, eager = (
        torch.autograd.grad(model(x).square().mean(), [x, *block.parameters()]) for model in (compiled(block), block)
    )
    torch.testing.assert_close(ours, eager)
    assert [program.kind for program in programs] == ["forward", "backward"]
    assert total(programs, "fallback_ops") == 0


def test_training_with_symbolic_sizes_and_running_statistics(programs):
    eager = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.BatchNorm1d(3), torch.nn.Tanh())
    module = copy.deepcopy(eager)
    ours = compiled(module, dynamic=True)
    for n in 5, 9:
        for model in ours, eager:
            loss = model(tensor([n, 4])).square().sum()
            loss.backward(retain_graph=True)
            loss.backward()
        torch.testing.assert_close(module.state_dict(), eager.state_dict())
        torch.testing.assert_close(*([p.grad for p in m.parameters()] for m in (module, eager)), atol=1e-4, rtol=1e-4)
    assert [program.variants for program in programs] == [1, 1]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_weights_are_constant_for_inference_and_may_still_change(programs, mode):
    module, x = torch.nn.Linear(8, 8), tensor([4, 8])
    ours = compiled(module, options={"pack_weights": True})
    for _ in range(2):
        with mode():
            torch.testing.assert_close(ours(x), module(x))
        torch.nn.init.normal_(module.weight)
    (program,) = programs
    assert sorted(port.constant for port in program._compilations[0].graphs["input"].inputs) == [False, True, True]


@pytest.mark.parametrize("norm_first", [False, True])
def test_torchs_fused_transformer_layers_are_opened(programs, norm_first):
    layer = torch.nn.TransformerEncoderLayer(8, 2, 8, 0, "gelu", batch_first=True, norm_first=norm_first).eval()
    padding, causal = torch.arange(3) > torch.tensor([[1], [2]]), torch.ones(3, 3).triu(1).bool()

    def function(x):
        y = layer(x, causal if norm_first else None, padding)
        return layer.self_attn(y, y, y, need_weights=norm_first)

    with torch.no_grad():
        torch.testing.assert_close(compiled(function)(x := tensor([2, 3, 8])), function(x))
    assert total(programs, "fallback_ops") == 0


def test_options_and_reports(programs):
    assert_matches(lambda x: x.sin().cos(), [tensor([8])], options={"fuse": False})
    (program,) = programs
    assert program.metrics["dispatches"] == len(program.describe()["dispatches"]) == 2
    assert "sin" in program.explain()
    assert "cos" in program.listings()["graph/input"]
    with pytest.raises(Exception, match="unknown option 'fusion'"):
        compiled(lambda x: x + 1, options={"fusion": False})(tensor([8]))


def test_autocast(programs):
    module, x = torch.nn.Linear(8, 8), tensor([4, 8])
    with torch.autocast("cpu"), torch.no_grad():
        assert_matches(lambda x: module(x).relu(), [x])
    assert total(programs, "fallback_ops") == 0


def test_inputs_change_in_place(programs):
    def function(x, y):
        x[1:].mul_(y[:-1])
        y.copy_(x.flip(0))
        return x + y

    for make in lambda: (tensor([6]), tensor([6], seed=1)), lambda: ((x := tensor([12]))[:6], x[6:]):
        ours, eager = make(), make()
        torch.testing.assert_close((compiled(function)(*ours), ours), (function(*eager), eager))
    assert total(programs, "fallback_ops") == 0


def test_outputs_alias_as_in_eager(programs):
    def function(x):
        y = x + 1
        return x, x.t()[1:], y, y[2:, ::2], y.view(-1), y.clone(), x + 1, (x * 2).t(), x.sum(0).expand(3, -1)

    def sharing(x, results):
        storages = [t.untyped_storage().data_ptr() for t in (x, *results)]
        return [storages.index(storage) for storage in storages], [t.storage_offset() for t in results]

    x = tensor([4, 6])
    ours, eager = compiled(function)(x), function(x)
    torch.testing.assert_close(ours, eager, check_stride=True)
    assert sharing(x, ours) == sharing(x, eager)


def test_channels_last_strides(programs):
    x = tensor([2, 8, 3, 3]).contiguous(memory_format=torch.channels_last)
    assert_matches(lambda x: (x.relu(), F.adaptive_avg_pool2d(x, 1) + 1), [x])
    assert total(programs, "fallback_ops") == 0


@pytest.mark.parametrize(("dynamic", "graphs"), [(True, 1), (None, 2)])
def test_symbolic_sizes(programs, dynamic, graphs):
    def function(x):
        rows = x.shape[0]
        return torch.cat([x, x]).view(rows, -1).softmax(-1) / rows**0.5, x[1:].t() * 2, rows * 2 + 1

    assert_matches(function, *([tensor([n, n + 3])] for n in (4, 6, 9, 30)), dynamic=dynamic)
    assert [program.variants for program in programs] == [1] * graphs
    torch.testing.assert_close(compiled(function, dynamic=dynamic)(x := tensor([1, 4])), function(x))


def test_scalar_inputs(programs):
    x = tensor([5])
    calls = ([x, k, a] for k, a in [(7, 0.5), (-3, -2.0), (0, 0.0), (1, 1e9)])
    assert_matches(lambda x, k, a: (x * a + k, x > k, k - 1), *calls, dynamic=True)
    assert total(programs, "fallback_ops") == 0
    assert {program.variants for program in programs} == {1}


def test_a_size_that_makes_a_tensor_empty(programs):
    assert_matches(lambda x: x[2:].exp().sum(0), *([tensor([n, 3])] for n in (5, 2, 6)), dynamic=True)


def test_pack_and_unpack_with_symbolic_sizes(programs):
    def function(x):
        return unpack(pack(x, [0], [4], padding_value=0.0) * 2, x.shape, [0], [4])

    assert_matches(function, *([tensor([n, 3])] for n in (10, 19, 12)), dynamic=True)


def test_inputs_of_changing_alignment(programs):
    data = tensor([64])
    assert_matches(lambda x: x * 2, *([data[start : start + 32]] for start in [*range(3, 20), 3]))
    assert [program.variants for program in programs] == [2]


def test_a_graph_break(programs):
    assert_matches(lambda x: (x + 1).sin() if x.sum() > 0 else x * 2, [torch.ones(3)], [-torch.ones(3)])
    assert len(programs) == 3


@torch.library.custom_op("perfboard_tests::row_stride", mutates_args=())
def row_stride(x: torch.Tensor) -> torch.Tensor:
    return (x * x.stride(0)).contiguous()


row_stride.register_fake(lambda x: x.new_empty(x.shape))


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (lambda x: (x + 1).sort(0)[0] * 2, "aten.sort"),
        (lambda x: torch.fft.rfft(x + 1).abs() * 2, "torch.complex64"),
        (lambda x: (x * 9).to(torch.int16).float() + x, "torch.int16"),
        (lambda x: (x + 1).view(torch.int32) >> 3, "aten.view_copy.dtype"),
        (lambda x: row_stride(x.t() + 1) + 1, "perfboard_tests.row_stride"),
        (lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, [x + 1]) * 2, "cond"),
        (lambda x: (x + 1)[x > 0].sum() + x, "depends on a tensor's values"),
        (lambda x: torch.as_strided_scatter(x * 2, x[0, :2], [2], [7], 1), "as_strided_scatter"),
        (lambda x: (torch.rand(3), torch.randn_like(x.t() + 1), torch.rand(2) + F.dropout(x)[0, :2]), "aten.rand"),
    ],
)
def test_what_the_compiler_does_not_know_runs_in_eager_torch(programs, function, named):
    assert_matches(function, [tensor([4, 6])], fullgraph=True)
    (program,) = programs
    assert named in program.explain()
    assert 0 < program.metrics["fallback_ops"] < program.metrics["dispatches"]


def test_a_region_that_fails_to_compile_runs_in_eager_torch(programs, monkeypatch):
    monkeypatch.setattr(variant_cache, "compile_graph", lambda *arguments: 1 / 0)
    with pytest.warns(RuntimeWarning, match="ZeroDivisionError"):
        assert_matches(lambda x: x.sin().t() + x.shape[0], [tensor([4, 6])], [tensor([5, 7])], dynamic=True)
    assert total(programs, "fallback_ops") == 2
    assert "aten.sin.default" in programs[0].explain()


def test_a_bad_index_raises_as_in_eager(programs):
    with pytest.raises(IndexError):
        compiled(F.embedding)(torch.tensor([4]), tensor([4, 2]))


@pytest.mark.parametrize("training", [False, True])
def test_attention_on_a_gpu_is_a_library_call(training):
    """On fake tensors, so that it needs no GPU. The seed that training keeps has a type that graphs lack."""

    def function(x, scale):
        q = x * (scale * 2)
        results = torch.ops.aten._scaled_dot_product_flash_attention(q, q, q, 0.1)
        return results[0] + 1, results[6] if training else None

    with FakeTensorMode():
        inputs = torch.empty(1, 2, 8, 16, dtype=torch.half, device="cuda"), torch.empty(())
    regions = []
    cutter = RegionPartitioner(
        make_fx(function, tracing_mode="fake")(*inputs), lambda region: regions.append(region) or print
    )
    graphs = [RegionSource(region, None, set(), True).trace(None, False).graph for region in regions]
    calls = [node.op.library for graph in graphs for node in graph.nodes if isinstance(node.op, TorchCall)]
    assert (len(regions), calls, [op.kind for op in cutter.eager]) == (
        (2, [], ["library"]) if training else (1, [True], [])
    )
