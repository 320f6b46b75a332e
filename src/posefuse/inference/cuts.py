"""Cuts between scenes: where most of the picture changes, and no pan or change of light explains it."""

from collections.abc import Iterable, Iterator

import cv2
import numpy as np

from posefuse.data.geometry import Array
from posefuse.inference.frames import Frame

SIDE = 40  # of a thumbnail, whatever the frame's shape
MARGIN = 5  # how far the camera may turn from one frame to the next, in a thumbnail's cells
SAMPLES_PER_CELL = 4  # along each side
BLUR = 0.8  # in cells, against a camera's noise and shake
BAR_LEVEL = 6  # rows and columns that are this dark in both pictures are black bars
# A cell has changed if its colour differs by this part of the pictures' contrast, kept between so many levels.
CHANGED_CONTRAST, FEWEST_LEVELS, MOST_LEVELS = 0.5, 4, 16
# It is a cut if at least this share of the cells has changed, and the two pictures correlate less than this.
LEAST_CHANGED, MOST_ALIKE = 0.35, 0.8


def thumbnail(pixels: Array) -> Array:
    # Averaging every pixel would cost as much as decoding them.
    sampled = cv2.resize(pixels, (SIDE * SAMPLES_PER_CELL,) * 2, interpolation=cv2.INTER_NEAREST)
    return cv2.resize(sampled, (SIDE, SIDE), interpolation=cv2.INTER_AREA)


def _without_bars(before: Array, after: Array) -> list[Array]:
    """Bars never change, and may be most of the frame: an upright phone video in a wide one."""
    is_lit = np.maximum(before, after).max(axis=2) > BAR_LEVEL
    left, top, width, height = cv2.boundingRect(is_lit.astype(np.uint8))
    if width * height < SIDE**2 / 4:  # too little to be a picture between bars
        return [before, after]
    return [cv2.resize(small[top : top + height, left : left + width], (SIDE, SIDE)) for small in (before, after)]


def _changed_share(first: Array, second: Array) -> float:
    contrast = max(first.std(), second.std())
    levels = np.clip(CHANGED_CONTRAST * contrast, FEWEST_LEVELS, MOST_LEVELS)
    return float((cv2.absdiff(first, second).max(axis=2) > levels).mean())


def is_cut(before: Array, after: Array) -> bool:
    """Between two thumbnails."""
    before, after = (cv2.GaussianBlur(small, (0, 0), BLUR) for small in _without_bars(before, after))
    if _changed_share(before, after) < LEAST_CHANGED:
        return False
    middle = before[MARGIN:-MARGIN, MARGIN:-MARGIN]
    if middle.std(axis=(0, 1)).max() < 1:  # a blank picture correlates with nothing
        return True
    likeness = cv2.matchTemplate(after, middle, cv2.TM_CCOEFF_NORMED)
    down, across = np.unravel_index(likeness.argmax(), likeness.shape)
    moved = after[down : down + len(middle), across : across + len(middle)]
    return float(likeness.max()) < MOST_ALIKE and _changed_share(middle, moved) >= LEAST_CHANGED


def with_cuts(frames: Iterable[Frame]) -> Iterator[Frame]:
    last = None
    for frame in frames:
        small = thumbnail(frame.pixels)
        yield frame._replace(follows_cut=last is not None and is_cut(last, small))
        last = small
