"""An operator that is hard to trace or to lower costs at most itself, and never the graph around it."""

import pytest
import torch
import torch.nn.functional as F

from perfboard.compiler import compile, recording
from tests.compiler.support import assert_matches_eager, tensor

pytestmark = pytest.mark.filterwarnings("error:perfboard runs part of a graph")


def fallbacks_of_the_gradient(function, x, **settings):
    """Also compares the gradient with eager's."""
    torch.compiler.reset()
    with recording() as programs:
        (got,) = torch.autograd.grad(torch.compile(function, backend="perfboard", **settings)(x).sum(), x)
    torch.testing.assert_close(got, torch.autograd.grad(function(x).sum(), x)[0])
    return programs[1].metrics["fallback_ops"]


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_gradient_of_a_channels_last_global_pool_compiles_whole(dynamic):
    x = tensor((2, 5, 6, 8)).permute(0, 3, 1, 2).requires_grad_()
    assert (
        fallbacks_of_the_gradient(lambda x: F.adaptive_avg_pool2d(x.sin(), 1).flatten(1).cos(), x, dynamic=dynamic) == 0
    )


def test_a_strided_view_of_what_torch_computed_leaves_the_rest_compiled():
    def function(x):
        return x.sin().as_strided((3, 4), (8, 2), 1).cos()

    assert fallbacks_of_the_gradient(function, tensor((4, 8)).requires_grad_()) == 1


@pytest.mark.parametrize(
    ("left", "right"), [((8, 4), (3, 4, 12)), ((3, 8, 4), (3, 4, 12)), ((3, 4, 12), (12, 8)), ((4, 8), (8, 12))]
)
def test_a_grouped_matmul_in_f32_is_one_fallback(left, right):
    def function(x, y, ends):
        return torch._grouped_mm(x.relu(), y, None if x.dim() == y.dim() == 3 else ends).tanh()

    inputs = [tensor(left), tensor(right), torch.tensor([4, 4, 8], dtype=torch.int32)]
    assert_matches_eager(function, inputs)
    assert compile(function, inputs).metrics["fallback_ops"] == 1
