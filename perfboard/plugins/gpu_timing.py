"""Times calls on a GPU with its own events: on a cold L2 cache, and with the host's launching out of the span.

torch is loaded by whoever has a tensor on a GPU, so nothing here loads it before that.
"""

from __future__ import annotations

import statistics
import sys
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

from perfboard.results import Better, Metric
from perfboard.runner.boot.benchmark_internals import FixtureInternals, Runner, RunnerFactory

WARM_UP = 0.025  # seconds in which an idle GPU raises its clocks
LEAST_FLUSH_BYTES = 256 << 20  # AMD's GPUs have a cache this large behind their L2
LEAST_LEAD, MOST_LEAD = 1 << 17, 1 << 27  # in cycles of the GPU: from under 0.1 ms to under 0.1 s
WAITS = "its time includes launching: the call waits for the GPU, or takes very long to launch"


class GpuTimer:
    """The GPU spins until the host has queued the whole call, so the events are apart by the kernels alone.

    Only work in the device's current stream, or joined to it, lies between them.
    """

    def __init__(self, call: Callable[[], object], device: Any) -> None:
        import torch

        self._call, self._device, self._cuda = call, device, torch.cuda
        size = max(LEAST_FLUSH_BYTES, 4 * torch.cuda.get_device_properties(device).L2_cache_size)
        self._ballast = torch.zeros(size // 4, dtype=torch.float32, device=device)
        self._start, self._end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self._lead = LEAST_LEAD
        self.kernel_times: list[float] = []
        self.launch_times: list[float] = []

    @property
    def hides_launch(self) -> bool:
        return bool(self._lead)

    def warm_up(self) -> float:
        """Finds how long the GPU must spin. Returns the share of a sample's cost that lies between the events."""
        self.sample()  # loads the kernels of the flush and of the spin
        while self._lead and not (self.sample() or self.sample()):
            self._lead = self._lead * 4 if self._lead < MOST_LEAD else 0
        self._lead *= 2
        began, first = perf_counter(), len(self.kernel_times)
        while perf_counter() - began < WARM_UP or len(self.kernel_times) == first:
            self.sample()
        share = sum(self.kernel_times[first:]) / (perf_counter() - began)
        self.kernel_times, self.launch_times = [], []
        return share

    def sample(self) -> bool:
        """Returns whether the call was queued before the GPU got to it."""
        with self._cuda.device(self._device):
            stream = self._cuda.current_stream()
            self._ballast.sum()  # a read: written lines would go back to memory during the span
            if self._lead:
                self._cuda._sleep(self._lead)
            self._start.record(stream)
            began = perf_counter()
            self._call()
            self.launch_times.append(perf_counter() - began)
            self._end.record(stream)
            is_ahead = not self._start.query()
            self._cuda.synchronize()
        self.kernel_times.append(self._start.elapsed_time(self._end) / 1000)
        return is_ahead


def time_on_gpu(benchmark: Any, call: Callable[[], object], device: Any, nbytes: float) -> tuple[list[Metric], str]:
    """Makes the kernels' time that of pytest-benchmark's fixture. Returns the other metrics, and a note if one is due.

    The call must have been made once already, since the first may compile.
    """
    timer, internals = GpuTimer(call, device), FixtureInternals(benchmark)

    def make_event_runner(make_runner: RunnerFactory, *arguments: Any) -> Runner:
        runner = make_runner(*arguments)

        def run(loops: range | None) -> float:
            first = len(timer.kernel_times)
            runner(loops)
            return sum(timer.kernel_times[first:])

        return run

    # The fixture's rounds and the turns of a paired check both go through its runner. It plans by the times reported.
    internals.max_time *= min(1.0, timer.warm_up())
    with internals.wrap_runners(make_event_runner):
        benchmark(timer.sample)

    metrics = [Metric.sampled("launch_time", timer.launch_times, "s", Better.LOWER)] if timer.hides_launch else []
    if nbytes and (seconds := statistics.median(benchmark.stats.stats.data)):
        # It moves with the time, which would otherwise be flagged twice.
        metrics.append(Metric("bandwidth", nbytes / seconds / 1e9, "GB/s", Better.HIGHER, exact=False, gates=False))
    return metrics, "" if timer.hides_launch else WAITS


def device_of(values: Any) -> Any:
    """The GPU of the first tensor that is on one, or None."""
    return next((x.device for x in _tensors(values) if x.is_cuda), None)


def current_device() -> Any:
    """None if torch finds no GPU."""
    import torch

    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else None


def bytes_of(values: Any) -> int:
    """Of the dense tensors on a GPU. One that is given twice counts once, and so does a repeated element."""
    dense = (x for x in _tensors(values) if x.is_cuda and x.layout is sys.modules["torch"].strided)
    return sum({(x.data_ptr(), x.nbytes): min(x.nbytes, x.untyped_storage().nbytes()) for x in dense}.values())


def _tensors(value: Any, depth: int = 3) -> Iterator[Any]:
    """Also those of modules and of containers. The depth ends a cycle."""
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
