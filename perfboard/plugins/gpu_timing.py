"""Times calls on a GPU with its own events, on a cold L2 cache, and without the time that the host takes to launch.

This module is loaded with the pytest fixture, so it imports torch only once a benchmark asks for a GPU.
"""

from __future__ import annotations

import statistics
import sys
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

from perfboard.errors import PerfboardError
from perfboard.results import Better, Metric
from perfboard.runner.boot.benchmark_internals import FixtureInternals

WARM_UP = 0.025  # seconds in which an idle GPU raises its clocks
MIN_FLUSH_BYTES = 256 << 20  # AMD's GPUs have a cache this large behind their L2
MIN_SPIN, MAX_SPIN = 1 << 17, 1 << 27  # in cycles of the GPU: from under 0.1 ms to under 0.1 s
INCLUDES_LAUNCH_NOTE = "its time includes launching: the call waits for the GPU, or takes very long to launch"


class GpuTimer:
    """Takes samples of a call's time on the GPU, and of the host's time to launch it.

    Before each sample the GPU spins until the host has queued the whole call, so only the kernels lie between the two
    events. That covers the work in the device's current stream, or joined to it.
    """

    def __init__(self, call: Callable[[], object], device: Any) -> None:
        import torch

        self._call, self._device, self._cuda = call, device, torch.cuda
        self._spin = _find_spin_kernel(torch)
        size = max(MIN_FLUSH_BYTES, 4 * torch.cuda.get_device_properties(device).L2_cache_size)
        self._flush_buffer = torch.zeros(size // 4, dtype=torch.float32, device=device)
        self._start, self._end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self._spin_cycles = MIN_SPIN
        self.kernel_times: list[float] = []
        self.launch_times: list[float] = []

    @property
    def hides_launch(self) -> bool:
        """Tells whether the samples are free of launching. They are not if no spin was long enough."""
        return bool(self._spin_cycles)

    def warm_up(self) -> float:
        """Finds how long the GPU must spin. Returns the share of a sample's cost that lies between the events."""
        self.sample()  # loads the kernels of the flush and of the spin
        while self._spin_cycles and not (self.sample() or self.sample()):
            self._spin_cycles = self._spin_cycles * 4 if self._spin_cycles < MAX_SPIN else 0
        self._spin_cycles *= 2
        began, first = perf_counter(), len(self.kernel_times)
        while perf_counter() - began < WARM_UP or len(self.kernel_times) == first:
            self.sample()
        share = sum(self.kernel_times[first:]) / (perf_counter() - began)
        self.kernel_times, self.launch_times = [], []
        return share

    def sample(self) -> bool:
        """Times one call. Returns whether the whole call was queued before the GPU got to it."""
        with self._cuda.device(self._device):
            stream = self._cuda.current_stream()
            self._flush_buffer.sum()  # flushes by reading: dirty cache lines would be written back during the call
            if self._spin_cycles:
                self._spin(self._spin_cycles)
            self._start.record(stream)
            began = perf_counter()
            self._call()
            self.launch_times.append(perf_counter() - began)
            self._end.record(stream)
            is_ahead = not self._start.query()
            self._cuda.synchronize()
        self.kernel_times.append(self._start.elapsed_time(self._end) / 1000)
        return is_ahead


def _find_spin_kernel(torch: Any) -> Callable[[int], None]:
    """Returns torch's private function that keeps the GPU busy for a number of cycles.

    It is not taken from `compiler.torch_internals`, because timing a call must not need the compiler's packages.
    """
    try:
        spin: Callable[[int], None] = torch.cuda._sleep
    except AttributeError:
        raise PerfboardError(
            f"timing on a GPU needs torch.cuda._sleep, which torch {torch.__version__} lacks; torch 2.13 has it"
        ) from None
    return spin


def time_on_gpu(benchmark: Any, call: Callable[[], object], device: Any, nbytes: float) -> tuple[list[Metric], str]:
    """Times a call on the GPU, and records the kernels' time as the result of pytest-benchmark's fixture.

    Returns the other metrics, and a note for the user or "". The call must have been made once already, since the first
    may compile. `nbytes` is the data that it moves, from which the bandwidth is computed.
    """
    timer = GpuTimer(call, device)
    share = timer.warm_up()
    FixtureInternals(benchmark).time_by_own_clock(timer.sample, timer.kernel_times, share)
    metrics = [Metric.sampled("launch_time", timer.launch_times, "s", Better.LOWER)] if timer.hides_launch else []
    if nbytes and (seconds := statistics.median(benchmark.stats.stats.data)):
        # Bandwidth follows from the time, so it cannot fail a check, or one change would be flagged twice.
        metrics.append(Metric("bandwidth", nbytes / seconds / 1e9, "GB/s", Better.HIGHER, exact=False, gates=False))
    return metrics, "" if timer.hides_launch else INCLUDES_LAUNCH_NOTE


def device_of(values: Any) -> Any:
    """Returns the GPU of the first tensor among the values that is on one, or None."""
    return next((x.device for x in _tensors(values) if x.is_cuda), None)


def current_device() -> Any:
    """Returns torch's current GPU, or None if it finds none."""
    import torch

    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else None


def bytes_of(values: Any) -> int:
    """Returns the size of the dense GPU tensors among the values. A repeated tensor or element counts once."""
    dense = (x for x in _tensors(values) if x.is_cuda and x.layout is sys.modules["torch"].strided)
    return sum({(x.data_ptr(), x.nbytes): min(x.nbytes, x.untyped_storage().nbytes()) for x in dense}.values())


def _tensors(value: Any, depth: int = 3) -> Iterator[Any]:
    """Yields the tensors in a value, which may be a module or a container. `depth` ends the search in a cycle."""
    torch = sys.modules.get("torch")
    if torch is None:
        return
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, torch.nn.Module):
        yield from (*value.parameters(), *value.buffers())
    elif isinstance(value, list | tuple | dict) and depth:
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors(item, depth - 1)
