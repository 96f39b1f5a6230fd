"""A program raises for the values that eager torch raises for, and for no others."""

import math

import pytest
import torch
import torch.nn.functional as F

from perfboard.compiler import compile, interpret, parse, to_text
from tests.compiler.support import BACK_ENDS, assert_matches_eager, run, tensor

back_ends = pytest.mark.parametrize("target", BACK_ENDS)


def whole(shape):
    """Between 1 and 4."""
    return tensor(shape, torch.int64) % 4 + 1


def chances(shape):
    return tensor(shape).sigmoid()


# A function, what makes its two operands, bad values for the second, and the error's text.
CHECKED = {
    "floor division": (lambda x, y: x // y, whole, [0], "ZeroDivisionError"),
    "truncating division": (lambda x, y: x.div(y, rounding_mode="trunc").sum(0), whole, [0], "ZeroDivisionError"),
    "remainder": (lambda x, y: (x % y).amax(1), whole, [0], "ZeroDivisionError"),
    "remainder of a number": (lambda x, y: torch.where(y != 0, 7 % y, x), whole, [0], "ZeroDivisionError"),
    "one_hot": (lambda x, y: F.one_hot(y, 5), whole, [5, -1], "Class values must be"),
    "the operator one_hot": (lambda x, y: torch.ops.aten.one_hot(y, 5), whole, [5], "Class values must be"),
    "one_hot into a product": (
        lambda x, y: F.one_hot(y, 5).float() @ x[:, :7].float(),
        whole,
        [5],
        "Class values",
    ),
    "probability": (lambda x, y: F.binary_cross_entropy(y, x), chances, [1.5, -0.1, math.nan], "of input should be"),
    "target": (lambda x, y: F.binary_cross_entropy(x, y, x, reduction="none"), chances, [2], "of target should be"),
}


@back_ends
@pytest.mark.parametrize("name", CHECKED)
def test_one_bad_element_raises(name, target):
    function, make, bad_values, text = CHECKED[name]
    x, y = make((5, 37)), make((5, 37)).flip(0)
    assert_matches_eager(function, [x, y], target)
    for place, bad in zip([(4, 36), (0, 0), (2, 17)], bad_values, strict=False):
        spoilt = y.clone()
        spoilt[place] = bad
        with pytest.raises(RuntimeError, match=text):
            function(x, spoilt)
        with pytest.raises(RuntimeError, match=rf"test_value_checks.py:\d+: .*{text}"):
            run(function, [x, spoilt], target)


@back_ends
@pytest.mark.parametrize("dynamic", [None, pytest.param({"x": {1: "n"}, "y": {1: "n"}}, marks=pytest.mark.slow)])
def test_padding_and_idle_lanes_are_not_checked(dynamic, target):
    def function(x, y):
        divided = x // y
        after = x[:, :5] % y.sum(1, keepdim=True), x[:, :5] // (y @ y.t())
        return F.pad(divided, (3, 2, 1, 1)), divided.sum(0), divided.sum(1), divided @ divided.t(), *after

    x = whole((5, 37))
    assert_matches_eager(function, [x, x.flip(0)], target, dynamic=dynamic)


def test_a_call_after_a_failed_one_succeeds():
    x = whole((8,))
    program = compile(lambda x, y: x // y, [x, x])
    with pytest.raises(RuntimeError):
        program(x, x * 0)
    assert program(x, x).tolist() == [1] * 8


def test_a_constant_divisor_is_checked_only_if_it_is_zero():
    x = whole((8,))
    assert compile(lambda x: x // 3 + x % 2, [x])._compilation.plan.status is None
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        run(lambda x: x // 0, [x])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.masked_fill(x > 0, -1e9),
        lambda x: x.masked_fill(x > 0, x.float().amax() * 1e9),
        lambda x: x.clamp(max=1e9),
        lambda x: F.pad(x, (1, 1), value=1e9),
        lambda x: F.threshold(x, 0, 1e9).float() + torch.full_like(x, 300, dtype=torch.uint8),
        lambda x: x.addcmul(x, x, value=1e39),
    ],
)
def test_a_number_too_large_for_its_type_raises(function):
    x = tensor((8,), torch.float16)
    with pytest.raises(RuntimeError, match="without overflow"):
        run(function, [x])


def test_a_large_number_that_eager_accepts_still_compiles():
    def function(x):
        return torch.where(x > 0, -1e9, x), x * 1e9, x < 1e9, torch.arange(256, dtype=torch.uint8)

    x = tensor((8,), torch.float16)
    assert compile(function, [x]).metrics["fallback_ops"] == 0
    assert_matches_eager(function, [x])


def test_a_check_in_the_text_form():
    graph = parse('input x: f32[4]\nok = ge(x, 0)\ny = check(x, ok, message="x is negative")\noutput y')
    assert parse(to_text(graph)) == graph
    assert run(graph, [torch.ones(4)]).tolist() == [1] * 4
    with pytest.raises(RuntimeError, match="<text>:3: x is negative"):
        run(graph, [-torch.ones(4)])
    with pytest.raises(RuntimeError, match="x is negative"):
        interpret(graph, -torch.ones(4))


@pytest.mark.parametrize("name", ["remainder", "one_hot", "probability"])
def test_torch_compile_raises_in_training_too(name):
    function, make, (bad, *_), text = CHECKED[name]
    torch.compiler.reset()
    compiled = torch.compile(lambda x, y, weight: function(x, y) * weight, backend="perfboard")
    x, weight = make((5, 37)), torch.ones((), requires_grad=True)
    torch.testing.assert_close(compiled(x, x, weight), function(x, x) * weight)
    with pytest.raises(RuntimeError, match=text):
        compiled(x, x.index_fill(1, torch.tensor(3), bad), weight)


def test_a_bad_index_is_caught_as_either_of_eagers_errors():
    with pytest.raises(RuntimeError) as raised:
        run(lambda x, index: x.gather(0, index), [tensor((3,)), torch.tensor([3])])
    assert isinstance(raised.value, IndexError)
