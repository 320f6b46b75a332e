"""Annotated people, whichever file they came from."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from posefuse.data.crops import PIXELS_PER_SCALE
from posefuse.data.geometry import Array, bounding_box, enclosing_square, has_area, square
from posefuse.data.skeleton import MPII, Skeleton
from posefuse.plumbing.errors import UserError

MOST_PEOPLE = 1_000_000
LARGEST_FILE = 1_000_000_000
# MPII's boxes are typically this much larger than the span of the joints.
BOX_OVER_JOINTS = 1.25
PLACEHOLDERS = (9999, 99999, 65535)
# Reasons for which a person is not stored.
PHOTO_MISSING, PHOTO_UNREADABLE, NO_JOINTS = "photo missing", "photo unreadable", "no joints"
HELD_OUT_COPY = "in a held-out photo or a copy of one"
MODEL_LABELLED = "model-labelled"
UNCHECKED_LABELS = f"Some labels are marked as {MODEL_LABELLED}, so nobody may have checked them."


@dataclass(slots=True)
class Person:
    """Coordinates are 0-based photo pixels. `joints` is NaN where unlabelled, other numbers where unknown."""

    image: str
    joints: Array  # (joints, 2)
    visible: Array  # (joints,)
    box: Array
    head_size: float
    category: str = ""
    activity: str = ""
    video: str = ""
    area: float = np.nan  # of the person's outline, for OKS
    # The file and entry, for messages.
    file: Path = Path()
    entry: str = ""
    # What the file says beyond the person: their split, the photo's size and its name before a tool renamed it.
    split: str = ""
    stated_size: tuple[float, float] | None = None
    original: str = ""
    # COCO's, by which predictions name them.
    image_id: object = None
    annotation_id: object = None
    category_id: str | None = None
    # Which of the data set's folders of labels they come from, in the order in which those are read.
    round_index: int = 0
    # From a model-labelled file that nobody has edited.
    is_guess: bool = False

    @property
    def labelled(self) -> Array:
        return np.asarray(np.isfinite(self.joints).all(axis=-1))

    @property
    def place(self) -> str:
        return f"{self.file}, {self.entry or self.image}"

    def set_labels(self, labels: dict[str, str]) -> None:
        """Set fields such as `video` and `split`."""
        for name, value in labels.items():
            setattr(self, name, value)


class Round(NamedTuple):
    name: str
    photos: Path


@dataclass
class Annotations:
    dataset: str
    skeleton: Skeleton = field(default_factory=lambda: MPII)
    # MPII, or anything in its form, such as the demo. Its centres sit high on the body, so its boxes are moved down.
    is_mpii: bool = False
    entries: int = 0
    people: list[Person] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    # Photos in which something that was drawn is not stored, each with the reason.
    skipped_photos: dict[str, str] = field(default_factory=dict)
    # How a file was read, where that needs saying. They name no file: renaming one must not change the store.
    notes: list[str] = field(default_factory=list)
    # Each joint's partner in a mirror, as far as the files state it.
    partners: dict[str, str] = field(default_factory=dict)
    # The order in which each of COCO's categories lists the joints, by its id.
    category_joints: dict[str, list[str]] = field(default_factory=dict)
    # The name of the first round's folder, if it has one of its own, and the rounds after it.
    first_round_name: str = ""
    later_rounds: list[Round] = field(default_factory=list)

    def skip(self, reason: str, photo: str, count: int = 1) -> None:
        """Count and name something that was drawn and is not stored."""
        if count:
            self.skipped[reason] += count
            self.skipped_photos.setdefault(photo, reason)

    def add(self, person: Person) -> None:
        """Keep a usable person, or count why not."""
        if not person.labelled.any():
            self.skip(NO_JOINTS, person.image)
        elif not has_area(person.box):
            self.skip("no scale or box", person.image)
        elif person.head_size == 0:
            self.skip("head rectangle without area", person.image)
        else:
            self.people.append(person)
        require_few_enough(len(self.people))


def require_few_enough(count: int) -> None:
    if count > MOST_PEOPLE:
        raise UserError(f"the annotations list more than {MOST_PEOPLE:,} people, which is the limit")


def require_small_enough(path: Path, largest: int = LARGEST_FILE) -> None:
    if path.stat().st_size > largest:
        raise UserError(f"{path} is larger than {largest // 1_000_000:,} MB, the limit for such a file")


def read_yaml(path: Path) -> dict[str, Any]:
    """A labelling tool's settings."""
    try:
        content = YAML(typ="safe", pure=True).load(path)
    except YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    return content if isinstance(content, dict) else {}


def mpii_box(centre: Array, scale: float) -> Array:
    """The box of a 1-based centre and an MPII scale."""
    return square(centre - 1, PIXELS_PER_SCALE * scale)


def without_placeholders(points: Array) -> Array:
    """NaN in place of points such as (0, 0), (-1, -1) and (9999, 9999), which tools write for "none"."""
    if np.isinf(points).any():
        raise ValueError("a coordinate is infinite")
    x, y = points[..., :1], points[..., 1:]
    if not (x == y).any():
        return points
    is_placeholder = (x == y) & (x % 1 == 0) & ((x <= 0) | np.isin(x, PLACEHOLDERS))
    return np.where(is_placeholder, np.nan, points)


def box_or_span(box: Array | None, joints: Array) -> Array:
    """The given box if it has an area, or else one around the joints."""
    if box is not None and has_area(box):
        return box
    labelled = joints[np.isfinite(joints).all(axis=1)]
    return enclosing_square(bounding_box(labelled), BOX_OVER_JOINTS) if len(labelled) else np.full(4, np.nan)
