"""What only the fake driver can show. It is collected only where it is named."""

import gc

import pytest
import torch
import triton.testing

from perfboard.compiler import compile
from perfboard.compiler.gpu.code import GpuCode
from perfboard.plugins.profilers.wall_clock import profile_time
from tests.compiler.on_gpu.launches import five_steps, random, unfused


def test_the_programs_device_is_current_for_the_launch_only(fake_cuda):
    x, stream = random(50), torch.cuda.Stream()
    with torch.cuda.device(1):
        program = compile(torch.mul, [x, x], "sm_90")
    with torch.cuda.stream(stream):
        program(x, x)
    assert (fake_cuda.launches[-1], torch.cuda.current_device()) == ((1, stream.cuda_stream, False), 0)


def test_a_graph_is_one_launch_and_goes_with_its_program(fake_cuda):
    gc.collect()
    x, before = random(50), set(fake_cuda.graphs)
    program = unfused(five_steps, [x, x])
    fake_cuda.launches.clear()
    for _ in range(3):
        program(x, x)
    assert [is_graph for _, _, is_graph in fake_cuda.launches] == [False] * 10 + [True]
    del program
    gc.collect()
    assert set(fake_cuda.graphs) <= before


@pytest.mark.parametrize("refused", ["cuGraphInstantiateWithFlags", "cuGraphLaunch"])
def test_a_driver_that_refuses_graphs_costs_only_a_warning(fake_cuda, monkeypatch, refused):
    monkeypatch.setattr(fake_cuda, "refused", {refused})
    x = random(50)
    program = unfused(five_steps, [x, x])
    with pytest.warns(UserWarning, match=f"{refused} failed with A_FAKE_ERROR") as warned:
        torch.testing.assert_close([program(x, x) for _ in range(4)], [five_steps(x, x)] * 4)
    assert len(warned) == 1


def test_autotuning_takes_the_fastest_once_and_leaves_the_metrics_alone(fake_cuda, monkeypatch):
    timed = []

    def do_bench(call, warmup, rep, return_mode):
        call()
        timed.append(programs := fake_cuda.kernels[max(fake_cuda.kernels)][1])
        return programs  # so the largest blocks win

    monkeypatch.setattr(triton.testing, "do_bench", do_bench)
    x = random(4096)
    usual, first, second = (compile(torch.neg, [x], "sm_90", options={"autotune": on}) for on in (False, True, True))
    assert torch.equal(first(x), -x)
    tried = len(timed)
    assert torch.equal(second(x), -x)
    assert (timed[0], min(timed), len(timed), fake_cuda.kernels[max(fake_cuda.kernels)][1]) == (4, 1, tried, 1)
    assert (second.listings(), second.explain()) == (usual.listings(), usual.explain())
    assert second.metrics == usual.metrics


def test_autotuning_that_fails_leaves_the_rules_kernel(monkeypatch):
    def load(code, device, source=None):
        if source and source.text != code.source.text:
            raise RuntimeError("PassManager::run failed")
        return plain(code, device, source)

    def do_bench(*_, **__):
        raise torch.OutOfMemoryError

    x, plain, options = random(4096), GpuCode.load, {"autotune": True, "cache": False}
    program = compile(torch.neg, [x], "sm_90", options=options)
    monkeypatch.setattr(GpuCode, "load", load)
    monkeypatch.setattr(triton.testing, "do_bench", do_bench)
    with pytest.warns(UserWarning, match="too little free memory"):
        assert torch.equal(program(x), -x)
    monkeypatch.setattr(triton.testing, "do_bench", lambda *_, **__: 1)
    assert torch.equal(compile(torch.neg, [x], "sm_90", options=options)(x), -x)


def test_a_profile_has_each_dispatchs_time_on_the_gpu_and_leaves_the_graph_alone(fake_cuda):
    x = random(4096)
    program = unfused(lambda x: x.exp().neg()[:1024].sin().abs(), [x])
    for _ in range(2):
        program(x)
    profile = profile_time(lambda: program(x), seconds=0)
    alone = {profile.functions[s.functions[0]].name: s.cost for s in profile.stacks if len(s.functions) == 1}
    programs = [fake_cuda.kernels[number][1] for number in list(fake_cuda.kernels)[-4:]]
    assert [alone[name] / alone["abs"] for name in ("exp", "neg", "sin", "abs")] == pytest.approx(
        [count / programs[-1] for count in programs]
    )
    assert programs[0] > programs[-1]
    program(x)
    assert fake_cuda.launches[-1][2]
