"""Fills a sample's tensors with extreme, constant and alternating values, and judges the results against eager's."""

import contextlib
import copy
import functools
import math
import random
import re
from dataclasses import replace

import torch
from torch.utils import _pytree as pytree

from tests.compiler.claims import CLAIMED
from tests.compiler.opinfo import TOLERANCES

_SIZES = [0.0, 1e-44, 1e-38, 1e-25, 1e-19, 1e-8, 0.1, 0.5, 1.0, 2.0, 30.0, 98.6, 2024.3, 101325.3, 1e10, 1e19, 1e30]
_F64_SIZES = [5e-324, 1e-300, 1e-170, 720.0, 1e155, 1e300]
_WHOLE = [0, 1, 2, 3, 7, 64, 150, 1 << 31, (1 << 53) + 1]
KINDS = "constant", "alternating", "scaled", "mixed"
_SLACK = 8  # how many times eager's own error, or the effect of rounding the inputs, a result may be off

_HEADROOM = 4096  # more than any sample has terms in one sum


def _claimed(pattern):
    return {entry for entries in CLAIMED.values() for entry in entries if re.search(pattern, entry)}


# These add terms in an order that eager does not promise, and that decides whether a sum of huge terms overflows.
_SUMS = {*CLAIMED["products"], *CLAIMED["losses"]}
_SUMS |= _claimed("^(add|r?sub|addcmul|lerp|(nan)?(sum|mean)|sum_to_size|trace|trapezoid|_softmax_backward_data)$")
_SUMS |= _claimed("avg_pool|area|(batch|group|instance|layer)_norm")
# Eager's own intermediate results can overflow in these, and then it is chance whether it gives an infinity or NaN.
_OVERFLOWING = _SUMS | _claimed("norm|^std|^var|^cum|prod$|dist|similarity|mod|remainder")
_PRODUCTS = {"prod", "cumprod", "norm", "linalg.vector_norm"}  # these can underflow on the way, too


def _numbers(dtype):
    if dtype is torch.bool:
        return [False, True]
    if not dtype.is_floating_point:
        limits = torch.iinfo(dtype)
        return [n for size in (*_WHOLE, limits.max) for n in (size, -size) if limits.min <= n <= limits.max]
    sizes = [*_SIZES, *(_F64_SIZES if dtype is torch.float64 else []), torch.finfo(dtype).max * 0.9, math.inf]
    return [*sizes, *(-size for size in sizes), math.nan]


def _values(kind, count, dtype, chance, number):
    """`number` is the constant, the first of the alternating values, or the scale of the random ones."""
    numbers = _numbers(dtype)
    if kind == "constant":
        values = [number]
    elif kind == "alternating":
        others = [chance.choice(numbers)] + ([-number] * 2 if -number in numbers else [])
        values = [number, chance.choice(others + [1 / number] * 2 if dtype.is_floating_point and number else others)]
    elif kind == "scaled" and dtype.is_floating_point:
        values = [number * chance.uniform(-1, 1) for _ in range(min(count, 97))]
    else:
        values = chance.choices(numbers, k=min(count, 97))
    row = torch.tensor(values, dtype=torch.float64 if dtype.is_floating_point else dtype).to(dtype)
    return row.repeat(count // max(len(row), 1) + 1)[:count]


def refilled(sample, seed):
    """The sample with other values in some or all of its tensors, whose shapes and strides stay as they are."""
    chance = random.Random(f"{sample.entry} {seed}")
    args, kwargs = copy.deepcopy((sample.args, sample.kwargs))
    tensors = [x for x in pytree.tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    kind, place, are_alike = chance.choice(KINDS), chance.random(), chance.random() < 0.4
    chosen = chance.randrange(len(tensors))
    for at, x in enumerate(tensors):
        # A tensor of another type often holds indices, which are seldom valid once refilled.
        share = 0.3 if x.dtype is not tensors[chosen].dtype else 1 if are_alike else 0.5
        if at != chosen and chance.random() >= share:
            continue
        if not are_alike:
            kind, place = chance.choice(KINDS), chance.random()
        memory, numbers = x.as_strided([x.untyped_storage().nbytes() // x.itemsize], [1], 0), _numbers(x.dtype)
        memory.copy_(_values(kind, len(memory), x.dtype, chance, numbers[int(place * len(numbers))]))
    return replace(sample, args=args, kwargs=kwargs)


def _changed(sample, change):
    def changed(x):
        return change(x) if isinstance(x, torch.Tensor) and x.is_floating_point() else x

    args, kwargs = pytree.tree_map(changed, (sample.args, sample.kwargs))
    return replace(sample, args=args, kwargs=kwargs)


def _nudged(generator, x):
    """In f64, with each element moved about as far as rounding moves it. Equal elements stay equal."""
    values, places = x.double().nan_to_num(0).unique(return_inverse=True)
    noise = torch.rand(len(values), dtype=torch.float64, generator=generator) * 2 - 1
    return x.double() * (1 + noise[places] * max(torch.finfo(x.dtype).eps, 1e-13))


def _tamed(x):
    """With 1 or -1 in place of each finite element but 0."""
    return torch.where(x.isfinite(), x.sign(), x)


def _largest_inputs(sample):
    return [x.double().abs().nan_to_num(0, 0).max().item() for x in sample.tensors if x.numel()]


def _lacks_an_oracle(sample):
    """Eager is wrong where a product underflows on the way, or a constant is batch-normalised. f64 has no other."""
    x = sample.tensors[0]
    if sample.entry in _PRODUCTS:
        return bool(x[(x != 0) & (x.abs() < 1)].square().prod() < torch.finfo(torch.float64).tiny)
    return sample.entry in ("F.batch_norm", "F.instance_norm") and len(x.unique()) <= 2


def _is_left_to_chance(sample, position, got, eager):
    """Where an overflow on the way decides the result, in eager or in a sum of huge terms."""
    if sample.entry not in _OVERFLOWING:
        return torch.tensor(False)
    largest_term = math.prod(max(size, 1) for size in _largest_inputs(sample))
    may_overflow = sample.entry in _SUMS and largest_term * _HEADROOM > torch.finfo(got.dtype).max
    # A finite result may be the better one, but no wider type can tell if even f64 has left its range.
    exact, tame = (s.in_f64()[position] for s in (sample, _changed(sample, _tamed)))
    is_lost = tame.isfinite() & ~exact.isfinite()
    is_lost |= (exact == 0) & (tame != 0) & (sample.entry in _PRODUCTS)
    # On a CPU, eager's attention takes a row of NaN scores for one that is masked.
    is_masked = (eager == 0) & (sample.entry == "F.scaled_dot_product_attention")
    return torch.where(got.isfinite(), is_lost, ~eager.isfinite() | may_overflow | is_masked)


def fault_in(sample, call):
    """What is wrong with the results of `call` on the sample's tensors, or None.

    It must raise exactly where eager does. A float must be near eager's or near the f64 result, unless eager is about
    as far from that, or rounding the inputs moves it as far.
    """
    try:
        expected = sample.in_eager()
    except (RuntimeError, IndexError) as error:
        expected = error
    try:
        results = [*call(*(tensors := sample.tensors)), *tensors]
    except (RuntimeError, IndexError) as error:
        return None if isinstance(expected, Exception) else f"raises {error!r}"
    if isinstance(expected, Exception):
        return f"does not raise {expected!r}"

    for position, (got, eager) in enumerate(zip(results, expected, strict=True)):
        good = _is_near_enough(sample, position, got, eager) if got.is_floating_point() else got == eager
        if not good.all():
            at = tuple((~good).nonzero()[0].tolist())
            inputs = [x.flatten()[:4].tolist() if x.shape != got.shape else x[at].item() for x in sample.tensors]
            return f"result {position} at {list(at)} is {got[at]}, not {eager[at]}; the inputs hold {inputs}"
    return None


def _is_near_enough(sample, position, got, eager):
    limits, rtol, sizes = torch.finfo(got.dtype), TOLERANCES[got.dtype][0], _largest_inputs(sample)
    # The usual absolute tolerance would hide any fault on tiny inputs.
    atol = max(1e-5 * min(1, max(sizes, default=0)), 4 * limits.tiny * limits.eps)
    good = got.double().isclose(eager.double(), rtol, atol, equal_nan=True)
    if good.all() or (got.dtype is torch.float64 and _lacks_an_oracle(sample)):
        return torch.tensor(True)
    exact = sample.in_f64()[position].double()
    good |= got.double().isclose(exact.to(got.dtype).double(), rtol, atol, equal_nan=True)
    doubt = torch.stack([_distance(other.double(), exact) for other in (eager, *_results_near(sample, position))])
    good |= _distance(got.double(), exact) <= _SLACK * doubt.amax(0)
    # Terms that cancel in one order leave their rounding errors in another.
    if sample.entry in (*CLAIMED["products"], "trapezoid"):
        good |= (got - exact).abs() <= _SLACK * limits.eps * math.prod(sorted(sizes)[-2:])
    return good | _is_left_to_chance(sample, position, got, eager)


def _results_near(sample, position):
    nudged = functools.partial(_nudged, torch.Generator().manual_seed(0))
    for _ in range(4):
        with contextlib.suppress(RuntimeError):  # a probability of 1 has left its range
            yield _changed(sample, nudged).in_f64()[position]


def _distance(a, b):
    return torch.where((a == b) | (a.isnan() & b.isnan()), 0, (a - b).abs().nan_to_num(math.inf, math.inf))
