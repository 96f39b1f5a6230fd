"""Makes a request for a derivative through compiled code raise an error instead of giving a wrong value."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from perfboard.compiler.errors import UnsupportedError
from perfboard.compiler.torch_internals import DelayedError, forward_ad_level

NO_GRADIENTS = (
    'a program from perfboard.compiler.compile has no gradients: train with torch.compile(backend="perfboard"), '
    "or call the program under torch.no_grad() if its results are constants of the loss"
)


def with_failing_gradients(outputs: Sequence[torch.Tensor], inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Returns the outputs, linked to the inputs in autograd's graph by a node that raises on a gradient."""
    real = [y for y in outputs if y.is_floating_point()]
    tensors = [*real, *[x for x in inputs if x.requires_grad]]
    joined = iter(DelayedError(NO_GRADIENTS, len(tensors))(*tensors))
    return [next(joined) if y.is_floating_point() else y for y in outputs]


def in_forward_mode() -> bool:
    """Tells whether tensors may carry tangents, as they do inside `forward_ad.dual_level` or `torch.func.jvp`."""
    return forward_ad_level() >= 0


def refuse_tangents(inputs: Iterable[Any]) -> None:
    if any(isinstance(x, torch.Tensor) and forward_ad.unpack_dual(x).tangent is not None for x in inputs):
        raise UnsupportedError(
            'compiled code has no forward-mode derivatives: call a function of torch.compile(backend="perfboard") '
            "inside the dual level"
        )
