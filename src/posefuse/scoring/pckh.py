"""PCKh: the share of labelled joints that lie within a part of the head's size of the truth.

Where there are no head rectangles, the unit is the longer side of the person's box, and the score has another name.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from posefuse.data.geometry import Array, box_side
from posefuse.data.skeleton import Skeleton
from posefuse.data.store import Store
from posefuse.plumbing.errors import UserError
from posefuse.sources.annotations import Person

Normaliser = Literal["head-box", "neck-to-head", "box"]
CURVE_POINTS = 51
# What a store, a file of predictions and `Truth` all hold of each person.
TRUTH_ARRAYS = ("joints", "labelled", "head_size", "box", "area", "image", "video")


class Metric(NamedTuple):
    name: str
    threshold: float
    unit: str
    needs: str

    def __str__(self) -> str:
        return f"{self.name}@{self.threshold}"

    @property
    def curve_thresholds(self) -> Array:
        return np.linspace(0, self.threshold, CURVE_POINTS).round(6)

    def keyed(self, scores: dict[str, Any]) -> dict[str, Any]:
        """Scores as files hold them: any that are not PCKh go under a key of their own."""
        return scores if self.name == "PCKh" else {"box_pck": scores}


METRICS: dict[Normaliser, Metric] = {
    "head-box": Metric("PCKh", 0.5, "head sizes", "a head rectangle"),
    "neck-to-head": Metric("PCKh", 0.5, "head lengths", "both the upper neck and the head top"),
    "box": Metric("box PCK", 0.1, "box sides", "a box"),
}


@dataclass(frozen=True)
class Truth:
    skeleton: Skeleton
    joints: Array  # (people, joints, 2)
    labelled: Array  # (people, joints)
    head_size: Array
    box: Array
    area: Array
    image: Array  # names, which are empty if the file has none
    video: Array
    # From upper neck to head top, where `only` has cut those joints away.
    head_length: Array | None = None

    @classmethod
    def of_store(cls, store: Store, rows: Array) -> Self:
        return cls(store.skeleton, *(getattr(store, name)[rows] for name in TRUTH_ARRAYS))

    @classmethod
    def of_people(cls, skeleton: Skeleton, people: Sequence[Person], videos: Array) -> Self:
        arrays = {name: np.array([getattr(person, name) for person in people]) for name in TRUTH_ARRAYS}
        arrays["video"] = videos  # as indices, where a person has a name
        return cls(skeleton, **arrays)

    def only(self, names: Sequence[str]) -> Self:
        """Some of the joints, in the order given. Every unit of length stays as it is."""
        columns = self.skeleton.positions(names)
        return replace(
            self,
            skeleton=self.skeleton.only(names),
            joints=self.joints[:, columns],
            labelled=self.labelled[:, columns],
            head_length=self._head_lengths(),
        )

    def _head_lengths(self) -> Array:
        """Zero for a person who lacks either end."""
        if self.head_length is not None:
            return self.head_length
        if not {"upper_neck", "head_top"} <= set(self.skeleton.joints):
            return np.zeros(len(self.joints))
        neck, top = self.skeleton.positions(["upper_neck", "head_top"])
        lengths = np.linalg.norm(self.joints[:, top] - self.joints[:, neck], axis=-1)
        return np.where(self.labelled[:, neck] & self.labelled[:, top], lengths, 0)

    def fitting(self, normaliser: Normaliser) -> Normaliser:
        """The one to use: `box` stands in for `head-box` if nobody has a head rectangle."""
        return "box" if normaliser == "head-box" and not (self.head_size > 0).any() else normaliser

    def unit(self, normaliser: Normaliser) -> Array:
        """Each person's unit of length, NaN where there is none. Such people are not scored."""
        units = {"head-box": self.head_size, "neck-to-head": self._head_lengths(), "box": box_side(self.box)}
        unit = units[normaliser]
        if not (unit > 0).any():
            metric = METRICS[normaliser]
            raise UserError(f"none of the people to score has {metric.needs}, which {metric.name} needs")
        return np.where(unit > 0, unit, np.nan)


@dataclass(frozen=True)
class Errors:
    distances: Array  # (..., people, joints), in the metric's unit
    counted: Array  # (people, joints)
    groups: dict[str, list[int]]
    metric: Metric

    @property
    def scored_people(self) -> Array:
        return np.asarray(self.counted.any(axis=1))

    def hits(self, threshold: float | None = None) -> Array:
        """A NaN is a miss."""
        return (self.distances <= (self.metric.threshold if threshold is None else threshold)) & self.counted

    def only(self, mask: Array) -> Self:
        return replace(self, counted=self.counted & mask)

    def tally(self, group: str = "total") -> tuple[Array, Array]:
        """Each person's hits, (..., people), and joints that count, (people,)."""
        joints = self.groups[group]
        return self.hits()[..., joints].sum(axis=-1), self.counted[:, joints].sum(axis=-1)

    def score(self, group: str = "total", threshold: float | None = None) -> float | None:
        """In percent, averaged over any leading axes. None when no such joint is labelled."""
        joints = self.groups[group]
        count = self.counted[:, joints].sum()
        if not count:
            return None
        hits = self.hits(threshold)[..., joints]  # (..., people, the group's joints)
        hits_per_seed = hits.sum(axis=(-2, -1))
        return float(100 * hits_per_seed.mean() / count)

    def seed_deviation(self, group: str = "total") -> float | None:
        hits, counts = self.tally(group)
        return float(100 * hits.sum(axis=1).std(ddof=1) / counts.sum()) if len(hits) > 1 and counts.any() else None

    def table(self, threshold: float | None = None) -> dict[str, float | None]:
        return {group: rounded(self.score(group, threshold)) for group in self.groups}

    def curve(self) -> list[float]:
        return [self.score("total", threshold) or 0.0 for threshold in self.metric.curve_thresholds]

    def area_under_curve(self) -> float:
        """The mean of `total` over thresholds from 0 to the metric's own."""
        return float(np.trapezoid(self.curve(), self.metric.curve_thresholds) / self.metric.threshold)


def rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 2) + 0.0  # adding zero turns -0.0 into 0.0


def measure(predicted: Array, truth: Truth, normaliser: Normaliser = "head-box") -> Errors:
    """`predicted` is (..., people, joints, 2 or 3), in photo pixels. A leading axis holds the seeds."""
    if predicted.shape[-3] != len(truth.joints):
        raise UserError(f"there are predictions for {predicted.shape[-3]:,} people but truth for {len(truth.joints):,}")
    normaliser = truth.fitting(normaliser)
    unit = truth.unit(normaliser)[:, None]
    distances = np.linalg.norm(predicted[..., :2] - truth.joints, axis=-1) / unit
    return Errors(distances, truth.labelled & ~np.isnan(unit), truth.skeleton.groups, METRICS[normaliser])
