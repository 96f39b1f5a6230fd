"""Prints the times in a run file, and sets those of the workloads against their targets."""

import statistics
from collections import defaultdict

from speed.tables import TITLES, heading, number, ratio, row

ARITHMETIC = "conv1d", "matmul_bias_relu"  # the workloads that memory does not bound
LEAST_OF_COPY, LEAST_MEAN_LEAD, LEAST_LEAD = 0.9, 1.1, 0.9

Figures = dict[str, dict[str, float]]  # by subject and metric


def print_report(results: list[dict], is_rehearsal: bool) -> None:
    """Prints the tables of times, from results in the run file's JSON form."""
    tables = defaultdict[str, dict[tuple[str, str], Figures]](dict)
    for result in (result for result in results if "subject" in result["params"]):
        params, test = result["params"], result["benchmark"].partition("::test_")[2].partition("[")[0]
        figures = tables[test].setdefault((params["case"], params["dtype"]), {})
        is_ok = result["status"] == "ok"
        figures[params["subject"]] = {metric["name"]: metric["value"] for metric in result["metrics"] if is_ok}
    for test, rows in tables.items():
        _print_table(test, rows)
    if "workload" in tables:
        _print_targets(tables["workload"], "Target, in a rehearsal that proves nothing" if is_rehearsal else "Target")


def _print_table(test: str, rows: dict[tuple[str, str], Figures]) -> None:
    subjects = list(dict.fromkeys(subject for figures in rows.values() for subject in figures))
    peers = [subject for subject in subjects if subject != "perfboard"]
    leads = [f"{TITLES.get(peer, peer)} / perfboard" for peer in peers]
    heading(f"{test}: µs of kernels (GB/s) + µs to launch", ["case", *subjects, *leads])
    for name, figures in rows.items():
        cells = (_cell(figures.get(subject, {})) for subject in subjects)
        row([" ".join(name), *cells, *(ratio(_lead(figures, peer)) for peer in peers)])


def _cell(metrics: dict[str, float]) -> str:
    if "time" not in metrics:
        return "none"
    launch = f" + {number(metrics['launch_time'] * 1e6)}" if "launch_time" in metrics else ""
    return f"{number(metrics['time'] * 1e6)} ({number(metrics['tensor_bytes'] / metrics['time'] / 1e9)}){launch}"


def _lead(figures: Figures, peer: str) -> float | None:
    ours, theirs = (figures.get(subject, {}).get("time") for subject in ("perfboard", peer))
    return theirs / ours if ours and theirs else None


def _print_targets(rows: dict[tuple[str, str], Figures], label: str) -> None:
    copies = {" ".join(name): _lead(figures, "copy") for name, figures in rows.items() if name[0] not in ARITHMETIC}
    leads = {" ".join(name): _lead(figures, "inductor") for name, figures in rows.items()}
    mean = statistics.geometric_mean(leads.values()) if all(leads.values()) else None
    print()
    for target, found, least in (
        (f"memory-bound workloads at {LEAST_OF_COPY} of a copy's bandwidth", copies, LEAST_OF_COPY),
        (f"no workload under {LEAST_LEAD} of Inductor's speed", leads, LEAST_LEAD),
        (f"a geometric mean of {LEAST_MEAN_LEAD} of Inductor's speed", {"the mean": mean}, LEAST_MEAN_LEAD),
    ):
        short = [f"{name} is {ratio(x) or 'not measured'}" for name, x in found.items() if not x or x < least]
        if found:
            verdict = f"NOT reached: {', '.join(short)}" if short else f"reached, with {min(found.values()):.2f}"
            print(f"{label}: {target}: {verdict}")
