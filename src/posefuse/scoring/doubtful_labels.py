"""The training labels that a model most disagrees with. It learns from the many right ones, so these may be slips."""

from typing import NamedTuple

import numpy as np

from posefuse.data.geometry import Array, box_side
from posefuse.scoring.scored import Scored

# A prediction supports the points within about this part of the person's box.
REACH = 0.06
MOST_SWAPPED, MOST_SHOWN = 42, 60
LEAST_DISAGREEMENT = 0.3  # the score of a joint that the model puts far from its label


class Doubt(NamedTuple):
    row: int
    reason: str
    joints: list[int]  # those that it is about
    predicted: Array  # (joints, 2)


def _support(keypoints: Array, points: Array, sides: Array) -> Array:
    """(people, joints): about the height of each joint's heatmap at its point."""
    distances = np.linalg.norm(keypoints[..., :2] - points, axis=-1) / sides[:, None]
    return keypoints[..., 2] * np.exp(-0.5 * np.square(distances / REACH))


def _strongest(evidence: Array, least: float, count: int) -> list[int]:
    order = np.argsort(-evidence, kind="stable")[:count]
    return [int(person) for person in order if evidence[person] > least]


def doubtful_labels(scored: Scored) -> list[Doubt]:
    """First those that fit better with left and right swapped, and then those with joints far from sure guesses."""
    store, arrays = scored.store, scored.predictions.keypoints
    rows, (keypoints,) = store.rows("train"), arrays["train"]
    support = _support(keypoints, store.joints[rows], box_side(store.box[rows]))
    disagreement = (keypoints[..., 2] - support) * store.labelled[rows]  # (people, joints)

    swapped = _strongest(arrays["train_swap_gain"], 0, MOST_SWAPPED)
    worst_joint = disagreement.max(axis=1)
    worst_joint[swapped] = 0
    misplaced = _strongest(worst_joint, LEAST_DISAGREEMENT, MOST_SHOWN - len(swapped))

    def doubt(person: int, reason: str) -> Doubt:
        joints = np.flatnonzero(disagreement[person] >= disagreement[person].max() / 2)
        return Doubt(int(rows[person]), reason, joints.tolist(), keypoints[person, :, :2])

    return [
        *(doubt(person, "sides swapped") for person in swapped),
        *(doubt(person, "misplaced") for person in misplaced),
    ]
