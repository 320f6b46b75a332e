"""The official annotation file: a MATLAB struct named RELEASE."""

from pathlib import Path

import numpy as np

from posefuse.data.geometry import Array, head_size
from posefuse.data.skeleton import MPII
from posefuse.data.store import DRAWN_DATASET, MPII_DATASET
from posefuse.plumbing.errors import UserError
from posefuse.sources.annotations import Annotations, Person, mpii_box, require_few_enough
from posefuse.sources.matlab import Struct, number, read_mat, struct, structs, text

JOINT_COUNT = len(MPII)


def read_release(path: Path) -> Struct:
    release = struct(read_mat(path, "RELEASE")["RELEASE"])
    for name in ("annolist", "img_train"):
        if name not in release:
            raise UserError(f"{path}: RELEASE has no field {name}")
    require_few_enough(np.size(release["annolist"]))
    return release


def image_name(entry: Struct) -> str:
    return text(struct(entry.get("image")).get("name"))


def rectangle_box(rectangle: Struct) -> Array:
    centre = struct(rectangle.get("objpos"))
    return mpii_box(np.array([number(centre.get("x")), number(centre.get("y"))]), number(rectangle.get("scale")))


def parse_person(rectangle: Struct, image: str) -> Person:
    joints = np.full((JOINT_COUNT, 2), np.nan)
    visible = np.zeros(JOINT_COUNT, bool)
    for point in structs(struct(rectangle.get("annopoints")).get("point")):
        joint = number(point.get("id"))
        if joint not in range(JOINT_COUNT):
            raise ValueError(f"{image} has the joint id {joint:g}; ids run from 0 to {JOINT_COUNT - 1}")
        x, y = number(point.get("x")), number(point.get("y"))
        joints[int(joint)] = x - 1, y - 1  # MATLAB counts pixels from 1
        visible[int(joint)] = number(point.get("is_visible")) != 0  # an empty flag is NaN, and counts as visible
    head = np.array([number(rectangle.get(corner)) for corner in ("x1", "y1", "x2", "y2")])
    # A missing head rectangle gives 0, for which `Annotations.add` skips the person.
    head_length = float(np.nan_to_num(head_size(head)))
    return Person(image, joints, visible, rectangle_box(rectangle), head_length)


def read_mpii(path: Path) -> Annotations:
    release = read_release(path)
    entries = structs(release["annolist"])
    activities = structs(release.get("act")) or [{}] * len(entries)
    annotated = np.atleast_1d(release["img_train"])
    videos = dict(enumerate(np.atleast_1d(release.get("video_list", [])), start=1))
    if not len(entries) == len(activities) == len(annotated):
        raise UserError(f"{path}: annolist, act and img_train differ in length")

    dataset = DRAWN_DATASET if text(release.get("version")) == DRAWN_DATASET else MPII_DATASET
    annotations = Annotations(dataset, is_mpii=True, entries=len(entries))
    try:
        for entry, activity, is_annotated in zip(entries, activities, annotated, strict=True):
            if not is_annotated:
                annotations.skipped["test entry"] += 1
                continue
            # vididx counts from 1 into video_list. Without that list, the number itself names the video.
            video_number = int(np.nan_to_num(number(entry.get("vididx"))))
            # An entry with no rectangle at all counts as one without joints.
            for rectangle in structs(entry.get("annorect")) or [{}]:
                person = parse_person(rectangle, image_name(entry))
                person.category, person.activity = text(activity.get("cat_name")), text(activity.get("act_name"))
                person.video = text(videos.get(video_number, video_number)) if video_number > 0 else ""
                annotations.add(person)
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} does not have MPII's structure: {error}") from error
    return annotations


def read_ground_truth(path: Path) -> tuple[Array, Array]:
    """Joints (1-based, NaN where unlabelled) and head sizes from a file of the `gt_valid.mat` form."""
    content = read_mat(path, "pos_gt_src", "jnt_missing", "headboxes_src", squeeze=False)
    try:
        joints = content["pos_gt_src"].reshape(JOINT_COUNT, 2, -1).transpose(2, 0, 1).astype(float)
        joints[content["jnt_missing"].T != 0] = np.nan
        return joints, head_size(content["headboxes_src"].reshape(4, len(joints)).T.astype(float))
    except (ValueError, IndexError) as error:
        raise UserError(f"{path}: pos_gt_src, jnt_missing and headboxes_src do not fit each other") from error
