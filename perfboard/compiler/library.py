"""The fixed rules by which a contraction is handed to torch. docs/performance.md has the measurements behind them."""

from perfboard.compiler.graph.contractions import LibraryRule
from perfboard.compiler.graph.reduce_ops import Contraction
from perfboard.compiler.graph.types import TensorType
from perfboard.compiler.targets import CpuTarget, Target


def rule_for(target: Target) -> LibraryRule:
    return _on_cpu if isinstance(target, CpuTarget) else _on_gpu


def _on_cpu(op: Contraction, left: TensorType, right: TensorType, is_constant: bool) -> str | None:
    return None


def _on_gpu(op: Contraction, left: TensorType, right: TensorType, is_constant: bool) -> str | None:
    return None
