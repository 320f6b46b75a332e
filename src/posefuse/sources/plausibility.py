"""Holding annotations against their photos."""

from pathlib import Path

import numpy as np

from posefuse.data.geometry import Array
from posefuse.data.photos import is_turned
from posefuse.plumbing.errors import UserError
from posefuse.sources.annotations import Person

EDGE = 0.05  # of the photo's side: a joint this far past its edge may be an honest estimate
LARGEST_FRACTION = 1.5


def require_stated_size(person: Person, photo: Path, size: Array) -> None:
    if person.stated_size is None or np.array_equal(person.stated_size, size):
        return
    (width, height), (real_width, real_height) = person.stated_size, size
    cause = "Was it resized or replaced after labelling?"
    if (height, width) == (real_width, real_height) and is_turned(photo):
        cause = "Its EXIF orientation turns it, and the labelling tool ignored that: remove the tag, or label it again."
    raise UserError(
        f"{person.place}: {person.image} is stated to be {width:g} x {height:g}, "
        f"but is {real_width} x {real_height} as displayed. {cause}"
    )


def _covers_nothing(box: Array, size: Array) -> bool:
    """It lies off the photo, or is so small that it must be in fractions."""
    left, top, right, bottom = box.tolist()
    width, height = size.tolist()
    is_on_photo = left < width - 0.5 and top < height - 0.5 and right > -0.5 and bottom > -0.5
    return not is_on_photo or max(right - left, bottom - top) <= LARGEST_FRACTION


def misfit(person: Person, size: Array) -> str | None:
    """Why these joints cannot belong to a photo of this (width, height), if they cannot."""
    joints = person.joints[person.labelled]
    beyond = (np.maximum(-joints, joints - size) / size).max(axis=1)  # in photo sides
    if np.abs(joints).max() <= LARGEST_FRACTION:
        cause = f"the joints are all within {LARGEST_FRACTION} of zero, so they look like fractions; give pixels of"
    elif np.count_nonzero(beyond > EDGE) > len(joints) / 2:
        cause = "most joints lie outside the photo; they may be for another size or orientation of"
    elif beyond.max() > 1:
        cause = f"a joint at {joints[beyond.argmax()].tolist()} is far off; leave it unlabelled if it is not in"
    elif _covers_nothing(person.box, size):
        cause = f"the box {person.box.round(2).tolist()} covers nothing of"
    elif (person.box[2:] - person.box[:2]).max() > 20 * size.max():
        cause = "the box is over 20 times the size of"
    else:
        return None
    return f"{person.place}: {cause} {person.image} ({size[0]} x {size[1]})"
