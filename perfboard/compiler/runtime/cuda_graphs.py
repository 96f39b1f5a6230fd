"""Runs a chain of kernel launches as one CUDA graph, whose arguments are updated to the addresses of each call.

The graph is built node by node through the driver, and not by stream capture. A capture would tie it to one set of
addresses, so that inputs and results had to be copied. And during a capture, another thread that synchronised the
device would fail.
"""

import contextlib
import ctypes
import functools
import weakref
from collections.abc import Iterator, Sequence
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

from perfboard.compiler.gpu.launch import KernelLaunch

RELAXED = 2  # CU_STREAM_CAPTURE_MODE_RELAXED
# Null arguments to append. Triton gives each kernel two extra parameters that ours never use, and the driver ignores
# arguments beyond those.
SCRATCH_PARAMETERS = 4


class DriverError(RuntimeError):
    """Reports that the CUDA driver could not be loaded, or has refused a call."""


class _NodeParameters(ctypes.Structure):
    """Mirrors the driver's `CUDA_KERNEL_NODE_PARAMS_v2`."""

    _fields_ = (
        ("function", c_void_p),
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("arguments", c_void_p),
        ("extra", c_void_p),
        ("kernel", c_void_p),
        ("context", c_void_p),
    )


_HANDLE = POINTER(c_void_p)
_FUNCTIONS: dict[str, list[Any]] = {
    "cuGraphCreate": [_HANDLE, c_uint],
    "cuGraphAddKernelNode_v2": [_HANDLE, c_void_p, _HANDLE, c_size_t, POINTER(_NodeParameters)],
    "cuGraphInstantiateWithFlags": [_HANDLE, c_void_p, c_uint64],
    "cuGraphExecKernelNodeSetParams_v2": [c_void_p, c_void_p, POINTER(_NodeParameters)],
    "cuGraphLaunch": [c_void_p, c_void_p],
    "cuGraphExecDestroy": [c_void_p],
    "cuGraphDestroy": [c_void_p],
    "cuThreadExchangeStreamCaptureMode": [POINTER(c_int)],
}


@functools.cache
def _driver() -> ctypes.CDLL:
    """Loads the CUDA driver, with functions that raise `DriverError` when they fail."""

    def check(status: Any, function: Any, _: Any) -> Any:
        if status:
            library.cuGetErrorName(status, byref(name := c_char_p()))
            raise DriverError(f"{function.__name__} failed with {name.value.decode() if name.value else status}")
        return status

    try:
        library = ctypes.CDLL("libcuda.so.1")
        for name, types in _FUNCTIONS.items():
            function = getattr(library, name)
            function.argtypes, function.errcheck = types, check
    except (OSError, AttributeError) as error:
        raise DriverError(str(error)) from None
    return library


class _KernelNode:
    """Holds one launch of a graph, and the C arrays from which the driver reads its arguments."""

    def __init__(self, launch: KernelLaunch, addresses: Sequence[int]) -> None:
        self.launch, self.handle, self.arguments = launch, c_void_p(), launch.arguments(addresses)
        count, metadata = len(self.arguments) + SCRATCH_PARAMETERS, launch.launcher.metadata
        self.values = (c_uint64 * count)(*self.arguments)  # pointers and sizes alike have 64 bits
        self._pointers = (c_void_p * count)(*(ctypes.addressof(self.values) + 8 * k for k in range(count)))
        shape = (launch.programs, 1, 1), (metadata.threads, 1, 1)
        self.parameters = _NodeParameters(
            launch.launcher.function, *shape, metadata.shared_memory, ctypes.addressof(self._pointers)
        )


class CudaGraph:
    """Runs launches one after another, with a single call of the driver. It owns no tensors.

    Only one thread may use it, and that thread's current context must be the one in which the kernels were loaded.
    """

    def __init__(self, launches: Sequence[KernelLaunch], addresses: Sequence[int]) -> None:
        driver, graph, self._executable = _driver(), c_void_p(), c_void_p()
        self._nodes, self._addresses = [_KernelNode(launch, addresses) for launch in launches], addresses
        weakref.finalize(self, _destroy, graph, self._executable).atexit = False
        with _relaxed_capture_mode():
            driver.cuGraphCreate(byref(graph), 0)
            before = None
            for node in self._nodes:
                driver.cuGraphAddKernelNode_v2(byref(node.handle), graph, before, before is not None, node.parameters)
                before = byref(node.handle)
            driver.cuGraphInstantiateWithFlags(byref(self._executable), graph, 0)

    def __call__(self, addresses: Sequence[int], stream: int) -> None:
        """Updates the nodes whose addresses have changed, and launches the graph.

        Launches already queued are not affected.
        """
        driver = _driver()
        if addresses != self._addresses:
            self._addresses = ()  # so that the next call finishes the update if this one is interrupted
            for node in self._nodes:
                if (arguments := node.launch.arguments(addresses)) != node.arguments:
                    node.arguments, node.values[: len(arguments)] = [], [*arguments]
                    driver.cuGraphExecKernelNodeSetParams_v2(self._executable, node.handle, node.parameters)
                    node.arguments = arguments
            self._addresses = addresses
        driver.cuGraphLaunch(self._executable, stream)


def _destroy(graph: c_void_p, executable: c_void_p) -> None:
    """Frees a graph. The driver lets one that is running finish first."""
    with contextlib.suppress(DriverError), _relaxed_capture_mode():
        if executable:
            _driver().cuGraphExecDestroy(executable)
        if graph:
            _driver().cuGraphDestroy(graph)


@contextlib.contextmanager
def _relaxed_capture_mode() -> Iterator[None]:
    """Lets this thread allocate and free in the driver without spoiling a user's capture in any thread."""
    mode = c_int(RELAXED)
    _driver().cuThreadExchangeStreamCaptureMode(byref(mode))
    try:
        yield
    finally:
        _driver().cuThreadExchangeStreamCaptureMode(byref(mode))
