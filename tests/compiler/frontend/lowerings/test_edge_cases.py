"""What OpInfo's samples leave out: edge values, bad indices, gradients and symbolic sizes."""

import math

import pytest
import torch
import torch.nn.functional as F

from perfboard.compiler import Builder, compile
from perfboard.compiler.frontend.lowerings.table import Call, lowering_of
from perfboard.compiler.frontend.tracing.decompositions import decompositions
from perfboard.compiler.graph.types import DType, TensorType
from tests.compiler.support import tensor

aten = torch.ops.aten


def assert_compiles_whole(function, *inputs, **tolerance):
    program = compile(function, inputs)
    assert program.metrics["fallback_ops"] == 0
    torch.testing.assert_close(program(*inputs), function(*inputs), equal_nan=True, **tolerance)
    return program


def test_extremes_of_rows_with_ties_nan_and_infinities():
    inf, nan = math.inf, math.nan
    x = torch.tensor([[1, 3, 3, 0], [1, nan, 5, nan], [-inf] * 4, [inf, 1, inf, -inf], [-1000, -1001, -inf, -1000]])

    def function(x):
        return [*x.max(1), *x.min(0), x.argmax(), x.logsumexp(1), x.softmax(1), aten._safe_softmax(x, 1), x.cumsum(1)]

    assert_compiles_whole(function, x)


def test_max_pooling_points_at_no_padding_and_at_the_last_nan():
    x = tensor([2, 7, 8]).round()
    x[0, :3, :3], x[1, 2, 2:5], x[1, 0, 0] = -math.inf, math.nan, math.nan
    assert_compiles_whole(
        lambda x: [*F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True), *F.adaptive_max_pool2d(x, 3, True)],
        x,
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_inverse_hyperbolic_functions_and_hypot_keep_their_accuracy_at_the_ends(dtype):
    info = torch.finfo(dtype)
    sizes = [0, 1e-30, 1e-8, 0.5, 1 - info.eps, 1, 1 + info.eps, 3, 1e16, 1e17, info.max / 2, math.inf, math.nan]
    x = torch.tensor([*sizes, *(-size for size in sizes)], dtype=dtype)
    assert_compiles_whole(
        lambda x: [x.asinh(), x.acosh(), x.atanh(), x.hypot(x[:, None])], x, rtol=4 * info.eps, atol=0
    )


@pytest.mark.parametrize(
    ("function", "bad"),
    [
        (lambda x, i: x[i], [5, -6]),
        (lambda x, i: x[i, i % 2], [5, -6]),
        (lambda x, i: x.take(i), [20, -21]),
        (lambda x, i: F.embedding(i, x), [5, -1]),
        (lambda x, i: x.index_select(1, i), [4, -1]),
        (lambda x, i: x.gather(0, i[None]), [5, -1]),
    ],
)
def test_the_first_index_past_each_end_raises(function, bad):
    x = tensor([5, 4])
    program = assert_compiles_whole(function, x, torch.tensor([bad[0] - 1, bad[1] + 1]))
    for index in bad:
        with pytest.raises(IndexError):
            program(x, torch.tensor([0, index]))


def test_a_long_scan_falls_back():
    x = tensor([2000], torch.int64)
    program = compile(lambda x: x.cumsum(0), [x])
    assert program.metrics["fallback_ops"] == 1
    assert torch.equal(program(x), x.cumsum(0))


def with_gradients(function):
    def both(*inputs):
        result, pull_back = torch.func.vjp(function, *inputs)
        return [result, *pull_back(result.cos())]

    return both


_MASK = (torch.arange(35).view(5, 7) % 3 > 0).index_fill(0, torch.tensor(2), False)  # row 2 sees nothing
ATTENTIONS = {
    "plain": {},
    "causal": {"is_causal": True, "scale": 0.3},
    "masked": {"attn_mask": _MASK},
    "biased": {"attn_mask": tensor([2, 1, 5, 7])},
    "grouped": {"enable_gqa": True},
}


@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention_and_its_gradients(name):
    heads = 2 if name == "grouped" else 4
    inputs = tensor([2, 4, 5, 8]), tensor([2, heads, 7, 8], seed=1), tensor([2, heads, 7, 8], seed=2)
    assert_compiles_whole(
        with_gradients(lambda *qkv: F.scaled_dot_product_attention(*qkv, **ATTENTIONS[name])), *inputs
    )


def test_attention_on_a_gpu_stays_one_operator():
    for name in "flash", "efficient", "cudnn":
        for suffix in "", "_backward":
            operator = getattr(aten, f"_scaled_dot_product_{name}_attention{suffix}").default
            assert lowering_of(operator) is None
            assert operator not in decompositions()


def test_gradients_of_norms_softmax_and_linear_layers():
    def function(x, weight, gain):
        y = F.gelu(F.linear(F.layer_norm(x, [8], gain, gain), weight, gain))
        y = F.group_norm(F.rms_norm(y, [8], gain), 2).softmax(-1) + F.gelu(y, approximate="tanh").log_softmax(1)
        return F.batch_norm(y, None, None, training=True)

    inputs = (tensor(shape, torch.float64, seed=len(shape)) for shape in ([3, 4, 8], [8, 8], [8]))
    assert_compiles_whole(with_gradients(function), *inputs)


def test_gradients_of_activations():
    names = "celu elu glu hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish relu sigmoid silu softplus tanh"
    assert_compiles_whole(
        with_gradients(lambda x: torch.cat([getattr(F, name)(x) for name in names.split()])), tensor([40]) * 3
    )


@pytest.mark.parametrize(
    ("shape", "reduction"), [([6, 4], "mean"), ([6, 4], "none"), ([4], "none"), ([2, 4, 3, 2], "sum")]
)
def test_gradients_of_cross_entropy(shape, reduction):
    x, weight = tensor(shape), tensor([4]).abs()
    target = x.argmin(min(x.dim() - 1, 1))
    losses = with_gradients(lambda x: F.cross_entropy(x, target, weight, ignore_index=2, reduction=reduction))
    assert_compiles_whole(losses, x)


def test_the_rms_norm_that_torch_fuses_on_a_gpu():
    b, x, gain = Builder(), tensor([3, 8], torch.bfloat16) * 1e-3, tensor([8], torch.bfloat16)
    inputs = b.input("x", "bf16", [3, 8]), b.input("gain", "bf16", [8])
    call = Call(b, (inputs[0].type, TensorType(DType.f32, (3, 1))), (0, 1))
    for result in lowering_of(aten._fused_rms_norm.default)(call, inputs[0], [8], inputs[1], None):
        b.output(result)
    torch.testing.assert_close(compile(b.finish())(x, gain), aten._fused_rms_norm(x, [8], gain, None))


def test_a_norm_of_bf16_takes_f32_parameters():
    x, gain = tensor([3, 8, 8], torch.bfloat16), tensor([8])
    assert_compiles_whole(lambda x, g: [F.layer_norm(x, [8], g, g), F.batch_norm(x, g, g * g, g, g)], x, gain)


def test_an_inverted_residual_block_with_squeeze_and_excitation():
    def unit(channels, features, size, groups=1):
        return torch.nn.Conv2d(channels, features, size, 1, size // 2, groups=groups), torch.nn.BatchNorm2d(features)

    nn = torch.nn
    widen = nn.Sequential(*unit(4, 12, 1), nn.Hardswish(), *unit(12, 12, 5, 12), nn.Hardswish()).eval()
    excite = nn.Sequential(
        nn.AdaptiveAvgPool2d(1), nn.Conv2d(12, 3, 1), nn.ReLU(), nn.Conv2d(3, 12, 1), nn.Hardsigmoid()
    )
    project = nn.Sequential(*unit(12, 4, 1)).eval()
    assert_compiles_whole(lambda x: x + project((y := widen(x)) * excite(y)), tensor([1, 4, 7, 7]))


def _assigned(x):
    y = x * 2
    y[:, 1:-2], y[-1], y[:, ::3] = x[:, 2:-1], x[0], 7
    return y


_KERNEL = tensor([4, 8, 3])
# Of a matrix whose sizes are both symbolic.
SYMBOLIC = {
    "slices": lambda x: [
        x[1:],
        x[:, -3:],
        x[-5:-2, 1::2],
        x[:, :-1],
        x[-1],
        x.select(1, x.shape[1] - 2),
        x[: x.shape[0] // 2],
    ],
    "splits": lambda x: [*x.split([3, x.shape[1] - 3], 1), *torch.cat([x, x + 1]).chunk(2)],
    "assignment": _assigned,
    "copies": lambda x: [x.repeat(2, x.shape[0]), torch.stack([x, x]), x.flip(1), x.t().flatten(), x.roll(2, 1)],
    "pads": lambda x: [F.pad(x[None], (2, 1), mode) for mode in ("constant", "reflect", "replicate", "circular")],
    "diagonals": lambda x: [(x @ x.t()).diagonal(1), x.tril(), x.triu(1), x.unfold(1, 3, 2)],
    "sizes": lambda x: [
        x / x.shape[0],
        torch.add(x, x, alpha=x.shape[1]),
        torch.arange(1, x.shape[1]),
        x.new_full([2], x.shape[0]),
    ],
    "reductions": lambda x: [x.sum(0), x.mean(), *torch.var_mean(x, 1), *x.max(1), x.argmin(), x.norm(dim=0), x.any(0)],
    "norms": lambda x: [
        x.softmax(1),
        F.layer_norm(x, x.shape[1:], x[0]),
        F.group_norm(x[:, None].expand(-1, 4, -1), 2),
    ],
    "products": lambda x: [
        x @ x[0],
        torch.addmm(x[0], x.t(), x),
        F.conv1d(x[:, None].expand(-1, 8, -1), _KERNEL, None, 2, 1),
    ],
    "attention": lambda x: F.scaled_dot_product_attention(*[x[None, None]] * 3, is_causal=True),
    "indexing": lambda x: [x[x[0].argmax() * 0 - 1 + torch.arange(2)], x.gather(1, x.argmax(1, True))],
    "pooling": lambda x: [F.max_pool2d(x[None], 3, 2, 1), F.avg_pool2d(x[None], 3, 2, 1, count_include_pad=False)],
    "ceiled pooling": lambda x: [
        F.max_pool2d(x[None], 3, 2, ceil_mode=True),
        F.avg_pool2d(x[None], 3, 2, ceil_mode=True),
    ],
    "adaptive pooling": lambda x: F.adaptive_avg_pool2d(x[None], (3, 1)),
}


@pytest.mark.parametrize("name", SYMBOLIC)
@pytest.mark.slow
def test_one_variant_serves_other_sizes(name):
    function = SYMBOLIC[name]
    program = compile(function, [tensor([11, 19])], dynamic={"x": [0, 1]})
    assert program.metrics["fallback_ops"] == 0
    for shape in [11, 19], [13, 37], [20, 22]:
        torch.testing.assert_close(program(x := tensor(shape)), function(x), rtol=1e-5, atol=1e-5)
    assert program.variants == 1
