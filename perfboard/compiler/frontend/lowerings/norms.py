"""Lowers softmax and the normalisations, which are reductions whose results are broadcast back."""

import torch

from perfboard.compiler.frontend.lowerings.reductions import reduced_dims
from perfboard.compiler.frontend.lowerings.table import Call, lay_along, lowers
from perfboard.compiler.graph import statistics
from perfboard.compiler.graph.builder import Builder
from perfboard.compiler.graph.graph import Value
from perfboard.compiler.graph.types import Dims, Shape
from perfboard.compiler.index.sizes import Size


@lowers("_softmax")
def _softmax(call: Call, x: Value, dim: int, half_to_float: bool) -> Value:
    return statistics.softmax(call.b, call.b.cast(x, call.result.dtype), reduced_dims(x, dim))


@lowers("_log_softmax")
def _log_softmax(call: Call, x: Value, dim: int, half_to_float: bool) -> Value:
    return statistics.log_softmax(call.b, call.b.cast(x, call.result.dtype), reduced_dims(x, dim))


@lowers("_safe_softmax")
def _safe_softmax(call: Call, x: Value, dim: int, dtype: object = None) -> Value:
    weights, _ = statistics.masked_softmax(call.b, call.b.cast(x, call.result.dtype), reduced_dims(x, dim))
    return call.finish_one(weights)


def _affine(b: Builder, x: Value, weight: Value | None, bias: Value | None) -> Value:
    """Returns `x * weight + bias`, leaving out a parameter that is None."""
    for function, parameter in ("mul", weight), ("add", bias):
        x = x if parameter is None else b.pointwise(function, x, b.cast(parameter, x.type.dtype))
    return x


def _affine_by_channel(b: Builder, x: Value, *parameters: Value | None) -> Value:
    return _affine(b, x, *(None if given is None else lay_along(b, given, 1, x.type.rank) for given in parameters))


def _last_dims(x: Value, shape: Shape) -> Dims:
    return tuple(range(x.type.rank - len(shape), x.type.rank))


@lowers("native_layer_norm")
def _layer_norm(
    call: Call, x: Value, shape: Shape, weight: Value | None, bias: Value | None, eps: float
) -> list[Value]:
    normal, mean, scale = statistics.normalize(call.b, x, _last_dims(x, shape), eps)
    return call.finish(_affine(call.b, normal, weight, bias), mean, scale)


@lowers("_fused_rms_norm")
def _rms_norm(call: Call, x: Value, shape: Shape, weight: Value | None, eps: float | None) -> list[Value]:
    eps = torch.finfo(x.type.dtype.compute_type.value).eps if eps is None else eps
    normal, scale = statistics.rms_normalize(call.b, x, _last_dims(x, shape), eps)
    return call.finish(_affine(call.b, normal, weight, None), scale)


@lowers("native_group_norm")
def _group_norm(
    call: Call,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    batch: Size,
    channels: Size,
    places: Size,
    groups: int,
    eps: float,
) -> list[Value]:
    """Normalises each group of channels, and returns the result, the means and the reciprocal standard deviations."""
    # The spatial dimensions stay separate. Merging them would put divisions into the index of a strided input.
    b, grouped = call.b, call.b.reshape(x, (batch, groups, channels // groups, *x.type.shape[2:]))
    normal, mean, scale = statistics.normalize(b, grouped, tuple(range(2, grouped.type.rank)), eps)
    return call.finish(_affine_by_channel(b, b.reshape(normal, x.type.shape), weight, bias), mean, scale)


@lowers("_native_batch_norm_legit_no_training")
def _batch_norm_by_running_statistics(
    call: Call,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    momentum: float,
    eps: float,
) -> list[Value]:
    """Lowers a batch norm in evaluation mode, which uses the stored mean and variance."""
    b = call.b
    x, _ = statistics.upcast(b, x)
    mean, variance = b.cast(mean, x.type.dtype), b.cast(variance, x.type.dtype)
    scale = b.pointwise("rsqrt", b.pointwise("add", variance, eps))
    centred = b.pointwise("sub", x, lay_along(b, mean, 1, x.type.rank))
    normal = _affine_by_channel(b, centred, _affine(b, scale, weight, None), bias)
    # Only a GPU returns the statistics that it used.
    saved = [b.constant(0, x.type.dtype, [0])] * 2 if call.results[1].shape == (0,) else [mean, scale]
    return call.finish(normal, *saved)


def _normalise_batch(b: Builder, x: Value, weight: Value | None, bias: Value | None, eps: float) -> list[Value]:
    """Normalises by the batch's own statistics, and returns the result, the mean and the scale.

    Unlike the other norms, a batch norm in eager torch sums its squares in f64, and so does this.
    """
    x, _ = statistics.upcast(b, x)
    dims = _all_but_channels(x)
    variance, mean = statistics.var_mean(b, x, dims, 0)
    mean, scale = (b.cast(y, x.type.dtype) for y in (mean, b.pointwise("rsqrt", b.pointwise("add", variance, eps))))
    return [_affine_by_channel(b, statistics.standardize(b, x, mean, scale, dims), weight, bias), mean, scale]


def _all_but_channels(x: Value) -> Dims:
    return (0, *range(2, x.type.rank))


@lowers("_native_batch_norm_legit")
def _batch_norm(
    call: Call, x: Value, weight: Value | None, bias: Value | None, training: bool, momentum: float, eps: float
) -> list[Value]:
    """Lowers the overload without running statistics. The other changes them in place, and never reaches a lowering."""
    return call.finish(*_normalise_batch(call.b, x, weight, bias, eps))


@lowers("_native_batch_norm_legit_functional")
def _batch_norm_with_update(
    call: Call,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    training: bool,
    momentum: float,
    eps: float,
) -> list[Value]:
    """Lowers the form of a batch norm that returns the new running mean and variance as its last two results."""
    if not training:
        fixed = Call(call.b, call.results[:3], call.order)
        return [*_batch_norm_by_running_statistics(fixed, x, weight, bias, mean, variance, 0, eps), mean, variance]
    b = call.b
    x, _ = statistics.upcast(b, x)

    def update_average(old: Value, new: Value) -> Value:
        kept = b.pointwise("mul", b.cast(old, new.type.dtype), 1 - momentum)
        return b.pointwise("add", kept, b.pointwise("mul", new, momentum))

    results = _normalise_batch(b, x, weight, bias, eps)
    unbiased = statistics.var(b, x, _all_but_channels(x))
    return call.finish(*results, update_average(mean, results[1]), update_average(variance, unbiased))
