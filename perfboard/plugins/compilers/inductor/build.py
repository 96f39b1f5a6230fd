"""Measures torch.compile with Inductor.

It compiles twice. The first pass (`survey.py`) only generates code, and reads the exact metrics from it, such as the
number of kernels. Those depend neither on the caches nor on the number of cores. The program that is checked and timed
is then compiled as a user's would be.
"""

import copy
import functools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import make_fx

from perfboard import compiler
from perfboard.compiler.program.directives import OutputOrder
from perfboard.compiler.targets import CpuTarget, device_for
from perfboard.compiler.torch_internals import FakeTensorMode, pytree
from perfboard.plugins import gpu_timing
from perfboard.plugins.compilers import third_party
from perfboard.plugins.compilers.inductor import internals
from perfboard.plugins.compilers.inductor.kernel_frames import InductorProgram
from perfboard.plugins.compilers.inductor.survey import survey
from perfboard.plugins.compilers.interface import Build, Job, SubjectError, UnavailableError
from perfboard.plugins.compilers.own import compile_time, move_module, move_tensor
from perfboard.plugins.compilers.torch_reference import check_against_eager, copy_inputs, run_eagerly

# Inductor sums in another order than eager, approximates some functions, and rounds f16 and bf16 less often.
TOLERANCE, HALF_TOLERANCE = 1e-4, 2e-2

Function = Callable[..., Any]


@internals.without_structured_trace()
def build(job: Job) -> Build:
    """Compiles a job with Inductor."""
    settings = job.settings
    known = "mode", "options", "dynamic", "fullgraph", "more_inputs", "output_order"
    third_party.require_settings("inductor", settings, *known)
    if not (callable(job.subject) or isinstance(job.subject, compiler.Graph)) or _has_only_arrays(job.inputs):
        raise SubjectError("the compiler inductor takes a torch function, an nn.Module or a graph, with torch tensors")
    target = third_party.find_target(job.target, gpu_timing.device_of(_tensors(job.inputs)))
    if (device := device_for(target, gpu_timing.device_of([_tensors(job.inputs), job.subject]))) is None:
        raise UnavailableError(f"Inductor compiles only for the machine that it runs on, which has no {target.name}")
    others = [[given] if isinstance(given, torch.Tensor) else given for given in settings.get("more_inputs", ())]
    is_meta, subject = any(x.is_meta for x in _tensors(job.inputs)), move_module(job.subject, device)
    inputs, *others = pytree.tree_map(lambda x: x if is_meta else move_tensor(x, device), [job.inputs, *others])
    options = internals.options_of_mode(settings.get("mode") or "default") | dict(settings.get("options") or {})
    vector_bits = None
    if isinstance(target, CpuTarget):
        if not internals.has_cxx_compiler():
            raise UnavailableError("Inductor needs a C++ compiler on a CPU; install g++, or name one in CXX")
        if target.isa.has_several_widths:
            vector_bits = 8 * target.vector_bytes
            options |= internals.vector_width_options(vector_bits)
    function = _with_output_order(_as_function(subject, inputs), settings.get("output_order"))

    def compile_afresh(**more: Any) -> Function:
        torch.compiler.reset()  # or what earlier tests compiled would turn sizes symbolic, and count as recompiles
        flags = {name: settings[name] for name in ("dynamic", "fullgraph") if name in settings}
        return _without_gradients(torch.compile(function, options=options | more, **flags))

    calls = [inputs, inputs, *others]  # a second call shows state that defeats Dynamo's guards
    with _as_fake_tensors(calls, device) if is_meta else nullcontext(map(copy_inputs, calls)) as arguments:
        metrics, artifacts, wrappers = survey(compile_afresh, arguments, target)
    threads = torch.get_num_threads() if device.type == "cpu" else 0
    # On a GPU, only CUDA events could time a kernel, and Inductor launches those in a way of its own.
    program = InductorProgram(compile_afresh(), wrappers if device.type == "cpu" else ())
    built = Build(program, target.name, metrics, artifacts, threads=threads)
    if is_meta:
        built.check = lambda rtol, atol: "not checked or timed: the inputs are meta tensors"
        return built
    if job.times_compiling:
        _warm_up(device, vector_bits)
        built.metrics = [*metrics, compile_time(_time_first_call(built.program, copy_inputs(inputs)))]

    @internals.without_structured_trace()
    def check(rtol: float | None, atol: float | None) -> str:
        __tracebackhide__ = True
        try:
            check_against_eager(built.program, subject, inputs, True, rtol, atol)
        except AssertionError:
            if (rtol, atol) == (None, None):
                types = {x.dtype for x in _tensors(built.program(*copy_inputs(inputs)))}
                rtol = atol = HALF_TOLERANCE if types & {torch.float16, torch.bfloat16} else TOLERANCE
            # A call may change a module's state, so the reference is a copy that starts from the same state.
            reference = copy.deepcopy(subject) if isinstance(subject, torch.nn.Module) else subject
            check_against_eager(built.program, reference, inputs, True, rtol, atol)
        return ""

    built.check, built.timed = check, (built.program, *copy_inputs(inputs))
    return built


def _tensors(values: Any) -> list[torch.Tensor]:
    return [x for x in pytree.tree_leaves(values) if isinstance(x, torch.Tensor)]


def _has_only_arrays(inputs: Sequence[Any]) -> bool:
    """Tells whether the inputs have arrays of NumPy or jax, and no torch tensor."""
    return not _tensors(inputs) and any(getattr(x, "shape", ()) for x in pytree.tree_leaves(inputs))


def _as_function(subject: Any, inputs: Sequence[Any]) -> Function:
    """Returns a subject as a function.

    A graph is traced to aten operators, since Dynamo would break on its interpreter.
    """
    if not isinstance(subject, compiler.Graph):
        function: Function = subject
        return function
    return make_fx(lambda *tensors: run_eagerly(subject, tensors), tracing_mode="fake")(*inputs)


def _with_output_order(function: Function, given: OutputOrder | None) -> Function:
    """Wraps a function so that its outputs are laid out as the keyword `output_order` asks."""
    if given is None:
        return function
    listed: Any = [given] if all(isinstance(dim, int) for dim in given) else given
    orders = dict(given) if isinstance(given, Mapping) else {f"out{n}": order for n, order in enumerate(listed)}

    def with_layout(*inputs: Any) -> Any:
        result = function(*inputs)
        outputs = list(result) if isinstance(result, tuple | list) else [result]
        for place in range(len(outputs)):
            if (order := orders.get(f"out{place}")) is not None:
                back = [list(order).index(dim) for dim in range(len(order))]
                outputs[place] = outputs[place].permute(*order).contiguous().permute(*back)
        return type(result)(outputs) if isinstance(result, tuple | list) else outputs[0]

    return with_layout


def _without_gradients(function: Function) -> Function:
    def program(*arguments: Any, **keywords: Any) -> Any:
        with torch.no_grad():
            return function(*arguments, **keywords)

    return program


@contextmanager
def _as_fake_tensors(calls: Sequence[Sequence[Any]], device: torch.device) -> Iterator[Any]:
    """Yields the calls with fake tensors in place of meta tensors, for which Inductor generates nothing."""

    def fake(x: torch.Tensor) -> torch.Tensor:
        whole = torch.empty(x.untyped_storage().nbytes() // x.itemsize, dtype=x.dtype, device=device)
        return whole.as_strided(x.shape, x.stride(), x.storage_offset()).detach()

    with FakeTensorMode(allow_non_fake_inputs=True):
        yield pytree.tree_map_only(torch.Tensor, fake, calls)


@functools.cache
def _warm_up(device: torch.device, vector_bits: int | None) -> None:
    """Compiles a trivial kernel, since a process's first one also probes the C++ compiler and precompiles a header."""
    options = internals.vector_width_options(vector_bits) if vector_bits else None
    trivial = torch.compile(lambda x: x + 1, options=options)
    _time_first_call(trivial, [torch.ones(64, device=device)])


def _time_first_call(program: Function, inputs: Sequence[Any]) -> float:
    """Returns the seconds that a program's first call takes, which compiles it, with empty caches."""
    with internals.empty_caches():
        began = time.perf_counter()
        program(*inputs)
        return time.perf_counter() - began
