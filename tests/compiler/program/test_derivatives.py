"""A derivative through compiled code is right, or asking for it is an error."""

import pytest
import torch
from torch.autograd import forward_ad

from perfboard.compiler import UnsupportedError, compile, parse
from tests.compiler.support import needs_triton, tensor

NO_GRADIENTS = pytest.raises(RuntimeError, match="has no gradients: train with")


def test_a_training_step_through_a_compiled_module_fails_and_inference_works():
    body, head, x = torch.nn.Linear(4, 4), torch.nn.Linear(4, 1), tensor([2, 4])
    program = compile(body, [x])
    torch.testing.assert_close(y := program(x), body(x))
    with NO_GRADIENTS:
        head(y.relu_()).sum().backward()
    with NO_GRADIENTS:
        torch.autograd.grad(head(program(x)).sum() + body.weight.sum(), body.weight)
    (gradient,) = torch.autograd.grad(head(program(x)).sum(), head.weight)  # this one does not pass through it
    torch.testing.assert_close(gradient[0], body(x).sum(0))
    with torch.no_grad():
        assert not program(x).requires_grad
    body.requires_grad_(False)
    assert not program(x).requires_grad


@pytest.mark.parametrize(
    "make",
    [
        lambda x: compile(torch.sin, [x]),
        lambda x: compile(parse("input x: f32[4]\ny = neg(x)\noutput y")),
        lambda x: lambda x: compile(lambda x: x.max(0), [x])(x)[0],
        pytest.param(lambda x: compile(torch.sin, [x], "sm_90").interpret, marks=needs_triton),
    ],
)
def test_an_input_gets_no_part_of_its_derivative(make):
    run, x = make(tensor([4])), tensor([4]).requires_grad_()
    with NO_GRADIENTS:
        torch.autograd.grad((x + run(x)).sum(), x)
    with forward_ad.dual_level(), torch.no_grad():
        torch.testing.assert_close(run(x), run(x.detach()))
        with pytest.raises(UnsupportedError, match="no forward-mode derivatives"):
            run(forward_ad.make_dual(x, x))


def test_tensors_that_the_function_changes_or_stores_have_no_gradient_either():
    weight, kept = tensor([4]).requires_grad_(), {}

    def function(x):
        kept["loss"] = (x * weight).sum()
        x.mul_(2)

    compile(function, [x := weight * 3])(x)
    for y in x.sum(), kept["loss"]:
        with NO_GRADIENTS:
            y.backward()


def test_a_program_may_be_an_optimizer():
    @torch.no_grad()
    def step(weight, gradient):
        weight -= gradient

    weight = torch.ones(2, requires_grad=True)
    compile(step, [weight, torch.ones(2)])(weight, torch.ones(2))
    assert (weight.tolist(), weight.is_leaf) == ([0, 0], True)


def tangent_of(function, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(x, x.cos()))).tangent


def with_a_break(x):
    y = x.sin() * x.detach()
    torch._dynamo.graph_break()
    return y * y


@pytest.mark.parametrize(
    "function", [lambda x: x.sin() * x.detach(), with_a_break, torch.nn.Sequential(torch.nn.Linear(4, 4))]
)
@pytest.mark.parametrize(
    "derive",
    [
        lambda compiled, f, x: tangent_of(compiled(f), x),
        lambda compiled, f, x: compiled(tangent_of)(f, x),
        lambda compiled, f, x: compiled(lambda x: torch.func.jvp(f, (x,), (x.cos(),)))(x),
    ],
)
def test_torch_compile_gives_tangents(function, derive):
    def compiled(function):
        return torch.compile(function, backend="perfboard")

    torch.compiler.reset()
    compiled(function)(x := tensor([2, 4]))
    torch.testing.assert_close(derive(compiled, function, x), derive(lambda f: f, function, x))


def test_a_tangent_that_meets_a_compiled_backward_graph_is_refused():
    torch.compiler.reset()
    y = torch.compile(lambda x: x.sin(), backend="perfboard")(x := tensor([4]).requires_grad_())
    with forward_ad.dual_level(), pytest.raises(UnsupportedError, match="no forward-mode derivatives"):
        torch.autograd.grad(y, x, forward_ad.make_dual(torch.ones(4), torch.ones(4)))
