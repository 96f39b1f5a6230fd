"""Gives the built-in suites a way to state a case and to measure it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pytest
import torch
from perfboard_limits import excesses
from perfboard_widths import mismatches


@dataclass(frozen=True)
class Input:
    shape: Sequence[int]
    dtype: torch.dtype = torch.float32
    strides: Sequence[int] | None = None
    offset: int = 0
    meta: bool = False
    bounds: tuple[float, float] = (-8, 8)

    def make(self, seed: int, filled: bool = True) -> torch.Tensor:
        strides = self.strides or torch.empty(self.shape, device="meta").stride()
        span = self.offset + 1 + sum((size - 1) * stride for size, stride in zip(self.shape, strides, strict=True))
        if self.meta or not filled:
            storage = torch.empty(span, dtype=self.dtype, device="meta" if self.meta else "cpu")
        else:
            storage = (
                torch.empty(span).uniform_(*self.bounds, generator=torch.Generator().manual_seed(seed)).to(self.dtype)
            )
        return storage.as_strided(self.shape, strides, self.offset)


@dataclass(frozen=True)
class Case:
    """Describes a function, its inputs and its expected metrics.

    `expect` holds on every target. `on_gpu` is for widths and factors, which depend on the size of a vector.
    """

    subject: Any
    inputs: Sequence[Input]
    expect: Mapping[str, float] = field(default_factory=dict)
    on_gpu: Mapping[str, float] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    may_narrow: Sequence[str] = ()  # Triton's back ends on which an access may be narrower than its factor

    def measure(self, perf: Any, target: str) -> Any:
        filled = getattr(perf, "runs_programs", True)  # a check also runs these suites on older versions of perfboard
        inputs = [spec.make(seed, filled) for seed, spec in enumerate(self.inputs)]
        program = perf.compile(self.subject, inputs, target, **self.settings)
        if perf.compiler == "perfboard":  # for another compiler, a check or the history says what is to be expected
            perf.expect({"dispatches": 1, **self.expect, **(self.on_gpu if target != "host" else {})})
        if perf.compiler == "perfboard" and target != "host":
            wrong = list(excesses(program))
            if program._compilation.target.vendor.backend not in self.may_narrow:
                wrong += mismatches(program)
            assert not wrong, "; ".join(wrong)
        return program


def each_of(cases: Mapping[str, Case]) -> Callable[[Any], Any]:
    return pytest.mark.parametrize("case", cases)


def factor(elements: int, **others: float) -> dict[str, float]:
    return {"vector_factor": elements, **others}
