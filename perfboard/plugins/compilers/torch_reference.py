"""Checks a compiled torch program against eager torch."""

import contextlib
import copy
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from perfboard import compiler
from perfboard.compiler.torch_internals import pytree, set_cudnn_allow_tf32
from perfboard.plugins import gpu_timing


def check_against_eager(
    run: Callable[..., Any],
    subject: Any,
    inputs: Sequence[Any],
    changes_inputs: bool,
    rtol: float | None,
    atol: float | None,
) -> None:
    """Raises AssertionError unless the compiled `run` gives the same results as `subject`, its source, in eager torch.

    If `changes_inputs` is set, each call gets its own copy of the inputs. Without tolerances, torch's defaults apply,
    and a program with 16-bit inputs also passes if it is at least as close to the f64 result as eager torch is.
    """
    __tracebackhide__ = True

    def fresh_copy(values: Sequence[Any]) -> Sequence[Any]:
        return copy_inputs(values) if changes_inputs else values

    with _in_full_precision(gpu_timing.device_of([subject, inputs]) is not None):
        got, expected = run(*fresh_copy(inputs)), run_eagerly(subject, fresh_copy(inputs))
    if (rtol, atol) != (None, None):
        torch.testing.assert_close(got, expected, rtol=rtol or 0, atol=atol or 0, equal_nan=True)
        return
    try:
        torch.testing.assert_close(got, expected, equal_nan=True)
    except AssertionError:
        # Kernels keep f16 and bf16 intermediates in f32, where eager rounds each. Such results are judged by f64.
        if not any(isinstance(x, torch.Tensor) and x.dtype in (torch.float16, torch.bfloat16) for x in inputs):
            raise
        wide = [x.double() if isinstance(x, torch.Tensor) and x.is_floating_point() else x for x in inputs]
        widened = copy.deepcopy(subject).double() if isinstance(subject, torch.nn.Module) else subject
        if not _is_as_accurate(got, expected, run_eagerly(widened, fresh_copy(wide))):
            raise


@contextlib.contextmanager
def _in_full_precision(on_gpu: bool) -> Iterator[None]:
    """Stops torch from computing f32 products in TF32 or bf16, which are too coarse for a reference."""
    backends: Any = torch.backends
    on_cpu = [backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]
    settings = [backends.cuda.matmul, *on_cpu, *([backends.cudnn.conv, backends.cudnn.rnn] if on_gpu else [])]
    with contextlib.ExitStack() as stack:
        for setting in settings:
            stack.callback(_restore_precision, setting, setting.fp32_precision)
        # Reading one of torch's two older switches raises while it disagrees with `fp32_precision`. They are turned
        # off too, since the subject or torch itself may read them.
        with contextlib.suppress(RuntimeError):
            if on_gpu and backends.cudnn.allow_tf32:
                stack.callback(set_cudnn_allow_tf32, True)
                set_cudnn_allow_tf32(False)
        for setting in settings:
            if setting.fp32_precision != "none":
                setting.fp32_precision = "ieee"
        if (for_matmuls := torch.get_float32_matmul_precision()) != "highest":
            stack.callback(torch.set_float32_matmul_precision, for_matmuls)
            torch.set_float32_matmul_precision("highest")
        yield


def _restore_precision(setting: Any, precision: str) -> None:
    """Restores one operator's `fp32_precision`.

    torch does not reveal whether the value was set or inherited from the general setting. So this tries "none", which
    inherits, and sets the value only if that gives another.
    """
    if setting.fp32_precision != precision:
        setting.fp32_precision = "none"
    if setting.fp32_precision != precision:
        setting.fp32_precision = precision


def copy_inputs(inputs: Sequence[Any]) -> list[Any]:
    """Returns copies with the same strides, offsets and shared storage, for a program that may write to its inputs."""
    leaves = pytree.tree_map_only(torch.Tensor, lambda x: x if x.is_leaf else x.detach(), list(inputs))
    return list(copy.deepcopy(leaves))


def run_eagerly(subject: Any, inputs: Sequence[Any]) -> Any:
    """Runs a function, a module or a graph without compiling it."""
    if isinstance(subject, compiler.Graph):
        outputs = compiler.interpret(subject, *inputs)
        return outputs[0] if len(outputs) == 1 else outputs
    with torch.no_grad():
        return subject(*inputs)


def _is_as_accurate(got: Any, expected: Any, reference: Any) -> bool:
    """Tells whether `got` is at least as close to the f64 `reference` as eager torch's `expected` is."""
    for ours, eager, exact in zip(*map(pytree.tree_leaves, (got, expected, reference)), strict=True):
        if (ours.dtype, ours.shape) != (eager.dtype, eager.shape):
            return False
        if ours.numel() and _max_error(ours, exact) > _max_error(eager, exact):
            return False
    return True


def _max_error(values: torch.Tensor, exact: torch.Tensor) -> float:
    """Returns the largest error. An element that should be finite and is not, or the reverse, is infinitely wrong."""
    values, exact = values.double(), exact.double()
    same = (values == exact) | (values.isnan() & exact.isnan())
    return float((values - exact).abs().nan_to_num(math.inf, math.inf).masked_fill(same, 0).max())
