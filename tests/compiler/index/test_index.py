"""Index expressions and guards, against plain arithmetic."""

import random

import numpy as np
import pytest

from perfboard.compiler.index.expr import Expr, Var
from perfboard.compiler.index.guard import ALWAYS, NEVER, Guard, within
from tests.compiler.enumeration import evaluate, grid, holds

I, J = Expr.of(Var("i", 12)), Expr.of(Var("j", 4))  # noqa: E741


def random_expression(rng, values, depth):
    """The expression, and its value at every point worked out without simplifying."""
    if depth == 0:
        var = rng.choice(list(values))
        return Expr.of(var), values[var]
    expr, plain = random_expression(rng, values, depth - 1)
    k, choice = rng.choice([2, 3, 4, 5, 6, 8, 12, 16]), rng.randrange(7)
    if choice < 2:
        other, other_plain = random_expression(rng, values, rng.randrange(depth))
        return expr * k + other, plain * k + other_plain
    if choice == 2:
        return expr // k * k + expr % k, plain
    return [(expr // k, plain // k), (expr % k, plain % k), (-expr + k, k - plain), (expr - k, plain - k)][choice - 3]


def random_case(seed):
    rng = random.Random(seed)
    return rng, grid([Var(name, rng.choice([1, 2, 3, 4, 7, 8, 12])) for name in "abc"])


@pytest.mark.parametrize("batch", range(4))
def test_simplifying_keeps_values_ranges_and_congruences(batch):
    for seed in range(batch * 1000, batch * 1000 + 1000):
        rng, values = random_case(seed)
        expr, plain = random_expression(rng, values, 6)
        assert np.all(evaluate(expr, values) == plain), seed
        assert np.all(eval(str(expr), {var.name: array for var, array in values.items()}) == plain), seed
        assert expr.lo <= plain.min() <= plain.max() <= expr.hi, seed
        modulus, remainder = expr.congruence
        assert np.all((plain % modulus if modulus else plain) == remainder), seed
        assert all(atom.operand.lo >= 0 for atom in expr.nested()), seed


@pytest.mark.parametrize("batch", range(2))
def test_guards_keep_their_meaning(batch):
    for seed in range(batch * 1500, batch * 1500 + 1500):
        rng, values = random_case(seed)
        guard, truth = ALWAYS, True
        for _ in range(rng.randint(1, 3)):
            expr, plain = random_expression(rng, values, rng.randrange(4))
            start, stop = sorted(rng.randint(plain.min() - 1, plain.max() + 2) for _ in range(2))
            guard, truth = guard & within(expr, start, stop), truth & (start <= plain) & (plain < stop)
        assert np.array_equal(holds(guard, values), truth), seed
        expr, plain = random_expression(rng, values, 4)
        assert np.all((evaluate(guard.refine(expr), values) == plain) | ~truth), seed


@pytest.mark.parametrize(
    ("expr", "text"),
    [
        ((I * 4 + J) // 4, "i"),
        ((I * 4 + J) % 4, "j"),
        ((I * 4 + J) // 8, "i // 2"),
        ((I * 4 + J) % 8, "i % 2 * 4 + j"),
        (I // 5 * 5 + I % 5, "i"),
        (I % 2 + I // 2 % 3 * 2, "i % 6"),
        (I // 2 // 3, "i // 6"),
        (I % 6 % 3, "i % 3"),
        ((J * 7 + 1) // 6, "j"),
    ],
)
def test_rules(expr, text):
    assert str(expr) == text


def test_a_guard_settles_what_its_ranges_decide():
    assert within(I, 0, 12) == ALWAYS
    assert within(I, 2, 5) & within(I, 5, 9) == NEVER
    assert str(Guard.of([I * 4 + J - 8])) == "i >= 2"
    assert str(within(I, 4, 8).refine(I % 4)) == "i - 4"
