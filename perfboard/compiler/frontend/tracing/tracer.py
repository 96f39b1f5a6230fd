"""Runs a torch function through FX on fake tensors, which have no data, to get a graph of aten operators.

Operators that work in place are then replaced by ones that return new tensors, which torch calls functionalization. A
change to an input remains as a final `copy_`, which `remove_input_writes` takes out.
"""

from __future__ import annotations

import contextlib
import logging
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FrameType
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing
from torch.overrides import TorchFunctionMode

from perfboard.compiler.errors import CompileError, UnsupportedError, with_location
from perfboard.compiler.frontend.packing import STAND_INS
from perfboard.compiler.frontend.tracing import gpu_rules
from perfboard.compiler.frontend.tracing.decompositions import decompositions, restore_operators
from perfboard.compiler.frontend.tracing.dispatcher_overrides import match_eager_kernels
from perfboard.compiler.frontend.tracing.locations import ANNOTATION, LocationFinder, where
from perfboard.compiler.graph.user_code import TOOL_PATHS, calling_frames
from perfboard.compiler.torch_internals import (
    FakeTensor,
    FakeTensorMode,
    OpOverload,
    TorchDispatchMode,
    is_data_dependent_error,
    pytree,
    schema_of,
    trace_with_fx,
)

CHANGES_CAPTURED_TENSOR = (
    "the function changes a parameter, a buffer or another captured tensor in place, as a module in training mode may; "
    'call eval(), or use torch.compile(backend="perfboard")'
)
DEPENDS_ON_VALUES = "it depends on a tensor's values, which are not known when compiling"
_TO_NUMPY = (torch.Tensor.numpy, torch.Tensor.__array__)
_lock = threading.RLock()  # FX keeps the state of a trace in globals

FlatFunction = Callable[..., list[torch.Tensor]]
Examples = Callable[
    [torch.device | None], list[torch.Tensor]
]  # makes the example inputs on a device; None keeps their own


def fx_trace(
    function: FlatFunction, examples: Examples, for_gpu: bool = False
) -> tuple[fx.GraphModule, list[tuple[int, ...]]]:
    """Traces a function from tensors to a list of tensors, and returns the graph and the strides of its results.

    With `for_gpu`, or if an example is a CUDA tensor, the rules in `gpu_rules.py` apply. Any failure is raised as a
    `CompileError` that names the user's line.
    """
    tensors, strides = examples(None), list[tuple[int, ...]]()
    modes: list[TorchFunctionMode] = []
    rewrites, stand_in_mode = decompositions(), _CpuStandInMode()
    symbolic = _has_symbols(tensors)
    if for_gpu or any(x.is_cuda for x in tensors):
        modes.append(gpu_rules.GpuRulesMode())
        rewrites = rewrites | gpu_rules.DECOMPOSITIONS
    if any(x.is_meta for x in tensors):
        modes.append(stand_in_mode)
        with FakeTensorMode(allow_non_fake_inputs=True):
            stand_ins = None if symbolic else [_cpu_stand_in(x) for x in tensors]
        tensors = stand_ins or examples(torch.device("cpu"))

    def call_and_note_strides(*given: torch.Tensor) -> list[torch.Tensor]:
        results = _run_user_code(function, given, modes, stand_in_mode)
        strides[:] = [result.stride() for result in results]
        return results

    try:
        with _tracing():
            module = trace_with_fx(call_and_note_strides, tensors, rewrites, symbolic)
            if any(mutates(node.target) for node in module.graph.nodes):
                _require_same_geometry(module.graph)
                functional = torch.func.functionalize(fx.Interpreter(module).run)
                module = trace_with_fx(functional, tensors, rewrites, symbolic)
    except Exception as error:
        line = _failing_line(reversed(list(traceback.walk_tb(error.__traceback__))))
        if isinstance(error, CompileError):
            raise with_location(error, line) from None
        cause = DEPENDS_ON_VALUES if is_data_dependent_error(error) else str(error).strip().split("\n")[0]
        raise CompileError(f"tracing failed: {cause} ({type(error).__name__})", line) from error
    stand_in_mode.restore(module)
    restore_operators(module.graph)
    return module, strides


def _run_user_code(
    function: FlatFunction,
    tensors: Sequence[torch.Tensor],
    modes: Sequence[TorchFunctionMode],
    stand_in_mode: _CpuStandInMode,
) -> list[torch.Tensor]:
    """Calls the function under the tracing modes. The stack is searched for locations only as far as this frame."""
    with contextlib.ExitStack() as stack:
        for mode in *modes, _UserCodeMode():
            stack.enter_context(mode)
        stack.enter_context(_ProtectCapturedMode(stand_in_mode))
        return function(*tensors)


@contextlib.contextmanager
def _tracing() -> Iterator[None]:
    """Takes the lock on FX, and puts torch into the state that every trace needs."""
    # Before it raises for shapes that do not fit, torch logs a traceback of its own code, which is noise to a user.
    logger = logging.getLogger(FakeTensor.__module__)

    def is_no_failure(record: logging.LogRecord) -> bool:
        return record.exc_info is None

    with _lock, torch.inference_mode(False), torch.no_grad(), match_eager_kernels(), fx.traceback.preserve_node_meta():
        logger.addFilter(is_no_failure)
        try:
            yield
        finally:
            logger.removeFilter(is_no_failure)


def remove_input_writes(graph: fx.Graph) -> dict[int, fx.Node]:
    """Removes the copies into inputs that end a graph, and returns each such input's new value by its position."""
    inputs, writes = graph.find_nodes(op="placeholder"), {}
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default):
        if node.args[0] in inputs:
            writes[inputs.index(node.args[0])] = node.args[1]
            node.replace_all_uses_with(node.args[1])
            graph.erase_node(node)
    return writes


def _require_same_geometry(graph: fx.Graph) -> None:
    """Refuses a graph that changes an input's shape or strides in place, as `x.t_()` does."""
    inputs = set(graph.find_nodes(op="placeholder"))
    for node in (node for node in graph.nodes if mutates(node.target) and node.args and node.args[0] in inputs):
        if torch.Tag.inplace_view in node.target.tags:
            raise UnsupportedError("changing an input's shape or strides in place is not supported", where(node))
        inputs.add(node)


def mutates(target: Any) -> bool:
    """Tells whether the target of an FX node is an operator that changes an operand in place."""
    return isinstance(target, OpOverload) and schema_of(target).is_mutable


def _has_symbols(tensors: Sequence[torch.Tensor]) -> bool:
    return any(isinstance(number, torch.SymInt) for x in tensors for number in (*x.shape, *x.stride()))


class _ProtectCapturedMode(TorchDispatchMode):
    """Refuses operators that change a captured tensor or read its values.

    Captured tensors, such as weights, are real during a trace. So the trace would really change one, or would fix its
    present value in the code.
    """

    def __init__(self, stand_in_mode: _CpuStandInMode) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._stand_ins = stand_in_mode.originals

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        subject = kwargs.get("out", args[0] if args else None)
        if isinstance(subject, torch.Tensor) and (not isinstance(subject, FakeTensor) or subject in self._stand_ins):
            if mutates(func):
                raise UnsupportedError(CHANGES_CAPTURED_TENSOR)
            if torch.Tag.data_dependent_output in func.tags:
                raise UnsupportedError(f"tracing failed: {DEPENDS_ON_VALUES}")
        return func(*args, **kwargs)


class _UserCodeMode(TorchFunctionMode):
    """Notes the user's location on each node, applies `STAND_INS`, and refuses calls that bypass the trace."""

    def __init__(self) -> None:
        super().__init__()
        self._finder = LocationFinder()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__self__", None) is torch.Tensor.data and func.__name__ == "__set__":
            raise UnsupportedError("assigning to a tensor's .data is not supported")
        if func in _TO_NUMPY or (func is torch.Tensor.tolist and not isinstance(args[0], FakeTensor)):
            raise UnsupportedError(f"tracing failed: {DEPENDS_ON_VALUES}")
        location = self._finder.locate(calling_frames(lambda frame: frame.f_code is _run_user_code.__code__))
        with fx.traceback.annotate({ANNOTATION: location}):
            return STAND_INS.get(func, func)(*args, **(kwargs or {}))


def _failing_line(innermost_first: Iterable[tuple[FrameType, int]]) -> str | None:
    """Returns the innermost `file:line` in the traced function that is outside torch and the compiler.

    It is None if there is no such line, as for a bare `nn.Linear`.
    """
    found = None
    for frame, line in innermost_first:
        if frame.f_code is _run_user_code.__code__:
            return found
        if found is None and not frame.f_code.co_filename.startswith(TOOL_PATHS):
            found = f"{frame.f_code.co_filename}:{line}"
    return None


def _cpu_stand_in(x: torch.Tensor) -> torch.Tensor:
    """Returns a CPU tensor with the same type and layout. Call it in a fake mode, so that it takes no memory."""
    whole = torch.empty(x.untyped_storage().nbytes() // x.itemsize, dtype=x.dtype, device="cpu")
    return whole.as_strided(x.shape, x.stride(), x.storage_offset()).detach()


class _CpuStandInMode(TorchFunctionMode):
    """Traces meta tensors, such as a meta module's parameters, as if they were on the CPU.

    torch decomposes some operators differently for each device, and for meta tensors in a way that no real device has.
    So each torch function is given a fake CPU tensor in place of any tensor that is elsewhere.
    """

    def __init__(self) -> None:
        super().__init__()
        self._stand_ins: dict[torch.Tensor, torch.Tensor] = {}
        self.originals: dict[torch.Tensor, torch.Tensor] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not all(x.is_cpu for x in pytree.arg_tree_leaves(*args, **kwargs or {}) if isinstance(x, torch.Tensor)):
            args, kwargs = pytree.tree_map_only(torch.Tensor, self._stand_in, (args, kwargs))
        result = func(*args, **(kwargs or {}))
        # The function may name another device for a tensor that it makes.
        return result.to("cpu") if isinstance(result, FakeTensor) and not result.is_cpu else result

    def _stand_in(self, x: torch.Tensor) -> torch.Tensor:
        if x.is_cpu or x.layout is not torch.strided:
            return x
        if x not in self._stand_ins:
            with disable_proxy_modes_tracing():
                self._stand_ins[x] = _cpu_stand_in(x)
            self.originals[self._stand_ins[x]] = x
        return self._stand_ins[x]

    def restore(self, module: fx.GraphModule) -> None:
        """Makes a traced module hold the function's own tensors again."""
        for node in module.graph.find_nodes(op="get_attr"):
            if isinstance(held := getattr(module, node.target), torch.Tensor) and held in self.originals:
                setattr(module, node.target, self.originals[held])
