"""What happens inside a benchmark's own call: coroutines are awaited, and collectors run."""

import pytest

from perfboard.results.runfile import read_run

COROUTINES = """
import asyncio, pytest
now = 0.0
pytestmark = pytest.mark.benchmark(timer=lambda: now, max_time=1, min_rounds=2)
async def wait(result=7):
    global now
    await asyncio.sleep(0)
    now += 1
    return result
@pytest.fixture(autouse=True)
def costly_loop(monkeypatch):
    usual = asyncio.BaseEventLoop.run_forever
    def run_forever(loop):
        global now
        now += 100
        usual(loop)
    monkeypatch.setattr(asyncio.BaseEventLoop, "run_forever", run_forever)
    monkeypatch.setattr("pytest_benchmark.fixture.compute_timer_precision", lambda timer: 1e-9)
def test_function(benchmark): assert benchmark(wait) == 7
def test_lambda(perf): assert perf(lambda: wait(8)) == 8
def test_pedantic(benchmark): assert benchmark.pedantic(wait, rounds=2, iterations=3) == 7
def test_set_up(benchmark): assert benchmark.pedantic(wait, setup=lambda: wait(((9,), {}))) == 9
def test_inside_a_running_loop(perf):
    async def serve(requests):
        while True:
            (await requests.get()).set_result(await wait())
    async def ask(requests):
        requests.put_nowait(answer := asyncio.get_running_loop().create_future())
        return await answer
    async def test():
        server = asyncio.create_task(serve(requests := asyncio.Queue()))
        assert perf(ask, requests) == 7
        assert await ask(requests) == 7 and server.cancel()
    asyncio.run(test())
def test_awaited(benchmark):
    async def test(): assert await benchmark(wait) == 7
    asyncio.run(test())
"""
COLLECTED = """
import sys
from unittest import mock
def send(): raise SystemExit("sent for real")
def add(entries):
    entries.append(send())
    for entry in entries: abs(0)
def test_mocked(benchmark):
    with mock.patch(f"{__name__}.send", lambda: None): benchmark(add, [])
def test_perf(perf):
    with mock.patch(f"{__name__}.send", lambda: None): perf(add, [])
def test_pedantic(benchmark):
    with mock.patch(f"{__name__}.send", lambda: None): benchmark.pedantic(add, ([],), rounds=2, iterations=3)
def test_once(benchmark): assert benchmark.pedantic([1].pop) == 1
def test_profiled(benchmark):
    sys.setprofile(lambda *event: None)
    benchmark(int)
    sys.setprofile(None)
"""


def recorded(pytester, suite, *arguments):
    pytester.makepyfile(test_it=suite)
    outcome = pytester.runpytest_subprocess("--perfboard-output=run.json", "--benchmark-max-time=0.001", *arguments)
    assert outcome.ret == 0
    return outcome, {r.benchmark.partition("::")[2]: r for r in read_run(pytester.path / "run.json").results}


def test_coroutines_are_awaited_with_the_loops_start_outside_the_time(pytester):
    _, results = recorded(pytester, COROUTINES, "-W", "error")
    assert [set(result.metrics[0].samples) for result in results.values()] == [{1}] * 6


@pytest.mark.parametrize("timing", ["--benchmark-enable", "--benchmark-disable"])
def test_collectors_run_inside_the_mocks_from_one_state_and_say_if_they_fail(pytester, monkeypatch, timing):
    monkeypatch.setenv("PERFBOARD_COLLECTORS", "python_calls")
    outcome, results = recorded(pytester, COLLECTED, timing)
    calls = {name: m.value for name, result in results.items() for m in result.metrics if m.name == "python_calls"}
    assert calls == {"test_mocked": 5, "test_perf": 5, "test_pedantic": 11}
    outcome.stdout.fnmatch_lines(["*collector python_calls failed, first on *test_once: *IndexError*"])
    assert "another profiler is running" in results["test_profiled"].reason


def test_how_a_mark_has_a_test_timed_is_part_of_its_fingerprint(pytester):
    marks = "", "group='a'", "disable_gc=True", "disable_gc=False"
    tests = (
        f"@pytest.mark.benchmark({mark})\ndef test_{n}(benchmark): benchmark(int)\n" for n, mark in enumerate(marks)
    )
    _, results = recorded(pytester, "import pytest\n" + "".join(tests))
    plain, grouped, *others = (result.fingerprint for result in results.values())
    assert (grouped, len({plain, *others})) == (plain, 3)
