"""Generates labelled series for benchmarks/detection.py: many kinds of noise, with planted steps and trends."""

import json
from collections import defaultdict
from pathlib import Path

import numpy as np

SIGMA = 0.02


def lingering(rng, count, rho):
    values = rng.normal(size=count + 50)
    for index in range(1, len(values)):
        values[index] = rho * values[index - 1] + np.sqrt(1 - rho**2) * values[index]
    return values[50:]


def changing(rng, count):
    scale = np.where(np.arange(count) < rng.integers(count // 5, 4 * count // 5), 1, 0.25)
    return rng.normal(size=count) * (scale if rng.random() < 0.5 else scale[::-1])


# Each has a core with a standard deviation of about 1.
NOISES = {
    "Gaussian": lambda rng, n: rng.normal(size=n),
    "heavy tails (t, 2)": lambda rng, n: rng.standard_t(2, n) / 1.2,
    "skewed": lambda rng, n: rng.exponential(1.4, n),
    "5% spikes": lambda rng, n: rng.normal(size=n) + (rng.random(n) < 0.05) * rng.uniform(5, 40, n),
    "two levels": lambda rng, n: rng.normal(size=n) + (rng.random(n) < rng.uniform(0.1, 0.5)) * rng.uniform(6, 30),
    "two levels, in runs of 5": lambda rng, n: rng.normal(size=n) + np.cumsum(rng.random(n) < 0.2) % 2 * 12,
    "autocorrelated, 0.5": lambda rng, n: lingering(rng, n, 0.5),
    "autocorrelated, 0.8": lambda rng, n: lingering(rng, n, 0.8),
    "variance changes 16x": changing,
}


def read_histories(folder):
    """Reads each project's series from a folder, as their values by commit and the commits in order."""
    projects = {}
    for path in sorted(Path(folder).glob("*.jsonl")):
        rows = [json.loads(line) for line in path.read_text().splitlines()]
        projects[path.stem] = {row["id"]: (row["values"], row.get("commits")) for row in rows}
    for path in sorted(Path(folder).glob("*/*.data.js")):
        series = defaultdict(lambda: ([], []))
        for runs in json.loads(path.read_text().partition("=")[2].strip().rstrip(";"))["entries"].values():
            for run in runs:
                for bench in run["benches"]:
                    series[bench["name"]][0].append(float(bench["value"]))
                    series[bench["name"]][1].append(run["commit"]["id"])
        projects[path.name.removesuffix(".data.js")] = dict(series)
    return projects


def resampled(project, block=4, window=21):
    """Returns a noise generator that block-bootstraps a project's residuals, or None if its histories are too short."""
    pool = []
    for values, _ in project.values():
        if len(values) >= 100 and min(values) > 0:
            logs = np.log(values)
            windows = np.lib.stride_tricks.sliding_window_view(np.pad(logs, window // 2, "reflect"), window)
            # Without the value itself, or many residuals would be exactly 0.
            residuals = logs - np.median(np.delete(windows, window // 2, axis=1), axis=1)
            if (scale := 1.4826 * np.median(np.abs(residuals))) > 0.001:
                pool.append(residuals / scale)

    def noise(rng, count):
        residuals = pool[rng.integers(len(pool))]
        starts = rng.integers(len(residuals) - block, size=count // block + 1)
        return residuals[(starts[:, None] + np.arange(block)).ravel()[:count]]

    return noise if pool else None


def steps(rng, count):
    """Plants up to 3 steps of 2 to 10 standard deviations, at least 8 values apart. Two series in five get none."""
    number = rng.choice([0, 0, 1, 2, 3]) if count >= 100 else rng.choice([0, 0, 1, 1, 1])
    while np.diff([0, *(edges := np.sort(rng.integers(count, size=number))), count]).min() < 8:
        pass
    level = np.zeros(count)
    for edge in edges:
        level[edge:] += rng.choice([-1, 1]) * np.exp(rng.uniform(np.log(2), np.log(10)))
    return level, edges.tolist()


def trend(rng, count):
    return np.linspace(0, rng.choice([-1, 1]) * rng.uniform(3, 30), count), []


def trend_and_steps(rng, count):
    level, edges = steps(rng, count)
    return level + trend(rng, count)[0], edges


def curve(rng, count):
    return rng.uniform(3, 20) * (1 - np.exp(-np.linspace(0, rng.uniform(1, 4), count))), []


def bend(rng, count):
    edge = int(rng.integers(count // 5, 4 * count // 5))
    return np.maximum(np.arange(count) - edge + 1, 0) * rng.choice([-1, 1]) * rng.uniform(0.1, 0.6), [edge]


def short_lived(rng, count):
    edge, length = int(rng.integers(10, count - 25)), int(rng.integers(4, 13))
    level = np.zeros(count)
    level[edge : edge + length] = rng.choice([-1, 1]) * rng.uniform(4, 15)
    return level, [edge, edge + length]


SHAPES = {
    "trend": trend,
    "trend and steps": trend_and_steps,
    "curved trend": curve,
    "slope changes": bend,
    "steps of 4 to 12 values": short_lived,
}


def labelled(noise, shape=steps, count=200, number=200, seed=0, quantum=0):
    rng = np.random.default_rng(seed)
    series = []
    for _ in range(number):
        level, changes = shape(rng, count)
        values = 100 * np.exp(SIGMA * (level + noise(rng, count)))
        series.append({"values": np.round(values / quantum) * quantum if quantum else values, "changes": changes})
    return series


def labelled_sets(projects, number, seed):
    gaussian = NOISES["Gaussian"]
    options = {"number": number, "seed": seed}
    sets = {name: labelled(noise, **options) for name, noise in NOISES.items()}
    sets["rounded to 2 deviations"] = labelled(gaussian, quantum=200 * SIGMA, **options)
    sets |= {name: labelled(gaussian, shape, **options) for name, shape in SHAPES.items()}
    sets["trend and steps, heavy tails"] = labelled(NOISES["heavy tails (t, 2)"], trend_and_steps, **options)
    sets |= {f"{count} values": labelled(gaussian, count=count, **options) for count in (20, 50, 1000)}
    noises = {name: resampled(project) for name, project in projects.items()}
    return sets | {f"noise of {name}": labelled(noise, **options) for name, noise in noises.items() if noise}


def as_runs(project):
    """Returns a matrix with a row for each series and a column for each run, in the order of the longest series."""
    rows = []
    for values, commits in project.values():
        repeats, row = defaultdict(int), {}
        for commit, value in zip(commits or range(len(values)), values, strict=True):
            repeats[commit] += 1
            row[commit, repeats[commit]] = value
        rows.append(row)
    runs = list(max(rows, key=len))
    return np.array([[row.get(run, np.nan) for run in runs] for row in rows])
