"""What is left of a contextual model's gain when its label is predicted, unknown or wrong."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from posefuse.data.geometry import Array
from posefuse.data.store import Store
from posefuse.scoring.intervals import Interval, difference_interval, pooled_seed_variance
from posefuse.scoring.pckh import rounded
from posefuse.scoring.scored import Scored, bounds
from posefuse.scoring.verdicts import FAMILY_ERROR_RATE, FEWEST_SEEDS, Effect

# Each way of labelling the test people, and the name of its keypoints in a file of predictions.
LABELLINGS = {"given": "test", "predicted": "predicted", "unknown": "unknown", "shuffled": "shuffled"}
TRIED_ACCURACIES = np.linspace(0, 100, 201)


class Classification(NamedTuple):
    """How well `evaluate.classifier` did. Accuracies are in per cent of the people."""

    name: str
    accuracy: float
    validation_accuracy: float | None


def accuracy_of(labels: Array, true_labels: Array) -> float:
    return float(100 * np.mean(labels == true_labels))


def majority_accuracy(store: Store, kind: str, folds: list[int]) -> float:
    """Of always answering the commonest label in training."""
    labels = store.labels(kind)
    is_right = []
    for fold in folds:
        commonest = np.bincount(labels[store.rows("train", fold)]).argmax()
        is_right.append(labels[store.rows("test", fold)] == commonest)
    return float(100 * np.concatenate(is_right).mean())


@dataclass(frozen=True)
class BreakEven:
    """How often a classifier must be right for a model to match the baseline, or else why that has no meaning."""

    value: float | None = None
    # Below `low` the model is clearly worse, and from `high` clearly better. No `high` means that it never is.
    low: float | None = None
    high: float | None = None
    obstacle: str = ""


@dataclass(frozen=True)
class ModelUnderLabels:
    name: str
    # By labelling: the total score, and its paired difference from the reference.
    scores: dict[str, float]
    differences: dict[str, Interval]
    break_even: BreakEven
    # With predicted labels against the baseline, where there are both.
    effect: Effect | None

    def as_json(self) -> dict[str, Any]:
        return {
            **{labelling: rounded(self.scores.get(labelling)) for labelling in LABELLINGS},
            "break_even": rounded(self.break_even.value),
            "break_even_low": self.break_even.low,
            "break_even_high": self.break_even.high,
            "differences": {labelling: bounds(interval, "delta") for labelling, interval in self.differences.items()},
        }


class LabelStudy:
    """The contextual ones among the models, each under every labelling.

    They are set against the baseline. Where that is not among the models, each is set against itself with true labels.
    """

    def __init__(self, models: Mapping[str, Scored], kind: str, classification: Classification | None) -> None:
        self.baseline, self.classification = models.get("baseline"), classification
        first = next(iter(models.values()))
        self.first = first
        self.metric, self.seeds = first.errors.metric, len(first.predictions.about["seeds"])
        self.majority = majority_accuracy(first.store, kind, first.predictions.about["folds"])
        self._true_labels = first.store.labels(kind)[first.rows]
        _, self._counts = first.errors.tally()
        self._videos = first.truth.video
        all_hits = np.array([scored.errors.tally()[0] for scored in models.values()])
        self._pooled = pooled_seed_variance(all_hits, self._counts)
        self.models = [self._under_labels(scored) for scored in models.values() if scored.controls]

    def _difference(self, hits: Array, reference: Array) -> Interval:
        """As wide as the verdicts' intervals, so that `given` repeats metrics/effects.json."""
        return difference_interval(hits, reference, self._counts, self._videos, FAMILY_ERROR_RATE, self._pooled)

    def _over_shuffled(self, hits: dict[str, Array], labelling: str) -> Interval:
        return difference_interval(hits[labelling], hits["shuffled"], self._counts, self._videos)

    def _under_labels(self, scored: Scored) -> ModelUnderLabels:
        present = {labelling: key for labelling, key in LABELLINGS.items() if key in scored.predictions.keypoints}
        errors = {labelling: scored.errors_under(key) for labelling, key in present.items()}
        hits = {labelling: found.tally()[0] for labelling, found in errors.items()}  # each (seeds, people)
        reference = self.baseline.errors.tally()[0] if self.baseline else hits["given"]
        differences = {labelling: self._difference(found, reference) for labelling, found in hits.items()}
        effect = None
        if self.baseline and "predicted" in hits:
            control = self._over_shuffled(hits, "predicted")
            effect = Effect(scored.name, "baseline", differences["predicted"], control, self.seeds)
        scores = {labelling: found.score() or 0.0 for labelling, found in errors.items()}
        return ModelUnderLabels(scored.name, scores, differences, self._break_even(scored, hits), effect)

    def _break_even(self, scored: Scored, hits: dict[str, Array]) -> BreakEven:
        """If mistakes are as random as shuffled labels, the score is a straight line in the classifier's accuracy."""
        if not self.baseline:
            return BreakEven(obstacle="the baseline is not selected")
        baseline, given, shuffled = self.baseline.errors.tally()[0], hits["given"], hits["shuffled"]
        if given.sum() <= baseline.sum():
            return BreakEven(obstacle="it does not beat the baseline even with true labels")
        if shuffled.sum() >= baseline.sum():
            return BreakEven(obstacle="it matches the baseline even with shuffled labels")
        if not self._over_shuffled(hits, "given").is_above_zero:
            return BreakEven(obstacle="its labels make no clear difference to it")

        chance = accuracy_of(scored.labels_under("shuffled"), self._true_labels)  # a shuffle leaves some right
        part_needed = (baseline.sum() - shuffled.sum()) / (given.sum() - shuffled.sum())
        gains = {}
        for accuracy in TRIED_ACCURACIES.tolist():  # Fieller's (1954) interval, found by trial
            part = (accuracy - chance) / (100 - chance)
            gains[accuracy] = self._difference(shuffled + part * (given - shuffled), baseline)
        low = min(accuracy for accuracy, gain in gains.items() if not gain.is_below_zero)
        high = min((accuracy for accuracy, gain in gains.items() if gain.is_above_zero), default=None)
        return BreakEven(float(chance + part_needed * (100 - chance)), low, high)

    def as_json(self) -> dict[str, Any]:
        classification = self.classification
        return {
            "classifier": classification.name if classification else None,
            "accuracy": rounded(classification.accuracy) if classification else None,
            "validation_accuracy": rounded(classification.validation_accuracy) if classification else None,
            "majority": rounded(self.majority),
            "baseline": rounded(self.baseline.errors.score()) if self.baseline else None,
            "reference": "baseline" if self.baseline else "given",
            "models": {model.name: model.as_json() for model in self.models},
        }

    @property
    def _caveat(self) -> str:
        return "" if self.seeds >= FEWEST_SEEDS else f" Under {FEWEST_SEEDS} seeds cannot make that sure."

    def _break_even_sentence(self, model: ModelUnderLabels) -> str:
        found = model.break_even
        if found.value is None:
            return f"{model.name} has no break-even: {found.obstacle}."
        if found.high is None:
            spread = f"anything from {found.low:.0f}% is possible, and even true labels give no clear gain"
        else:
            spread = f"{found.low:.0f} to {found.high:.0f}%"
        return (
            f"{model.name} would match the baseline with a classifier that is right {found.value:.0f}% of the time "
            f"({spread}), if its mistakes were as random as shuffled labels.{self._caveat}"
        )

    def _predicted_sentence(self, model: ModelUnderLabels) -> str:
        if model.effect:
            return f"With predicted labels, {model.effect.sentence()}"
        change = model.differences["predicted"]
        spread = "" if change.low is None else f" ({change.low:+z.1f} to {change.high:+z.1f})"
        finding = f"From true labels to predicted ones, {model.name} changes by {change.value:+z.1f} points{spread}."
        return finding + self._caveat

    def sentences(self) -> list[str]:
        if found := self.classification:
            lines = [
                f"The labels from {found.name} are right for {found.accuracy:.1f}% of the test people; "
                f"the commonest label is right for {self.majority:.1f}%."
            ]
            lines += [self._predicted_sentence(model) for model in self.models]
        elif self.models:
            lines = ["A gain with true labels is an upper bound. Set evaluate.classifier to see what is left of it."]
        else:
            return []
        return lines + [self._break_even_sentence(model) for model in self.models]
