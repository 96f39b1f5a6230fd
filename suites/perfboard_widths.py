"""Holds the width of each access in a program's GPU code against the one that its analysis promised."""

from collections.abc import Iterator
from typing import Any


def mismatches(program: Any) -> Iterator[str]:
    for dispatch in program._compilation.dispatches:
        for number, (nest, accesses) in enumerate(zip(dispatch.nests, dispatch.accesses, strict=True)):
            for position, access in enumerate(accesses):
                if access.factor is None or access.buffer.is_scratch:
                    continue
                promised = (access.factor if access.adjacent else 1) * access.buffer.type.dtype.size
                emitted = dispatch.widths.by_access.get((number, position), 0)
                if emitted < promised or (
                    emitted > promised and not _may_be_wider(access, nest, program._compilation.target)
                ):
                    yield f"{access} in {dispatch.kernel.name} is emitted {emitted} B wide, and not {promised} B"


def _may_be_wider(access: Any, nest: Any, target: Any) -> bool:
    """Says whether an access may be wider than analysed: if the next row follows at once, or needs no alignment."""
    rows_follow = any(access.index.stride(var) == access.axis.extent for var in nest.vars)
    return not target.vendor.aligns_vectors or (rows_follow and access.axis.extent % (2 * access.factor) != 0)
