"""The vector factor of an access, found by listing every address: the definition, with no algebra."""

import numpy as np

from perfboard.compiler.index.expr import Div, Var


def evaluate(expr, values):
    total = expr.const
    for atom, coefficient in expr.terms:
        if isinstance(atom, Var):
            value = values[atom]
        elif isinstance(atom, Div):
            value = evaluate(atom.operand, values) // atom.divisor
        else:
            value = evaluate(atom.operand, values) % atom.divisor
        total = total + coefficient * value
    return total


def grid(variables):
    return dict(zip(variables, np.indices([var.extent for var in variables]), strict=True))


def holds(guard, values):
    result = np.ones(np.shape(next(iter(values.values()), 0)), bool)
    for condition in guard.conditions:
        result &= evaluate(condition, values) >= 0
    return result


def factor_of(addresses, valid, most):
    """The lanes run along the last axis."""
    factor = 1
    while 2 * factor <= most and addresses.shape[-1] % (2 * factor) == 0:
        size = 2 * factor
        groups, live = addresses.reshape(-1, size), valid.reshape(-1, size)
        adjacent = (groups - groups[:, :1] == np.arange(size)).all(1) & (groups[:, 0] % size == 0)
        repeated = (groups == groups[:, :1]).all(1)
        if not any(((live.all(1) & kind) | ~live.any(1)).all() for kind in (adjacent, repeated)):
            break
        factor = size
    return factor


def enumerated_factor(nest, access, vector_bytes):
    values = grid([var for var in nest.vars if var != access.axis] + [access.axis])
    valid = holds(access.guard, values)
    addresses = np.broadcast_to(evaluate(access.index, values) + access.buffer.layout.offset, valid.shape)
    return factor_of(addresses, valid, vector_bytes // access.buffer.type.dtype.size)
