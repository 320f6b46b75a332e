"""From photos and boxes to poses: exactly as the evaluate stage computes them, or quickly for video."""

import sys
from collections.abc import Sequence
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from posefuse.data.crops import Framing, cut_crop, fit_to_network
from posefuse.data.geometry import Array, box_side
from posefuse.data.photos import photo_size
from posefuse.data.views import input_to_photo, sampling_affines
from posefuse.inference.estimator import Estimator
from posefuse.inference.pose import Pose, Query, seen_joints
from posefuse.models.classifier import Classifier
from posefuse.models.fusion import UNKNOWN_ACTIVITY
from posefuse.plumbing.errors import UserError, first_line

if TYPE_CHECKING:
    from posefuse.inference.quick import QuickNetwork

QUICK_BATCH = 16
ONNX_MODULES = ("onnxruntime", "onnx", "onnxscript")
# The quick copy is refused if half the sure joints of a person move further than this part of their box.
SURE_SCORE, MOST_DRIFT = 0.3, 0.05
PEOPLE_BETWEEN_TRIALS = 32  # while the model is sure of nobody, as in a fade from black


def _crops(queries: Sequence[Query], framing: Framing) -> Array:
    """Cut as the store's are, so that results agree with evaluation."""
    to_photo = framing.to_photo(np.array([query.box for query in queries]))
    return np.array([cut_crop(query.photo, at, framing.crop_size) for query, at in zip(queries, to_photo, strict=True)])


def _say_why_not_quick(reason: str) -> None:
    print(f"Videos are predicted exactly, which is slower: {reason}.", file=sys.stderr)


class Poser:
    def __init__(self, model: Path, estimator: Estimator) -> None:
        self.model, self.estimator, self.card = model, estimator, estimator.card
        self.activities = list(self.card.fusion.activities)
        self.classifier: Classifier | None = None
        self._is_quick_right: bool | None = None  # until there is a person with sure joints to try it on
        self._people_until_trial = 0

    def use_classifier(self, folder: Path) -> None:
        """From now on it chooses the activity of everyone for whom none is given."""
        classifier = Classifier(folder, self.estimator.hardware)
        foreign = [name for name in classifier.card.activities if name not in self.activities]
        if self.activities and foreign:
            raise UserError(f"the classifier {folder} does not fit this model, which has no activity {foreign[0]!r}")
        self.classifier = classifier

    def exactly(self, queries: Sequence[Query]) -> list[Pose]:
        size = self.estimator.batch_size
        batches = (queries[start : start + size] for start in range(0, len(queries), size))
        return [pose for batch in batches for pose in self._poses(batch, quick=None)]

    def quickly(self, queries: Sequence[Query]) -> list[Pose]:
        """Where this model has no quick copy that is right, it is `exactly`."""
        quick = self._quick if queries else None
        if quick and self._is_quick_right is None:
            if self._people_until_trial <= 0:
                self._try_quick(quick, queries[0])
                self._people_until_trial = PEOPLE_BETWEEN_TRIALS
            self._people_until_trial -= len(queries)
        if quick and self._is_quick_right is not False:
            return self._poses(queries, quick)
        return self.exactly(queries)

    @property
    def video_batch_size(self) -> int:
        return max(self.estimator.batch_size, QUICK_BATCH)

    @cached_property
    def _quick(self) -> "QuickNetwork | None":
        if self.estimator.hardware.is_gpu or not self.estimator.module.network.suits_8_bits:
            return None
        if not all(map(find_spec, ONNX_MODULES)):
            _say_why_not_quick("the quick way needs posefuse's `onnx` extra")
            return None
        from posefuse.inference.quick import QuickNetwork

        try:
            return QuickNetwork(self.model, self.estimator.input_size)
        except Exception as error:  # the exporter fails in many ways on a fusion form of the user's
            _say_why_not_quick(f"the model cannot be exported ({first_line(error)})")
            return None

    def _try_quick(self, quick: "QuickNetwork", query: Query) -> None:
        """Eight bits can ruin a backbone with very large activations, so the copy is tried on the user's own person."""
        (exact,), (rough,) = self._poses([query], quick=None), self._poses([query], quick)
        is_sure = exact.keypoints[:, 2] >= SURE_SCORE
        if not is_sure.any():
            return
        drift = np.linalg.norm((exact.keypoints - rough.keypoints)[is_sure, :2], axis=1) / box_side(exact.box)
        self._is_quick_right = bool(np.median(drift) <= MOST_DRIFT)
        if not self._is_quick_right:
            _say_why_not_quick("in 8 bits this model puts the joints elsewhere")

    def _activity_names(self, queries: Sequence[Query]) -> list[str | None]:
        indices = [query.activity for query in queries]
        # A model without fusion has no names, and takes any index.
        names = [None if index is None or not self.activities else self.activities[index] for index in indices]
        open_places = [place for place, index in enumerate(indices) if index is None]
        if self.classifier and open_places:
            crops = _crops([queries[place] for place in open_places], self.classifier.card.framing)
            for place, name in zip(open_places, self.classifier.choose(crops), strict=True):
                names[place] = name
        return names

    def _exact_keypoints(self, queries: Sequence[Query], to_photo: Array, told: list[int]) -> Array:
        framing = self.card.framing
        crops = fit_to_network(_crops(queries, framing), framing, self.estimator.input_size)
        crop_to_photo = framing.to_photo(np.array([query.box for query in queries]))
        affines = sampling_affines(to_photo, crop_to_photo, framing.crop_size)
        inputs = torch.from_numpy(crops), torch.from_numpy(affines).float(), torch.tensor(told)
        return self.estimator.keypoints(*inputs, to_photo)

    def _poses(self, queries: Sequence[Query], quick: "QuickNetwork | None") -> list[Pose]:
        card, boxes = self.card, np.array([query.box for query in queries])
        sizes = np.array([photo_size(query.photo) for query in queries])
        to_photo = input_to_photo(boxes, sizes, card.framing, self.estimator.input_size, card.padded)
        names = self._activity_names(queries)
        told = [self.activities.index(name) if name in self.activities else UNKNOWN_ACTIVITY for name in names]
        if quick:
            keypoints = quick.keypoints([query.photo for query in queries], to_photo, told)
        else:
            keypoints = self._exact_keypoints(queries, to_photo, told)
        people = zip(keypoints, boxes, sizes, names, strict=True)
        return [Pose(points, box, card.skeleton, seen_joints(points, size), name) for points, box, size, name in people]
