"""Keeps a torch operator whole through a trace, with results whose layout is given here and not by torch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import fx

_library = torch.library.Library("perfboard", "FRAGMENT")
_originals: dict[Any, torch._ops.OpOverload] = {}


def kept_whole(operator: torch._ops.OpOverload, results: Callable[..., Any]) -> Callable[..., Any]:
    """Returns an operator to trace in place of this one. It is never run, and `results` makes its empty results."""
    name = operator.overloadpacket.__name__
    _library.define(f"{name}({str(operator._schema).partition('(')[2]}")
    torch.library.register_fake(f"perfboard::{name}", results, lib=_library)
    stand_in: torch._ops.OpOverload = getattr(torch.ops.perfboard, name).default
    _originals[stand_in] = operator
    return stand_in


def restore_operators(graph: fx.Graph) -> None:
    """Puts torch's own operators back, once tracing is over."""
    for node in graph.nodes:
        node.target = _originals.get(node.target, node.target)
