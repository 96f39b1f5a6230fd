"""Runs CPU kernels with every tensor flush against memory that faults when touched. Prints each seed before it runs."""

import ctypes
import mmap
import sys

import torch

from perfboard.compiler import compile
from perfboard.compiler.graph.types import Layout
from tests.compiler.chains import random_chain
from tests.compiler.support import shaped_like

PAGE = mmap.PAGESIZE
mprotect = ctypes.CDLL(None).mprotect
mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def fenced(like, at_end):
    size = Layout.of(like).span(tuple(like.shape)) * like.itemsize
    inner = -(-size // PAGE) * PAGE
    memory = torch.frombuffer(mmap.mmap(-1, inner + 2 * PAGE), dtype=torch.uint8)
    for start in 0, PAGE + inner:
        assert mprotect(memory.data_ptr() + start, PAGE, 0) == 0
    first = PAGE + (inner - size if at_end else 0)
    span = memory[first : first + size].view(like.dtype)
    span.copy_(like.as_strided(span.shape, [1]))
    return span.as_strided(like.shape, like.stride())


def main(first, count):
    for seed in range(first, first + count):
        print(seed, flush=True)
        chain = random_chain(seed, steps=4)
        target = shaped_like(["x86-64-v3", "x86-64-v4", "neoverse-n1"][seed % 3])
        compilation = compile(chain.function, chain.arguments, target).compilation
        plan = compilation.plan
        tensors = dict(zip(plan.inputs, chain.arguments, strict=True))
        for buffer in *plan.outputs, *plan.temporaries:
            tensors[buffer] = torch.empty_strided(
                buffer.type.shape, buffer.layout.strides, dtype=buffer.type.dtype.value
            )
        for at_end in False, True:
            placed = {buffer: fenced(tensor, at_end) for buffer, tensor in tensors.items()}
            for dispatch in compilation.dispatches:
                dispatch.code.launch([placed[buffer] for buffer in dispatch.kernel.buffers])
            want = torch.utils._pytree.tree_leaves(chain.function(*chain.arguments))
            torch.testing.assert_close([placed[buffer] for buffer in plan.outputs], want, rtol=0, atol=0)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
