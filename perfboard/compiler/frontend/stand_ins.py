"""Traces meta tensors as if they were on the CPU.

torch takes some operators apart in another way for each device, and for meta tensors in a way that no real one has.
"""

from typing import Any

import torch
from torch import fx
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree


def on_cpu(x: torch.Tensor) -> torch.Tensor:
    """Returns a tensor with the same type and layout on the CPU. Call it in a fake mode, so that it takes no memory."""
    whole = torch.empty(x.untyped_storage().nbytes() // x.itemsize, dtype=x.dtype, device="cpu")
    return whole.as_strided(x.shape, x.stride(), x.storage_offset()).detach()


class AllOnCpu(TorchFunctionMode):
    """Hands each torch function stand-ins for the tensors that are elsewhere, such as a meta module's parameters."""

    def __init__(self) -> None:
        super().__init__()
        self._stand_ins: dict[torch.Tensor, torch.Tensor] = {}
        self.originals: dict[torch.Tensor, torch.Tensor] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not all(x.is_cpu for x in pytree.arg_tree_leaves(*args, **kwargs or {}) if isinstance(x, torch.Tensor)):
            args, kwargs = pytree.tree_map_only(torch.Tensor, self._stand_in, (args, kwargs))
        result = func(*args, **(kwargs or {}))
        # The function may name another device for a tensor that it makes.
        return result.to("cpu") if isinstance(result, FakeTensor) and not result.is_cpu else result

    def _stand_in(self, x: torch.Tensor) -> torch.Tensor:
        if x.is_cpu or x.layout is not torch.strided:
            return x
        if x not in self._stand_ins:
            with disable_proxy_modes_tracing():
                self._stand_ins[x] = on_cpu(x)
            self.originals[self._stand_ins[x]] = x
        return self._stand_ins[x]

    def restore(self, module: fx.GraphModule) -> None:
        """Makes a traced module hold the function's own tensors again."""
        for node in module.graph.find_nodes(op="get_attr"):
            if isinstance(held := getattr(module, node.target), torch.Tensor) and held in self.originals:
                setattr(module, node.target, self.originals[held])
