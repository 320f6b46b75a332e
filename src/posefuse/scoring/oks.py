"""COCO's object keypoint similarity (Lin et al. 2014; cocodataset.org/#keypoints-eval)."""

import numpy as np

from posefuse.data.geometry import Array, box_area
from posefuse.scoring.pckh import Truth

_PAIRED = {"eye": 0.025, "ear": 0.035, "shoulder": 0.079, "elbow": 0.072, "wrist": 0.062}
_PAIRED |= {"hip": 0.107, "knee": 0.087, "ankle": 0.089}
# How far COCO's annotators disagree on each of its 17 joints.
SIGMAS = {"nose": 0.026, **{f"{side}_{joint}": sigma for joint, sigma in _PAIRED.items() for side in ("left", "right")}}
OTHER_SIGMA = 0.07  # about their mean. It serves to pair people, and is in no score
EVERYONE = slice(None)
OUTLINE_OVER_BOX = 0.53  # the usual estimate of a person's area, where the annotations give none


def similarities(predicted: Array, truth: Truth, rows: list[int] | slice = EVERYONE) -> Array:
    """(..., people), from 0 to 1, against the people in `rows`. Zero for one who has no labelled joint."""
    sigmas = np.array([SIGMAS.get(joint, OTHER_SIGMA) for joint in truth.skeleton.joints])
    labelled, stated_area = truth.labelled[rows], truth.area[rows]
    area = np.where(stated_area > 0, stated_area, OUTLINE_OVER_BOX * box_area(truth.box[rows]))[:, None]
    squares = np.square(predicted[..., :2] - truth.joints[rows]).sum(axis=-1)
    closeness = np.nan_to_num(np.exp(-squares / (2 * area * (2 * sigmas) ** 2)))
    return np.asarray((closeness * labelled).sum(axis=-1) / labelled.sum(axis=-1).clip(1))


def oks_entry(predicted: Array, truth: Truth) -> dict[str, float]:
    """The mean over people, or nothing for other skeletons than COCO's."""
    if set(truth.skeleton.joints) != set(SIGMAS):
        return {}
    has_joints = truth.labelled.any(axis=1)
    return {"oks": round(float(similarities(predicted, truth)[..., has_joints].mean()), 4)}
