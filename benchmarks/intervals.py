"""Simulated studies: how often intervals hold the truth, and how often a verdict is false or finds a real gain."""

import argparse
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from posefuse.data.geometry import Array
from posefuse.models.variants import SITES, VARIANTS
from posefuse.report.paper import PUBLISHED
from posefuse.scoring.intervals import difference_interval, share_interval
from posefuse.scoring.verdicts import COMPARISONS, Effect, judge

# Standard deviations, in log-odds of a hit: between videos, people, and a model's luck with a video.
VIDEO, PERSON, LUCK = 0.5, 0.7, 0.15
SKILLS = (1.8, 1.7)
# Test videos, seeds, and the standard deviation between seeds: 0.04 is about half a point of PCKh.
# With one seed the interval is about that trained model, so seeds do not vary.
ONE_SEED = [(videos, 1, 0.0) for videos in (17, 40, 300)]
SEVERAL_SEEDS = [(videos, seeds, spread) for videos in (40, 300) for seeds in (3, 5) for spread in (0.0, 0.04, 0.1)]


def true_score(skill: float, seed_spread: float) -> float:
    points, weights = np.polynomial.hermite_e.hermegauss(60)
    spread = np.linalg.norm([VIDEO, PERSON, LUCK, seed_spread])
    return float(100 * weights @ expit(skill + spread * points) / weights.sum())


def simulate(
    random: np.random.Generator, videos: int, seeds: int, seed_spread: Any, skills: Sequence[float] = SKILLS
) -> tuple[Array, Array, Array]:
    """Each model's hits, the labelled joints and the video of each person. Videos are as unequal as MPII's."""
    video = np.repeat(np.arange(videos), np.ceil(random.lognormal(1.8, 0.85, videos)).astype(int))
    counts = random.integers(10, 17, len(video))
    odds = (
        np.array(skills)[:, None, None]
        + random.normal(0, VIDEO, videos)[video]
        + random.normal(0, PERSON, len(video))
        + random.normal(0, LUCK, (len(skills), seeds, videos))[..., video]
        + random.normal(0, np.reshape(seed_spread, (-1, 1, 1)), (len(skills), seeds, 1))
    )
    return random.binomial(counts, expit(odds)), counts, video


def coverage(videos: int, seeds: int, seed_spread: float, trials: int) -> tuple[float, float]:
    """In percent, for a total and for a paired difference."""
    random = np.random.default_rng([videos, seeds])
    first, second = (true_score(skill, seed_spread) for skill in SKILLS)
    held = np.zeros(2)
    for _ in range(trials):
        hits, counts, video = simulate(random, videos, seeds, seed_spread)
        intervals = share_interval(hits[0], counts, video), difference_interval(hits[0], hits[1], counts, video)
        lows, highs = np.array([(interval.low, interval.high) for interval in intervals], float).T
        held += (lows <= (first, first - second)) & (highs >= (first, first - second))
    total, difference = 100 * held / trials
    return total, difference


def studies(videos: int, seeds: int, seed_spread: Any, skills: Sequence[float], trials: int) -> Iterator[list[Effect]]:
    """Shuffled labels always ruin a model here, so that the control never prevents a false gain."""
    random = np.random.default_rng([videos, seeds, 1])
    for _ in range(trials):
        hits, counts, video = simulate(random, videos, seeds, seed_spread, skills)
        by_variant = dict(zip(VARIANTS, hits, strict=True))
        yield judge(by_variant, {site: by_variant[site] // 2 for site in SITES}, counts, video)


def false_claims(videos: int, seeds: int, seed_spread: Any, trials: int) -> float:
    """The percentage of studies with any gain or loss, when all seven are equally good."""
    found = studies(videos, seeds, seed_spread, SKILLS[:1] * len(VARIANTS), trials)
    return 100 * sum(any(effect.verdict in ("gain", "loss") for effect in effects) for effects in found) / trials


def power(videos: int, seeds: int, seed_spread: float, trials: int) -> dict[str, float]:
    """The percentage of studies that find each gain, when the seven truly score as in the paper."""
    totals = [PUBLISHED[variant]["total"] for variant in VARIANTS]
    skills = [brentq(lambda skill, aim: true_score(skill, seed_spread) - aim, 0, 5, (total,)) for total in totals]
    found = studies(videos, seeds, seed_spread, skills, trials)
    gains = Counter(effect.name for effects in found for effect in effects if effect.verdict == "gain")
    return {f"{site} vs {other}": 100 * gains[f"{site} vs {other}"] / trials for site, other in COMPARISONS}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    trials = parser.parse_args().trials
    for videos, seeds, spread in ONE_SEED + SEVERAL_SEEDS:
        total, difference = coverage(videos, seeds, spread, trials)
        print(f"{videos:4} videos, {seeds} seeds, spread {spread}: totals {total:.1f}%, differences {difference:.1f}%")
    spreads = {"none": 0.0, "half a point": 0.04, "a point": 0.1, "twice as much in C": [0.04] * 5 + [0.08, 0.04]}
    for videos, counts in ((17, range(1, 11)), (300, (3, 5))):
        for name, spread_by_model in spreads.items():
            rates = [f"{seeds}: {false_claims(videos, seeds, spread_by_model, trials):.1f}%" for seeds in counts]
            print(f"False claims with {videos} videos, variation between seeds {name}; by seeds:", *rates, flush=True)
    for seeds in (3, 5, 10):
        print(f"Power with 300 videos and {seeds} seeds:", power(300, seeds, 0.05, trials // 4), flush=True)
