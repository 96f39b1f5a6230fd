"""The GPU that `perf.compile` runs on, and the precision of the eager reference that it checks against."""

import itertools
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from torch._subclasses import FakeTensorMode

from perfboard.plugins.compilers import own


@pytest.fixture
def three_gpus(monkeypatch):
    """An A100 and two H100s."""
    monkeypatch.setattr(torch.version, "hip", None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(
        torch.cuda, "get_device_properties", lambda device: SimpleNamespace(major=9 if device.index else 8, minor=0)
    )


class Placed(torch.nn.Module):
    def to(self, device):
        self.device = device
        return self


@pytest.mark.parametrize(
    ("inputs", "weight", "target", "expected"),
    [
        ("cuda:2", "cpu", "host", "cuda:2"),
        ("cuda:2", "cuda:1", "sm_90", "cuda:2"),
        ("cpu", "cuda:2", "sm_90", "cuda:2"),
        ("cpu", "cpu", "sm_90", "cuda:1"),
        ("cuda:2", "cpu", "sm_80", "cuda:0"),
    ],
)
def test_a_module_and_its_inputs_meet_on_the_gpu_that_they_came_from(
    three_gpus, monkeypatch, inputs, weight, target, expected
):
    module, placed = Placed(), []
    with FakeTensorMode():
        x, module.weight = torch.empty(4, device=inputs), torch.nn.Buffer(torch.empty(4, device=weight))
    monkeypatch.setattr(own.copy, "deepcopy", lambda _: Placed())
    monkeypatch.setattr(own, "move_tensor", lambda _, device: placed.append(device))
    monkeypatch.setattr(own.compiler, "compile", lambda subject, *_, **__: subject)
    compiled = own.CompiledSubject(module, [x], target, {})
    assert [compiled.program.device, *placed] == [torch.device(expected)] * 2


SETTINGS = [
    "pass",
    "backends.cuda.matmul.allow_tf32 = True",
    "torch.set_float32_matmul_precision('medium')",
    "backends.cudnn.conv.fp32_precision = 'ieee'",
    "backends.cuda.matmul.fp32_precision = 'tf32'",
    "backends.fp32_precision = 'tf32'",
]
PRECISIONS = """
import contextlib, os, sys, torch
from torch import backends
from perfboard.plugins import gpu_timing
from perfboard.plugins.compilers.torch_reference import check_against_eager

def state():
    parts = backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn, backends.mkldnn.matmul, backends.mkldnn.conv
    found = {number: part.fp32_precision for number, part in enumerate(parts)}
    for name, read in ("matmul", torch.get_float32_matmul_precision), ("cudnn", lambda: backends.cudnn.allow_tf32):
        with contextlib.suppress(RuntimeError):
            found[name] = read()
    return found

def subject(x):
    assert state().keys() >= before.keys() and set(state().values()) <= {"none", "ieee", "highest", False}, state()
    return x

gpu_timing.device_of = lambda _: torch.device("cuda")
torch.testing.assert_close(torch.ones(1), torch.ones(1))  # its first call imports much, which each fork would repeat
for settings in sys.argv[1:]:
    if not os.fork():
        exec(settings)
        before = state()
        check_against_eager(subject, subject, [torch.ones(2)], False, None, None)
        assert state() == before, (settings, before, state())
        os._exit(0)
    assert os.wait()[1] == 0, settings
"""


def test_the_reference_is_in_full_precision_whatever_was_set_and_the_settings_come_back():
    """Each case has a process of its own, because torch cannot put these settings back as they were at its start."""
    cases = [*SETTINGS, *("; ".join(pair) for pair in itertools.permutations(SETTINGS[1:], 2))]
    done = subprocess.run([sys.executable, "-c", PRECISIONS, *cases], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
