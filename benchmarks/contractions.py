"""Times generated matmuls and convolutions beside torch's own routines: the measurements behind the library rule.

Each has a bias and a ReLU, which torch applies in place. Exits with 1 if the rule's choice is more than 1.25x slower
than the other. Each call reads the weights anew, as by default, unless `--pack-weights` declares them frozen.
"""

import argparse
import functools
import sys
from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from speed.timing import take_turns

from perfboard.compiler import compile

Case = tuple[Callable[..., torch.Tensor], list[torch.Tensor]]

TOLERATED = 1.25

MATMULS = [
    (1, 2048, 1000),
    (1, 4096, 4096),
    (4, 768, 3072),
    (16, 768, 3072),
    (64, 64, 64),
    (128, 768, 768),
    (128, 3072, 768),
    (333, 257, 129),
    (784, 96, 576),
    (512, 512, 512),
    (1024, 1024, 1024),
    (2048, 2048, 2048),
    (4096, 256, 4096),
    (4096, 1024, 4),
    (64, 16384, 64),
]
# side, channels, filters, window, stride, groups
CONVOLUTIONS = [
    (224, 3, 64, 7, 2, 1),
    (56, 64, 64, 3, 1, 1),
    (56, 256, 64, 1, 1, 1),
    (14, 256, 256, 3, 1, 1),
    (7, 512, 512, 3, 1, 1),
    (28, 256, 256, 3, 1, 32),
    (56, 96, 96, 3, 1, 96),
]


def linear(x: torch.Tensor, w: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return F.linear(x, w, bias).relu_()


def matmuls(make: Callable[..., torch.Tensor]) -> Iterator[tuple[str, list[Case]]]:
    for m, k, n in MATMULS:
        yield f"{m} x {k} x {n}", [(linear, [make(m, k), w, make(n)]) for w in (make(n, k), make(k, n).t())]


def convolutions(make: Callable[..., torch.Tensor]) -> Iterator[tuple[str, list[Case]]]:
    for side, channels, filters, window, stride, groups in CONVOLUTIONS:

        def conv(*inputs: torch.Tensor, geometry: tuple[int, ...] = (stride, window // 2, 1, groups)) -> torch.Tensor:
            return F.conv2d(*inputs, *geometry).relu_()

        x, w = make(1, channels, side, side), make(filters, channels // groups, window, window)
        layouts = torch.contiguous_format, torch.channels_last
        name = f"{window}x{window}/{stride}, {side}² x {channels} → {filters}"
        if groups > 1:
            name += f", {groups} groups"
        yield name, [(conv, [*(t.to(memory_format=layout) for t in (x, w)), make(filters)]) for layout in layouts]


def ratio(case: Case, turns: int, pack_weights: bool) -> tuple[float, bool]:
    """Returns torch's time divided by the generated kernel's, and whether the compiler would call torch by default."""
    function, (x, *weights) = case

    def layer(x: torch.Tensor) -> torch.Tensor:
        return function(x, *weights)

    program = compile(layer, [x], options={"library_calls": False, "pack_weights": pack_weights})
    got, want = program(x).float(), layer(x).float()
    assert (got - want).norm() < 0.01 * want.norm()
    subjects = {"generated": program, "torch": layer}
    times = take_turns({label: functools.partial(subject, x) for label, subject in subjects.items()}, turns)
    return times["torch"] / times["generated"], "library call" in compile(layer, [x]).explain()


TABLES = {
    "matmuls": ("| matmul | weights n x k | weights k x n |", matmuls),
    "convolutions": ("| convolution | channels first | channels last |", convolutions),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=TABLES)
    parser.add_argument("--dtype", choices=["float32", "bfloat16", "float16", "float64"], default="float32")
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument("--pack-weights", action="store_true", help="keep packed copies of the small weights")
    arguments = parser.parse_args()
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads, {arguments.dtype}")
    print("torch's time / generated time; * where the rule calls torch")
    wrong, make = False, functools.partial(torch.randn, dtype=getattr(torch, arguments.dtype))
    for head, rows in [TABLES[arguments.only]] if arguments.only else TABLES.values():
        print(f"\n{head}\n|---|--:|--:|")
        for name, cases in rows(make):
            found = [ratio(case, arguments.turns, arguments.pack_weights) for case in cases]
            cells = [f"{lead:.2f}*" if calls_torch else f"{lead:.2f}" for lead, calls_torch in found]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
            wrong |= any((lead if calls_torch else 1 / lead) > TOLERATED for lead, calls_torch in found)
    return int(wrong)


if __name__ == "__main__":
    sys.exit(main())
