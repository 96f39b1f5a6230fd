"""Runs a module that IREE has compiled for this machine's CPU."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from iree import runtime


class Program:
    """Call it with arrays. It returns NumPy's, in the structure of the jax function's result if there was one."""

    def __init__(self, binary: bytes, entry: str, structure: Any) -> None:
        self.binary, self._entry, self._structure = binary, entry, structure

    def __call__(self, *inputs: Any) -> Any:
        results = self.results(*inputs)
        if self._structure is not None:
            return self._structure.unflatten(results)
        return results[0] if len(results) == 1 else tuple(results)

    def results(self, *inputs: Any) -> list[Any]:
        returned = self.on_device(*inputs)()
        listed = returned if isinstance(returned, tuple) else () if returned is None else (returned,)
        return [np.array(result.to_host()) if hasattr(result, "to_host") else result for result in listed]

    def on_device(self, *inputs: Any) -> Callable[[], Any]:
        """A call with its arguments already in IREE's buffers, where it also leaves its results."""
        config, function = self._loaded
        if self._structure is not None:
            import jax

            inputs = tuple(np.asarray(jax.numpy.asarray(x)) for x in jax.tree.leaves(inputs))  # in jax's precision
        arguments = [runtime.asdevicearray(config.device, np.asarray(x)) if hasattr(x, "shape") else x for x in inputs]
        return functools.partial(function, *arguments)

    @functools.cached_property
    def _loaded(self) -> tuple[Any, Callable[..., Any]]:
        config = runtime.Config("local-task")
        module = runtime.VmModule.copy_buffer(config.vm_instance, self.binary)
        return config, runtime.load_vm_module(module, config)[self._entry]
