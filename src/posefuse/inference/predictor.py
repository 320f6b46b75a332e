"""Poses in one's own photos and videos."""

from collections.abc import Generator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from posefuse.data.geometry import Array
from posefuse.data.names import UNKNOWN, label_name
from posefuse.data.photos import read_photo
from posefuse.inference.classes import animal_joint
from posefuse.inference.detections import LEAST_BOX_SCORE, Detections
from posefuse.inference.detector import DEFAULT_DETECTOR, SURE, Detector
from posefuse.inference.estimator import Estimator
from posefuse.inference.finding import Finding
from posefuse.inference.pose import Pose, Query, checked_box
from posefuse.inference.poser import Poser
from posefuse.inference.video_poses import PosedFrame, posed_frames
from posefuse.plumbing.errors import UserError, suggestion
from posefuse.plumbing.hardware import Hardware

__all__ = ["Pose", "PosedFrame", "Predictor", "Query"]
Photo = Path | str | Array


def _pixels(photo: Photo) -> Array:
    pixels = read_photo(Path(photo).expanduser()) if isinstance(photo, str | Path) else np.asarray(photo)
    if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or not pixels.size:
        raise UserError(f"a photo must be a height x width x 3 uint8 array, not {pixels.shape} {pixels.dtype}")
    return pixels


class Predictor:
    """`Predictor("models/mpii/C/seed0").predict("photo.jpg").joints["left_wrist"]`"""

    def __init__(
        self,
        model: Path | str,
        flip_test: bool = True,
        hardware: Hardware | None = None,
        detector: str = DEFAULT_DETECTOR,
        classifier: Path | str | None = None,
        detected_class: str | None = None,
    ) -> None:
        """`detected_class` is the detector's name for what a model of animals is to be given."""
        folder = Path(model).expanduser()
        self.estimator = Estimator(folder, hardware or Hardware(), flip_test)
        self.poser = Poser(folder, self.estimator)
        self.activities, self.skeleton = self.poser.activities, self.estimator.card.skeleton
        self._detector_name, self._detected_class = detector, detected_class
        if classifier:
            self.poser.use_classifier(Path(classifier).expanduser())

    @cached_property
    def detector(self) -> Detector:
        hardware = self.estimator.hardware
        return Detector(self._detector_name, hardware, self._detected_class, animal_joint(self.skeleton))

    def predict(self, photo: Photo, box: ArrayLike | None = None, activity: str | None = None) -> Pose | None:
        """`photo` is a file or an RGB uint8 array; `box` is (x0, y0, x1, y1). None if there is no box, and nobody."""
        corners = None if box is None else np.asarray(box, float)
        return self.predict_all([Query(_pixels(photo), corners, self.activity_index(activity))])[0]

    def predict_people(self, photo: Photo, activity: str | None = None) -> list[Pose]:
        """Everyone in the photo, the main person first."""
        pixels, index = _pixels(photo), self.activity_index(activity)
        return self.estimate([Query(pixels, box, index) for box in self.find_people(pixels)])

    def predict_all(self, queries: Sequence[Query]) -> list[Pose | None]:
        """`predict` for each query, in batches."""
        boxed = []
        for query in queries:
            boxes = self.find_people(query.photo) if query.box is None else [checked_box(query.box, query.photo)]
            boxed.append(Query(query.photo, boxes[0], query.activity) if boxes else None)
        poses = iter(self.estimate(list(filter(None, boxed))))
        return [next(poses) if query else None for query in boxed]

    def predict_video(
        self,
        video: Path | str,
        boxes: Sequence[ArrayLike] = (),
        activity: str | None = None,
        *,
        detections: Detections | None = None,
        people: int | None = None,
        min_score: float = SURE,
        smooth: bool = False,
        exact: bool = False,
    ) -> Generator[PosedFrame, None, None]:
        """Every frame in turn, with its people's poses by their numbers. With no boxes, it detects and tracks them.

        `people` keeps only so many main ones. With `exact`, a pose is what a photo of that frame would give.
        Frames that were lost are an error, which comes after all the others.
        """
        finding = self.finding(boxes, activity, detections, people, min_score)
        estimate = self.poser.exactly if exact else self.poser.quickly
        return posed_frames(Path(video).expanduser(), finding, estimate, self.poser.video_batch_size, smooth)

    def finding(
        self,
        boxes: Sequence[ArrayLike],
        activity: str | None,
        detections: Detections | None,
        people: int | None,
        min_score: float,
    ) -> Finding:
        """How people are to be found. The detector is loaded now if it is needed."""
        if people is not None and people < 1:
            raise UserError(f"the number of people to keep must be at least 1, not {people}")
        if len(boxes) and detections:
            raise UserError("give either boxes or detections, not both")
        index = self.activity_index(activity)
        detect = None if len(boxes) or detections else self.detector.detect
        return Finding(list(boxes), detections, detect, min_score, people, index)

    def read_detections(self, file: Path | str, min_score: float = LEAST_BOX_SCORE) -> Detections:
        path = Path(file).expanduser()
        return Detections(path, min_score, self.skeleton, self._detected_class, self._stated_activity)

    def find_people(self, photo: Array, least_score: float = SURE) -> list[Array]:
        """Their boxes, the large and sure ones first."""
        boxes, _ = self.detector.detect(photo, least_score)
        return list(boxes)

    def estimate(self, queries: Sequence[Query]) -> list[Pose]:
        """For queries that all have a box."""
        return self.poser.exactly(queries)

    def names_a_folder(self, activity: str) -> bool:
        """Whether it is meant as a classifier. An activity may share its name with a folder of photos."""
        path = Path(activity).expanduser()
        lies_in_a_folder = len(path.parts) > 1 and Path(path.parts[0]).is_dir()
        return label_name(activity) not in self.activities and (path.is_dir() or lies_in_a_folder)

    def activity_index(self, name: str | None) -> int | None:
        """Models without fusion take no activity, and accept any."""
        if name is None or not self.activities:
            return None
        if label_name(name) not in self.activities:
            raise self._no_such_activity(name)
        return self.activities.index(label_name(name))

    def _stated_activity(self, stated: dict[str, str]) -> int | None:
        """A file may state both levels of names. Its `category` may also be just the detector's class."""
        names = {kind: label_name(name) for kind, name in stated.items()}
        own_level = self.estimator.card.fusion.labels
        for kind in (own_level, "activity", "category"):
            if names.get(kind, UNKNOWN) != UNKNOWN and names[kind] in self.activities:
                return self.activities.index(names[kind])
        states_no_activity = names.get("activity", UNKNOWN) == UNKNOWN
        is_stated_as_unknown = names.get(own_level) == UNKNOWN
        has_no_fusion = not self.activities
        if states_no_activity or is_stated_as_unknown or has_no_fusion:
            return None
        raise self._no_such_activity(stated["activity"])

    def _no_such_activity(self, name: str) -> UserError:
        hint = suggestion(name, self.activities) or f" It knows: {', '.join(self.activities[:25])}."
        return UserError(f"this model has no activity {name!r}.{hint}")
