"""Pointwise operators equal eager torch on both back ends: values, result types, NaN and wrapping."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F

from perfboard.compiler import Builder, compile, interpret
from perfboard.compiler.graph.builder import promote
from perfboard.compiler.graph.functions import FUNCTIONS
from perfboard.compiler.graph.types import DType
from tests.compiler.support import BACK_ENDS, assert_matches_eager, needs_triton, run, tensor

DTYPES = [dtype.value for dtype in DType]
FLOATS = [dtype for dtype in DTYPES if dtype.is_floating_point]
INTEGERS = [torch.int64, torch.int32, torch.int8, torch.uint8]
back_ends = pytest.mark.parametrize("target", BACK_ENDS)


def pairs(dtype):
    """Every pair of some telling values."""
    if dtype.is_floating_point:
        values = [0.0, -0.0, 0.5, -0.5, 1.0, 1.5, -2.5, 3.0, 0.1, -7.25, 100.0, math.inf, -math.inf, math.nan]
    elif dtype is torch.bool:
        values = [False, True]
    else:
        info = torch.iinfo(dtype)
        values = [v for v in (0, 1, -1, 2, 7, -7, 8, 31, 64, 100, info.min, info.max) if v >= info.min]
    return [torch.tensor(column, dtype=dtype) for column in zip(*itertools.product(values, values), strict=True)]


@back_ends
@pytest.mark.parametrize("dtype", DType, ids=str)
def test_every_primitive_function(dtype, target):
    builder = Builder()
    x, y = pairs(dtype.value)
    # eager raises on an integer division by zero, and traps on the least integer over -1
    d = y if dtype.value.is_floating_point or dtype is DType.bool else torch.where((y == 0) | (y == -1), 3, y)
    inputs = {name: builder.input(name, dtype, x.shape) for name in "xyd"}
    names = [name for name, function in FUNCTIONS.items() if dtype.kind in function.kinds]
    for name in names:
        operands = [inputs[k] for k in {"quot": "xd", "fmod": "xd"}.get(name, "xy"[: FUNCTIONS[name].arity])]
        if name == "where":
            operands.insert(0, builder.pointwise("gt", *operands))
        builder.output(builder.pointwise(name, *operands))
    graph = builder.finish()
    for name, got, want in zip(names, run(graph, [x, y, d], target), interpret(graph, x, y, d), strict=True):
        torch.testing.assert_close(got, want, equal_nan=True, msg=lambda text, name=name: f"{name}: {text}")
    if target == "sm_90":  # the interpreter accepts some code that the compiler does not
        assert compile(graph, None, target).metrics["store_width"] > 0


@back_ends
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_float_operators(dtype, target):
    def function(x, y):
        return [
            *(x // y, x % y, torch.div(x, 4, rounding_mode="trunc"), x.sign(), x.isnan(), x.isinf(), x.isfinite()),
            *(x.relu(), x.clamp(-1, 2), x.clamp(max=1), x.clamp(min=y), torch.clamp(x, 3, 1), F.relu6(x)),
            *(x**2, x**3, x**-1, x**0, x.abs() ** 0.5, x**2.5, 2**x, x.reciprocal(), 1 - x, 3 / x),
            *(torch.add(x, y, alpha=2), x.masked_fill(y > 0, -1.5), torch.logical_and(x, y), torch.logical_not(x)),
            *(x.sinh(), x.cosh(), torch.fmax(x, y), torch.fmin(x, y), x.exp2(), x.nan_to_num(), x == 0.1, x > 0.1),
        ]

    assert_matches_eager(function, pairs(dtype), target)


@back_ends
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_activations(dtype, target):
    def function(x):
        return [
            *(F.gelu(x), F.gelu(x, approximate="tanh"), F.silu(x), F.mish(x), F.softplus(x, 2, 5), F.elu(x), F.selu(x)),
            *(F.hardswish(x), F.hardsigmoid(x), F.hardtanh(x), F.leaky_relu(x, 0.2), F.logsigmoid(x), F.softsign(x)),
            *((x / 8).tan(), x.round(decimals=1), torch.lerp(x, x * x, 0.25), torch.addcmul(x, x, x, value=0.5)),
        ]

    assert_matches_eager(function, [tensor([301], dtype) * 3], target)


@back_ends
@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_operators(dtype, target):
    def function(x, y):
        d = torch.where((y == 0) | (y == -1), 3, y)
        return [
            x // d,
            x % d,
            x / d,
            x**3,
            x.sign(),
            x * 2.5,
            x + 100,
            x.clamp(1, 9),
            x.floor(),
            x.sqrt(),
            ~x & y,
            x << 1,
        ]

    assert_matches_eager(function, pairs(dtype), target)


@back_ends
def test_bool_operators(target):
    def function(x, y):
        return [x + y, x * y, x ^ y, ~x, x < y, x == y, torch.maximum(x, y), x + 1, x * 0.5, torch.where(x, y, True)]

    assert_matches_eager(function, pairs(torch.bool), target)


def test_integer_division_never_traps():
    x, y = torch.tensor([-(2**31), 7], dtype=torch.int32), torch.tensor([-1, 2], dtype=torch.int32)
    quotient, rest = compile(lambda x, y: (x // y, x % y), [x, y])(x, y)
    assert quotient.tolist() == [-(2**31), 3]
    assert rest.tolist() == [0, 1]


@back_ends
@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_every_cast(source, target):
    x = tensor([500], source)
    x = x.abs() * 30 if source.is_floating_point else x
    assert_matches_eager(lambda x: [x.to(dtype) for dtype in DTYPES], [x], target, exact=True)


@back_ends
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_an_explicit_cast_really_rounds(dtype, target):
    ties = [1 + 2.0**-8, 1 + 3 * 2.0**-8, 1 + 2.0**-11, 1 + 3 * 2.0**-11]
    x = torch.cat([tensor([200]), torch.tensor([*ties, 65520.0, 3.4e38, 1e-40, 6e-8, math.inf, math.nan, -0.0])])
    assert_matches_eager(lambda x: x.to(dtype).float() * 3, [x], target, exact=True)


@back_ends
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_intermediates_stay_in_f32(dtype, target):
    def function(x, y):
        return F.silu((x * 0.1 + y) * y - x) / 3

    inputs = [tensor([2000], dtype, seed=seed) for seed in (1, 2)]
    got, exact = run(function, inputs, target), function(*(x.double() for x in inputs))
    assert got.dtype == dtype
    assert (got != exact.to(dtype)).float().mean() < 0.01
    assert (got - exact).abs().mean() < (function(*inputs) - exact).abs().mean()


@back_ends
def test_the_sign_of_zero_is_kept(target):
    def function(x):
        return [-x, x * 1, x + 0.0, x - 0.0, torch.full_like(x, -0.0), F.pad(x, (1, 1), value=-0.0), x * -0.0, x // 2]

    x = torch.tensor([0.0, -0.0, 1.0])
    for got, want in zip(run(function, [x], target), function(x), strict=True):
        assert torch.equal(got.signbit(), want.signbit())


def test_promotion_is_torchs():
    builder = Builder()
    operands = [(True, True), (2, 2), (2.5, 2.5)]
    for dtype, shape in itertools.product(DTYPES, [(), (2,)]):
        operands.append((builder.input(f"x{len(operands)}", dtype, shape), torch.ones(shape, dtype=dtype)))
    for (a, eager_a), (b, eager_b) in itertools.product(operands, repeat=2):
        if torch.result_type(eager_a, eager_b) != torch.int16:
            assert promote(a, b).value == torch.result_type(eager_a, eager_b), (eager_a, eager_b)


@back_ends
def test_mixed_types_and_ranks(target):
    def function(h, i, s, u):
        return [
            h + i,
            h * s,
            i * s,
            u + i,
            u - 3,
            u > i.char(),
            h > i,
            torch.cat([u, i]),
            torch.where(u > 9, h, i),
            s.sin(),
            s + 1,
        ]

    inputs = [tensor([9], torch.float16), tensor([9], torch.int32), tensor([], torch.float64), tensor([9], torch.uint8)]
    assert_matches_eager(function, inputs, target)


@needs_triton
@pytest.mark.parametrize("target", ["sm_80", "gfx942"])
def test_other_gpus_compile(target):
    metrics = compile(lambda x: F.gelu(F.pad(x, (4, 4))).tanh(), [tensor([64, 1024])], target).metrics
    assert (metrics["vector_factor"], metrics["load_width"], metrics["store_width"]) == (4, 16, 16)


@back_ends
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_a_half_comparison_sees_rounded_values(dtype, target):
    def function(x):
        return [x * 0.1 > 0.1, x * 0.1 == 0.1, x * 0.3 % 0.3, x * 0.7 <= 0.7]

    assert_matches_eager(function, [torch.tensor([1.0, 2.0], dtype=dtype)], target, exact=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_logarithms_of_exact_powers_are_whole(dtype):
    """On a CPU. A GPU's are libdevice's, as eager's are there, which promises no such thing."""
    twos, tens = torch.arange(-140, 127), torch.arange(11)
    got = run(lambda a, b: (a.log2(), b.log10()), [(2.0 ** twos.double()).to(dtype), (10**tens).to(dtype)])
    assert [values.tolist() for values in got] == [twos.tolist(), tens.tolist()]


def test_the_default_float_type_is_followed():
    x = torch.tensor([16777217])
    program = compile(lambda x: (x / 3, x > 16777216.5), [x])
    torch.set_default_dtype(torch.float64)
    try:
        torch.testing.assert_close(program(x), (x / 3, x > 16777216.5))
    finally:
        torch.set_default_dtype(torch.float32)
