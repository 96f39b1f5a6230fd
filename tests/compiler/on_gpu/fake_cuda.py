"""A pytest plugin under which CPU tensors pass for those of a GPU.

Everything from a program's call down to the driver is real, Triton's launcher included. The driver is fake_driver.c,
which hands each kernel to Triton's interpreter. Loading it cannot be undone, so this needs a process of its own.
"""

import contextlib
import ctypes
import itertools
import os
import re
import subprocess
import threading
import traceback
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import triton
from torch._C._dynamo import guards

from perfboard.compiler.gpu import interpreter
from perfboard.compiler.gpu.code import GpuCode
from perfboard.compiler.index.sizes import evaluate
from perfboard.compiler.program.variant import Variant

RELAXED = 2
_Tell = ctypes.CFUNCTYPE(ctypes.c_ssize_t, ctypes.c_char_p, *[ctypes.c_ssize_t] * 5)


class State(threading.local):
    device, stream = 0, 0


class FakeCuda:
    """Its methods with the driver's names answer for the driver, and an exception in one is the driver's error."""

    def __init__(self):
        self.now, self.numbers = State(), itertools.count(100)
        self.sources, self.kernels, self.graphs, self.captures = {}, {}, {}, {}
        self.launches = []  # of each, its device, its stream and whether it was a graph
        self.refused = set()
        self.clock = 0  # in milliseconds; each kernel takes one for each of its programs

    def tell(self, what, *words):
        try:
            return -1 if what.decode() in self.refused else getattr(self, what.decode())(*words) or 0
        except Exception:
            traceback.print_exc()
            return -1

    def kernel(self, function, programs, threads, shared, pointers):
        source, compiled = self.sources[function]
        assert (threads, shared, programs > 0) == (32 * source.warps, compiled.metadata.shared, True)
        count = compiled.asm["ptx"].count(".param .u64")
        arguments = [ctypes.c_int64.from_address(p).value for p in (ctypes.c_void_p * count).from_address(pointers)]
        self.kernels[number := next(self.numbers)] = source, programs, arguments
        return number

    def cuModuleGetFunction(self, *_):
        return next(self.numbers)

    def cuLaunchKernelEx(self, kernel, stream, *_):
        self.launches.append((self.now.device, stream, False))
        if stream in self.captures:
            self.captures[stream].kernels.append(kernel)
        else:
            self.run(kernel)

    def cuGraphCreate(self, *_):
        self.graphs[number := next(self.numbers)] = {}
        return number

    def cuGraphAddKernelNode_v2(self, graph, after, kernel, *_):
        assert after == next(reversed(self.graphs[graph]), 0), "a node does not wait for the one before it"
        self.graphs[graph][node := next(self.numbers)] = kernel
        return node

    def cuGraphInstantiateWithFlags(self, graph, mode, *_):
        assert mode == RELAXED
        self.graphs[number := next(self.numbers)] = dict(self.graphs[graph])
        return number

    def cuGraphExecKernelNodeSetParams_v2(self, graph, node, kernel, *_):
        assert any(node in nodes for other, nodes in list(self.graphs.items()) if other != graph), "its graph is gone"
        self.graphs[graph][node] = kernel

    def cuGraphLaunch(self, graph, stream, *_):
        assert stream not in self.captures
        self.launches.append((self.now.device, stream, True))
        for kernel in self.graphs[graph].values():
            self.run(kernel)

    def cuGraphDestroy(self, graph, mode, *_):
        assert mode == RELAXED
        del self.graphs[graph]

    cuGraphExecDestroy = cuGraphDestroy

    def run(self, kernel):
        source, programs, arguments = self.kernels[kernel]
        signature, self.clock = source.signature, self.clock + programs
        values = arguments[len(signature.pointers) + len(signature.workspaces) :][: len(signature.sizes)]
        sizes = {size.terms[0][0][0]: value for size, value in zip(signature.sizes.values(), values, strict=True)}
        spans = [(b.type.dtype, b.bytes) for b in signature.pointers]
        spans += [(dtype, count * dtype.size) for dtype, count in signature.workspaces.values()]
        tensors = [
            torch.frombuffer((ctypes.c_char * evaluate(size, sizes)).from_address(address), dtype=dtype.value)
            for (dtype, size), address in zip(spans, arguments, strict=False)
        ]
        interpreter.run(source.text, programs, tensors, [True] * len(tensors), values)

    def empty(self, shape, strides, dtype):
        tensor = torch.empty_strided(shape, strides, dtype=dtype)
        tensor.untyped_storage().fill_(255)
        if capture := self.captures.get(self.now.stream):
            capture.memory.append(tensor)
        return tensor

    @contextlib.contextmanager
    def using(self, name, value):
        before = getattr(self.now, name)
        setattr(self.now, name, value)
        yield
        setattr(self.now, name, before)

    @contextlib.contextmanager
    def capturing(self, graph):
        self.captures[stream := next(self.numbers)] = graph
        with self.using("stream", stream):
            yield
        del self.captures[stream]

    def new_graph(self):
        graph = SimpleNamespace(kernels=[], memory=[], replay=lambda: [self.run(kernel) for kernel in graph.kernels])
        return graph

    def new_event(self, enable_timing):
        event = SimpleNamespace(synchronize=lambda: None, elapsed_time=lambda end: end.time - event.time)
        event.record = lambda: setattr(event, "time", self.clock)
        return event

    def stand_in_for_torch(self):
        torch._C._cuda_getDevice = torch.cuda.current_device = lambda: self.now.device
        torch._C._cuda_getCurrentRawStream = lambda device: self.now.stream
        guards._empty_strided_cuda = self.empty
        vars(torch.cuda).update(
            device=lambda number: self.using("device", number),
            Stream=lambda: SimpleNamespace(cuda_stream=next(self.numbers)),
            stream=lambda stream: self.using("stream", stream.cuda_stream),
            Event=self.new_event,
            CUDAGraph=self.new_graph,
            graph=self.capturing,
            is_current_stream_capturing=lambda: self.now.stream in self.captures,
            synchronize=lambda: None,
            get_device_capability=lambda device: (9, 0),
            get_device_name=lambda device: "Fake",
        )
        plain = GpuCode.load

        def load(code, device, source=None):
            compiled = plain(code, device, source)
            self.sources[compiled.function] = source or code.source, compiled
            return compiled

        GpuCode.load, Variant.why_unavailable = load, None


def _load_driver(folder):
    """Whatever else Triton's modules link to is there, and fails."""
    backend, here = Path(triton.__file__).parent / "backends/nvidia", Path(__file__).parent
    header, own = (backend / "include/cuda.h").read_text(), (here / "fake_driver.c").read_text()
    called = set(
        re.findall(r"\b(cu[A-Z]\w+)\(", (backend / "driver.c").read_text() + (backend / "driver.py").read_text())
    )
    rest = [name for name in called if f" {name}(" in header and f" {name}(" not in own]
    (folder / "rest.c").write_text("".join(f"int {name}() {{ return 801; }}\n" for name in rest))
    flags = "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", f"-I{backend}/include", "-o", folder / "libcuda.so.1"
    subprocess.run(["cc", *flags, here / "fake_driver.c", folder / "rest.c"], check=True)
    os.environ["TRITON_LIBCUDA_PATH"] = str(folder)
    return ctypes.CDLL(str(folder / "libcuda.so.1"))


@pytest.fixture(scope="session", autouse=True)
def fake_cuda(tmp_path_factory):
    from triton.backends.nvidia.driver import CudaDriver

    fake = FakeCuda()
    fake.callback = _Tell(fake.tell)
    library = _load_driver(tmp_path_factory.mktemp("driver"))
    ctypes.c_void_p.in_dll(library, "tell").value = ctypes.cast(fake.callback, ctypes.c_void_p).value
    fake.stand_in_for_torch()
    triton.runtime.driver.set_active(CudaDriver())
    return fake
