"""The plugin that offers all that comes with perfboard, through the same hooks as any other."""

from perfboard.plugins.hookspecs import Offer, hookimpl
from perfboard.runner.suites import built_in_suites

_OWN = "perfboard.plugins"


@hookimpl
def perfboard_compilers() -> list[Offer]:
    package, iree = f"{_OWN}.compilers", ("iree.compiler", "iree.runtime")
    return [
        Offer("perfboard", f"{package}.own:build", "perfboard's own compiler", ("torch",), "perfboard"),
        Offer("inductor", f"{package}.inductor:build", "torch.compile with Inductor", ("torch",), "perfboard"),
        Offer("iree", f"{package}.iree:build", "IREE, for .mlir files and jax functions", iree, "perfboard[iree]"),
        Offer("xla", f"{package}.xla:build", "XLA, for jax functions", ("jax", "jaxlib"), "perfboard[xla]"),
    ]


@hookimpl
def perfboard_suites() -> list[Offer]:
    folder = built_in_suites()
    offers = [Offer("built-in", folder, "all of the suites that come with perfboard")]
    for path in sorted(folder.glob("test_*.py")):
        offers.append(Offer(path.stem.removeprefix("test_").replace("_", "-"), path, f"the built-in {path.name}"))
    return offers


@hookimpl
def perfboard_collectors() -> list[Offer]:
    """Each calls the timed function once more, so each is optional."""
    module = f"{_OWN}.collectors"
    return [
        Offer("python_calls", f"{module}:python_calls", "the functions that one call runs; exact", optional=True),
        Offer("peak_memory", f"{module}:peak_memory", "the most that Python allocates in one call", optional=True),
    ]


@hookimpl
def perfboard_machine_facts() -> list[Offer]:
    """What can change a machine's speed while its hardware stays the same."""
    module = "perfboard.runner.environment"
    return [
        Offer("kernel", "platform:release", "the operating system's release"),
        Offer("memory", f"{module}:memory_size", "the size of the main memory"),
        Offer("governor", f"{module}:cpu_governor", "how the CPU's frequency is chosen"),
        Offer("smt", f"{module}:smt_control", "whether cores run several threads"),
        Offer("gpu_driver", f"{module}:nvidia_driver", "the version of NVIDIA's driver"),
    ]


@hookimpl
def perfboard_importers() -> list[Offer]:
    """In the order in which they are asked: the least particular come last."""
    formats = (
        ("run-file", "run_file", "perfboard's own run files"),
        ("asv", "asv", "the files of an asv results folder"),
        ("github-action-benchmark", "github_action", "github-action-benchmark's data.js"),
        ("google-benchmark", "google_benchmark", "Google Benchmark's JSON"),
        ("hyperfine", "hyperfine", "hyperfine's JSON"),
        ("nvbench", "nvbench", "NVBench's JSON"),
        ("pyperf", "pyperf", "the JSON of pyperf and pyperformance"),
        ("pytest-benchmark", "pytest_benchmark", "pytest-benchmark's JSON, and the runs that it saves"),
        ("export", "tables.exported", "what `perfboard export` prints"),
        ("google-benchmark-csv", "tables.google", "Google Benchmark's CSV"),
        ("plain-json", "plain", "metrics by name, as a script can write them"),
        ("csv", "tables.rows", "tables, long or wide"),
    )
    return [Offer(name, f"{_OWN}.importers.{module}:IMPORTER", summary) for name, module, summary in formats]


@hookimpl
def perfboard_detectors() -> list[Offer]:
    module = "perfboard.analysis.detectors"
    return [
        Offer("statistical", f"{module}:statistical", "steps and drifts that stand out from the noise; the default"),
        Offer("threshold", f"{module}:threshold", "every move beyond the least change, at once; for quiet metrics"),
    ]


@hookimpl
def perfboard_executors() -> list[Offer]:
    local = "processes on this machine, in parallel only if nothing is timed; the default"
    dask = "the workers of a Dask cluster, as dask://HOST:PORT"
    return [
        Offer("local", "perfboard.runner.nightly.jobs:locally", local),
        Offer("dask", f"{_OWN}.dask.executor:executor", dask, ("distributed",), "perfboard[dask]"),
    ]


@hookimpl
def perfboard_notifiers() -> list[Offer]:
    return [
        Offer("webhook", f"{_OWN}.notifiers.webhook", "posts alerts as JSON to PERFBOARD_WEBHOOK_URL"),
        Offer("slack", f"{_OWN}.notifiers.slack", "posts a message to the incoming webhook in PERFBOARD_SLACK_URL"),
    ]


@hookimpl
def perfboard_pages() -> list[Offer]:
    """In the order of their tabs."""
    package = "perfboard.ui.pages"
    return [
        Offer("overview", f"{package}.overview", "the front page: alerts, and the state of the suites"),
        Offer("alert", f"{package}.alert", "one alert, its cause and its triage"),
        Offer("compare", f"{package}.compare", "two commits side by side"),
        Offer("why", f"{package}.why", "what changed in one benchmark's graph and code"),
        Offer("series", f"{package}.explorer", "the explorer: every series"),
        Offer("history", f"{package}.history", "the chart of one series"),
        Offer("runs", f"{package}.runs", "every run"),
        Offer("run", f"{package}.run", "one run's failures and environment"),
    ]
