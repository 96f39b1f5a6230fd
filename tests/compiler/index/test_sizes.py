"""Symbolic sizes and the index arithmetic on them, against every small value of the symbols."""

import itertools
import operator
import random

import pytest

from perfboard.compiler.errors import StaticSizeError
from perfboard.compiler.index.expr import Expr, Var
from perfboard.compiler.index.guard import ALWAYS, within
from perfboard.compiler.index.sizes import Symbol, ceil_div, evaluate

N, M = Symbol("n"), Symbol("m", multiple=16)
n, m = N.size, M.size
VALUES = [{N: a, M: b} for a in (1, 2, 3, 7, 8, 9, 31, 64) for b in (16, 32, 48, 160)]


def random_size(rng, depth):
    """A size, and a function that works it out in plain integers."""
    if not depth:
        size = rng.choice([n, m, rng.randint(-9, 40)])
        return size, lambda values: evaluate(size, values)
    (a, f), (b, g) = random_size(rng, depth - 1), random_size(rng, rng.randrange(depth))
    op = rng.choice([operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod])
    if op in (operator.floordiv, operator.mod):
        b = rng.choice([2, 3, 4, 8, 32, n, m, n + 1])
        return op(a, b), lambda values: op(f(values), evaluate(b, values))
    return op(a, b), lambda values: op(f(values), g(values))


def test_arithmetic_text_and_proofs_agree_with_integers():
    rng, proved = random.Random(0), 0
    for _ in range(1500):
        (a, f), (b, g) = random_size(rng, rng.randint(1, 3)), random_size(rng, 1)
        for values in VALUES:
            assert evaluate(a, values) == f(values) == eval(str(a), {s.name: v for s, v in values.items()}), a
        for compare in operator.lt, operator.ge:
            if compare(a, b):
                proved += 1
                assert all(compare(f(values), g(values)) for values in VALUES), (a, compare, b)
    assert proved > 400


def test_what_is_known_is_proved():
    assert (m % 8, ceil_div(m, 16) * 16, (n + 2) * 768 // (n + 2), (4 * n + 3) // 4) == (0, m, 768, n)
    assert n % 8 != 0
    assert ceil_div(n, 8) * 8 >= n >= n // 8 * 8
    assert not (n >= 2 or n < 2)
    with pytest.raises(StaticSizeError, match="size n must be known"):
        range(n)


def test_a_reshape_and_its_inverse_leave_no_division():
    i, j, k = Expr.of(Var("i", m)), Expr.of(Var("j", n)), Expr.of(Var("k", 12))
    flat = (i * n + j) * 12 + k
    assert (flat // (12 * n), flat // 12 % n, flat % 12) == (i, j, k)


def test_a_known_multiple_needs_no_guard_on_its_tiles():
    def tiled(size):
        return within(Expr.of(Var("tile", ceil_div(size, 8))) * 8 + Expr.of(Var("lane", 8)), 0, size)

    assert tiled(m) == ALWAYS
    assert str(tiled(n)) == "tile * 8 + lane < n"


def test_quotients_remainders_and_bounds_of_indices():
    rng, variables = random.Random(1), [Var("i", n), Var("j", m // 8), Var("k", 3)]
    for _ in range(150):
        weights, const = [rng.choice([0, 1, 3, -1, n, 3 * n, m // 8]) for _ in variables], rng.choice([0, -2, n, 5])
        divisor = rng.choice([2, 3, n, 3 * n, m // 8, n + 1])
        expr = sum((Expr.of(var) * weight for var, weight in zip(variables, weights, strict=True)), Expr.of(const))
        for result, op in (expr // divisor, operator.floordiv), (expr % divisor, operator.mod):
            code = compile(str(result), "index", "eval")
            for values in {N: 1, M: 16}, {N: 4, M: 32}, {N: 5, M: 48}:
                for point in itertools.product(*(range(evaluate(var.extent, values)) for var in variables)):
                    plain = sum(evaluate(w, values) * at for w, at in zip(weights, point, strict=True))
                    want = op(plain + evaluate(const, values), evaluate(divisor, values))
                    names = {"n": values[N], "m": values[M], **dict(zip("ijk", point, strict=True))}
                    assert eval(code, names) == want, (expr, divisor, result)
                    assert evaluate(result.lo, values) <= want <= evaluate(result.hi, values)
