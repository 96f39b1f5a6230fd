"""A stand-in for torch.cuda whose clocks are arithmetic: work waits in a queue, and the host runs ahead of it."""

import contextlib
from types import SimpleNamespace

import torch

from perfboard.plugins import gpu_timing

HERTZ, FLUSH, CALL = 2e9, 1e-4, 2e-6


class OnGpu(torch.Tensor):
    is_cuda = True


class SimulatedGpu:
    def __init__(self, patch):
        self.host = self.queue = 0.0  # the time now, and when all that is queued will be done
        self.is_cold, self.calls = True, 0
        gpu = self

        class Event:
            def __init__(self, enable_timing):
                assert enable_timing

            def record(self, stream):
                assert stream == "current"
                self.time = gpu.run(0)

            def query(self):
                return self.time <= gpu.host

            def elapsed_time(self, end):
                assert end.query()
                return (end.time - self.time) * 1000

        for name, stand_in in {
            "Event": Event,
            "device": lambda device: contextlib.nullcontext(),
            "current_stream": lambda: "current",
            "get_device_properties": lambda device: SimpleNamespace(L2_cache_size=64),
            "synchronize": self.synchronize,
            "_sleep": lambda cycles: self.run(cycles / HERTZ),
        }.items():
            patch.setattr(torch.cuda, name, stand_in)
        patch.setattr(torch, "zeros", lambda *_, **__: SimpleNamespace(sum=self._flush))
        patch.setattr(gpu_timing, "perf_counter", lambda: self.host)

    def run(self, seconds, launch=CALL):
        self.host += launch
        self.queue = max(self.queue, self.host) + seconds
        return self.queue

    def kernel(self, seconds, launch):
        """It takes half as long if its data is still in the cache, and a second to compile."""
        self.run(seconds if self.is_cold else seconds / 2, launch if self.calls else 1)
        self.is_cold, self.calls = False, self.calls + 1

    def synchronize(self):
        self.host = max(self.host, self.queue)

    def _flush(self):
        self.is_cold = True
        self.run(FLUSH)
