"""Optimises LLVM modules, compiles them for a target and loads them into this process."""

import ctypes
import functools
import itertools
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass

import llvmlite.binding as llvm

from perfboard.compiler.targets import CpuTarget
from perfboard.compiler.torch_internals import C_EXTENSION

_OPENMP = ("GOMP_parallel", "omp_get_thread_num", "omp_get_num_threads")
# A dummy address for those functions if torch has no OpenMP. Every kernel then runs on one thread and never calls them.
_NEVER_CALLED = 1
_library_numbers = itertools.count()
_first_use = threading.Lock()  # `functools.cache` would let two threads both run a set-up


@dataclass(frozen=True)
class LoadedCode:
    """Holds machine code that is loaded into this process. `call` is valid for as long as this object lives."""

    call: Callable[[bytes], None]
    _library: llvm.ResourceTracker


def optimise(text: str, target: CpuTarget) -> bytes:
    """Returns the optimised bitcode of a module.

    Each module gets an LLVM context of its own, so that threads can compile at once and its memory is freed with it.
    """
    machine, module = _machine(target), llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = False  # the emitter has vectorized the code already
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return bytes(module.as_bitcode())


def object_code(bitcode: bytes, target: CpuTarget) -> bytes:
    return bytes(_machine(target).emit_object(llvm.parse_bitcode(bitcode, llvm.create_context())))


def assembly(bitcode: bytes, target: CpuTarget) -> str:
    machine = _machine(target)
    machine.set_asm_verbosity(True)  # its comments mark the spills
    return str(machine.emit_assembly(llvm.parse_bitcode(bitcode, llvm.create_context())))


def _machine(target: CpuTarget) -> llvm.TargetMachine:
    with _first_use:
        _initialise()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, opt=2, reloc="pic", codemodel="small"
    )


def load(code: bytes, entry: str) -> LoadedCode:
    """Links object code into this process, against torch's OpenMP runtime."""
    linker = llvm.JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol(entry)
    for name in _OPENMP:
        linker.import_symbol(name, openmp().get(name, _NEVER_CALLED))
    with _first_use:
        _initialise()
        engine = _engine()
    library = linker.link(engine, f"perfboard{next(_library_numbers)}")
    return LoadedCode(ctypes.CFUNCTYPE(None, ctypes.c_char_p)(library[entry]), library)


@functools.cache
def openmp() -> dict[str, int]:
    """Returns the addresses of the functions of the OpenMP runtime that torch has loaded, or nothing if it has none.

    Kernels call that runtime so that they share one pool of threads with torch.
    """
    try:
        library = ctypes.CDLL(C_EXTENSION.__file__)
        return {name: ctypes.cast(library[name], ctypes.c_void_p).value or 0 for name in _OPENMP}
    except (OSError, AttributeError):
        return {}


@functools.cache
def _initialise() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.set_option("perfboard", "--x86-asm-syntax=intel")  # only this syntax states the size of each access


@functools.cache
def _engine() -> llvm.LLJIT:
    _initialise()  # a process that finds every kernel in the cache has compiled nothing
    return llvm.create_lljit_compiler(use_jit_link=sys.platform != "win32")
