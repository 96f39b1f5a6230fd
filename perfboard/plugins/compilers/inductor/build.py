"""torch.compile with Inductor as the subject of a benchmark.

It compiles twice. The survey gives the exact metrics and the code, whatever the caches hold and however many cores
there are. The program that is checked and timed is then compiled as a user's would be.
"""

import copy
import functools
import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any
from unittest import mock

import torch
from torch._inductor import cpp_builder, list_mode_options
from torch._inductor.exc import InvalidCxxCompiler
from torch._inductor.utils import fresh_cache
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree

from perfboard import compiler
from perfboard.compiler.program.directives import OutputOrder
from perfboard.compiler.targets import CpuTarget, device_for
from perfboard.plugins import gpu_timing
from perfboard.plugins.compilers import third_party
from perfboard.plugins.compilers.inductor.survey import survey
from perfboard.plugins.compilers.interface import Build, Job, SubjectError, UnavailableError
from perfboard.plugins.compilers.own import compile_time, move_module, move_tensor
from perfboard.plugins.compilers.torch_reference import check_against_eager, copy_inputs, run_eagerly

# Inductor sums in another order than eager, approximates some functions, and rounds f16 and bf16 less often.
TOLERANCE, HALF_TOLERANCE = 1e-4, 2e-2

Function = Callable[..., Any]


@contextmanager
def _untraced() -> Iterator[None]:
    """torch writes out every stage if this logger has any handler, and pytest gives it some."""
    logger = logging.getLogger("torch.__trace")
    own = [handler for handler in logger.handlers if not type(handler).__module__.startswith("_pytest")]
    with mock.patch.object(logger, "handlers", own):
        yield


@_untraced()
def build(job: Job) -> Build:
    settings = job.settings
    known = "mode", "options", "dynamic", "fullgraph", "more_inputs", "output_order"
    third_party.require_settings("inductor", settings, *known)
    if not (callable(job.subject) or isinstance(job.subject, compiler.Graph)) or _has_arrays(job.inputs):
        raise SubjectError("the compiler inductor takes a torch function, an nn.Module or a graph, with torch tensors")
    target = third_party.find_target(job.target, gpu_timing.device_of(_tensors(job.inputs)))
    if (device := device_for(target, gpu_timing.device_of([_tensors(job.inputs), job.subject]))) is None:
        raise UnavailableError(f"Inductor compiles only for the machine that it runs on, which has no {target.name}")
    others = [[given] if isinstance(given, torch.Tensor) else given for given in settings.get("more_inputs", ())]
    is_meta, subject = any(x.is_meta for x in _tensors(job.inputs)), move_module(job.subject, device)
    inputs, *others = pytree.tree_map(lambda x: x if is_meta else move_tensor(x, device), [job.inputs, *others])
    options = list_mode_options(settings.get("mode") or "default") | dict(settings.get("options") or {})
    if isinstance(target, CpuTarget):
        _require_cxx()
        options |= {"cpp.simdlen": 8 * target.vector_bytes} if target.isa.has_several_widths else {}
    function = _in_order(_traceable(subject, inputs), settings.get("output_order"))

    def compiled(**more: Any) -> Function:
        torch._dynamo.reset()  # or what earlier tests compiled would turn sizes symbolic, and count as recompiles
        flags = {name: settings[name] for name in ("dynamic", "fullgraph") if name in settings}
        return _without_gradients(torch.compile(function, options=options | more, **flags))

    calls = [inputs, inputs, *others]  # a second call shows state that defeats dynamo's guards
    with _stand_ins(calls, device) if is_meta else nullcontext(map(copy_inputs, calls)) as arguments:
        metrics, artifacts = survey(compiled, arguments, target)
    threads = torch.get_num_threads() if device.type == "cpu" else 0
    built = Build(compiled(), target.name, metrics, artifacts, threads=threads)
    if is_meta:
        built.check = lambda rtol, atol: "not checked or timed: the inputs are meta tensors"
        return built
    if job.times_compiling:
        _warm_up(device, options.get("cpp.simdlen"))
        built.metrics = [*metrics, compile_time(_seconds_from_cold(built.program, copy_inputs(inputs)))]

    @_untraced()
    def check(rtol: float | None, atol: float | None) -> str:
        __tracebackhide__ = True
        try:
            check_against_eager(built.program, subject, inputs, True, rtol, atol)
        except AssertionError:
            if (rtol, atol) == (None, None):
                types = {x.dtype for x in _tensors(built.program(*copy_inputs(inputs)))}
                rtol = atol = HALF_TOLERANCE if types & {torch.float16, torch.bfloat16} else TOLERANCE
            # A call may change a module's state, so the reference starts from the same.
            reference = copy.deepcopy(subject) if isinstance(subject, torch.nn.Module) else subject
            check_against_eager(built.program, reference, inputs, True, rtol, atol)
        return ""

    built.check, built.timed = check, (built.program, *copy_inputs(inputs))
    return built


def _tensors(values: Any) -> list[torch.Tensor]:
    return [x for x in pytree.tree_leaves(values) if isinstance(x, torch.Tensor)]


def _has_arrays(inputs: Sequence[Any]) -> bool:
    """Of NumPy's or jax's alone."""
    return not _tensors(inputs) and any(getattr(x, "shape", ()) for x in pytree.tree_leaves(inputs))


def _require_cxx() -> None:
    try:
        cpp_builder.get_cpp_compiler()
    except InvalidCxxCompiler:
        raise UnavailableError("Inductor needs a C++ compiler on a CPU; install g++, or name one in CXX") from None


def _traceable(subject: Any, inputs: Sequence[Any]) -> Function:
    """A graph goes in as aten operators: dynamo would break on its interpreter."""
    if not isinstance(subject, compiler.Graph):
        function: Function = subject
        return function
    return make_fx(lambda *tensors: run_eagerly(subject, tensors), tracing_mode="fake")(*inputs)


def _in_order(function: Function, given: OutputOrder | None) -> Function:
    if given is None:
        return function
    listed: Any = [given] if all(isinstance(dim, int) for dim in given) else given
    orders = dict(given) if isinstance(given, Mapping) else {f"out{n}": order for n, order in enumerate(listed)}

    def laid_out(*inputs: Any) -> Any:
        result = function(*inputs)
        outputs = list(result) if isinstance(result, tuple | list) else [result]
        for place in range(len(outputs)):
            if (order := orders.get(f"out{place}")) is not None:
                back = [list(order).index(dim) for dim in range(len(order))]
                outputs[place] = outputs[place].permute(*order).contiguous().permute(*back)
        return type(result)(outputs) if isinstance(result, tuple | list) else outputs[0]

    return laid_out


def _without_gradients(function: Function) -> Function:
    def program(*arguments: Any, **keywords: Any) -> Any:
        with torch.no_grad():
            return function(*arguments, **keywords)

    return program


@contextmanager
def _stand_ins(calls: Sequence[Sequence[Any]], device: torch.device) -> Iterator[Any]:
    """Inductor generates nothing for meta tensors, but does for fake ones."""

    def fake(x: torch.Tensor) -> torch.Tensor:
        whole = torch.empty(x.untyped_storage().nbytes() // x.itemsize, dtype=x.dtype, device=device)
        return whole.as_strided(x.shape, x.stride(), x.storage_offset()).detach()

    with FakeTensorMode(allow_non_fake_inputs=True):
        yield pytree.tree_map_only(torch.Tensor, fake, calls)


@functools.cache
def _warm_up(device: torch.device, simdlen: int | None) -> None:
    """A process's first kernel also probes the C++ compiler and precompiles a header, which is no subject's cost."""
    trivial = torch.compile(lambda x: x + 1, options={"cpp.simdlen": simdlen} if simdlen else None)
    _seconds_from_cold(trivial, [torch.ones(64, device=device)])


def _seconds_from_cold(program: Function, inputs: Sequence[Any]) -> float:
    """Until its first call returns."""
    with fresh_cache(), torch._inductor.config.patch(fx_graph_remote_cache=False):
        began = time.perf_counter()
        program(*inputs)
        return time.perf_counter() - began
