"""A person to estimate, and their estimated joints. This file needs no torch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from posefuse.data.geometry import Array, box_side, frame_box, has_area, intersection
from posefuse.data.photos import photo_size
from posefuse.data.skeleton import Skeleton
from posefuse.plumbing.errors import UserError

LARGEST_BOX = 20  # times the photo's longer side
# A joint is seen if its score reaches both of these: one absolute, one as a part of the person's best.
LEAST_SEEN_SCORE, LEAST_PART_OF_BEST = 0.1, 0.3


@dataclass(frozen=True)
class Query:
    """One person to estimate. Without a box, it is the photo's main person."""

    photo: Array
    box: Array | None = None
    # An index into the model's activities. Without one, the predictor's classifier chooses, if it has one.
    activity: int | None = None


@dataclass(frozen=True)
class Pose:
    keypoints: Array  # (joints, 3): x and y in photo pixels, and a score
    box: Array
    skeleton: Skeleton
    seen: Array  # (joints,): those that the model sees. It guesses at the others.
    # The name that was given, or that the classifier chose.
    activity: str | None = None

    @property
    def joints(self) -> dict[str, dict[str, float]]:
        rows = zip(self.skeleton.joints, self.keypoints.round(3).tolist(), self.seen.tolist(), strict=True)
        return {name: {"x": x, "y": y, "score": score, "seen": is_seen} for name, (x, y, score), is_seen in rows}

    @property
    def confidence(self) -> float:
        return float(self.keypoints[:, 2].mean())


# From queries that all have a box to their poses.
Estimate = Callable[[Sequence[Query]], list[Pose]]
# Poses by each person's number, or by the `track_id` that a file of detections gives them.
People = Mapping[Any, Pose]


def seen_joints(keypoints: Array, size: Array) -> Array:
    """In a photo of this (width, height)."""
    points, scores = keypoints[:, :2], keypoints[:, 2]
    is_inside = ((points >= -0.5) & (points <= size - 0.5)).all(axis=1)
    is_sure = scores >= max(LEAST_SEEN_SCORE, LEAST_PART_OF_BEST * scores.max())
    return np.asarray(is_inside & is_sure)


def checked_box(box: ArrayLike, photo: Array) -> Array:
    corners, size = np.asarray(box, float), photo_size(photo)
    if corners.shape != (4,) or not has_area(corners):
        raise UserError(f"the box {corners.tolist()} is not X0,Y0,X1,Y1 with X1 above X0 and Y1 above Y0")
    if not has_area(intersection(corners, frame_box(size))):
        raise UserError(f"the box {corners.tolist()} lies outside the {size[0]} x {size[1]} photo")
    if not 1 < box_side(corners) <= LARGEST_BOX * size.max():
        raise UserError(f"the box {corners.tolist()} cannot be a person's pixels in a {size[0]} x {size[1]} photo")
    return corners
