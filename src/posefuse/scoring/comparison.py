"""The seven variants side by side: which are best, and where they differ."""

from dataclasses import dataclass

from posefuse.data.geometry import Array
from posefuse.models.variants import ABLATIVE, SITES
from posefuse.scoring.intervals import Interval
from posefuse.scoring.scored import Scored
from posefuse.scoring.verdicts import judge


@dataclass(frozen=True)
class ActivityScores:
    name: str
    people: Array  # a mask of the test people who are scored
    scores: list[Interval]  # one for each of the featured variants
    gain: Interval  # of the best contextual variant over the baseline

    @property
    def count(self) -> int:
        return int(self.people.sum())


class Comparison:
    def __init__(self, variants: dict[str, Scored]) -> None:
        self.variants = variants
        self.baseline = baseline = variants["baseline"]
        self.best_ablative, self.best_contextual = (
            max((variants[name] for name in names), key=lambda one: one.validation_errors.score() or 0)
            for names in (ABLATIVE.values(), SITES)
        )
        self.featured = (baseline, self.best_ablative, self.best_contextual)
        self.metric = baseline.errors.metric
        self.seeds: list[int] = baseline.predictions.about["seeds"]
        self.effects = judge(
            {name: scored.errors.tally()[0] for name, scored in variants.items()},
            {site: variants[site].errors_under("shuffled").tally()[0] for site in SITES},
            baseline.errors.tally()[1],
            baseline.truth.video,
        )
        kind = self.best_contextual.predictions.about["fusion"]["labels"]
        self.activities = [self._activity(name, people) for name, people in baseline.people_by_label(kind).items()]

    def _activity(self, name: str, people: Array) -> ActivityScores:
        intervals = [variant.interval(people=people) for variant in self.featured]
        intervals.append(self.best_contextual.gain_over(self.baseline, people))
        if not self.baseline.has_enough_videos(people):
            intervals = [Interval(interval.value, None, None) for interval in intervals]
        return ActivityScores(name, people, intervals[:-1], intervals[-1])
