"""The fixed rules by which a contraction is handed to torch. docs/performance.md has the measurements behind them."""

from perfboard.compiler.graph.contractions import LibraryRule
from perfboard.compiler.graph.reduce_ops import Contraction, Matmul
from perfboard.compiler.graph.types import DType, TensorType
from perfboard.compiler.targets import CpuTarget, Target

CPU_SIDE, CPU_SIDE_WHEN_PACKED = 1024, 2048


def rule_for(target: Target) -> LibraryRule:
    return _on_cpu if isinstance(target, CpuTarget) else _on_gpu


def _on_cpu(op: Contraction, left: TensorType, right: TensorType, is_constant: bool) -> str | None:
    """Generated kernels do not block the reduced dimension for the cache, which tells once all three are large."""
    least = CPU_SIDE_WHEN_PACKED if is_constant else CPU_SIDE
    sides = (*left.shape[-2:], right.shape[-1])
    if isinstance(op, Matmul) and left.dtype in (DType.f32, DType.f64) and all(side >= least for side in sides):
        return f"torch's own is faster where m, n and k are all {least} or more"
    return None


def _on_gpu(op: Contraction, left: TensorType, right: TensorType, is_constant: bool) -> str | None:
    return None
