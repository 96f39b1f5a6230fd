"""Results where a plain formula is silently wrong: at the edges of the number range, in resizing and in draws."""

import math

import pytest
import torch
import torch.nn.functional as F

from perfboard.compiler import compile, parse
from tests.compiler.support import BACK_ENDS, assert_matches_eager, run, tensor

back_ends = pytest.mark.parametrize("target", BACK_ENDS)
CONSTANTS = [0.1, -0.7, 98.6, 2024.3, 101325.3, 1e19, 3e38, 1e-40]


def assert_near(got, expected, rtol=1e-6):
    torch.testing.assert_close(got, expected.to(got.dtype), rtol=rtol, atol=0, equal_nan=True)


@back_ends
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
@pytest.mark.parametrize("length", [3, 771])
def test_constant_rows_have_no_variance(length, dtype, target):
    def function(x):
        norms = F.layer_norm(x, [length]), F.group_norm(x[:, None], 1), F.instance_norm(x[None])
        batch = F.batch_norm(x.t(), None, None, training=True)
        return (*norms, batch, x.std(1), x.t().contiguous().var(0)), torch.var_mean(x, 1)[1]

    x = torch.tensor(CONSTANTS, dtype=dtype)[:, None].repeat(1, length)
    zeros, mean = run(function, [x], target)
    assert [int(y.count_nonzero()) for y in zeros] == [0] * len(zeros)
    assert torch.equal(mean, x[:, 0])


def test_a_constant_has_no_variance_when_its_sum_is_split_or_symbolic():
    x = torch.full((3, 100_003), 98.6)
    for dynamic in None, {"x": 1}:
        results = run(lambda x: (x.var(), x.std(1), F.layer_norm(x, x.shape[1:])), [x], dynamic=dynamic)
        assert not any(y.any() for y in results)


@back_ends
def test_one_odd_element_keeps_the_variance_exact(target):
    x = torch.full((2, 500), 101325.3)
    x[0, 7], x[1] = x[0, 0].nextafter(torch.tensor(math.inf)), tensor((500,))
    x[1, 0] = 1e7
    variance, normal = run(lambda x: (x.var(1), F.layer_norm(x, [500])), [x], target)
    assert_near(variance, x.double().var(1))
    assert_near(normal[1], F.layer_norm(x.double(), [500])[1], rtol=1e-5)


@back_ends
def test_the_spread_of_huge_and_tiny_values(target):
    x = tensor((4, 100)) * torch.tensor([1e19, 1e-25, 5e37, 1e-36])[:, None]

    def function(x):
        return *torch.std_mean(x, 1), F.batch_norm(x.t(), None, None, training=True)

    spread, mean, normal = run(function, [x], target)
    torch.testing.assert_close(normal, function(x.double())[2].float())
    assert_near(spread, x.double().std(1))
    assert_near(mean, x.double().mean(1))


@back_ends
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_alternating_values_overflow_no_lane(dtype, target):
    huge = torch.finfo(dtype).max / 2
    pairs = 150 if target == "host" else 36  # Triton's interpreter is slow, and a scan takes quadratic time
    factors = torch.tensor([[2, 0.5], [-1e30, 1e-30], [huge, 0.0], [3, 1 / 3]], dtype=dtype).repeat(1, pairs)
    terms = torch.tensor([huge, -huge] * pairs, dtype=dtype)
    running, total, sums = run(lambda x, y: (x.cumprod(1), x.prod(1), y.cumsum(0)), [factors, terms], target)
    assert torch.equal(running[0], factors[0].cumprod(0))
    assert_near(running, factors.cumprod(1))
    assert_near(total, factors.cumprod(1)[:, -1])
    torch.testing.assert_close(sums, terms.cumsum(0), rtol=0, atol=huge * 1e-12)


@back_ends
def test_a_long_product_along_any_dimensions(target):
    x = (1 + tensor((70, 3, 65)) / 50) * tensor((70, 3, 65), seed=1).sign()
    results = run(lambda x: (x.prod(0), x.prod(2), x[:, 0].prod()), [x], target)
    for got, exact in zip(results, (x.double().prod(0), x.double().prod(2), x[:, 0].double().prod()), strict=True):
        assert_near(got, exact)


def test_a_product_in_the_text_form_overflows_no_lane():
    graph = parse("input x: f32[6000]\ny = prod(x, dims=[0])\noutput y")
    assert run(graph, [torch.tensor([2, 0.5] * 3000)]).item() == 1


@back_ends
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
def test_ldexp_is_exact_wherever_its_result_is_in_range(dtype, target):
    limits = torch.finfo(dtype)
    x = torch.tensor([0, limits.tiny * limits.eps, -1.5 * limits.tiny, 1.25, limits.max, math.inf], dtype=dtype)
    exponents = torch.tensor([0, 1, 150, 276, 1030, 2097, 5000])
    exponents = torch.cat([exponents, -exponents])[:, None]
    exact = torch.tensor([[_ldexp(m, e) for m in x.tolist()] for (e,) in exponents.tolist()], dtype=torch.float64)
    assert_near(run(torch.ldexp, [x, exponents], target), exact, rtol=0)


def _ldexp(mantissa, exponent):
    try:
        return math.ldexp(mantissa, exponent)
    except OverflowError:
        return math.copysign(math.inf, mantissa)


RESIZED = [
    ((1, 1, 15, 15), "nearest"),
    ((1, 2, 15, 120), "nearest"),
    ((1, 2, 15), "linear"),
    ((1, 1, 9, 30), "bilinear"),
]


@pytest.mark.parametrize("scale", [1.05, 2.05, 1.5, 0.95])
@pytest.mark.parametrize(("shape", "mode"), RESIZED)
def test_a_scale_near_a_whole_number_resizes_as_in_eager(shape, mode, scale):
    assert_matches_eager(lambda x: F.interpolate(x * 2, scale_factor=scale, mode=mode), [tensor(shape)])


@back_ends
def test_linear_resizing_keeps_infinities_and_huge_values(target):
    x = torch.tensor([[[math.inf, math.inf, 3e38, -3e38, 1, -math.inf]]])
    assert_matches_eager(lambda x: F.interpolate(x, size=15, mode="linear"), [x], target)


DRAWS = {
    "dropout": lambda x: F.dropout(x * 2, 0.4),
    "dropout in place": lambda x: F.dropout(x * 2, 0.4, inplace=True),
    "alpha dropout": lambda x: F.alpha_dropout(x, 0.4, training=True),
    "two dropouts": lambda x: F.dropout(x, 0.4) - F.dropout(x, 0.4),
    "bernoulli": lambda x: torch.bernoulli(x, 0.4) + torch.bernoulli(x.sigmoid()),
    "bernoulli in place": lambda x: (x * 2).bernoulli_(0.4),
    "others in place": lambda x: (x * 2).uniform_() + (x * 2).normal_() + (x * 2).exponential_(),
    "like": lambda x: torch.rand_like(x) + torch.randn_like(x),
}


def assert_draws_as_eager(compiled, function, x):
    torch.manual_seed(1)
    expected = function(x), torch.rand(1)
    torch.manual_seed(1)
    torch.testing.assert_close((compiled(x), torch.rand(1)), expected, check_stride=True)


@pytest.mark.parametrize("name", DRAWS)
def test_random_draws_are_eagers_in_any_layout(name):
    for x in tensor((6, 8)).t(), tensor((2, 3, 4, 10)).permute(1, 3, 0, 2)[:, ::2]:
        assert_draws_as_eager(compile(DRAWS[name], [x]), DRAWS[name], x)


def under_torch_compile(function, **settings):
    torch.compiler.reset()
    return torch.compile(function, backend="perfboard", **settings)


@pytest.mark.parametrize("name", DRAWS)
def test_random_draws_are_eagers_under_torch_compile(name):
    x = tensor((2, 3, 4, 5)).permute(1, 3, 0, 2).requires_grad_("dropout" in name)
    assert_draws_as_eager(under_torch_compile(DRAWS[name]), DRAWS[name], x)


@pytest.mark.parametrize("mode", ["nearest", pytest.param("bilinear", marks=pytest.mark.slow)])
def test_resizing_is_eagers_under_torch_compile_and_with_symbolic_sizes(mode):
    def function(x):
        return F.interpolate(x * 2, scale_factor=1.05, mode=mode)

    images = [tensor((1, 2, side, side)) for side in (45, 15, 70)]
    compiled, program = under_torch_compile(function), compile(function, images[:1], dynamic={"x": [2, 3]})
    for x in images:
        torch.testing.assert_close(program(x), function(x), rtol=0, atol=1e-4)
        results = [f(x.requires_grad_()) for f in (compiled, function)]
        got, expected = ((y, *torch.autograd.grad(y.sin().sum(), x)) for y in results)
        torch.testing.assert_close(got, expected, rtol=0, atol=1e-4)


def test_a_trace_leaves_torchs_own_rewrites_in_place():
    before = dict(torch.ops.aten.dropout.default.py_kernels)
    compile(DRAWS["dropout"], [tensor((4,))])
    assert torch.ops.aten.dropout.default.py_kernels == before
