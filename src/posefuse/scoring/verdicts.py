"""Whether activity helps: six comparisons, judged together."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from posefuse.data.geometry import Array
from posefuse.models.variants import ABLATIVE, SITES
from posefuse.scoring.intervals import ERROR_RATE, Interval, difference_interval, pooled_seed_variance

COMPARISONS = [(site, reference) for site in SITES for reference in (ABLATIVE[site], "baseline")]
FAMILY_ERROR_RATE = ERROR_RATE / len(COMPARISONS)  # for each of them
FEWEST_SEEDS = 3
MARGIN = 1.0  # points: a difference that surely lies within this counts as none
Verdict = Literal["gain", "loss", "none", "undecided"]


@dataclass(frozen=True)
class Effect:
    model: str
    reference: str
    gain: Interval
    over_shuffled: Interval
    seeds: int

    @property
    def name(self) -> str:
        return f"{self.model} vs {self.reference}"

    @property
    def verdict(self) -> Verdict:
        gain = self.gain
        if self.seeds < FEWEST_SEEDS or gain.low is None or gain.high is None:
            return "undecided"
        if gain.is_above_zero and self.over_shuffled.is_above_zero:
            return "gain"
        if gain.is_below_zero:
            return "loss"
        return "none" if gain.low > -MARGIN and gain.high < MARGIN else "undecided"

    def _reason(self) -> str:
        if self.gain.low is None:
            return "the test set is a single video"
        if self.seeds < FEWEST_SEEDS:
            return f"under {FEWEST_SEEDS} seeds cannot tell an effect from the luck of training"
        if self.verdict == "undecided" and self.gain.is_above_zero:
            return f"{self.model} scores higher, but does not clearly suffer when its labels are shuffled"
        return {
            "gain": f"{self.model} scores higher, and shuffling its labels costs {self.over_shuffled.value:.1f} points",
            "loss": f"{self.model} scores lower",
            "none": f"any difference is under {MARGIN:g} point",
            "undecided": "the interval holds both zero and differences that would matter",
        }[self.verdict]

    def sentence(self) -> str:
        gain = self.gain
        bounds = "" if gain.low is None else f" ({gain.low:+z.1f} to {gain.high:+z.1f})"
        verdict = {"none": "No effect"}.get(self.verdict, self.verdict.capitalize())
        return f"{self.name}: {gain.value:+z.1f} points{bounds}. {verdict}: {self._reason()}."


def judge(hits: dict[str, Array], shuffled_hits: dict[str, Array], counts: Array, videos: Array) -> list[Effect]:
    """From each variant's hits, (seeds, people). The six intervals hold together 95 times in 100 (Dunn 1961)."""
    pooled = pooled_seed_variance(np.array(list(hits.values())), counts)
    return [
        Effect(
            site,
            reference,
            difference_interval(hits[site], hits[reference], counts, videos, FAMILY_ERROR_RATE, pooled),
            difference_interval(hits[site], shuffled_hits[site], counts, videos),
            len(hits[site]),
        )
        for site, reference in COMPARISONS
    ]


def settling_command(seeds: list[int]) -> str:
    """A study with enough seeds for a verdict, or with two more, that keeps those already trained."""
    wanted = FEWEST_SEEDS if len(seeds) < FEWEST_SEEDS else len(seeds) + 2
    more = [seed for seed in range(wanted + len(seeds)) if seed not in seeds]
    return f"dvc exp run -S fusion=all -S 'seeds=[{','.join(map(str, sorted((seeds + more)[:wanted])))}]'"
