"""Makes a trace for a GPU the same whether its examples are on that GPU or on the CPU.

torch chooses how to run some operators by the device of their tensors, and by the libraries on the machine. For a GPU
target, the rules here make those choices instead. They lead only to operators that both devices have. So the program
that is measured on a machine without a GPU is the one that a GPU runs, and Triton's interpreter can check it.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from perfboard.compiler.frontend.tracing.decompositions import opaque_operator
from perfboard.compiler.frontend.tracing.gpu_attention import attention
from perfboard.compiler.torch_internals import (
    dispatch_below_autograd,
    forward_ad_level,
    is_in_func_transform,
    pytree,
    suggest_memory_format,
)

aten = torch.ops.aten

_RECURRENT_ARGUMENTS = 9
_OPAQUE_DROPOUT = opaque_operator(aten.dropout.default, lambda x, *_: torch.empty_like(x))


class GpuRulesMode(TorchFunctionMode):
    """Applies the rules for torch's functions. A trace also needs `DECOMPOSITIONS`, which has those for operators."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        rule = _RULES.get(getattr(func, "overloadpacket", func))
        return rule(func, *args, **(kwargs or {})) if rule else func(*args, **(kwargs or {}))


def _takes_derivatives() -> bool:
    return torch.is_grad_enabled() or forward_ad_level() >= 0 or is_in_func_transform()


def _call_below_autograd(func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Lets attention and dropout reach `DECOMPOSITIONS`. Autograd would decompose them first, to suit the device."""
    with sdpa_kernel(SDPBackend.MATH) if _takes_derivatives() else dispatch_below_autograd():
        return func(*args, **kwargs)


def _dropout(x: Tensor, p: float, train: bool) -> Any:
    """Keeps dropout one operator, as on a GPU. For the CPU, torch would draw a mask and then multiply by it."""
    return _OPAQUE_DROPOUT(x, p, train) if train and p else x


def _apply_autocast(arguments: Sequence[Any]) -> Any:
    """Casts a recurrent layer's tensors as autocast would have done inside the operator that a rule replaces."""
    if not torch.is_autocast_enabled(device := arguments[0].device.type):
        return arguments
    dtype = torch.get_autocast_dtype(device)
    return pytree.tree_map_only(Tensor, lambda x: x if x.dtype is torch.float64 else x.to(dtype), arguments)


def _recurrent_layers(whole: Callable[..., Any], func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Keeps an LSTM, GRU or RNN as one library call, which cuDNN or MIOpen runs."""
    is_padded = len(args) == _RECURRENT_ARGUMENTS and isinstance(args[3], bool)  # the other form is for packed input
    return whole(*_apply_autocast(args)) if is_padded and not _takes_derivatives() else func(*args, **kwargs)


def _recurrent_results(x: Tensor, state: Any, *arguments: Any) -> tuple[Tensor, ...]:
    """Makes the empty results of a recurrent layer: its output, and its last states."""
    *_, is_bidirectional, is_batch_first = arguments
    states = pytree.tree_leaves(state)
    steps, batch = x.shape[1::-1] if is_batch_first else x.shape[:2]
    output = x.new_empty(steps, batch, states[0].shape[-1] * (2 if is_bidirectional else 1))
    return output.transpose(0, 1) if is_batch_first else output, *(x.new_empty(last.shape) for last in states)


def _cell(step: Callable[..., Any], func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Traces one step of a recurrent layer as plain ops, since torch's fused GPU operator does not run on a CPU."""
    return func(*args, **kwargs) if kwargs else step(*_apply_autocast(args))


def _lstm_step(
    x: Tensor, state: Sequence[Tensor], w_ih: Tensor, w_hh: Tensor, b_ih: Any = None, b_hh: Any = None
) -> Any:
    hidden, cell = state
    admit, forget, candidate, emit = (F.linear(x, w_ih, b_ih) + F.linear(hidden, w_hh, b_hh)).chunk(4, 1)
    cell = forget.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * cell.tanh(), cell


def _gru_step(x: Tensor, hidden: Tensor, w_ih: Tensor, w_hh: Tensor, b_ih: Any = None, b_hh: Any = None) -> Tensor:
    given, kept = F.linear(x, w_ih, b_ih).chunk(3, 1), F.linear(hidden, w_hh, b_hh).chunk(3, 1)
    reset, update = ((given[k] + kept[k]).sigmoid() for k in range(2))
    candidate = (given[2] + reset * kept[2]).tanh()
    return candidate + update * (hidden - candidate)


def _call_with_layout(
    layout: Callable[..., torch.memory_format | None], func: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    """Copies the input into the layout that a GPU's kernel works in, so that the result has that layout too."""
    if args and (wanted := layout(args[0], kwargs)) is not None:
        args = aten.contiguous(args[0], memory_format=wanted), *args[1:]
    return func(*args, **kwargs)


def _resize_layout(x: Tensor, settings: dict[str, Any]) -> torch.memory_format | None:
    """Returns the layout in which a GPU resizes an image, or None if it keeps the input's.

    A channels-last input stays channels-last only if it has many channels.
    """
    mode = settings.get("mode", "nearest")
    least = 16 if mode.endswith("linear") else 4 if mode.startswith("nearest") and x.dim() == 4 else 0
    return torch.contiguous_format if x.dim() > 3 and x.shape[1] < least else None


def _batch_norm_layout(x: Tensor, settings: dict[str, Any]) -> torch.memory_format | None:
    """Returns the layout in which cuDNN runs a batch norm, row-major or channels-last, or None if cuDNN is not used."""
    is_affine = settings.get("weight") is not None and settings.get("bias") is not None
    return suggest_memory_format(x) if is_affine and x.dim() > 2 and x.dtype is not torch.bfloat16 else None


def _convolution_result(x: Tensor, weight: Tensor, *arguments: Any) -> Tensor:
    """Makes an empty result with cuDNN's layout, which is channels-last if either operand is, except in f64.

    On a CPU, torch's choice would depend on the model of CPU.
    """
    result: Tensor = aten.convolution(x, weight, *arguments)
    if x.is_cuda:
        return result
    layouts = {suggest_memory_format(operand) for operand in (x, weight) if operand.dtype is not torch.float64}
    layout = next(iter(layouts - {torch.contiguous_format}), torch.contiguous_format)
    return torch.empty_like(result, memory_format=layout)


def _svd_results(*args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """Makes empty results with cuSOLVER's layouts. Its last factor is row-major, where LAPACK's is column-major."""
    left, values, right = aten._linalg_svd(*args, **kwargs)
    return left, values, right.new_empty(right.shape)


def _empty_statistics(x: Tensor, shape: Sequence[int]) -> list[Tensor]:
    """Makes a norm's empty mean and scale in at least f32, as a GPU does. A CPU would use the input's type."""
    return [x.new_empty(shape, dtype=torch.promote_types(x.dtype, torch.float32)) for _ in range(2)]


def _layer_norm_results(x: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    result, mean, _ = aten.native_layer_norm(x, *arguments)
    return result, *_empty_statistics(x, mean.shape)


def _batch_norm_results(operator: Callable[..., Any], x: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    """Makes a batch norm's empty results, with a mean and a scale for each channel.

    A GPU returns those even when it uses running statistics, where a CPU returns tensors of size 0.
    """
    return operator(x, *arguments)[0], *_empty_statistics(x, x.shape[1:2])


_BATCH_NORMS = aten._native_batch_norm_legit.no_stats, aten._native_batch_norm_legit_no_training.default
DECOMPOSITIONS: dict[Any, Any] = {
    aten._linalg_svd.default: opaque_operator(aten._linalg_svd.default, _svd_results),
    aten.convolution.default: opaque_operator(aten.convolution.default, _convolution_result),
    aten.cudnn_grid_sampler.default: lambda x, grid: aten.grid_sampler_2d(x, grid, 0, 0, True),  # bilinear, with zeros
    aten.dropout.default: _dropout,
    aten.miopen_batch_norm.default: aten.native_batch_norm.default,
    aten.native_layer_norm.default: opaque_operator(aten.native_layer_norm.default, _layer_norm_results),
    aten.scaled_dot_product_attention.default: attention,
    **{op: opaque_operator(op, functools.partial(_batch_norm_results, op)) for op in _BATCH_NORMS},
}


def _rules() -> dict[Any, Callable[..., Any]]:
    """Returns the rule for each torch function. A rule takes the function that was called, and then its arguments."""
    by_name: dict[str, Callable[..., Any]] = {
        "dropout": _call_below_autograd,
        "multi_head_attention_forward": _call_below_autograd,
        "scaled_dot_product_attention": _call_below_autograd,
        "lstm_cell": functools.partial(_cell, _lstm_step),
        "gru_cell": functools.partial(_cell, _gru_step),
        "batch_norm": functools.partial(_call_with_layout, _batch_norm_layout),
        "group_norm": functools.partial(_call_with_layout, lambda *_: torch.contiguous_format),
        "interpolate": functools.partial(_call_with_layout, _resize_layout),
    }
    for name in "lstm", "gru", "rnn_tanh", "rnn_relu":
        whole = opaque_operator(getattr(aten, name).input, _recurrent_results)
        by_name[name] = functools.partial(_recurrent_layers, whole)
    return {getattr(home, name): by_name[name] for name in by_name for home in (F, torch, aten) if hasattr(home, name)}


_RULES = _rules()
