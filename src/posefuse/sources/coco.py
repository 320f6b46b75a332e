"""Annotations as COCO keypoints JSON."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from posefuse.data.geometry import Array, has_area, head_size
from posefuse.data.names import snake_name
from posefuse.data.skeleton import MPII, named_skeleton
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import value_digest
from posefuse.sources.annotations import (
    MODEL_LABELLED,
    NO_JOINTS,
    UNCHECKED_LABELS,
    Annotations,
    Person,
    box_or_span,
    without_placeholders,
)
from posefuse.sources.stated import (
    LEAST_LABEL_SCORE,
    UNSURE_PERSON,
    partners_of_order,
    partners_of_pairs,
    stated_labels,
    without_unsure_joints,
)

UNLABELLED, OCCLUDED, VISIBLE = 0, 1, 2
FLAGS = {UNLABELLED, OCCLUDED, VISIBLE}
# COCO-WholeBody keeps these beside the body's keypoints.
OTHER_PARTS = ("foot_kpts", "face_kpts", "lefthand_kpts", "righthand_kpts")
Record = dict[str, Any]


def corners(bbox: Any) -> Array:
    """A COCO box (x, y, width, height) as (x0, y0, x1, y1)."""
    x, y, width, height = np.array(bbox, float)
    return np.array([x, y, x + width, y + height])


def with_digest(content: Record, description: str) -> Record:
    """A COCO file that shows whether anyone has edited it since."""
    return {"info": {"description": description, "digest": value_digest(content)}, **content}


def is_unedited(content: Any) -> bool:
    """Whether it is still as `with_digest` made it."""
    info = content.get("info") if isinstance(content, dict) else None
    if not isinstance(info, dict) or "digest" not in info:
        return False
    return bool(info["digest"] == value_digest({key: value for key, value in content.items() if key != "info"}))


def _mark_model_labels(annotations: Annotations, content: Record) -> None:
    if MODEL_LABELLED not in str(content.get("info")).lower():
        return
    if not is_unedited(content):
        annotations.notes.append(UNCHECKED_LABELS)
        return
    for person in annotations.people:
        person.is_guess = True  # the roster adds the note, if any of them is stored


def _by_id(records: list[Record], kind: str, name: str) -> dict[str, Record]:
    found: dict[str, Record] = {}
    for record in records:
        first = found.setdefault(str(record.get("id")), record)
        if (first.get(name), first.get("keypoints")) != (record.get(name), record.get("keypoints")):
            raise ValueError(f"the {kind} id {record.get('id')} is repeated, for {first.get(name)} and {record[name]}")
    return found


def _limbs(category: Record) -> list[tuple[int, int]]:
    """COCO counts joints from 1 here; some tools count from 0."""
    pairs = np.array(category.get("skeleton") or [], int).reshape(-1, 2)
    first = 0 if 0 in pairs else 1
    return [(start, end) for start, end in (pairs - first).tolist() if max(start, end) < len(category["keypoints"])]


def _partners(category: Record, names: list[str]) -> dict[str, str]:
    """From Ultralytics' `flip_idx`, or from `flip_pairs` of names or of numbers that count from 0."""

    def named(joint: int | str) -> str:
        name = snake_name(joint) if isinstance(joint, str) else dict(enumerate(names)).get(joint, "")
        if name not in names:
            raise ValueError(f"flip_pairs names {joint!r}, which is no joint")
        return name

    pairs = [list(map(named, pair)) for pair in category.get("flip_pairs") or []]
    return partners_of_order(names, category.get("flip_idx")) or partners_of_pairs(pairs)


class _Categories:
    """The skeleton is that of the category named person, or else of the one with most annotations."""

    def __init__(self, content: Record) -> None:
        self.all = _by_id(content.get("categories") or [], "category", "name")
        named = {key: category for key, category in self.all.items() if category.get("keypoints")}
        self.names = {key: [snake_name(str(joint)) for joint in named[key]["keypoints"]] for key in named}
        uses = Counter(str(record.get("category_id")) for record in content["annotations"] if record.get("keypoints"))
        main = max(named, key=lambda key: (bool(uses[key]), self.name(key) == "person", uses[key]), default=None)
        self.skeleton = MPII if main is None else named_skeleton(self.names[main], _limbs(named[main]))
        self.partners = {} if main is None else _partners(named[main], self.names[main])
        self._orders: dict[tuple[str, int], list[int] | None] = {}

    def name(self, key: str) -> str:
        return str(self.all.get(key, {}).get("name", key)).lower()

    def order(self, key: str, points: int) -> list[int] | None:
        """Where a category lists each joint of the skeleton. None if it is another kind of thing."""
        if (key, points) not in self._orders:
            self._orders[key, points] = self._find_order(key, points)
        return self._orders[key, points]

    def _find_order(self, key: str, points: int) -> list[int] | None:
        names = self.names.get(key)
        if not self.names:
            if points != len(MPII):
                raise ValueError(
                    f"it has {points} keypoints, and `categories` names none; only MPII's 16 need no names"
                )
            names = list(MPII.joints)
        elif names is None:  # Label Studio files a skeleton under the id of one of its points
            fitting = [names for names in self.names.values() if len(names) == points]
            names = fitting[0] if len(fitting) == 1 else []
        if sorted(names) != sorted(self.skeleton.joints):
            return None
        if points != len(names):
            raise ValueError(f"it has {points} keypoints, but its category names {len(names)}")
        return [names.index(joint) for joint in self.skeleton.joints]


def _photos(content: Record) -> dict[str, Record]:
    """By id. Where the file lists its videos, their names take the place of ids, which other files use again."""
    photos = _by_id(content["images"], "image", "file_name")
    videos = [video for video in content.get("videos") or [] if isinstance(video, dict)]
    names = {str(video.get("id")): video.get("name") or video.get("file_name") for video in videos}
    if not names:
        return photos
    return {key: {"video_name": names.get(str(photo.get("video_id"))), **photo} for key, photo in photos.items()}


def _parse_person(record: Record, photo: Record, keypoints: Array) -> Person:
    if not FLAGS.issuperset(keypoints[:, 2].tolist()):
        raise ValueError("a keypoint's third number must be 0, 1 or 2; with a score there, it is a guess and no label")
    joints = without_placeholders(np.where(keypoints[:, 2:] == UNLABELLED, np.nan, keypoints[:, :2]))
    head = head_size(corners(record["bbox_head"])) if record.get("bbox_head") else record.get("head_size")
    if head is not None and float(head) < 0:
        raise ValueError(f"its head_size is {head}")
    # CVAT keeps the user's labels under `attributes`, and COCO Annotator under `metadata`.
    labels = stated_labels([photo.get("metadata"), photo, record.get("metadata"), record.get("attributes"), record])
    box = corners(record["bbox"]) if record.get("bbox") else None
    has_box = box is not None and has_area(box)
    width, height = float(photo.get("width") or 0), float(photo.get("height") or 0)
    person = Person(
        str(photo["file_name"]),
        joints,
        keypoints[:, 2] == VISIBLE,
        box if box is not None and has_box else box_or_span(None, joints),
        np.nan if head is None else float(head),
        area=float(record.get("area") or np.nan) if has_box else np.nan,
        stated_size=(width, height) if width and height else None,
        original=str((photo.get("extra") or {}).get("name", "")),  # Roboflow's
        image_id=photo["id"],
        annotation_id=record.get("id"),
    )
    person.set_labels(labels)
    return person


def _add_record(annotations: Annotations, record: Record, photo: Record, categories: _Categories) -> None:
    category, name = str(record.get("category_id")), str(photo["file_name"])
    numbers = np.array(record.get("keypoints") or [], float)
    if numbers.size % 3:
        raise ValueError(f"its keypoints are {numbers.size} numbers, which is not three for each")
    for part in OTHER_PARTS:
        if record.get(part) and np.any(record[part]):
            annotations.skip(f"part of a skeleton ({part})", name)
    if record.get("iscrowd"):
        annotations.skip("crowd region", name)
    elif not numbers.any():
        annotations.skip(NO_JOINTS, name)
    elif record.get("score") is not None and float(record["score"]) < LEAST_LABEL_SCORE:
        annotations.skip(UNSURE_PERSON, name)
    elif (order := categories.order(category, numbers.size // 3)) is None:
        annotations.skip(f"another skeleton ({categories.name(category)})", name)
    else:
        person = _parse_person(record, photo, numbers.reshape(-1, 3)[order])
        if scores := record.get("keypoint_scores"):  # MMPose's
            in_order = np.array(scores, float).reshape(len(order))[order]
            person.joints = without_unsure_joints(person.joints, in_order, annotations, name)
        person.entry = f"annotation {annotations.entries}"
        person.category_id = category if category in categories.names else None
        annotations.add(person)


def parse_coco(content: Record, path: Path) -> Annotations:
    place = "the file"
    try:
        categories, photos = _Categories(content), _photos(content)
        annotations = Annotations(path.name, categories.skeleton)
        annotations.partners, annotations.category_joints = categories.partners, categories.names
        for annotations.entries, record in enumerate(content["annotations"], start=1):
            place = f"annotation {annotations.entries}"
            if str(record["image_id"]) not in photos:
                raise ValueError(f"no image has the id {record['image_id']!r}")
            _add_record(annotations, record, photos[str(record["image_id"])], categories)
    except KeyError as error:
        raise UserError(f"{path}: {place} has no {error}") from error
    except (ValueError, TypeError, AttributeError) as error:
        raise UserError(f"{path}: {place} cannot be read as COCO keypoints: {error}") from error
    _mark_model_labels(annotations, content)
    return annotations


def mend_two_valued_flags(annotations: Annotations) -> None:
    """Some tools write 1 for a labelled joint and 0 for any other, where COCO's 1 means occluded."""
    if not annotations.people or any(person.visible.any() for person in annotations.people):
        return
    for person in annotations.people:
        person.visible = person.labelled
    annotations.notes.append("A file gives every labelled joint the flag 1, so they count as visible, not as occluded.")
