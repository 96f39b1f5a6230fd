"""Gives the rest of perfboard the parts of torch that have no public name.

No other module touches a private name of torch, apart from the adapter for Inductor and one name in
`plugins/gpu_timing.py`. An operator whose name starts with an underscore, such as `aten._softmax`, is not private.

Most names are looked up when this module is imported. Those in Dynamo, AOT autograd and torch's sympy helpers are
looked up on first use, because importing them takes seconds, and so are those that only a GPU build has. Either way, a
missing name raises `UnknownTorchError`. Any version of torch that still has the names is accepted.

Whatever a compiled program uses on each call is bound straight to a C function, so that it costs no Python frame.
"""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FrameType, ModuleType
from typing import Any, NamedTuple

import torch

KNOWN_VERSIONS = "2.11 and 2.13"


class UnknownTorchError(ImportError):
    """Reports that the installed torch lacks a private name that perfboard needs."""


@contextlib.contextmanager
def looking_up_names() -> Iterator[None]:
    """Turns a failed lookup in torch into an error that names the versions. Keep users' code out of the block."""
    try:
        yield
    except (ImportError, AttributeError) as error:
        raise UnknownTorchError(
            f"perfboard does not know the internals of torch {torch.__version__}: {error}. "
            f"It is known to work with torch {KNOWN_VERSIONS}; install one of those, or a newer perfboard"
        ) from error


def require_names(owner: object, *names: str) -> None:
    """Looks up attributes that are only read later, so that a missing one fails now and not during a call."""
    for name in names:
        getattr(owner, name)


with looking_up_names():
    from torch import _decomp, _guards, _ops, _prims_common
    from torch._C._dynamo import guards as _dynamo_guards
    from torch._subclasses import fake_tensor as _fake_tensor
    from torch.autograd import forward_ad
    from torch.fx import _lazy_graph_module
    from torch.fx.experimental import proxy_tensor
    from torch.nn.modules.lazy import LazyModuleMixin
    from torch.utils import _python_dispatch, _pytree

    # Nested tuples, lists and dicts of tensors.
    pytree = _pytree
    require_names(pytree, "TreeSpec", "register_pytree_node", "arg_tree_leaves", "tree_leaves", "tree_structure")
    require_names(pytree, "tree_flatten", "tree_unflatten", "tree_map", "tree_map_only")

    # The extension module that holds torch's built-in functions.
    C_EXTENSION: ModuleType = torch._C

    # Operators.
    OpOverload = _ops.OpOverload
    DispatchKey = torch._C.DispatchKey
    require_names(torch.ops.aten.add.Tensor, "_schema", "_dispatch_cache", "py_kernels")
    schema_of: Callable[[Any], torch.FunctionSchema] = operator.attrgetter("_schema")
    operators_with_kernel_for = torch._C._dispatch_get_registrations_for_dispatch_key

    # Decompositions, which are torch's rewrites of operators into simpler ones.
    decomposition_table = _decomp.decomposition_table
    core_decompositions = _decomp._core_aten_decompositions_post_autograd
    upsample_output_size: Callable[..., list[int]] = _decomp.decompositions.upsample_compute_output_size
    suggest_memory_format = _prims_common.suggest_memory_format

    # Tensors.
    require_names(torch.Tensor, "_base", "_version", "_is_zerotensor")
    base_of: Callable[[torch.Tensor], torch.Tensor | None] = operator.attrgetter("_base")  # None unless it is a view
    version_of: Callable[[torch.Tensor], int] = operator.attrgetter("_version")  # counts the changes in place
    is_zero_tensor: Callable[[torch.Tensor], bool] = operator.methodcaller("_is_zerotensor")  # zeros without memory
    has_storage = torch._C._has_storage
    assert_on_device = torch._assert_async
    TensorGuards = _dynamo_guards.TensorGuards
    # These two take positional arguments only, and bypass the dispatcher.
    empty_strided_cpu: Callable[..., torch.Tensor] = _dynamo_guards._empty_strided_cpu  # type: ignore[attr-defined]
    reinterpret_tensor: Callable[..., torch.Tensor] = _dynamo_guards._reinterpret_tensor  # type: ignore[attr-defined]

    # Fake tensors, which have a shape, a type and a device but no data.
    FakeTensor = _fake_tensor.FakeTensor
    FakeTensorMode = _fake_tensor.FakeTensorMode
    _FAKE_MODE_KEY = torch._C._TorchDispatchModeKey.FAKE
    require_names(torch._C, "_get_dispatch_mode")
    require_names(_fake_tensor, "DataDependentOutputException")
    require_names(_lazy_graph_module, "_use_lazy_graph_module")

    # The stack of dispatch modes, which see each operator that runs.
    TorchDispatchMode = _python_dispatch.TorchDispatchMode
    count_dispatch_modes = torch._C._len_torch_dispatch_stack
    current_dispatch_mode = _python_dispatch._get_current_dispatch_mode
    push_dispatch_mode = _python_dispatch._push_mode
    pop_dispatch_mode = _python_dispatch._pop_mode
    without_top_dispatch_mode = _python_dispatch._pop_mode_temporarily

    # Switches of the current thread.
    disable_torch_function = torch._C.DisableTorchFunction
    disable_autocast = torch._C._DisableAutocast
    dispatch_below_autograd = torch._C._AutoDispatchBelowAutograd
    is_any_autocast_enabled = torch._C._is_any_autocast_enabled
    is_in_func_transform = torch._C._are_functorch_transforms_active

    # The public setter refuses after `torch.backends.disable_global_flags()`.
    set_cudnn_allow_tf32 = torch._C._set_cudnn_allow_tf32

    # Autograd.
    any_requires_grad = torch._C._any_requires_grad
    DelayedError = torch._C._functions.DelayedError  # a node that raises when a gradient reaches it
    next_autograd_number = torch._C._autograd._get_sequence_nr
    call_after_backward = torch.autograd.Variable._execution_engine.queue_callback
    require_names(forward_ad, "_current_level")
    forward_ad_level: Callable[[], int] = functools.partial(getattr, forward_ad, "_current_level")  # -1 outside

    # The attributes in which an `nn.Module` keeps its members and its hooks.
    MODULE_MEMBERS = ("_parameters", "_buffers", "_modules")
    MODULE_HOOKS = ("_forward_pre_hooks", "_forward_hooks")
    _GLOBAL_HOOKS = ("_global_forward_pre_hooks", "_global_forward_hooks")
    require_names(torch.nn.Module(), *MODULE_MEMBERS, *MODULE_HOOKS)
    require_names(torch.nn.modules.module, *_GLOBAL_HOOKS)
    LAZY_MODULE_HOOK_CODE = LazyModuleMixin._infer_parameters.__code__  # runs when a lazy module is first called


def global_module_hooks() -> list[dict[int, Any]]:
    """Returns the dicts of the forward hooks that are registered for all modules."""
    return [getattr(torch.nn.modules.module, name) for name in _GLOBAL_HOOKS]


def is_fake_mode_active() -> bool:
    return torch._C._get_dispatch_mode(_FAKE_MODE_KEY) is not None


def python_kernels(op: Any) -> dict[DispatchKey, Any]:
    """Returns an operator's kernels in torch's Python dispatcher."""
    kernels: dict[DispatchKey, Any] = op.py_kernels
    return kernels


def set_python_kernels(op: Any, kernels: dict[DispatchKey, Any]) -> None:
    """Replaces an operator's kernels in torch's Python dispatcher, for all threads."""
    op.py_kernels = kernels
    op._dispatch_cache.clear()


@looking_up_names()
def storage_use_counter(storage: torch.UntypedStorage) -> Callable[[], int]:
    """Returns a function that counts the references to a storage inside torch. Keep the storage alive meanwhile."""
    return functools.partial(torch._C._storage_Use_Count, storage._cdata)


@looking_up_names()
def autograd_number(node: torch.autograd.graph.Node) -> int:
    """Returns the number of a node of autograd. Each thread numbers its nodes in the order in which it makes them."""
    return node._sequence_nr()


class CudaCalls(NamedTuple):
    """Holds the C functions behind `torch.cuda`, whose public wrappers cost more than a small kernel's launch."""

    current_device: Callable[[], int]
    current_stream: Callable[[int], int]  # takes a device's index, and gives the driver's handle of its stream
    empty_strided: Callable[[tuple[int, ...], tuple[int, ...], torch.dtype], torch.Tensor]  # on the current device


@looking_up_names()
def cuda_calls() -> CudaCalls:
    empty_strided = _dynamo_guards._empty_strided_cuda  # type: ignore[attr-defined]
    return CudaCalls(torch._C._cuda_getDevice, torch._C._cuda_getCurrentRawStream, empty_strided)


# Tracing.


def trace_with_fx(
    function: Callable[..., Any], tensors: Sequence[torch.Tensor], decompositions: dict[Any, Any], symbolic: bool
) -> torch.fx.GraphModule:
    """Traces a function with `make_fx` on fake tensors. The function may also read real tensors, such as weights."""
    mode: Any = "symbolic" if symbolic else "fake"
    # The wrapper hides the signature, which FX would otherwise try to match.
    trace = proxy_tensor.make_fx(lambda *given: function(*given), decompositions, mode, _allow_non_fake_inputs=True)
    # Only the graph is read, so FX need not write Python code for it.
    with _lazy_graph_module._use_lazy_graph_module(True):
        return trace(*tensors)


def is_data_dependent_error(error: Exception) -> bool:
    """Tells whether a trace failed because the function needed the values in a tensor."""
    from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

    return isinstance(error, _fake_tensor.DataDependentOutputException | GuardOnDataDependentSymNode)


@looking_up_names()
def sympy_functions() -> ModuleType:
    """Returns the module of the functions that torch adds to sympy for sizes, such as `FloorDiv`."""
    from torch.utils._sympy import functions

    require_names(functions, "FloorDiv", "Max", "Min", "Mod", "PowByNatural", "PythonMod", "ToFloat")
    return functions


def python_source_of(expression: Any) -> str:
    """Prints a sympy expression from a trace as Python code, which may name the modules `math` and `torch`."""
    with looking_up_names():
        from torch.utils._sympy.printers import PythonPrinter

    return str(PythonPrinter().doprint(expression))


@looking_up_names()
def symbol_source(name: str) -> Any:
    """Returns the `source` that a `ShapeEnv` needs for a new symbol, which says where the symbol came from."""
    from torch._dynamo.source import ConstantSource

    return ConstantSource(name)


# torch.compile.

COMPILED_BACKWARD_NODE = "CompiledFunctionBackward"  # the name of the node of autograd that runs a backward graph


class AotGraph(NamedTuple):
    """Describes a graph of aten operators that AOT autograd hands to a back end."""

    module: torch.fx.GraphModule
    kind: str  # "inference", "forward" or "backward"
    static_inputs: Sequence[int]  # for inference, the positions of the parameters and buffers among the inputs


def compile_with_aot_autograd(
    module: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    decompositions: Mapping[Any, Any],
    compile_graph: Callable[[AotGraph], Callable[..., Any]],
) -> Callable[..., Any]:
    """Turns a graph from Dynamo into one graph for inference, or a forward and a backward one, and compiles them.

    The code that `compile_graph` returns must not overwrite a tensor that was saved for the backward pass.
    """
    with looking_up_names():
        from torch._dynamo.backends.common import aot_autograd
        from torch._functorch._aot_autograd.utils import make_boxed_func
        from torch._functorch.partitioners import min_cut_rematerialization_partition

    def compiler(kind: str, graph: torch.fx.GraphModule, _: Sequence[Any]) -> Any:
        with looking_up_names():
            context = _guards.TracingContext.try_get()
            metadata = context.fw_metadata if context else None
            static_inputs = metadata.static_input_indices if metadata and kind == "inference" else ()
        if metadata and kind == "forward":
            # No saved tensor is overwritten, so torch need not forbid `retain_graph=True`.
            metadata.bw_donated_idxs = []
        return make_boxed_func(compile_graph(AotGraph(graph, kind, static_inputs)))

    backend = aot_autograd(
        inference_compiler=functools.partial(compiler, "inference"),
        fw_compiler=functools.partial(compiler, "forward"),
        bw_compiler=functools.partial(compiler, "backward"),
        decompositions=decompositions,
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=True,
    )
    return backend(module, example_inputs)


@looking_up_names()
def set_call_context(backend: object, make_context: Callable[[], contextlib.AbstractContextManager[None]]) -> None:
    """Makes Dynamo enter `make_context()` around each call of a function that it compiles with this back end.

    Dynamo does that for a back end's `backend_ctx_ctor`, but the wrapper that torch.compile puts around a back end
    hides the attribute. So the wrapper's class gets a property, which leaves all other back ends as they were.
    """
    from torch._dynamo.repro.after_dynamo import WrapBackendDebug

    def context_of(wrapper: Any) -> Any:
        if getattr(wrapper.__wrapped__, "compiler_fn", None) is backend:
            return make_context
        return vars(wrapper).get("backend_ctx_ctor", contextlib.nullcontext)

    WrapBackendDebug.backend_ctx_ctor = property(context_of)  # type: ignore[attr-defined]


def is_dynamo_wrapper(frame: FrameType) -> bool:
    """Tells whether a frame is the one from which Dynamo calls a compiled function."""
    return (frame.f_code.co_name, frame.f_globals.get("__name__")) == ("compile_wrapper", "torch._dynamo.eval_frame")
