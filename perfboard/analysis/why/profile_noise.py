"""Estimates how much two profiles differ by chance, and by the speed of the machine.

Both estimates come from the *reference* functions: those that were not edited and were called equally often on both
sides. They do the same work, so whatever differs in their own cost is the machine or the sampling.
"""

import bisect
import itertools
import math
import statistics
from dataclasses import dataclass

from perfboard.analysis.why.matching import MatchedProfiles
from perfboard.results.blame import EditKind
from perfboard.results.profile import GARBAGE_COLLECTION, Profile

LEAST_REFERENCES = 5  # with fewer, a cause that slows them all could not be told from a slower machine
LEAST_SAMPLES = 10  # of a reference, on both sides together
DRIFT = 0.04  # the share by which a function's cost varies between processes, through caches and memory layout
# The share by which the references' speeds usually differ, if the totals were timed in pairs and if they were not.
PAIRED_SPEEDS, SEPARATE_SPEEDS = 0.1, 1.0
_SIGMAS_PER_MAD = 1.4826  # for a normal distribution


@dataclass(frozen=True)
class ProfileNoise:
    """Holds the differences between two profiles that no edit causes."""

    speed: float  # the same work took this many times as long at the head
    base_sample: float  # the cost that one sample stands for, at the base's speed; 0 if the profile is exact
    head_sample: float
    dispersion: float = 1.0  # how many times as much the references vary as independent samples would
    speed_error: float = 0.0  # the standard error of `speed`, as a share of it

    def error(self, before: float, after: float) -> float:
        """Returns the standard error of the difference between two costs, both at the base's speed."""
        if not (self.base_sample or self.head_sample):
            return 0.0
        # A number of samples has a variance equal to its mean. One more sample keeps a count of zero from being sure.
        sampling = self.base_sample * (before + self.base_sample) + self.head_sample * (after + self.head_sample)
        return math.hypot(
            self.dispersion * math.sqrt(sampling), math.hypot(DRIFT, self.speed_error) * min(before, after)
        )


def estimate_noise(matched: MatchedProfiles) -> ProfileNoise:
    """Works out the machine's speed and the sampling error from the reference functions."""
    base_sample, head_sample = _sample_cost(matched.before.profile), _sample_cost(matched.after.profile)
    references = [
        (f.before.own, f.after.own)
        for f in matched.functions
        if base_sample and head_sample and f.edit is EditKind.NONE and f.before.calls == f.after.calls
        if f.latest.name != GARBAGE_COLLECTION
        if f.before.own and f.after.own and f.before.own / base_sample + f.after.own / head_sample >= LEAST_SAMPLES
    ]
    if len(references) < LEAST_REFERENCES:
        return ProfileNoise(1.0, base_sample, head_sample)

    ratios, counts = zip(
        *sorted((new / old, min(old / base_sample, new / head_sample)) for old, new in references), strict=True
    )
    # By its count, one hot function would outvote the rest, and it may be the very one that got slower.
    votes = list(itertools.accumulate(math.sqrt(count) for count in counts))
    speed, samples = ratios[bisect.bisect_left(votes, votes[-1] / 2)], votes[-1] ** 2 / len(votes)
    ideal = ProfileNoise(speed, base_sample, head_sample / speed)
    scores = [abs(new / speed - old) / ideal.error(old, new / speed) for old, new in references]
    dispersion = max(_SIGMAS_PER_MAD * statistics.median(scores), 1.0)
    speed_error = dispersion * math.sqrt(math.pi / samples)  # that of the median of ratios of Poisson counts
    # An unsure estimate is drawn towards equal speeds, as far as its error and the usual difference call for.
    is_paired = matched.before.profile.is_total_paired and matched.after.profile.is_total_paired
    usual = PAIRED_SPEEDS if is_paired else SEPARATE_SPEEDS
    trust = usual**2 / (usual**2 + speed_error**2)
    speed **= trust
    return ProfileNoise(speed, base_sample, head_sample / speed, dispersion, speed_error * math.sqrt(trust))


def _sample_cost(profile: Profile) -> float:
    return sum(stack.cost for stack in profile.stacks) / profile.samples if profile.samples else 0.0
