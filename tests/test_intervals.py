from itertools import combinations

import numpy as np
import pytest
from intervals import ONE_SEED, SEVERAL_SEEDS, coverage, false_claims, power
from scipy import stats

from posefuse.scoring.intervals import Interval, difference_interval, pooled_seed_variance, share_interval
from posefuse.scoring.verdicts import Effect, settling_command


def chance(trials):
    """Three standard errors of a rate of 5%, in points."""
    return 300 * np.sqrt(0.05 * 0.95 / trials)


@pytest.mark.parametrize("case", ONE_SEED)
def test_with_one_seed_intervals_cover_95_times_in_100(case):
    assert coverage(*case, trials=2000) == pytest.approx((95, 95), abs=chance(2000))


@pytest.mark.parametrize("case", [case for case in SEVERAL_SEEDS if case[0] == 40])
def test_with_several_seeds_they_cover_no_less(case):
    """No method is exact for a sum of two unknown variances. This one errs on the wide side."""
    assert min(coverage(*case, trials=1500)) >= 95 - chance(1500)


@pytest.mark.parametrize(("seeds", "spread"), [(3, 0), (3, 0.1), (3, 0.4), (4, 0.04), (10, 0.4)])
def test_at_most_5_studies_in_100_make_a_false_claim(seeds, spread):
    assert false_claims(17, seeds, spread, trials=400) <= 5


@pytest.mark.parametrize("seeds", [1, 2])
def test_under_three_seeds_nothing_is_claimed(seeds):
    assert false_claims(17, seeds, 1.0, trials=30) == 0


def test_three_seeds_find_the_papers_gains_at_c():
    found = power(300, 3, 0.05, trials=40)
    assert min(found["C vs C-ablative"], found["C vs baseline"]) >= 90


def test_more_frames_of_the_same_videos_do_not_narrow_an_interval():
    hits, counts, videos = np.random.default_rng(0).integers(4, 17, (1, 20)), np.full(20, 16), np.arange(20)
    once = share_interval(hits, counts, videos)
    repeated = share_interval(np.tile(hits, 10), np.tile(counts, 10), np.tile(videos, 10))
    assert (repeated.low, repeated.high) == pytest.approx((once.low, once.high))


def test_seeds_that_disagree_widen_an_interval():
    counts, videos, reference = np.full(50, 16), np.arange(50), np.full((3, 50), 8)
    noise = np.random.default_rng(0).integers(-1, 2, (3, 50))
    assert difference_interval(reference + noise + 1, reference, counts, videos).is_above_zero
    assert not difference_interval(reference + noise + [[-2], [1], [4]], reference, counts, videos).is_above_zero


def test_one_video_has_no_interval_and_a_perfect_score_is_neither_certain_nor_void():
    hits, counts = np.full((1, 6), 16), np.full(6, 16)
    assert share_interval(hits, counts, np.zeros(6)) == Interval(100, None, None)
    assert 50 < share_interval(hits, counts, np.arange(6) // 3).low < 90


@pytest.mark.parametrize(
    ("gain", "over_shuffled", "seeds", "verdict"),
    [
        ((2, 1, 3), (2, 1, 3), 3, "gain"),
        ((2, 1, 3), (2, 1, 3), 2, "undecided"),
        ((2, 1, 3), (0, -1, 1), 3, "undecided"),
        ((1, -1, 3), (2, 1, 3), 3, "undecided"),
        ((0, -0.9, 0.9), (2, 1, 3), 3, "none"),
        ((-1, -3, 0.5), (2, 1, 3), 3, "undecided"),
        ((1, -0.5, 3), (2, 1, 3), 3, "undecided"),
        ((-2, -3, -1), (2, 1, 3), 3, "loss"),
        ((2, None, None), (2, None, None), 3, "undecided"),
    ],
)
def test_the_verdict(gain, over_shuffled, seeds, verdict):
    effect = Effect("C", "C-ablative", Interval(*gain), Interval(*over_shuffled), seeds)
    assert effect.verdict == verdict
    assert {"none": "no effect"}.get(verdict, verdict) in effect.sentence().lower()


def test_the_settling_command_keeps_the_seeds_that_are_trained():
    assert settling_command([7]) == "dvc exp run -S fusion=all -S 'seeds=[0,1,7]'"
    assert settling_command([0, 1, 2]).endswith("[0,1,2,3,4]'")


def test_the_intervals_are_the_textbooks_worked_out_with_loops():
    random = np.random.default_rng(0)
    videos, counts = np.repeat(np.arange(6), [1, 2, 3, 3, 4, 7]), np.full(20, 16)
    first = random.binomial(16, random.uniform(0.3, 0.9, 6)[videos], (3, 20))
    second = random.binomial(16, 0.5, (3, 20))
    video_t = stats.t.ppf(0.975, 20**2 / np.square(np.bincount(videos)).sum() - 1)

    def jackknife_covariance(one, other):
        left_out = np.array([[hits[videos != video].mean() / 16 for video in range(6)] for hits in (one, other)])
        return 5 / 6 * np.prod(left_out - left_out.mean(axis=1, keepdims=True), axis=0).sum()

    gains = first - second
    shared = np.mean([jackknife_covariance(*pair) for pair in combinations(gains, 2)])
    between_seeds = np.var(gains.mean(axis=1) / 16, ddof=1)
    half = 100 * np.sqrt(shared * video_t**2 + between_seeds / 3 * stats.t.ppf(0.975, 2) ** 2)
    found = difference_interval(first, second, counts, videos)
    assert [found.low, found.high] == pytest.approx([100 * gains.mean() / 16 + side * half for side in (-1, 1)])
    # With two models, what they all share is just the variance of their difference.
    assert pooled_seed_variance(np.array([first, second]), counts) == pytest.approx((between_seeds, 2))

    # Wilson's bounds are the shares from which the measured one lies t of their own standard errors away.
    share = first[0].mean() / 16
    effective_joints = share * (1 - share) / jackknife_covariance(first[0], first[0])
    found = share_interval(first[:1], counts, videos)
    for bound in (found.low / 100, found.high / 100):
        assert abs(share - bound) == pytest.approx(video_t * np.sqrt(bound * (1 - bound) / effective_joints))
