"""Random chains of layout and pointwise ops, as source text, on inputs with random strides and offsets."""

import math
import random
from dataclasses import dataclass

import torch
import torch.nn.functional as F

from perfboard.compiler import pack, unpack
from tests.compiler.support import tensor

SIZES = [1, 2, 3, 4, 4, 5, 6, 8, 8, 12, 16, 17, 32]
DTYPES = [torch.float32] * 4 + [torch.float64, torch.float16, torch.bfloat16, torch.int64, torch.int32, torch.int8]
DTYPES += [torch.uint8, torch.bool]
MAX_ELEMENTS = 6000
NAMES = {"torch": torch, "F": F, "pack": pack, "unpack": unpack}


@dataclass
class Chain:
    lines: list
    inputs: dict

    @property
    def function(self):
        scope = dict(NAMES)
        exec(f"def f({', '.join(self.inputs)}):\n    " + "\n    ".join(self.lines), scope)
        return scope["f"]

    @property
    def arguments(self):
        return list(self.inputs.values())

    def __str__(self):
        inputs = [f"{n}: {x.dtype} {list(x.shape)} {x.stride()} +{x.storage_offset()}" for n, x in self.inputs.items()]
        return "\n".join(inputs + self.lines)


def random_input(rng, shape, dtype):
    order = list(range(len(shape)))
    if rng.random() < 0.4:
        rng.shuffle(order)
    strides, step = [0] * len(shape), rng.choice([1] * 9 + [2, 3])
    for dim in reversed(order):
        strides[dim] = 0 if rng.random() < 0.03 else step
        step = step * shape[dim] + rng.choice([0] * 8 + [1, 2, 4])
    return tensor(shape, dtype, strides, rng.choice([0] * 5 + [1, 2, 3, 4, 8]), rng.randrange(1000))


def random_chain(seed, steps=5, kinds=None, dtypes=DTYPES):
    """Its arithmetic is exact in every type, so results must equal eager's to the bit."""
    rng = random.Random(seed)
    dtype = rng.choice(dtypes)
    chain = Chain(["y = x0"], {"x0": random_input(rng, [rng.choice(SIZES) for _ in range(rng.randint(1, 3))], dtype)})
    y = earlier = chain.inputs["x0"]

    def another(shape):
        name = f"x{len(chain.inputs)}"
        chain.inputs[name] = random_input(rng, shape, rng.choice([dtype] * 4 + [torch.float32]))
        return name

    for _ in range(rng.randint(1, steps)):
        expression = rng.choice(kinds or STEPS)(rng, list(y.shape), another)
        result = eval(expression, {**NAMES, **chain.inputs, "y": y})
        if 0 < result.dim() <= 6 and 0 < result.numel() <= MAX_ELEMENTS:
            chain.lines.append(f"z, y = y, {expression}")
            earlier, y = y, result
    last = rng.choice(["y", "y.contiguous()", "torch.maximum(y, y)"])
    chain.lines.append(f"return {last}, z.clone()" if earlier is not y and rng.random() < 0.15 else f"return {last}")
    return chain


def _at(dim, text):
    return f"y[{':, ' * dim}{text}]"


def _slice(rng, shape, another):
    dim = rng.randrange(len(shape))
    start, cut = (rng.choice([0, 0, 1, 2, 4]) for _ in range(2))
    return _at(dim, f"{start}:{shape[dim] - cut}:{rng.choice([1, 1, 1, 2, 3])}")


def _fork(rng, shape, another):
    dim = rng.randrange(len(shape))
    shift = rng.choice([1, 2, 3, 4, 8]) % shape[dim]
    return f"torch.maximum({_at(dim, f'{shift}:')}, {_at(dim, f':{shape[dim] - shift}')})"


def _pad(rng, shape, another):
    widths = []
    for size in shape[::-1][: rng.randint(1, 2)]:
        widths += [max(rng.choice([0, 0, 1, 2, 4, 4, 8, -1, -2, -4]), -(size // 2)) for _ in range(2)]
    return f"F.pad(y, {widths}, value={rng.choice([0, 7])})"


def _cat(rng, shape, another):
    dim = rng.randrange(len(shape))
    other = another([rng.choice([1, 2, 4, 5, 8]) if d == dim else size for d, size in enumerate(shape)])
    return f"torch.cat([{', '.join(rng.choice([['y', other], [other, 'y'], ['y', other, 'y']]))}], {dim})"


def _permute(rng, shape, another):
    return f"y.permute({rng.sample(range(len(shape)), len(shape))})"


def _reshape(rng, shape, another):
    left, sizes = math.prod(shape), []
    for _ in range(rng.randint(0, 3)):
        sizes.append(rng.choice([d for d in range(1, min(left, 40) + 1) if left % d == 0]))
        left //= sizes[-1]
    return f"y.reshape({rng.sample([*sizes, left], len(sizes) + 1)})"


def _broadcast(rng, shape, another):
    dim = rng.randint(0, len(shape))
    return f"y.unsqueeze({dim}).expand({[*shape[:dim], rng.choice([2, 3, 4]), *shape[dim:]]})"


def _flip(rng, shape, another):
    return f"y.flip({rng.randrange(len(shape))})"


def _tiling(rng, rank):
    dims = rng.sample(range(rank), rng.randint(1, min(2, rank)))
    return dims, [rng.choice([1, 2, 3, 4, 8]) for _ in dims], rng.sample(range(rank), rank)


def _pack(rng, shape, another):
    return "pack(y, {}, {}, {}, padding_value=7)".format(*_tiling(rng, len(shape)))


def _unpack(rng, shape, another):
    if len(shape) < 2:
        return "y"
    rank = len(shape) - rng.randint(1, len(shape) // 2)
    dims, tiles, perm = rng.sample(range(rank), len(shape) - rank), shape[rank:], rng.sample(range(rank), rank)
    sizes = [shape[perm.index(dim)] for dim in range(rank)]
    for dim, tile in zip(dims, tiles, strict=True):
        sizes[dim] = sizes[dim] * tile - rng.choice([0, rng.randrange(tile)])
    return f"unpack(y, {sizes}, {dims}, {tiles}, {perm})"


def _pointwise(rng, shape, another):
    if rng.random() < 0.4:
        return rng.choice(
            ["y * 2", "y.float().abs()", "torch.where(y > 0, y, 3)", "y.to(torch.bfloat16)", "y.clamp(-1, 5)"]
        )
    other = another([1 if rng.random() < 0.25 else size for size in shape[rng.randrange(len(shape)) :]])
    return f"torch.minimum(y, {other})"


ONE_PATH_STEPS = [_slice, _pad, _pad, _permute, _permute, _reshape, _reshape, _broadcast, _flip, _pack, _unpack]
STEPS = [*ONE_PATH_STEPS, _fork, _cat, _pointwise, _pointwise]
