"""Runs Triton kernels on CPU tensors, under Triton's interpreter.

Triton cannot compile while its interpreter is on, so the interpreter runs in a helper process, started on first use.
"""

import atexit
import functools
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Sequence

import torch

from perfboard.compiler.errors import CompileError
from perfboard.compiler.gpu.emit.functions import TYPES
from perfboard.compiler.gpu.emit.source import ENTRY
from perfboard.compiler.graph.types import DType, Layout
from perfboard.compiler.index.sizes import static

_lock = threading.Lock()


def run(
    source: str,
    programs: int,
    tensors: Sequence[torch.Tensor],
    written: Sequence[bool],
    sizes: Sequence[int] = (),
    aligned: Sequence[int] = (),
) -> None:
    """Runs a kernel's source on a grid of `programs`, and copies the results back into the tensors marked in `written`.

    `aligned` has the positions of the tensors that compiled code takes to start at a multiple of 16 bytes.
    """
    spans = [_span(tensor) for tensor in tensors]
    if misaligned := [position for position in aligned if spans[position].data_ptr() % 16]:
        raise CompileError(f"the kernel takes pointer {misaligned[0]} to be a multiple of 16, which it is not")
    arrays = (span.view(torch.uint8).numpy() for span in spans)
    names = (TYPES[DType.of(span.dtype)].removeprefix("tl.") for span in spans)
    buffers = list(zip(arrays, (span.data_ptr() for span in spans), names, written, strict=True))
    with _lock:
        helper = _helper()
        assert helper.stdin is not None
        assert helper.stdout is not None
        try:
            pickle.dump((source, ENTRY, programs, buffers, sizes), helper.stdin)
            helper.stdin.flush()
            reply = pickle.load(helper.stdout)
        except BaseException as error:  # after an interrupt, too, the next reply would answer the wrong request
            _stop(helper)
            _helper.cache_clear()
            if isinstance(error, EOFError | OSError):
                raise CompileError(f"Triton's interpreter stopped with status {helper.returncode}") from None
            raise
    if isinstance(reply, str):
        raise CompileError(f"Triton's interpreter failed:\n{reply}")
    for span, data in zip((span for span, write in zip(spans, written, strict=True) if write), reply, strict=True):
        span.view(torch.uint8).copy_(torch.from_numpy(data))


def _span(tensor: torch.Tensor) -> torch.Tensor:
    """Returns the memory from a tensor's first element to its last, as a flat tensor."""
    return tensor.detach().as_strided([static(Layout.of(tensor).span(tuple(tensor.shape)))], [1])


@functools.cache
def _helper() -> subprocess.Popen[bytes]:
    """Starts the helper process, once. It reads pickled requests from its standard input, and is killed at exit."""
    from perfboard.compiler.gpu.triton_internals import require_interpreter

    require_interpreter()
    environment = {**os.environ, "TRITON_INTERPRET": "1"}
    command = [sys.executable, "-P", os.path.join(os.path.dirname(__file__), "interpreter_process.py")]
    helper = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
    atexit.register(_stop, helper)
    return helper


def _stop(helper: subprocess.Popen[bytes]) -> None:
    if helper.returncode is None:
        helper.kill()
        helper.communicate()
