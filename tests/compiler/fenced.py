"""Runs CPU kernels with every tensor flush against memory that faults when touched. Prints each seed before it runs."""

import ctypes
import mmap
import sys

import torch

from perfboard.compiler import ScheduleError, compile, interpret
from perfboard.compiler.cpu import code
from perfboard.compiler.graph.types import Layout
from perfboard.compiler.runtime.stepwise import StepwiseRunner
from tests.compiler.chains import random_chain
from tests.compiler.graphs import random_graph, random_scheduled_graph
from tests.compiler.support import shaped_like

PAGE = mmap.PAGESIZE
mprotect = ctypes.CDLL(None).mprotect
mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def span_of(tensor):
    return tensor.as_strided([Layout.of(tensor).span(tuple(tensor.shape))], [1])


def fenced(like, at_end):
    size = span_of(like).nbytes
    inner = -(-size // PAGE) * PAGE
    memory = torch.frombuffer(mmap.mmap(-1, inner + 2 * PAGE), dtype=torch.uint8)
    for start in 0, PAGE + inner:
        assert mprotect(memory.data_ptr() + start, PAGE, 0) == 0
    first = PAGE + (inner - size if at_end else 0)
    span = memory[first : first + size].view(like.dtype).copy_(span_of(like))
    return span.as_strided(like.shape, like.stride())


def between_fences(dispatch, at_end):
    def launch(tensors, sizes):
        placed = [fenced(tensor, at_end) for tensor in tensors]
        dispatch.code.launch(placed, sizes)
        for buffer, tensor, copy in zip(dispatch.kernel.buffers, tensors, placed, strict=True):
            if buffer in dispatch.kernel.written:
                span_of(tensor).copy_(span_of(copy))

    return launch


def case(seed):
    """A subject, its inputs and its results."""
    if seed % 4 < 2:
        chain = random_chain(seed, steps=4)
        return chain.function, chain.arguments, torch.utils._pytree.tree_leaves(chain.function(*chain.arguments))
    made = (random_graph if seed % 4 == 2 else random_scheduled_graph)(seed)
    inputs = made.inputs()
    return made.graph, inputs, list(interpret(made.graph, *inputs))


def main(first, count):
    # Scratch that was never written reads as NaN.
    code.borrow = lambda size: fenced(torch.full([size], 255, dtype=torch.uint8), at_end=True)
    for seed in range(first, first + count):
        print(seed, flush=True)
        subject, inputs, want = case(seed)
        target = shaped_like(["x86-64-v3", "x86-64-v4", "neoverse-n1"][seed % 3])
        try:
            compilation = compile(subject, inputs, target, options={"library_calls": False})._compilation
        except ScheduleError:
            continue
        for at_end in False, True:
            launches = [between_fences(dispatch, at_end) for dispatch in compilation.dispatches]
            torch.testing.assert_close(StepwiseRunner(compilation, launches)(inputs), want, rtol=0, atol=0)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
