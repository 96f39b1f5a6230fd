"""Reports on work under torch.compile, which is done partly by kernels and partly by eager torch.

A region is a part of a torch.compile graph that was compiled. The reports join all regions with the eager operators.
"""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from typing import Any

import torch

from perfboard.compiler.frontend.regions.eager_ops import EagerOp
from perfboard.compiler.pipeline import explain, metrics
from perfboard.compiler.pipeline.compilation import Compilation
from perfboard.compiler.pipeline.traffic import eager_metrics
from perfboard.results.programs.description import Description


class DynamoReports(ABC):
    """Gives work under torch.compile the reports of a `Program`. A subclass lists the work."""

    _device: torch.device

    @abstractmethod
    def _eager(self) -> list[EagerOp]: ...

    @abstractmethod
    def _passed_bytes(self) -> int:
        """Returns the bytes of the intermediate tensors outside the compiled regions."""

    @property
    def _compilations(self) -> list[Compilation]:
        return []

    @property
    def variants(self) -> int:
        return 0

    @property
    def metrics(self) -> dict[str, float]:
        """Returns the exact metrics of all regions together with the operators between them."""
        regions = [metrics.measure(compilation) for compilation in self._compilations]
        eager = [eager_metrics(op.bytes_moved, op.kind) for op in self._eager()]
        return metrics.combine_regions(regions, [*eager, {"temp_bytes": self._passed_bytes()}])

    def explain(self) -> str:
        """Lists each region's dispatches and decisions, and then the operators that run in eager torch."""
        parts = [explain.explain(explain.describe(compilation)) for compilation in self._compilations]
        if eager := Counter(map(str, self._eager())):
            lines = (f"  {op}\n" if count == 1 else f"  {op} ({count} times)\n" for op, count in eager.items())
            parts.append(f"in eager torch\n{''.join(lines)}")
        return "\n".join(parts) or "0 dispatches\n"

    def describe(self) -> dict[str, Any]:
        """Returns the content of `explain` as data that JSON can hold."""
        described = [explain.describe(compilation) for compilation in self._compilations]
        target = described[0].target if described else str(self._device)
        dispatches = tuple(dispatch for region in described for dispatch in region.dispatches)
        decisions = tuple(decision for region in described for decision in region.decisions)
        return Description(target, dispatches, decisions, tuple(self._eager())).to_dict()

    def listings(self) -> dict[str, str]:
        """Returns the graph after each pass, the loop nests and the generated code.

        Each text covers all regions in turn.
        """
        texts = defaultdict[str, list[str]](list)
        for compilation in self._compilations:
            for name, text in explain.listings(compilation).items():
                texts[name].append(text)
        return {name: "\n".join(parts) for name, parts in texts.items()}
