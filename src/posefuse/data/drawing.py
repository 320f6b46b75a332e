"""Skeletons drawn on RGB pictures."""

import cv2
import numpy as np

from posefuse.data.geometry import Array, box_side
from posefuse.data.skeleton import Skeleton

SIDE_COLOURS = {"right": (230, 159, 0), "left": (86, 180, 233), "middle": (240, 240, 240)}
OUTLINE = (20, 20, 20)
FRACTION_BITS = 4
FONT = cv2.FONT_HERSHEY_SIMPLEX
FARTHEST = 1 << 20  # keeps fixed-point coordinates inside 32 bits


def draw_skeleton(picture: Array, skeleton: Skeleton, joints: Array, shown: Array, person_size: float) -> None:
    """Draw in place: the person's right in orange, their left in blue."""
    shown = shown & np.isfinite(joints).all(axis=-1)
    fixed = (np.nan_to_num(joints).clip(-FARTHEST, FARTHEST) * 2**FRACTION_BITS).round().astype(int).tolist()
    width = max(1, round(person_size / 75))
    sides = skeleton.sides
    for start, end in skeleton.limbs:
        if shown[start] and shown[end]:
            named = {sides[start], sides[end]} - {"middle"}
            side = named.pop() if len(named) == 1 else "middle"
            for colour, thickness in ((OUTLINE, width + 2), (SIDE_COLOURS[side], width)):
                cv2.line(picture, fixed[start], fixed[end], colour, thickness, cv2.LINE_AA, FRACTION_BITS)
    for joint in np.flatnonzero(shown):
        for colour, radius in ((OUTLINE, width + 1), (SIDE_COLOURS["middle"], width)):
            cv2.circle(picture, fixed[joint], radius << FRACTION_BITS, colour, -1, cv2.LINE_AA, FRACTION_BITS)


def draw_name(picture: Array, name: str, box: Array) -> None:
    """Draw in place: a short text on a dark patch, above the middle of the box and inside the picture."""
    height = int(np.clip(box_side(box) / 14, 9, 60))
    thickness = max(1, height // 9)
    scale = cv2.getFontScaleFromHeight(FONT, height, thickness)
    (width, _), _ = cv2.getTextSize(name, FONT, scale, thickness)
    border = max(2, height // 4)
    patch = np.array([width, height]) + 2 * border
    wanted = np.array([(box[0] + box[2] - patch[0]) / 2, box[1] - patch[1]])
    left, top = np.minimum(wanted, np.array(picture.shape[1::-1]) - patch).clip(0).astype(int).tolist()
    cv2.rectangle(picture, (left, top), (left + int(patch[0]), top + int(patch[1])), OUTLINE, -1)
    origin = left + border, top + border + height
    cv2.putText(picture, name, origin, FONT, scale, SIDE_COLOURS["middle"], thickness, cv2.LINE_AA)
