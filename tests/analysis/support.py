"""A store that is fed runs and updates its alerts, as a nightly job would."""

import dataclasses

import numpy as np

from perfboard.analysis.alerts.triage import triage
from perfboard.analysis.alerts.updating import update_alerts
from perfboard.analysis.project import Project
from perfboard.policy import read_policy
from perfboard.results import Better, Metric
from tests.made import commit, exact, result, run, sha

NUMBERS = {sha(number): number for number in range(1000)}


class Nightly:
    def __init__(self, store):
        self.store, self.settings = store, {}

    @property
    def project(self):
        return Project(self.store, "p", policy=read_policy(self.settings))

    def __call__(self, *runs, full=False):
        """Returns the alerts in order of number."""
        for one in runs:
            self.store.add(one)
        self.update = update_alerts(self.project, full)
        return sorted(self.update.alerts, key=lambda alert: alert.id)

    def each(self, runs, at_once=1):
        return [self(*runs[start : start + at_once]) for start in range(0, len(runs), at_once)][-1]

    def triage(self, *arguments, **fields):
        return triage(self.project, *arguments, **fields)


def brief(alerts):
    """The number, the culprit and the state of each."""
    return [(alert.id, NUMBERS[alert.commit], alert.state) for alert in alerts]


def standing(alerts):
    return sorted((NUMBERS[alert.commit], alert.state) for alert in alerts if not alert.withdrawn)


def at(number, *results, **fields):
    """A run that knows its ancestors, as one made in a repository does."""
    ancestors = tuple(commit(k) for k in range(number - 1, max(number - 12, -1), -1))
    return run(number, *results, **{"ancestors": ancestors, "scope": ()} | fields)


def trailed(runs, number, *patterns):
    """Gives commit `number` these Perf-Accept patterns, in each run that knows it."""

    def marked(commit):
        return dataclasses.replace(commit, accepts=patterns) if commit.sha == sha(number) else commit

    return [dataclasses.replace(r, commit=marked(r.commit), ancestors=tuple(map(marked, r.ancestors))) for r in runs]


def counts(*values, start=0, **fields):
    return [at(n, result(exact(value, **fields))) for n, value in enumerate(values, start) if value is not None]


def pair(number, a, b):
    return at(number, result(exact(a), name="a"), result(exact(b), name="b"))


def noisy(levels, seed=0, noise=0.01):
    """`levels` has a row to each series and a column to each commit."""
    levels = np.atleast_2d(np.array(levels, float))
    return levels * np.exp(np.random.default_rng(seed).uniform(-noise, noise, levels.shape))


def timings(values, start=0, better=Better.LOWER, **fields):
    def results(column):
        return (
            result(Metric("time", float(value), "s", better, False), name=f"b{row}")
            for row, value in enumerate(column)
            if np.isfinite(value)
        )

    return [at(number, *results(column), **fields) for number, column in enumerate(values.T, start)]
