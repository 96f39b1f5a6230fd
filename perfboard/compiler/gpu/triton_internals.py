"""Gives the rest of perfboard the parts of Triton that are not in its documented interface.

They let perfboard compile for a GPU that is absent, run the compiler stage by stage, bind a launch's arguments without
launching, and launch with little overhead. A missing name, or a function that no longer takes the arguments given here,
raises `UnknownTritonError`. Any version of Triton that still has them all is accepted.

Importing this module imports Triton, so the modules that must load without it import this one inside their functions.
The only other user of private names is `interpreter_process`, a script that cannot import perfboard;
`require_interpreter` checks its names for it.
"""

import contextlib
import inspect
import io
import types
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import triton

from perfboard.compiler.errors import CompileError
from perfboard.compiler.targets import GpuTarget
from perfboard.compiler.torch_internals import require_names

KNOWN_VERSIONS = "3.6 and 3.9"


class UnknownTritonError(CompileError):
    """Reports that the installed Triton lacks an internal name that perfboard needs."""


@contextlib.contextmanager
def _looking_up_names() -> Iterator[None]:
    """Turns a failed lookup in Triton into an error that names the versions. Keep users' code out of the block."""
    try:
        yield
    except (ImportError, AttributeError) as error:
        raise UnknownTritonError(
            f"perfboard does not know the internals of Triton {triton.__version__}: {error}. "
            f"It is known to work with Triton {KNOWN_VERSIONS}; install one of those, or a newer perfboard"
        ) from error


def _require_arity(function: Callable[..., Any], count: int) -> None:
    """Checks a function's number of arguments ahead of a call, whose TypeError could also come from user code."""
    try:
        inspect.signature(function).bind(*[None] * count)
    except TypeError:
        raise AttributeError(f"{function.__qualname__} does not take {count} arguments") from None


with _looking_up_names():
    from triton import knobs
    from triton._C.libtriton import get_cache_invalidating_env_vars, ir
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource, errors, make_backend
    from triton.runtime import autotuner, driver, jit
    from triton.runtime import errors as runtime_errors
    from triton.runtime.cache import get_cache_manager

    _require_arity(ASTSource, 4)
    _require_arity(ASTSource.make_ir, 6)
    require_names(ir, "context", "load_dialects")
    require_names(knobs, "cache", "compilation", "nvidia", "runtime")

    # The classes behind the decorators `triton.jit`, `triton.autotune` and `triton.heuristics`.
    JITFunction, Autotuner, Heuristics = jit.JITFunction, autotuner.Autotuner, autotuner.Heuristics
    # The errors for which an autotuner skips a configuration.
    CompileTimeAssertionFailure = errors.CompileTimeAssertionFailure
    PTXASError, OutOfResources = runtime_errors.PTXASError, runtime_errors.OutOfResources


# Compiling.


class CompileRequest(NamedTuple):
    """Holds the three arguments of `triton.compile`."""

    source: Any  # an `ASTSource`: a function, with what is known about its arguments
    target: Any
    options: dict[str, Any]


def make_request(
    function: Any,
    parameter_types: Sequence[str],
    aligned: Sequence[int],
    within_2_gib: Sequence[int],
    target: GpuTarget,
    options: dict[str, Any],
) -> CompileRequest:
    """Prepares a `triton.jit` function without constant parameters for compiling.

    `aligned` has the positions of the pointers that are multiples of 16, and `within_2_gib` those among them whose
    offsets fit into 32 bits.
    """
    attributes = {(position,): [["tt.divisibility", 16]] for position in aligned}
    for position in within_2_gib:
        attributes[position,].append(["tt.pointer_range", 32])
    signature = dict(zip(function.arg_names, parameter_types, strict=True))
    return CompileRequest(ASTSource(function, signature, {}, attributes), _tritons_target(target), options)


def _tritons_target(target: GpuTarget) -> Any:
    return GPUTarget(target.vendor.backend, target.arch, target.warp_size)


class KernelMetadata(NamedTuple):
    """Holds what Triton has found that one block of a compiled kernel needs."""

    threads: int  # this includes the warps that warp specialisation adds
    shared_memory: int
    tensor_memory: int


def metadata_of(compiled: Any) -> KernelMetadata:
    """Returns the needs of a kernel from `triton.compile`."""
    with _looking_up_names():
        return _read_metadata(compiled.metadata)


def _read_metadata(metadata: Any) -> KernelMetadata:
    threads = metadata.num_warps * metadata.target.warp_size
    return KernelMetadata(threads, metadata.shared, getattr(metadata, "tmem_size", None) or 0)


class StageOutputs(NamedTuple):
    """Holds the texts and the binary that Triton's stages made of a kernel."""

    ir: str  # Triton IR, after the first stage
    assembly: str
    binary: bytes
    ptxas_report: str  # empty for AMD
    metadata: KernelMetadata


class Stages:
    """Runs the steps of `triton.compile` in memory. Triton's settings belong to the process, so hold a lock."""

    def __init__(self, request: CompileRequest) -> None:
        self._source, self._target, options = request
        self._backend, self._environment = make_backend(self._target), get_cache_invalidating_env_vars()
        with _looking_up_names():
            require_names(self._backend, "parse_options", "hash", "add_stages", "load_dialects", "get_module_map")
            require_names(self._backend, "get_codegen_implementation")
            require_names(self._source, "language")
        self._options = self._backend.parse_options(dict(options))

    def settings_key(self) -> Hashable:
        """Returns all that the code depends on, besides the source and Triton's own files."""
        return self._backend.hash(), self._options.hash(), tuple(sorted(self._environment.items()))

    def run(self) -> StageOutputs:
        """Lowers the source through every stage of its back end, down to the binary."""
        backend, options = self._backend, self._options
        metadata = {"target": self._target, **vars(options), **self._environment}  # each stage adds to it
        stages: dict[str, Any] = {}
        backend.add_stages(stages, options, self._source.language)
        first, *middle, assemble = stages.values()
        context = ir.context()
        ir.load_dialects(context)
        backend.load_dialects(context)
        builtins = backend.get_codegen_implementation(options), backend.get_module_map()
        code = first(self._source.make_ir(self._target, options, *builtins, context), metadata)
        first_text = str(code)  # later stages change the module in place
        for stage in middle:
            code = stage(code, metadata)
        # Triton knows which ptxas to run and how, and gives access to its report only by printing it.
        report = io.StringIO()
        with contextlib.ExitStack() as stack:
            if self._target.backend == "cuda":
                stack.enter_context(_setting(knobs.nvidia, "dump_ptxas_log", True))
                stack.enter_context(contextlib.redirect_stdout(report))
            binary = assemble(code, metadata)
        with _looking_up_names():
            needs = _read_metadata(types.SimpleNamespace(**metadata))
        return StageOutputs(first_text, code, binary, report.getvalue(), needs)


def read_cached(key: str, name: str) -> bytes | None:
    """Returns a file from Triton's cache, or None if it is absent or the user has asked to compile always."""
    path = get_cache_manager(key).get_file(name)
    return Path(path).read_bytes() if path and not knobs.compilation.always_compile else None


def write_cached(key: str, name: str, text: str) -> None:
    get_cache_manager(key).put(text, name)


@contextlib.contextmanager
def _setting(group: Any, name: str, value: object) -> Iterator[None]:
    """Changes one of Triton's settings inside the block."""
    with _looking_up_names():
        is_set_already = getattr(group, name) == value
    if is_set_already:
        yield
        return
    with group.scope():
        setattr(group, name, value)
        yield


def using_cache_folder(folder: str) -> contextlib.AbstractContextManager[None]:
    return _setting(knobs.cache, "dir", folder)


def keeping_line_tables() -> contextlib.AbstractContextManager[None]:
    """Makes the assembly say which source line each instruction serves, even if the user has switched that off."""
    return _setting(knobs.compilation, "disable_line_info", False)


# Launching.


class Launcher(NamedTuple):
    """Starts a loaded kernel, as `run(x, y, z, stream, *settings, *arguments)` for a grid of x by y by z blocks."""

    run: Callable[..., None]
    settings: tuple[Any, ...]
    function: int  # the driver's handle
    metadata: KernelMetadata


def load_onto_device(compiled: Any) -> None:
    """Loads a kernel from `triton.compile` onto the current device. Triton does that when it is indexed by a grid."""
    compiled[1, 1, 1]


def launcher_of(loaded: Any) -> Launcher:
    """Returns the launcher of a kernel that is on its device. It calls none of Triton's hooks."""
    with _looking_up_names():
        settings = loaded.function, loaded.packed_metadata, None, None, None
        return Launcher(loaded.run, settings, loaded.function, _read_metadata(loaded.metadata))


@_looking_up_names()
def require_interpreter() -> None:
    """Checks the names that `interpreter_process` replaces in Triton's interpreter."""
    from triton.runtime import interpreter

    require_names(interpreter, "TensorHandle")
    require_names(interpreter.InterpreterBuilder, "binary_op", "cast_impl", "create_dot")
    require_names(interpreter.InterpreterBuilder, "create_masked_load", "create_masked_store")
    require_names(interpreter.ReduceOps, "generic_reduce", "to_tensor")


# Users' kernels.


def is_interpreting() -> bool:
    """Tells whether TRITON_INTERPRET is set, under which `triton.jit` makes functions that cannot be compiled."""
    return bool(knobs.runtime.interpret)


def is_plain_kernel(kernel: object) -> bool:
    """Tells whether something is a `triton.jit` function itself, and not a wrapper of one or a Gluon kernel."""
    with _looking_up_names():
        return isinstance(kernel, JITFunction) and not kernel.is_gluon()


@contextlib.contextmanager
def pretending_target(target: GpuTarget) -> Iterator[None]:
    """Makes Triton's driver report a GPU that may be absent, since kernels, heuristics and Triton's language ask it."""
    with _looking_up_names():
        real, set_active = driver._active, driver.set_active
    reported = _tritons_target(target)
    set_active(types.SimpleNamespace(get_current_target=lambda: reported))
    try:
        yield
    finally:
        set_active(real)


def bind_launch(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], target: GpuTarget
) -> tuple[CompileRequest, dict[str, Any]]:
    """Specialises a `triton.jit` function on a launch's arguments, by the steps of `JITFunction.run` before the device.

    Returns the request to compile, and the arguments by name. Raises TypeError if they do not fit the function.
    """
    tritons_target = _tritons_target(target)
    backend = make_backend(tritons_target)
    with _looking_up_names():
        _require_arity(jit.create_function_from_signature, 3)
        _require_arity(function._pack_args, 5)
        keywords = {**kwargs, "debug": kwargs.get("debug", function.debug) or knobs.runtime.debug}
        binder = jit.create_function_from_signature(function.signature, function.params, backend)
    try:
        bound, specialisation, extra = binder(*args, **keywords)
        options, *known = function._pack_args(backend, keywords, bound, specialisation, extra)
    except (TypeError, KeyError) as error:
        cause = str(error.args[0]).removeprefix("dynamic_func() ")  # the binder's name means nothing to the user
        raise TypeError(f"kernel {function.__name__} cannot be launched with these arguments: {cause}") from None
    source = ASTSource(function, *known)
    with _looking_up_names():
        require_names(source, "fn", "name", "signature", "constants", "attrs", "hash")
    return CompileRequest(source, tritons_target, vars(options)), bound


def prune_configurations(tuner: Any, named_args: dict[str, Any], kwargs: dict[str, Any]) -> list[Any]:
    """Returns the configurations that an autotuner would try. This runs the user's pruning functions."""
    with _looking_up_names():
        prune = tuner.prune_configs
    tuner.nargs = named_args
    try:
        return list(prune(kwargs))
    finally:
        tuner.nargs = None


@_looking_up_names()
def source_and_scope(function: Any) -> tuple[str, Mapping[str, Any]]:
    """Returns a `triton.jit` function's source without its decorators, and the global names that it can see."""
    return function.src, function.get_capture_scope()
