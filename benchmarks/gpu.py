"""Times perfboard's kernels on a GPU: workloads beside Inductor and eager torch, and contractions beside torch's own.

Each subject's calls are captured in a CUDA graph, whose replays are timed with CUDA events, so the figures leave out
the host's share. The subjects take turns, and each figure is the median of the turns. TF32 is off.
"""

import argparse
import math
import statistics
import sys
import time
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
import triton
import workloads

from perfboard.compiler import compile

CALLS, TURNS = 10, 9
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
GENERATED = {"library_calls": False}

Subject = Callable[..., torch.Tensor]


def unpack_hardswish(p, b):
    return F.hardswish(p.permute(0, 2, 1, 3).reshape(-1, 28, 96) + b)


def pad_permuted(x):
    return workloads.pad_permuted(x.t())


# Each moves at least twice as much as the 50 MB that an H100's L2 cache holds, also in bf16.
WORKLOADS = {
    "fork": (workloads.fork, [(1 << 26,)]),
    "pad_permuted": (pad_permuted, [(8192, 8192)]),
    "pack": (workloads.pack, [(1200, 50000)]),
    "unpack_hardswish": (unpack_hardswish, [(49 * 768, 6, 16, 16), (96,)]),
    "rope": (workloads.rope, [(16, 16, 2048, 128), (2048, 128), (2048, 128)]),
    "bias_gelu": (workloads.bias_gelu, [(16384, 3072), (3072,)]),
    "transpose_add": (workloads.transpose_add, [(8192, 8192), (8192, 8192)]),
    "stencil": (workloads.stencil, [(8192, 8192)]),
    "layernorm": (workloads.layernorm, [(65536, 768), (65536, 768), (768,), (768,)]),
    "softmax": (workloads.softmax, [(768, 256, 256), (256, 256)]),
    "conv1d": (workloads.conv1d, [(16384, 81, 32), (3, 32, 64)]),
    "matmul_bias_relu": (workloads.matmul_bias_relu, [(784 * 128, 96), (96, 576), (576,)]),
    "sum": (torch.sum, [(1 << 26,)]),
    "row_sum": (lambda x: x.sum(1), [(8192, 8192)]),
    "column_sum": (lambda x: x.sum(0), [(8192, 8192)]),
    "column_softmax": (lambda x: x.softmax(0), [(512, 1 << 17)]),
    "group_norm": (lambda x, g, b: F.group_norm(x, 32, g, b), [(64, 256, 56, 56), (256,), (256,)]),
    "max_pool": (lambda x: F.max_pool2d(x, 3, 2, 1), [(64, 64, 112, 112)]),
}

# Rows, depth and columns.
MATMULS = [
    (784, 96, 576),
    (128, 384, 384),
    (128, 768, 3072),
    (128, 3072, 768),
    (128, 768, 50257),
    (8, 4096, 4096),
    (512, 512, 512),
    (1024, 1024, 1024),
    (2048, 2048, 2048),
    (4096, 4096, 4096),
    (65536, 256, 256),
]
# Batch, channels, height and width, filters, window and stride.
CONVOLUTIONS = [
    (1, 3, 224, 64, 7, 2),
    (1, 64, 56, 64, 3, 1),
    (1, 256, 56, 64, 1, 1),
    (1, 256, 14, 256, 3, 1),
    (1, 512, 7, 512, 3, 1),
    (1, 2048, 7, 512, 1, 1),
    (32, 3, 224, 64, 7, 2),
    (32, 64, 56, 64, 3, 1),
    (32, 256, 56, 64, 1, 1),
    (32, 256, 14, 256, 3, 1),
]
ATTENTIONS = [(1, 12, 128, 64), (8, 12, 512, 64), (4, 16, 2048, 64)]


def random_inputs(shapes: Sequence[Sequence[int]], dtype: torch.dtype) -> list[torch.Tensor]:
    return [torch.randn(shape, dtype=dtype, device="cuda") for shape in shapes]


def check(subject: Subject, function: Subject, inputs: Sequence[torch.Tensor]) -> None:
    wanted = function(*(x.float() for x in inputs))
    error = float((subject(*inputs) - wanted).norm() / wanted.norm())
    if not error < (1e-4 if inputs[0].dtype == torch.float32 else 1e-2):
        sys.exit(f"a result is wrong: its relative error is {error}")


def microseconds(subjects: Sequence[Subject], inputs: Sequence[torch.Tensor]) -> list[float]:
    graphs, samples = [torch.cuda.CUDAGraph() for _ in subjects], [list[float]() for _ in subjects]
    for subject, graph in zip(subjects, graphs, strict=True):
        subject(*inputs)
        with torch.cuda.graph(graph):
            for _ in range(CALLS):
                subject(*inputs)
    for _ in range(TURNS):
        for graph, times in zip(graphs, samples, strict=True):
            start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            graph.replay()  # keeps the GPU busy while the host starts the replay that counts
            start.record()
            graph.replay()
            end.record()
            end.synchronize()
            times.append(start.elapsed_time(end) * 1000 / CALLS)
    return [statistics.median(times) for times in samples]


def heading(*columns: str) -> None:
    print(f"\n| {' | '.join(columns)} |\n|---|{'--:|' * (len(columns) - 1)}")


def row(*cells: str | float) -> None:
    print(f"| {' | '.join(cell if isinstance(cell, str) else f'{cell:,.1f}' for cell in cells)} |", flush=True)


def time_workloads() -> None:
    for name, dtype in DTYPES.items():
        heading(f"{name} workload", "perfboard", "GB/s", "Inductor", "eager", "Inductor / perfboard")
        ratios = []
        for workload, (function, shapes) in {"copy": (torch.clone, [(1 << 26,)]), **WORKLOADS}.items():
            inputs = random_inputs(shapes, dtype)
            torch.compiler.reset()
            program = compile(function, inputs)
            check(program, function, inputs)
            ours, inductor, eager = microseconds([program, torch.compile(function, dynamic=False), function], inputs)
            moved = sum(x.nbytes for x in (*inputs, function(*inputs)))
            row(workload, ours, f"{moved / ours / 1000:,.0f}", inductor, eager, f"{inductor / ours:.2f}")
            ratios += [inductor / ours] * (workload in WORKLOADS)
        print(f"\nGeometric mean of Inductor / perfboard: {statistics.geometric_mean(ratios):.2f}")


def time_contractions() -> None:
    """Each has a bias and a ReLU, which after torch's routine are one more kernel of perfboard's."""
    cases = {f"matmul {m} x {k} x {n}": (F.linear, [(m, k), (n, k), (n,)]) for m, k, n in MATMULS}
    for batch, channels, side, filters, window, stride in CONVOLUTIONS:
        cases[f"conv {batch} x {channels} x {side}², {filters} x {window}², stride {stride}"] = (
            lambda x, w, stride=stride, padding=window // 2: F.conv2d(x, w, None, stride, padding),
            [(batch, channels, side, side), (filters, channels, window, window), (filters, 1, 1)],
        )
    heading("contraction", *(f"{name} {whose}" for name in DTYPES for whose in ("generated", "torch", "rule")))
    for case, (contract, shapes) in cases.items():
        row(case, *(cell for dtype in DTYPES.values() for cell in _both_ways(contract, random_inputs(shapes, dtype))))


def _both_ways(contract: Subject, inputs: Sequence[torch.Tensor]) -> list[str | float]:
    def function(x, w, b):
        return torch.relu(contract(x, w) + b)

    generated = compile(function, inputs, options=GENERATED)
    epilogue = compile(lambda y, b: torch.relu(y + b), [contract(*inputs[:2]), inputs[2]])
    check(generated, function, inputs)
    times = microseconds([generated, lambda x, w, b: epilogue(contract(x, w), b)], inputs)
    return [*times, "torch" if compile(function, inputs).metrics["library_calls"] else "generated"]


def time_attention() -> None:
    def decomposed(q, k, v):
        return torch.softmax(q @ k.mT / math.sqrt(q.shape[-1]), -1) @ v

    heading("attention", *(f"{name} {whose}" for name in DTYPES for whose in ("generated", "torch")))
    for shape in ATTENTIONS:
        cells = []
        for dtype in DTYPES.values():
            inputs = random_inputs([shape] * 3, dtype)
            generated = compile(decomposed, inputs, options=GENERATED)
            check(generated, decomposed, inputs)
            cells += microseconds([generated, F.scaled_dot_product_attention], inputs)
        row(" x ".join(map(str, shape)), *cells)


def time_calls() -> None:
    """The host's share: whole calls on a tensor so small that the GPU is never behind."""
    x, times = torch.randn(36, device="cuda"), []
    for subject in compile(workloads.fork, [x]), torch.compile(workloads.fork, dynamic=False), workloads.fork:
        turns = []
        for _ in range(TURNS):
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(500):
                subject(x)
            torch.cuda.synchronize()
            turns.append((time.perf_counter() - start) / 500 * 1e6)
        times.append(statistics.median(turns))
    heading("whole call", "perfboard", "Inductor", "eager")
    row("fork of 36", *times)


TABLES = {
    "workloads": time_workloads,
    "contractions": time_contractions,
    "attention": time_attention,
    "calls": time_calls,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"any of {', '.join(TABLES)}; all by default")
    tables = parser.parse_args().tables
    if unknown := set(tables) - set(TABLES):
        parser.error(f"unknown table {unknown.pop()}")
    if not torch.cuda.is_available():
        parser.error("torch finds no GPU")
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, Triton {triton.__version__}; µs a call")
    for table in tables or TABLES:
        TABLES[table]()


if __name__ == "__main__":
    main()
