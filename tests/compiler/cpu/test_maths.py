"""The CPU's vectorized maths functions, against values of higher precision."""

import math

import mpmath
import pytest
import torch

from perfboard.compiler import compile

# function: (reference, range of ordinary arguments, bound in units in the last place; docs/reference/ops.md repeats it)
CASES = {
    torch.exp: (mpmath.exp, 87, 2),
    torch.expm1: (mpmath.expm1, 87, 2),
    torch.log: (mpmath.log, 1e30, 2),
    torch.log1p: (mpmath.log1p, 1e30, 2),
    torch.log2: (lambda x: mpmath.log(x, 2), 1e30, 2),
    torch.log10: (mpmath.log10, 1e30, 2),
    torch.sin: (mpmath.sin, 1e12, 2),
    torch.cos: (mpmath.cos, 1e12, 2),
    torch.tanh: (mpmath.tanh, 25, 3),
    torch.erf: (mpmath.erf, 7, 2),
    torch.sigmoid: (lambda x: 1 / (1 + mpmath.exp(-x)), 87, 3),
}
FUNCTIONS = pytest.mark.parametrize("function", CASES, ids=lambda function: function.__name__)


def arguments(function, count, dtype):
    generator = torch.Generator().manual_seed(0)
    uniform = torch.rand(3, count, generator=generator, dtype=torch.float64)
    sizes = torch.cat([(uniform[0] * math.log(CASES[function][1] * 1e9)).exp() / 1e9, uniform[1] * 3])
    signs = 1 if function in (torch.log, torch.log2, torch.log10) else torch.cat([uniform[2] - 0.5] * 2).sign()
    x = (sizes * signs).to(dtype)
    return x[x > -1] if function is torch.log1p else x


@FUNCTIONS
def test_f32_error_in_units_in_the_last_place(function):
    x = arguments(function, 200_000, torch.float32)
    exact = function(x.double())
    unit = 2.0 ** (exact.abs().log2().floor() - 23)
    assert ((compile(function, [x])(x) - exact).abs() / unit).max() < CASES[function][2]


@FUNCTIONS
def test_f64_error_in_units_in_the_last_place(function):
    reference, _, bound = CASES[function]
    x = arguments(function, 1500, torch.float64)
    with mpmath.workdps(40):
        pairs = zip(x.tolist(), compile(function, [x])(x).tolist(), strict=True)
        assert max(abs(reference(mpmath.mpf(a)) - y) / math.ulp(y) for a, y in pairs) < bound


@FUNCTIONS
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_edges_match_torch(function, dtype):
    info = torch.finfo(dtype)
    top = math.log(info.max)
    edges = [
        0.0,
        info.tiny,
        info.tiny / 64,
        1.0,
        top - 0.01,
        top + 0.01,
        top + 10,
        top + 50,
        2 * top - 2,
        2 * top,
        info.max,
        math.inf,
        math.nan,
    ]
    x = torch.tensor(edges + [-edge for edge in edges], dtype=dtype)
    got, want = compile(function, [x])(x), function(x)
    torch.testing.assert_close(got, want, equal_nan=True, rtol=4 * info.eps, atol=4 * info.tiny * info.eps)
    assert torch.equal(got.signbit()[want == 0], want.signbit()[want == 0])
