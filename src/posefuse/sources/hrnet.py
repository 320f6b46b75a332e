"""MPII as the JSON lists of HRNet and MMPose, which have no head boxes, activities or videos."""

from pathlib import Path
from typing import Any

import numpy as np

from posefuse.data.skeleton import MPII
from posefuse.data.store import MPII_DATASET
from posefuse.plumbing.errors import UserError
from posefuse.sources.annotations import Annotations, Person, mpii_box, without_placeholders
from posefuse.sources.mpii import read_ground_truth

GROUND_TRUTH_NAMES = ("gt_valid.mat", "mpii_gt_val.mat", "detections_our_format.mat")
SAME_POINT = 0.01


def _parse_person(record: dict[str, Any], position: int) -> Person:
    joints = np.full((len(MPII), 2), np.nan)
    if "joints" in record:  # the official test people have none
        # Despite its name, joints_vis means labelled.
        labelled = np.array(record["joints_vis"], float).reshape(len(MPII)) > 0
        joints[labelled] = without_placeholders(np.array(record["joints"], float).reshape(len(MPII), 2))[labelled] - 1
    box = mpii_box(without_placeholders(np.array(record["center"], float).reshape(2)), float(record["scale"]))
    return Person(str(record["image"]), joints, np.isfinite(joints[:, 0]), box, np.nan, entry=f"record {position}")


def _add_head_sizes(people: list[Person], folder: Path) -> None:
    """Take head sizes from a ground-truth file in `folder`, for the people whose joints are in it."""
    for path in filter(Path.exists, (folder / name for name in GROUND_TRUTH_NAMES)):
        joints, head_sizes = read_ground_truth(path)
        rows = {np.nan_to_num(pose - 1).round().astype(int).tobytes(): row for row, pose in enumerate(joints)}
        for position, person in enumerate(people):
            # By position if the list is the file's own, which rounding cannot upset.
            for row in (position, rows.get(np.nan_to_num(person.joints).round().astype(int).tobytes(), len(joints))):
                gaps = np.abs(joints[row] - 1 - person.joints) if row < len(joints) else np.array(np.nan)
                if np.isfinite(gaps).any() and np.nanmedian(gaps) < SAME_POINT:
                    person.head_size = head_sizes[row]
                    break


def parse_hrnet(records: list[Any], path: Path) -> Annotations:
    people = []
    for position, record in enumerate(records, start=1):
        try:
            people.append(_parse_person(record, position))
        except KeyError as error:
            raise UserError(f"{path}: record {position} has no {error}") from error
        except (ValueError, TypeError) as error:
            raise UserError(f"{path}: record {position} is not a person with 16 joints ({error})") from error
    _add_head_sizes(people, path.parent)
    annotations = Annotations(MPII_DATASET, is_mpii=True, entries=len(records))
    for person in people:
        annotations.add(person)
    return annotations
