"""Registers everything that comes with perfboard, through the same hooks as any other plugin.

Each hook returns `Offer`s: a name, where to import the thing from, a summary, and any packages that it needs.
"""

from perfboard.plugins.hookspecs import Offer, hookimpl
from perfboard.runner.project.suites import built_in_suites
from perfboard.ui.pages import PAGES


@hookimpl
def perfboard_compilers() -> list[Offer]:
    iree = ("iree.compiler", "iree.runtime")
    return [
        Offer(
            "perfboard", "perfboard.plugins.compilers.own:build", "perfboard's own compiler", ("torch",), "perfboard"
        ),
        Offer(
            "inductor",
            "perfboard.plugins.compilers.inductor.build:build",
            "torch.compile with Inductor",
            ("torch",),
            "perfboard",
        ),
        Offer(
            "iree",
            "perfboard.plugins.compilers.iree:build",
            "IREE, for .mlir files and jax functions",
            iree,
            "perfboard[iree]",
        ),
        Offer(
            "xla",
            "perfboard.plugins.compilers.xla:build",
            "XLA, for jax functions",
            ("jax", "jaxlib"),
            "perfboard[xla]",
        ),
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
    """Offers the collectors. Each calls the timed function once more, so each is optional."""
    return [
        Offer(
            "python_calls",
            "perfboard.plugins.collectors:python_calls",
            "the functions that one call runs; exact",
            optional=True,
        ),
        Offer(
            "peak_memory",
            "perfboard.plugins.collectors:peak_memory",
            "the most that one call has allocated; with memray, in native code too",
            optional=True,
        ),
        Offer(
            "cpu_instructions",
            "perfboard.plugins.instructions.collector:cpu_instructions",
            "the machine instructions of one call, from the CPU's counters or valgrind; exact",
            optional=True,
        ),
    ]


@hookimpl
def perfboard_machine_facts() -> list[Offer]:
    """Offers the facts that can change a machine's speed while its hardware stays the same."""
    return [
        Offer("kernel", "platform:release", "the operating system's release"),
        Offer("memory", "perfboard.runner.machine:memory_size", "the size of the main memory"),
        Offer("governor", "perfboard.runner.machine:cpu_governor", "how the CPU's frequency is chosen"),
        Offer("smt", "perfboard.runner.machine:smt_control", "whether cores run several threads"),
        Offer("gpu_driver", "perfboard.runner.machine:nvidia_driver", "the version of NVIDIA's driver"),
    ]


@hookimpl
def perfboard_importers() -> list[Offer]:
    """Offers the importers in the order in which they are tried, with the most general formats last."""
    return [
        Offer("run-file", "perfboard.plugins.importers.formats.run_file:IMPORTER", "perfboard's own run files"),
        Offer("asv", "perfboard.plugins.importers.formats.asv:IMPORTER", "the files of an asv results folder"),
        Offer(
            "github-action-benchmark",
            "perfboard.plugins.importers.formats.github_action:IMPORTER",
            "github-action-benchmark's data.js",
        ),
        Offer(
            "google-benchmark",
            "perfboard.plugins.importers.formats.google_benchmark:IMPORTER",
            "Google Benchmark's JSON",
        ),
        Offer("hyperfine", "perfboard.plugins.importers.formats.hyperfine:IMPORTER", "hyperfine's JSON"),
        Offer("nvbench", "perfboard.plugins.importers.formats.nvbench:IMPORTER", "NVBench's JSON"),
        Offer("pyperf", "perfboard.plugins.importers.formats.pyperf:IMPORTER", "the JSON of pyperf and pyperformance"),
        Offer(
            "pytest-benchmark",
            "perfboard.plugins.importers.formats.pytest_benchmark:IMPORTER",
            "pytest-benchmark's JSON, and the runs that it saves",
        ),
        Offer("export", "perfboard.plugins.importers.formats.export:IMPORTER", "what `perfboard export` prints"),
        Offer(
            "google-benchmark-csv",
            "perfboard.plugins.importers.formats.google_benchmark:CSV_IMPORTER",
            "Google Benchmark's CSV",
        ),
        Offer(
            "plain-json",
            "perfboard.plugins.importers.formats.plain_json:IMPORTER",
            "metrics by name, as a script can write them",
        ),
        Offer("csv", "perfboard.plugins.importers.formats.generic_csv:IMPORTER", "tables, long or wide"),
    ]


@hookimpl
def perfboard_detectors() -> list[Offer]:
    return [
        Offer(
            "statistical",
            "perfboard.analysis.detectors:statistical",
            "steps and drifts that stand out from the noise; the default",
        ),
        Offer(
            "threshold",
            "perfboard.analysis.detectors:threshold",
            "every move beyond the least change, at once; for quiet metrics",
        ),
    ]


@hookimpl
def perfboard_executors() -> list[Offer]:
    local = "processes on this machine, in parallel only if nothing is timed; the default"
    dask = "the workers of a Dask cluster, as dask://HOST:PORT"
    return [
        Offer("local", "perfboard.runner.nightly.jobs:run_locally", local),
        Offer("dask", "perfboard.plugins.dask.executor:executor", dask, ("distributed",), "perfboard[dask]"),
    ]


@hookimpl
def perfboard_notifiers() -> list[Offer]:
    return [
        Offer("webhook", "perfboard.plugins.notifiers.webhook", "posts alerts as JSON to PERFBOARD_WEBHOOK_URL"),
        Offer(
            "slack",
            "perfboard.plugins.notifiers.slack",
            "posts a message to the incoming webhook in PERFBOARD_SLACK_URL",
        ),
    ]


@hookimpl
def perfboard_pages() -> list[Offer]:
    """Offers the pages in the order of their tabs."""
    return [Offer(name, f"perfboard.ui.pages.{module}", summary) for name, module, summary in PAGES]
