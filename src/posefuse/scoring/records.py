"""One predicted person in a JSON file: which joints it has, where they are, and how sure it is."""

from collections.abc import Mapping, Sequence

import numpy as np

from posefuse.data.geometry import Array
from posefuse.data.names import snake_name
from posefuse.data.skeleton import COCO_JOINTS, MPII
from posefuse.scoring.pckh import Truth
from posefuse.sources.coco import Record


def usual_joints(count: int, truth: Truth) -> tuple[str, ...]:
    """What so many unnamed joints are: the truth's, or else MPII's 16 or COCO's 17. Empty if none has that many."""
    return next((names for names in (truth.skeleton.joints, MPII.joints, COCO_JOINTS) if len(names) == count), ())


def _points(record: Record, count: int) -> Array | None:
    """(count, 2 or 3), if the record's keypoints are so many."""
    points = np.array(record.get("keypoints"), float)
    if points.ndim == 2:
        return points if len(points) == count and points.shape[1] in (2, 3) else None
    return points.reshape(count, -1) if points.size in (2 * count, 3 * count) else None


def joint_names(record: Record, truth: Truth, category_joints: Mapping[str, Sequence[str]]) -> tuple[str, ...]:
    """As it names them, or as the truth's file lists them for its category, or by their number. Empty if none fits."""
    if isinstance(record.get("joints"), dict):
        return tuple(map(snake_name, record["joints"]))
    of_category = category_joints.get(str(record.get("category_id")), ())
    candidates = (of_category, truth.skeleton.joints, MPII.joints, COCO_JOINTS)
    return next((tuple(names) for names in candidates if names and _points(record, len(names)) is not None), ())


def record_joints(record: Record, names: Sequence[str], truth: Truth) -> Array:
    """(joints, 2) in the truth's order, with NaN for those that are not among the record's `names`."""
    if not names:
        raise ValueError(f"its keypoints are not the truth's {len(truth.skeleton)} joints, nor MPII's or COCO's")
    if isinstance(record.get("joints"), dict):
        points = [(point["x"], point["y"]) for point in record["joints"].values()]
    else:
        points = np.array(record["keypoints"], float).reshape(len(names), -1)[:, :2].tolist()
    named = dict(zip(names, points, strict=True))
    return np.array([named.get(joint, (np.nan, np.nan)) for joint in truth.skeleton.joints], float)


def confidence(record: Record, names: Sequence[str]) -> float:
    """Its `score`, or else the mean of its joints' scores, or else zero."""
    if record.get("score") is not None:
        scores = [record["score"]]
    elif isinstance(record.get("joints"), dict):
        scores = [point.get("score") for point in record["joints"].values()]
    else:
        scores = np.array(record["keypoints"], float).reshape(len(names), -1)[:, 2:].ravel().tolist()
    return float(np.nan_to_num(np.array(scores or [0], float)).mean())
