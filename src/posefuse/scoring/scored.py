"""One variant's predictions set against the store."""

from typing import Any

import numpy as np

from posefuse.data.geometry import Array, box_centre, box_side
from posefuse.data.store import Store
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.settings import Settings
from posefuse.scoring.intervals import Interval, difference_interval, share_interval
from posefuse.scoring.oks import oks_entry
from posefuse.scoring.pckh import Errors, Normaliser, Truth, measure, rounded
from posefuse.scoring.predictions import Predictions

CONTROLS = ("shuffled", "unknown")
FEWEST_VIDEOS = 4  # for an activity to get intervals


class Evaluation(Settings):
    # The unit of distance. `head-box` gives way to `box` where nobody has a head rectangle.
    normaliser: Normaliser
    # Average each prediction with that for the mirror image.
    flip_test: bool


def bounds(interval: Interval, name: str = "value") -> dict[str, float | None]:
    return {name: rounded(interval.value), "low": rounded(interval.low), "high": rounded(interval.high)}


def require_same_store(predictions: Predictions, store: Store) -> None:
    if predictions.about["store"] != store.digest:
        raise UserError(f"the predictions were made on another store than {store.path}")


class Scored:
    def __init__(self, predictions: Predictions, store: Store) -> None:
        require_same_store(predictions, store)
        self.predictions, self.store = predictions, store
        self.name: str = predictions.about["variant"]
        self.normaliser: Normaliser = predictions.about["evaluation"]["normaliser"]
        self.rows = predictions.test_rows
        self.truth = Truth.of_store(store, self.rows)
        self.errors = self.errors_under("test")
        validation_truth = Truth.of_store(store, predictions.validation_rows)
        self.validation_errors = measure(predictions.keypoints["validation"], validation_truth, self.normaliser)
        self.controls = [control for control in CONTROLS if control in predictions.keypoints]

    def errors_under(self, labelling: str) -> Errors:
        return measure(self.predictions.keypoints[labelling], self.truth, self.normaliser)

    def labels_under(self, labelling: str) -> Array:
        """What a contextual model was told for each test person."""
        return np.array(self.predictions.about["labellings"][labelling])

    def people_by_label(self, kind: str) -> dict[str, Array]:
        """For each label, a mask of the test people who are scored. Those with most people come first."""
        labels, is_scored = self.store.labels(kind)[self.rows], self.errors.scored_people
        counts = np.bincount(labels[is_scored])
        present = [label for label in np.argsort(-counts, kind="stable") if counts[label]]
        return {self.store.names[kind][label]: (labels == label) & is_scored for label in present}

    def has_enough_videos(self, people: Array) -> bool:
        return len(set(self.truth.video[people])) >= FEWEST_VIDEOS

    def _tally(self, group: str, people: Array | None) -> tuple[Array, Array]:
        return (self.errors if people is None else self.errors.only(people[:, None])).tally(group)

    def interval(self, group: str = "total", people: Array | None = None) -> Interval:
        return share_interval(*self._tally(group, people), self.truth.video)

    def gain_over(self, other: "Scored", people: Array | None = None) -> Interval:
        (ours, counts), (theirs, _) = self._tally("total", people), other._tally("total", people)
        return difference_interval(ours, theirs, counts, self.truth.video)

    def table(self) -> dict[str, Any]:
        """The scores of metrics/pckh.json. Validation people may lack the head rectangles that test people have."""
        test, validation = self.errors, self.validation_errors
        test_scores = test.table()
        # It is the official score. `details` has the total, as `validation_total`.
        validation_score = {"validation": rounded(validation.score("official"))}
        if test.metric == validation.metric:
            table = test.metric.keyed(test_scores | validation_score)
        else:
            table = test.metric.keyed(test_scores | {"validation": None}) | validation.metric.keyed(validation_score)
        return table | oks_entry(self.predictions.keypoints["test"], self.truth)

    def _in_box_units(self, joints: Array, rows: Array) -> Array:
        boxes = self.store.box[rows, None]
        return (joints - box_centre(boxes)) / box_side(boxes)[..., None]

    def mean_pose_errors(self) -> Errors:
        """Of always answering the mean pose of the people trained on, placed in each person's box."""
        store, answers = self.store, np.zeros_like(self.store.joints)
        for fold in self.predictions.about["folds"]:
            train, test = store.rows("train", fold), store.rows("test", fold)
            weights = store.labelled[train, :, None]
            mean = (self._in_box_units(store.joints[train], train) * weights).sum(axis=0) / weights.sum(axis=0).clip(1)
            answers[test] = box_centre(store.box[test, None]) + mean * box_side(store.box[test, None])[..., None]
        return measure(answers[self.rows], self.truth, self.normaliser)

    def variation(self) -> float:
        """How much predicted poses differ between people, as a part of how much true ones do. 0 is collapse."""

        def spread(joints: Array) -> float:
            poses = self._in_box_units(joints, self.rows)
            weights = self.truth.labelled[..., None]
            mean = (poses * weights).sum(axis=-3, keepdims=True) / weights.sum(axis=0).clip(1)
            return float(np.sqrt(np.mean(np.square(poses - mean) * weights)))

        return spread(self.predictions.keypoints["test"][..., :2]) / (spread(self.truth.joints) or 1)

    def details(self) -> dict[str, Any]:
        store, visible = self.store, self.store.visible[self.rows]
        # Annotations in which nothing is occluded say nothing about occlusion.
        is_known = (store.labelled & ~store.visible).any()
        return {
            "metric": str(self.errors.metric),
            "total": bounds(self.interval("total")),
            "official": bounds(self.interval("official")),
            "seed_deviation": rounded(self.errors.seed_deviation()),
            "validation_total": rounded(self.validation_errors.score()),
            "visible": rounded(self.errors.only(visible & is_known).score()),
            "occluded": rounded(self.errors.only(~visible).score()),
            "area_under_curve": rounded(self.errors.area_under_curve()),
            "mean_pose_official": rounded(self.mean_pose_errors().score("official")),
            "variation": round(self.variation(), 3),
            "people": int(self.errors.scored_people.sum()),
            "people_not_scored": int(np.sum(~self.errors.scored_people)),
            **{f"{control}_labels": rounded(self.errors_under(control).score()) for control in self.controls},
        }
