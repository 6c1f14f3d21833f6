"""Means with their uncertainty: Student's t, and Welch's approximation for sums and differences."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean
from typing import NamedTuple

import numpy as np

BATCHES = 20


class Estimate(NamedTuple):
    mean: float
    variance: float  # of the mean
    freedom: float  # 0 when one sample leaves the variance unknown

    @classmethod
    def of(cls, samples: Sequence[float]) -> "Estimate":
        count = len(samples)
        return cls(fmean(samples), float(np.var(samples, ddof=1)) / count if count > 1 else 0.0, count - 1)

    @classmethod
    def of_series(cls, samples: Sequence[float]) -> "Estimate":
        """For samples whose neighbours are alike, such as a statistic sent at every step. Long stretches are not."""
        batches = [float(part.mean()) for part in np.array_split(np.asarray(samples), min(BATCHES, len(samples)))]
        return cls.of(batches)._replace(mean=fmean(samples))

    def margin(self, confidence: float = 0.95) -> float | None:
        return t_quantile(confidence, self.freedom) * math.sqrt(self.variance) if self.freedom else None

    def interval(self, confidence: float = 0.95) -> list[float] | None:
        margin = self.margin(confidence)
        return None if margin is None else [self.mean - margin, self.mean + margin]


def weighted_sum(parts: Sequence[Estimate], weights: Sequence[float]) -> Estimate:
    """Of independent estimates."""
    variances = [part.variance * weight**2 for part, weight in zip(parts, weights)]
    freedom = least = min(part.freedom for part in parts)
    if least and sum(variances):
        shares = np.array(variances) / sum(variances)
        freedom = 1 / sum(share**2 / part.freedom for share, part in zip(shares.tolist(), parts))
    return Estimate(sum(part.mean * weight for part, weight in zip(parts, weights)), sum(variances), freedom)


def average(parts: Sequence[Estimate]) -> Estimate:
    return weighted_sum(parts, [1 / len(parts)] * len(parts))


def over_seeds(runs: Sequence[Estimate]) -> Estimate:
    """Runs differ by the luck of training as well as of play, and the spread of their means holds both."""
    return runs[0] if len(runs) == 1 else Estimate.of([run.mean for run in runs])


def t_quantile(confidence: float, freedom: float) -> float:
    """Two-sided. Exact for 1 and 2 degrees of freedom, and from 3 the Cornish-Fisher series."""
    if freedom < 2:
        return math.tan(math.pi * confidence / 2)
    if freedom < 3:
        return confidence * math.sqrt(2 / (1 - confidence**2))
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    terms = (
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return sum(term / freedom**power for power, term in enumerate(terms))
