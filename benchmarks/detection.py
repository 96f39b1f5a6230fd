"""Prints the figures of docs/reference/statistics.md: scores, a replay, shared noise, real histories and speed.

Outside data is optional. `--labelled` is JSON Lines with `values` and `changes`. `--histories` is a folder of JSON
Lines files with `id`, `values` and `commits`, and of folders with github-action-benchmark's `*.data.js`.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from detection_series import NOISES, SIGMA, as_runs, labelled_sets, read_histories, resampled

from perfboard.detect import Shape, change_points, shared_noise
from perfboard.detect.screening import RECENT, WINDOW, screen, summarize_segment

MARGIN = 3  # a report this near to a true change is a hit
PARTS = ["scores", "replay", "suites", "histories", "speed"]


def timed(function, *arguments):
    start = time.process_time()
    result = function(*arguments)
    return result, time.process_time() - start


def table(*titles):
    print(f"\n| {' | '.join(titles)} |\n|---|{'--:|' * (len(titles) - 1)}")
    return lambda *cells: print(f"| {' | '.join(map(str, cells))} |", flush=True)


def score(series):
    hits = exact = in_range = reported = true = quiet = alarmed = seconds = 0
    for one in series:
        found, took = timed(change_points, one["values"])
        changes = one["changes"]
        reported, true, seconds = reported + len(found), true + len(changes), seconds + took
        quiet, alarmed = quiet + (not changes), alarmed + bool(found and not changes)
        for index in changes:
            in_range += any(change.earliest <= index <= change.latest for change in found)
            nearest = min(found, key=lambda change: abs(change.index - index), default=None)
            if nearest and abs(nearest.index - index) <= MARGIN:
                found.remove(nearest)
                hits, exact = hits + 1, exact + (nearest.index == index)
    shares = (2 * hits, reported + true), (hits, reported), (hits, true), (exact, true), (in_range, true)
    cells = [f"{part / max(whole, 1):.3f}" if true else "" for part, whole in shares]
    return *cells, f"{alarmed} of {quiet}" if quiet else "", f"{seconds * 1e3 / len(series):.1f}"


def scores(options, projects):
    row = table("series", "F1", "precision", "recall", "exact commit", "in range", "quiet series alarmed", "ms")
    for path in options.labelled:
        row(path.name, *score([json.loads(line) for line in path.read_text().splitlines()]))
    for name, series in labelled_sets(projects, options.series, options.seed).items():
        row(name, *score(series))


def replay(options, projects):
    """Replays nightlies: a series grows from 40 values to 100 unchanged, and then steps up by 5 deviations."""
    noises = {name: NOISES[name] for name in ("Gaussian", "heavy tails (t, 2)", "5% spikes", "autocorrelated, 0.5")}
    noises |= {f"noise of {name}": noise for name, project in projects.items() if (noise := resampled(project))}
    row = table("noise", "suspected after", "confirmed after", "90% within", "falsely confirmed", "falsely suspected")
    rng, number = np.random.default_rng(options.seed), options.series // 5
    for name, noise in noises.items():
        suspected, confirmed, false, doubts = [], [], 0, 0
        for _ in range(number):
            values = np.exp(SIGMA * (noise(rng, 130) + 5 * (np.arange(130) >= 100)))
            quiet = [change_points(values[:stop], everything=True) for stop in range(41, 101)]
            false += any(change.confirmed for found in quiet for change in found)
            doubts += sum(not change.confirmed for found in quiet for change in found)
            first, delay = 31, 31
            for seen in range(1, 31):
                found = change_points(values[: 100 + seen], everything=True)
                found = [change for change in found if change.size > 0 and change.latest >= 100 - MARGIN]
                first = min(first, seen) if found else first
                if any(change.confirmed for change in found):
                    delay = seen
                    break
            suspected.append(first)
            confirmed.append(delay)
        delays = np.median(suspected), np.median(confirmed), np.quantile(confirmed, 0.9, method="higher")
        row(name, *(f"{d:g}" for d in delays), f"{false} of {number} series", f"{doubts / number / 60:.1%} of runs")


def suites(options, projects):
    """Scores detection on 40 series with 2% noise each, on a machine that varies by 10%. Some step up by 8% or 40%."""
    row = table("series that step", "steps found, raw", "steps found", "other changes", "shifts reported")
    rng = np.random.default_rng(options.seed)
    for moved, size in (0, 0), (2, 0.08), (16, 0.08), (16, 0.4), (40, 0.4):
        raw = found = others = shifts = 0
        for _ in range(5):
            logs = rng.uniform(0.5, 1.5, (40, 1)) * rng.normal(0, 0.1, 120) + rng.normal(0, SIGMA, (40, 120))
            logs[:moved, 80:] += np.log1p(size)
            shared = shared_noise(np.exp(logs))
            shifts += sum(shift.confirmed for shift in shared.shifts)
            raw += sum(abs(c.index - 80) <= MARGIN for values in np.exp(logs[:moved]) for c in change_points(values))
            for number, values in enumerate(shared.corrected):
                real = [number < moved and abs(c.index - 80) <= MARGIN for c in change_points(values)]
                found, others = found + sum(real), others + len(real) - sum(real)
        row(f"{moved} of 40, by {size:.0%}", raw, f"{found} of {5 * moved}", others, f"{shifts} in 5 suites")


def histories(options, projects):
    row = table("history", "series x runs", "noise", "commits flagged", "by 5% or more", "in groups", "suite shifts")
    for name, project in projects.items():
        runs = as_runs(project)
        shared = shared_noise(runs)
        cells = zip(*(flagged(values) for values in (runs, shared.corrected)), strict=True)
        shifts = sum(shift.confirmed for shift in shared.shifts)
        row(name, "{} x {}".format(*runs.shape), *(f"{raw} → {corrected}" for raw, corrected in cells), shifts)


def flagged(runs):
    """Returns the typical noise, and counts of commits: with a change, with a large one, and the fewest culprits."""
    positive = [values[values > 0] for values in runs]
    noise = np.median([np.std(np.diff(np.log(values))) / np.sqrt(2) for values in positive if len(values) > 2])
    changes = [change for values in runs for change in change_points(values)]
    large = [change for change in changes if abs(change.relative) >= 0.05]
    groups, last = 0, -1
    for change in sorted(large, key=lambda change: change.latest):
        if change.shape is Shape.DRIFT:
            groups += 1
        elif change.earliest > last:
            groups, last = groups + 1, change.latest
    return f"{noise:.1%}", len({change.index for change in changes}), len({change.index for change in large}), groups


def speed(options, projects):
    rng = np.random.default_rng(options.seed)
    row = table("values", "quiet, ms", "a step every 100, ms", "drift, ms", "random walk, ms")
    for count in 200, 2000, 20000:
        levels = (
            0,
            np.repeat(rng.normal(0, 5, count // 100), 100),
            np.arange(count) / 20,
            rng.normal(size=count).cumsum(),
        )
        took = [timed(change_points, np.exp(SIGMA * (rng.normal(size=count) + level)))[1] for level in levels]
        row(count, *(f"{seconds * 1e3:.0f}" for seconds in took))
    logs = rng.normal(0, SIGMA, (5000, WINDOW)) + rng.normal(0, 0.1, WINDOW)
    logs[:50, -5:] += 5 * SIGMA
    shared, cancelling = timed(shared_noise, np.exp(logs))
    baselines = [summarize_segment(values[:-5]) for values in shared.corrected]
    moved, screening = timed(screen, baselines, shared.corrected[:, -RECENT:])
    found, analysing = timed(lambda: sum(bool(change_points(values)) for values in shared.corrected[moved]))
    print(f"\n5,000 series of {WINDOW} values, of which 50 stepped 5 runs ago: shared noise takes {cancelling:.2f} s;")
    print(f"the screen takes {screening:.2f} s and picks {moved.sum()}, with {moved[:50].sum()} of the 50;")
    print(f"their analysis takes {analysing:.2f} s and confirms {found}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--labelled", type=Path, action="append", default=[])
    parser.add_argument("--histories", type=Path)
    parser.add_argument("--only", choices=PARTS, action="append")
    parser.add_argument("--series", type=int, default=200, help="in each generated set; a fifth as many in the replay")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for path in filter(None, [*options.labelled, options.histories]):
        if not path.exists():
            parser.error(f"{path} does not exist")
    if options.series < 5:
        parser.error("--series must be 5 or more")
    projects = read_histories(options.histories) if options.histories else {}
    for part in scores, replay, suites, histories, speed:
        if part.__name__ in (options.only or PARTS):
            part(options, projects)


if __name__ == "__main__":
    main()
