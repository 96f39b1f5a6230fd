"""Seeded random graphs with reductions, contractions and gathers, and random schedules for them.

Every value is a small whole number, so that any order of summing gives the same bits.
"""

import random

import torch

from perfboard.compiler import Builder, Schedule
from perfboard.compiler.graph import statistics
from perfboard.compiler.graph.builder import keep_dims
from perfboard.compiler.graph.reduce_ops import ReducingOp
from perfboard.compiler.graph.types import Layout
from perfboard.compiler.index.sizes import Symbol, evaluate, product

SIZES = [1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 24, 33, 40, 70]
N, M = Symbol("n", least=3), Symbol("m", multiple=4)
MOST_ELEMENTS = 40_000


class RandomGraph:
    def __init__(self, seed, symbolic=False):
        self.random, self.b, self.limits = random.Random(seed), Builder(), {}
        self.dtype = self.random.choice(["f32", "f32", "f32", "f64", "i32", "i64"])
        self.symbolic, self.values = symbolic, []
        if symbolic:
            self.input([N.size, M.size])

    def numel(self, shape):
        return evaluate(product(shape), {N: 40, M: 40})

    def size(self):
        return self.random.choice([N.size, M.size] if self.symbolic and self.random.random() < 0.35 else SIZES)

    def shape(self, rank):
        while self.numel(shape := [self.size() for _ in range(rank)]) > MOST_ELEMENTS // 4:
            pass
        return shape

    def input(self, shape, dtype=None, below=None):
        order = list(range(len(shape)))
        if self.random.random() < 0.3:
            self.random.shuffle(order)
        strides, constant = Layout.dense(tuple(shape), order).strides, self.random.random() < 0.4
        value = self.b.input(f"x{len(self.limits)}", dtype or self.dtype, shape, strides, constant=constant)
        self.limits[value] = below
        return value

    def small(self, x):
        return self.b.pointwise("fmod", self.b.cast(x, self.dtype), 5)

    def dims(self, x):
        return self.random.sample(range(x.type.rank), self.random.randint(1, x.type.rank))

    def pointwise(self, x):
        like = [v for v in self.values if v.type == x.type]
        shape = [size if self.random.random() < 0.7 else 1 for size in x.type.shape]
        other = self.random.choice(like) if like and self.random.random() < 0.5 else self.input(shape)
        return self.b.pointwise(self.random.choice(["add", "sub", "max", "min"]), x, other)

    def reduce(self, x, dims=None):
        function, dims = self.random.choice(["sum", "sum", "max", "min", "prod"]), dims or self.dims(x)
        if function == "prod":
            x = self.b.cast(self.b.pointwise("where", self.b.pointwise("gt", x, 0), 1, -1), self.dtype)
        return self.b.reduce(function, x, dims)

    def reduce_small(self, x):
        return self.small(self.reduce(x))

    def position(self, x):
        return self.small(self.random.choice([statistics.argmax, statistics.argmin])(self.b, x, sorted(self.dims(x))))

    def broadcast_back(self, x):
        dims = self.dims(x)
        return self.b.pointwise("sub", x, keep_dims(self.b, self.small(self.reduce(x, dims)), dims))

    def matmul(self, x):
        x = x if x.type.rank > 1 else self.b.reshape(x, [1, *x.type.shape])
        batch = x.type.shape[:-2] if self.random.random() < 0.5 else ()
        if self.random.random() < 0.7:
            return self.b.matmul(x, self.input([*batch, x.type.shape[-1], self.size()]))
        return self.b.matmul(self.input([*batch, self.size(), x.type.shape[-2]]), x)

    def conv(self, x):
        x = x if x.type.rank in (3, 4) else self.b.reshape(x, [1, product(x.type.shape[:-1]), x.type.shape[-1]])
        rank, channels, pick = x.type.rank - 2, x.type.shape[-1], self.random.choice
        groups = pick([g for g in (1, 1, 2, 3, channels) if isinstance(g, int) and channels % g == 0])
        weight = self.input([*(pick([1, 2, 3]) for _ in range(rank)), channels // groups, groups * pick([1, 3, 8, 20])])
        strides, dilations = ([pick([1, 1, 2]) for _ in range(rank)] for _ in range(2))
        padding = [pick([0, 1]) if size >= 5 else 2 for size in x.type.shape[1:-1]]
        return self.b.conv(x, weight, strides, dilations, padding, groups)

    def contract_small(self, x):
        return self.small(self.random.choice([self.matmul, self.matmul, self.conv])(x))

    def pool(self, x):
        dim = self.random.randrange(x.type.rank)
        widths = [int(d == dim) for d in range(x.type.rank)]
        padded = self.b.pad(x, widths, widths, -2)
        return self.small(self.reduce(self.b.window(padded, [dim], [3], [self.random.choice([1, 2])]), [-1]))

    def gather(self, x):
        dims = self.dims(x)[:2]
        shape = [self.size() if d == dims[0] else self.random.choice([1, size]) for d, size in enumerate(x.type.shape)]
        return self.b.gather(x, dims, *(self.input(shape, "i64", below=x.type.shape[dim]) for dim in dims))

    def permute(self, x):
        return self.b.permute(x, self.random.sample(range(x.type.rank), x.type.rank))

    def reshape(self, x):
        shape, at = list(x.type.shape), self.random.randrange(x.type.rank)
        shape[at : at + 2] = [product(shape[at : at + 2])]
        if (factors := [f for f in (2, 3, 4, 8) if shape[at] % f == 0]) and self.random.random() < 0.7:
            factor = self.random.choice(factors)
            shape[at : at + 1] = self.random.sample([factor, shape[at] // factor], 2)
        return self.b.reshape(x, shape)

    def resize(self, x):
        dim = self.random.randrange(x.type.rank)
        if self.random.random() < 0.3:
            return self.b.cat([x, self.b.flip(x, [dim])], dim)
        if x.type.shape[dim] >= 3 and self.random.random() < 0.5:
            return self.b.slice(x, dim, 1, None, self.random.choice([1, 2]))
        low, high = ([self.random.randrange(4) * (d == dim) for d in range(x.type.rank)] for _ in range(2))
        return self.b.pad(x, low, high, 1)

    def grown(self, x, steps):
        """A step whose result is too large is passed over."""
        y = self.random.choice(steps)(x if x.type.rank else self.b.reshape(x, [1]))
        self.values.append(y if self.numel(y.type.shape) <= MOST_ELEMENTS and y.type.rank <= 5 else x)
        return self.values[-1]

    def finish(self, x):
        for value in x, *self.random.sample(self.values, min(len(self.values), self.random.choice([0, 0, 1, 2]))):
            rank = value.type.rank
            self.b.output(value, self.random.sample(range(rank), rank) if self.random.random() < 0.3 else None)
        self.graph = self.b.finish()
        return self

    def inputs(self, n=0, m=0):
        generator, made = torch.Generator().manual_seed(self.random.getrandbits(32)), []
        for port in self.graph.inputs:
            shape, strides = (
                [evaluate(s, {N: n, M: m}) for s in v] for v in (port.value.type.shape, port.layout.strides)
            )
            below = self.limits[port.value]
            bounds = (-3, 4) if below is None else (0, evaluate(below, {N: n, M: m}))
            values = torch.randint(*bounds, shape, generator=generator)
            made.append(torch.empty_strided(shape, strides, dtype=port.value.type.dtype.value).copy_(values))
        return made


def random_graph(seed, symbolic=False):
    g = RandomGraph(seed, symbolic)
    x = g.input(g.shape(g.random.randint(1, 4)))
    heavy = [g.reduce_small, g.broadcast_back, g.broadcast_back, g.contract_small, g.contract_small]
    for _ in range(g.random.randint(1, 6)):
        x = g.grown(x, [*heavy, g.position, g.pool, g.gather, g.pointwise, g.pointwise, g.permute, g.reshape, g.resize])
    return g.finish(x)


def random_scheduled_graph(seed, symbolic=False):
    """One op has a random schedule, which may or may not apply. It may have a prologue and an epilogue."""
    g = RandomGraph(seed, symbolic)
    x, light = g.input(g.shape(g.random.randint(1, 3))), [g.pointwise, g.permute, g.resize, g.gather]
    x = g.grown(x, light) if g.random.random() < 0.5 else x
    x = g.random.choice([g.reduce, g.matmul, g.matmul, g.conv, g.conv, g.pointwise, g.gather, g.resize])(x)
    node = g.b._draft._nodes[-1]
    types = [operand.type for operand in node.operands]
    reduced = len(node.op.reduced_shape(*types)) if isinstance(node.op, ReducingOp) else 0
    g.b.schedule(x, _random_schedule(g.random, x.type.rank, reduced, [t.rank for t in (*types, x.type)]))
    return g.finish(g.grown(x, light) if g.random.random() < 0.5 else x)


def _random_schedule(rng, kept, reduced, ranks):
    loops, schedule, depth = range(kept + reduced), Schedule(), 0

    def some(numbers, chance):
        return [number for number in numbers if rng.random() < chance]

    if rng.random() < 0.3:
        schedule = schedule.interchange(rng.sample(loops, len(loops)))
    for level, choices in enumerate([[0, 4, 8, 13, 16, 32], [0, 1, 2, 3, 4, 8]][: rng.choice([1, 1, 2])]):
        sizes = [rng.choice(choices) for _ in loops]
        sizes[rng.choice(loops)] = rng.choice(choices[1:])
        tiled = [number for number in loops if sizes[number]]
        schedule, depth = schedule.tile(sizes, peel=some(tiled, rng.choice([0, 0.5]))), depth + len(tiled)
        if not level and tiled[0] < kept and rng.random() < 0.3:
            schedule = schedule.parallel(tiled[: 1 + (tiled[1:2] < [kept] and rng.random() < 0.5)])
        if rng.random() < 0.2:
            schedule = schedule.interchange(rng.sample(loops, len(loops)))
    if rng.random() < 0.6:
        chosen = [int(rng.random() < 0.75) for _ in ranks]
        schedule = schedule.pad(
            operands=chosen,
            copy=[pick and rng.randrange(2) for pick in chosen],
            hoist=[pick and rng.choice([0, rng.randint(0, depth)]) for pick in chosen],
            transpose=[
                rng.sample(range(n), n) if pick and rng.random() < 0.3 else []
                for pick, n in zip(chosen, ranks, strict=True)
            ],
        )
        if rng.random() < 0.2:
            schedule = schedule.tile([rng.choice([2, 3, 4]) for _ in loops], peel=some(loops, 0.2))
    if rng.random() < 0.3:
        schedule = schedule.unroll(rng.choice(loops), rng.choice([2, 3, 4]))
    return schedule.vectorize(rng.choice([None, None, *loops])) if rng.random() < 0.7 else schedule
