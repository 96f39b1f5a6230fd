"""Records the operators that a function under torch.compile runs outside every graph.

Dynamo leaves some code to eager torch, such as an LSTM, or a function with a graph break inside a loop. No back end is
given that code, so the only way to count its work is to watch it run, in the backward pass too. That happens only
inside `recording`.
"""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import FrameType
from typing import Any, cast

import torch
from torch.autograd.graph import Node
from torch.multiprocessing.reductions import StorageWeakRef

from perfboard.compiler.frontend.lowerings.fallback import is_library_call
from perfboard.compiler.frontend.python_state.places import parts_of
from perfboard.compiler.frontend.python_state.running_code import profile_hook
from perfboard.compiler.frontend.regions.eager_ops import EagerOp, bytes_of, tensors_in, traffic
from perfboard.compiler.frontend.tracing.locations import LocationFinder
from perfboard.compiler.graph.user_code import calling_frames
from perfboard.compiler.program.dynamo_reports import DynamoReports
from perfboard.compiler.recorder import is_recording, record
from perfboard.compiler.torch_internals import (
    COMPILED_BACKWARD_NODE,
    OpOverload,
    TorchDispatchMode,
    autograd_number,
    call_after_backward,
    count_dispatch_modes,
    current_dispatch_mode,
    has_storage,
    is_dynamo_wrapper,
    next_autograd_number,
    pop_dispatch_mode,
    push_dispatch_mode,
    schema_of,
    without_top_dispatch_mode,
)


@dataclass
class SkippedFrames(DynamoReports):
    """Reports the operators that one call ran outside the graphs.

    It compares by value, so that `recording` does not list a second call that runs the same operators.
    """

    _ops: list[EagerOp]
    _temp_bytes: int
    _device: torch.device

    kind = "eager"

    def _eager(self) -> list[EagerOp]:
        return self._ops

    def _passed_bytes(self) -> int:
        return self._temp_bytes


def watch_call() -> contextlib.AbstractContextManager[None]:
    """Returns the context that Dynamo enters around each call of a function that it compiles with this back end."""
    return _WatchedCall() if is_recording() and not _is_watched() else contextlib.nullcontext()


def call_unwatched(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls the code of a graph without recording its operators, since the graph has reports of its own."""
    if not _is_watched():
        return function(*arguments)
    with without_top_dispatch_mode():
        return function(*arguments)


def _is_watched() -> bool:
    return bool(count_dispatch_modes()) and isinstance(current_dispatch_mode(), OperatorWatcher)


class _WatchedCall(contextlib.AbstractContextManager[None]):
    """Watches the operators of one call, records them, and then prepares to watch its backward pass."""

    def __enter__(self) -> None:
        self._exits = contextlib.ExitStack()
        self._watcher = self._exits.enter_context(OperatorWatcher())
        self._first_node = next_autograd_number()

    def __exit__(self, *error: object) -> None:
        # Dynamo's wrapper has yet to restore the dispatcher's state, which would undo half of leaving a mode. So the
        # watcher is left when the wrapper returns.
        self._wrapper = cast(FrameType, inspect.currentframe()).f_back
        self._exits.enter_context(profile_hook(self._on_event))

    def _on_event(self, frame: FrameType, event: str, returned: object) -> None:
        if frame is self._wrapper and event == "return":
            del self._wrapper
            self._exits.close()
            if self._watcher.ops:
                _record(self._watcher)
                _BackwardWatcher().watch(_eager_nodes(returned, self._first_node))


def _record(watcher: OperatorWatcher) -> None:
    freed = sum(size for memory, size in watcher.made if memory.expired())
    record(SkippedFrames(watcher.ops, freed, watcher.device))


def _eager_nodes(results: object, first: int) -> list[Node]:
    """Returns the nodes of autograd that a call made outside the graphs. `first` is the number of its first node."""
    pending, found = [x.grad_fn for x in parts_of([results]) if issubclass(type(x), torch.Tensor)], set[Node]()
    while pending:
        if (node := pending.pop()) and node not in found and node.next_functions and autograd_number(node) >= first:
            found.add(node)
            pending += [earlier for earlier, _ in node.next_functions]
    return [node for node in found if node.name() != COMPILED_BACKWARD_NODE]


class _BackwardWatcher:
    """Watches some nodes of autograd while each runs, and records their operators when the backward pass ends."""

    def __init__(self) -> None:
        self._watcher: OperatorWatcher | None = None

    def watch(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            node.register_prehook(self._before)
            node.register_hook(self._after)

    def _before(self, _: object) -> None:
        if is_recording() and not _is_watched():
            if self._watcher is None:
                self._watcher = OperatorWatcher()
                call_after_backward(self._finish)
            push_dispatch_mode(self._watcher)  # if the node raises, autograd restores the stack of modes

    def _after(self, *_: object) -> None:
        if self._watcher and current_dispatch_mode() is self._watcher:
            pop_dispatch_mode()

    def _finish(self) -> None:
        watcher, self._watcher = self._watcher, None
        if watcher and watcher.ops:
            _record(watcher)


class OperatorWatcher(TorchDispatchMode):
    """Lists each operator that does work while this mode is active, and each storage that an operator allocates."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.ops: list[EagerOp] = []
        self.made: list[tuple[StorageWeakRef, int]] = []  # new storages and their sizes in bytes
        self.device = torch.device("cpu")
        self._finder = LocationFinder()

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # or Dynamo would compile nothing under this mode

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        returned = func(*args, **(kwargs or {}))
        operands, results = tensors_in((args, kwargs)), tensors_in(returned)
        held = set(map(_storage_of, operands))
        new = [(memory, bytes_of(x)) for x in results if (memory := _storage_of(x)) and memory not in held]
        self.made += new
        if _does_work(func, is_view=not new and all(map(_storage_of, results))):
            kind, moved = "library" if is_library_call(func) else "fallback", traffic(func, operands, results)
            location = self._finder.locate(calling_frames(is_dynamo_wrapper))
            self.ops.append(EagerOp.located(str(func), kind, "torch.compile put it in no graph", location, moved))
            self.device = next((x.device for x in results if not x.is_cpu), self.device)
        return returned


def _storage_of(x: torch.Tensor) -> StorageWeakRef | None:
    return StorageWeakRef(x.untyped_storage()) if has_storage(x) else None


def _does_work(func: Any, is_view: bool) -> bool:
    """Tells whether an operator computes anything, unlike a view, an allocation, or the reading of a number."""
    if not isinstance(func, OpOverload):
        return True
    if schema_of(func).is_mutable:
        return torch.Tag.inplace_view not in func.tags
    return not is_view and "empty" not in func.__name__
