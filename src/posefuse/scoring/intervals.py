"""Intervals that allow for the choice of test videos and for the luck of training.

Seeds and videos are crossed random effects, as readers and cases are in Obuchowski and Rockette (1995). The variance
of a mean over seeds is the variance between seeds over their number, plus what different seeds share, which leaving
out one video at a time (the jackknife) estimates. Each part keeps its own t quantile (Banerjee 1960): pooled degrees of
freedom would cover too little with three seeds.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from posefuse.data.geometry import Array

ERROR_RATE = 0.05


@dataclass(frozen=True)
class Interval:
    """In percentage points. A single video gives no bounds."""

    value: float
    low: float | None
    high: float | None

    @property
    def is_above_zero(self) -> bool:
        return self.low is not None and self.low > 0

    @property
    def is_below_zero(self) -> bool:
        return self.high is not None and self.high < 0


class Variance(NamedTuple):
    value: float
    freedom: float


def pooled_seed_variance(hits: Array, counts: Array) -> Variance | None:
    """Of one seed's difference between two models, from all models' hits, (models, seeds, people)."""
    totals = hits.sum(axis=-1) / counts.sum()
    if not (freedom := (totals.shape[0] - 1) * (totals.shape[1] - 1)):
        return None
    residuals = totals - totals.mean(axis=0) - totals.mean(axis=1, keepdims=True) + totals.mean()
    return Variance(2 * float(np.square(residuals).sum()) / freedom, freedom)


def _variances(scores: Array, counts: Array, videos: Array, pooled: Variance | None = None) -> list[Variance]:
    """The parts of the variance of the mean over seeds of sum(scores) / sum(counts). None for a single video."""
    present = counts > 0
    video_of = np.unique(videos[present], return_inverse=True)[1]
    sizes = np.bincount(video_of, counts[present])
    sums = np.array([np.bincount(video_of, row[present]) for row in scores])
    seeds, video_count = sums.shape
    if video_count < 2:
        return []
    left_out = (sums.sum(axis=1, keepdims=True) - sums) / (sizes.sum() - sizes)
    covariance = (video_count - 1) * np.atleast_2d(np.cov(left_out, bias=True))
    # Unequal videos carry less information than their number suggests.
    video_freedom = max(sizes.sum() ** 2 / np.square(sizes).sum() - 1, 1)
    if seeds == 1:
        return [Variance(covariance.item(), video_freedom)]
    shared = max(covariance[~np.eye(seeds, dtype=bool)].mean(), 0)
    own = Variance((sums.sum(axis=1) / sizes.sum()).var(ddof=1), seeds - 1)
    # A pair that varies more than the others must not borrow their steadiness.
    between = Variance(max(own.value, pooled.value), pooled.freedom) if pooled else own
    return [Variance(shared, video_freedom), Variance(between.value / seeds, between.freedom)]


def _half_width(parts: list[Variance], error_rate: float) -> float:
    return float(np.sqrt(sum(part.value * stdtrit(part.freedom, 1 - error_rate / 2) ** 2 for part in parts)))


def _mean(scores: Array, counts: Array) -> float:
    return float(scores.sum(axis=1).mean() / counts.sum())


def share_interval(hits: Array, counts: Array, videos: Array) -> Interval:
    """For hits (seeds, people) out of counts (people,): Wilson's interval at the effective number of joints."""
    share = _mean(hits, counts)
    if not (parts := _variances(hits, counts, videos)):
        return Interval(100 * share, None, None)
    if (variance := sum(part.value for part in parts)) > 1e-20:
        weight = _half_width(parts, ERROR_RATE) ** 2 / variance / min(share * (1 - share) / variance, counts.sum())
    else:  # with no variation to go by, each person counts as one observation
        weight = _half_width([Variance(1, np.inf)], ERROR_RATE) ** 2 / np.count_nonzero(counts)
    centre = (share + weight / 2) / (1 + weight)
    half = np.sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)
    return Interval(100 * share, float(100 * max(centre - half, 0)), float(100 * min(centre + half, 1)))


def difference_interval(
    first: Array,
    second: Array,
    counts: Array,
    videos: Array,
    error_rate: float = ERROR_RATE,
    pooled: Variance | None = None,
) -> Interval:
    """For two models' hits on the same people, paired by person and by seed."""
    differences = first.astype(float) - second
    delta = 100 * _mean(differences, counts)
    if not (parts := _variances(differences, counts, videos, pooled)):
        return Interval(delta, None, None)
    half = 100 * _half_width(parts, error_rate)
    return Interval(delta, delta - half, delta + half)
