"""The `perf` fixture outside a recorded session."""

from perfboard.plugins.pytest.fixture import Perf


class Benchmark:
    """Calls once where pytest-benchmark would time."""

    def __init__(self, enabled):
        self.enabled, self.calls = enabled, 0

    def __call__(self, function, *arguments):
        self.calls += 1
        return function(*arguments)


def measured(subject, inputs, *target, timed=False, chosen="", **settings):
    benchmark = Benchmark(timed)
    perf = Perf(benchmark, chosen)
    perf.program = perf.compile(subject, inputs, *target, **settings)
    perf.values = {name: metric.value for name, metric in perf.metrics.items()}
    perf.was_timed = bool(benchmark.calls)
    return perf


def exact(perf):
    return {name: metric.value for name, metric in perf.metrics.items() if metric.exact}
