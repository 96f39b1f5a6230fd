"""Lowers the operators that check their operands' values in eager torch, but not in torch's own decompositions."""

import torch
import torch.nn.functional as F

from perfboard.compiler.frontend.lowerings.table import MEAN, SUM, Call, lowers
from perfboard.compiler.frontend.packing import STAND_INS
from perfboard.compiler.graph import composites, statistics
from perfboard.compiler.graph.builder import Builder
from perfboard.compiler.graph.graph import Value

_LEAST_LOG = -100  # torch's limit, which keeps the loss of a probability of 0 finite


def _check_probability(b: Builder, x: Value, name: str) -> Value:
    """Widens `x`, and makes the program raise if an element is outside [0, 1]."""
    in_range = b.pointwise("and", b.pointwise("ge", x, 0), b.pointwise("le", x, 1))
    x = b.cast(x, x.type.dtype.compute_type)
    return composites.add_assert(b, x, in_range, f"all elements of {name} should be between 0 and 1")


@lowers("binary_cross_entropy")
def _binary_cross_entropy(
    call: Call, x: Value, target: Value, weight: Value | None = None, reduction: int = MEAN
) -> Value:
    b = call.b
    x, target = _check_probability(b, x, "input"), _check_probability(b, b.reshape(target, x.type.shape), "target")
    log_yes = b.pointwise("max", b.pointwise("log", x), _LEAST_LOG)
    log_no = b.pointwise("max", b.pointwise("log1p", b.pointwise("neg", x)), _LEAST_LOG)
    loss = b.pointwise("mul", b.pointwise("sub", target, 1), log_no)
    loss = b.pointwise("sub", loss, b.pointwise("mul", target, log_yes))
    loss = loss if weight is None else b.pointwise("mul", loss, weight)
    if reduction in (MEAN, SUM):
        loss = (statistics.mean if reduction == MEAN else statistics.sum_)(b, loss, tuple(range(loss.type.rank)))
    return call.finish_one(loss)


def _run_check(x: torch.Tensor, condition: torch.Tensor, message: str) -> torch.Tensor:
    if not condition.all():
        raise RuntimeError(message)
    return x.clone()


# This operator marks a check in a trace. It runs only where torch.compile's graph is left to eager torch.
_library = torch.library.Library("perfboard", "FRAGMENT")
_library.define("check(Tensor x, Tensor condition, str message) -> Tensor")
_library.impl("check", _run_check, "CompositeExplicitAutograd")
torch.library.register_fake("perfboard::check", lambda x, condition, message: torch.empty_like(x), lib=_library)


@lowers("perfboard.check")
def _check(call: Call, x: Value, condition: Value, message: str) -> Value:
    return composites.add_assert(call.b, x, condition, message)


def _one_hot(input: torch.Tensor, num_classes: int = -1) -> torch.Tensor:
    """Stands in for `F.one_hot`, which torch turns into a comparison, often unchecked, before any lowering sees it."""
    if num_classes < 0 or input.dtype is not torch.int64:  # torch counts the classes itself, or refuses the call
        return F.one_hot(input, num_classes)
    input = torch.ops.perfboard.check(input, input >= 0, "Class values must be non-negative.")
    input = torch.ops.perfboard.check(input, input < num_classes, "Class values must be smaller than num_classes.")
    return torch.eq(input[..., None], torch.arange(num_classes, device=input.device)).long()


for _spelling in F.one_hot, torch.ops.aten.one_hot, torch.ops.aten.one_hot.default:
    STAND_INS[_spelling] = _one_hot
