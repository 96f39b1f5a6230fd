"""Checks the results of IREE and XLA against those of the same jax function, run without compiling."""

import importlib.util
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from perfboard.plugins.compilers.interface import SubjectError, UnavailableError

# Tolerances by a floating-point type's size in bytes. The compilers sum in other orders, and approximate functions.
_TOLERANCES, _NARROW_TOLERANCE = {8: 1e-7, 4: 1e-4}, 2e-2
ABSTRACT_INPUTS_NOTE = "not checked or timed: the inputs are only shapes"


def require_jax_function(compiler: str, subject: Any, inputs: Sequence[Any], takes: str) -> None:
    """Raises SubjectError for a subject that is no jax function, and UnavailableError without jax.

    `takes` says in words what the compiler accepts.
    """
    is_for_torch = isinstance(subject, torch.nn.Module) or any(isinstance(x, torch.Tensor) for x in inputs)
    if is_for_torch or not callable(subject):
        raise SubjectError(f"the compiler {compiler} takes {takes}, with NumPy's or jax's arrays")
    if not importlib.util.find_spec("jax"):
        raise UnavailableError(
            f"a jax function needs jax, which is not installed; run `pip install 'perfboard[{compiler}]'`"
        )


def are_abstract(inputs: Sequence[Any]) -> bool:
    """Tells whether any input is only a shape and a type, with no data."""
    import jax

    return any(isinstance(x, jax.ShapeDtypeStruct) for x in jax.tree.leaves(inputs))


def run_unfused(function: Callable[..., Any], inputs: Sequence[Any]) -> list[Any]:
    """Runs a jax function op by op on the CPU, and returns the leaves of its result."""
    import jax

    with jax.disable_jit(), jax.default_device(jax.devices("cpu")[0]):
        return jax.tree.leaves(function(*jax.tree.map(jax.numpy.asarray, inputs)))


def check_arrays(got: Sequence[Any], expected: Sequence[Any], rtol: float | None, atol: float | None) -> None:
    """Raises AssertionError if results differ. By default integers must be equal, and floats close for their width."""
    __tracebackhide__ = True
    if len(got) != len(expected):
        raise AssertionError(f"there are {len(got)} results, and the reference has {len(expected)}")
    for position, (ours, theirs) in enumerate(zip(map(np.asarray, got), map(np.asarray, expected), strict=True)):
        if ours.shape != theirs.shape:
            raise AssertionError(f"result {position} has shape {ours.shape}, and the reference's has {theirs.shape}")
        limits = (rtol or 0, atol or 0)
        if ours.dtype.kind not in "biu":
            tolerance = _TOLERANCES.get(ours.real.itemsize, _NARROW_TOLERANCE)
            ours, theirs = (x.astype(np.float32) if x.itemsize < 4 else x for x in (ours, theirs))
            if (rtol, atol) == (None, None):  # scaled, since a sum near zero keeps the error of its large terms
                limits = tolerance, tolerance * float(np.abs(theirs[np.isfinite(theirs)]).max(initial=0))
        np.testing.assert_allclose(ours, theirs, *limits, err_msg=f"result {position} differs from the reference's")
