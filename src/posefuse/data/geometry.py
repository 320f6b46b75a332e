"""Affine maps and boxes, in the one coordinate convention.

Coordinates are (x, y), 0-based, with pixel centres on whole numbers: an image of width W
spans -0.5 to W - 0.5. A box is (x0, y0, x1, y1). An affine is 2 x 3. Every function takes
any number of leading batch axes.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]

HEAD_BOX_FACTOR = 0.6


def affine(xx: ArrayLike, xy: ArrayLike, x: ArrayLike, yx: ArrayLike, yy: ArrayLike, y: ArrayLike) -> Array:
    entries = np.stack(np.broadcast_arrays(xx, xy, x, yx, yy, y), axis=-1).astype(np.float64)
    return entries.reshape(*entries.shape[:-1], 2, 3)


def transform(affines: Array, points: Array) -> Array:
    """Map points of shape (..., K, 2)."""
    return points @ affines[..., :2].swapaxes(-1, -2) + affines[..., None, :, 2]


def compose(outer: Array, inner: Array) -> Array:
    """The map that applies `inner`, then `outer`."""
    result = outer[..., :2] @ inner
    result[..., 2] += outer[..., 2]
    return result


def invert(affines: Array) -> Array:
    linear = np.linalg.inv(affines[..., :2])
    return np.concatenate([linear, -linear @ affines[..., 2:]], axis=-1)


def grid_to_box(boxes: Array, size: int) -> Array:
    """The map from the pixels of a size x size image that covers the box exactly."""
    x0, y0, x1, y1 = np.moveaxis(boxes, -1, 0)
    step_x, step_y = (x1 - x0) / size, (y1 - y0) / size
    return affine(step_x, 0, x0 + step_x / 2, 0, step_y, y0 + step_y / 2)


def about_centre(size: int, degrees: Array, scale: Array, mirror: Array, shift: Array) -> Array:
    """Mirror, turn and scale a size x size grid about its centre, then move it by `shift` sides."""
    cos, sin = scale * np.cos(np.radians(degrees)), scale * np.sin(np.radians(degrees))
    sign = np.where(mirror, -1, 1)
    centre = (size - 1) / 2
    x, y = np.moveaxis(centre + shift * size, -1, 0)
    return compose(affine(sign * cos, -sin, x, sign * sin, cos, y), affine(1, 0, -centre, 0, 1, -centre))


def box_centre(boxes: Array) -> Array:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def box_side(boxes: Array) -> Array:
    """The longer side."""
    return np.max(boxes[..., 2:] - boxes[..., :2], axis=-1)


def shifted(boxes: Array, moves: Array) -> Array:
    """Both corners, moved by (dx, dy)."""
    return boxes + np.concatenate([moves, moves], axis=-1)


def square(centre: Array, side: ArrayLike) -> Array:
    half = np.asarray(side)[..., None] / 2
    return np.concatenate([centre - half, centre + half], axis=-1)


def enclosing_square(boxes: Array, factor: float) -> Array:
    return square(box_centre(boxes), box_side(boxes) * factor)


def bounding_box(points: Array) -> Array:
    return np.concatenate([points.min(axis=-2), points.max(axis=-2)], axis=-1)


def frame_box(sizes: Array) -> Array:
    """The box of a whole photo of (width, height)."""
    return np.concatenate([np.zeros_like(sizes), sizes], axis=-1) - 0.5


def intersection(first: Array, second: Array) -> Array:
    return np.concatenate([np.maximum(first, second)[..., :2], np.minimum(first, second)[..., 2:]], axis=-1)


def box_area(boxes: Array) -> Array:
    return np.prod(np.maximum(boxes[..., 2:] - boxes[..., :2], 0), axis=-1)


def overlap(first: Array, second: Array) -> Array:
    """Intersection over union."""
    shared = box_area(intersection(first, second))
    return shared / (box_area(first) + box_area(second) - shared)


def has_area(boxes: Array) -> Array:
    return np.all(np.isfinite(boxes), axis=-1) & np.all(boxes[..., 2:] > boxes[..., :2], axis=-1)


def head_size(head_boxes: Array) -> Array:
    """PCKh's unit of length. Zero for a rectangle with no area, NaN for an unknown one."""
    width, height = np.moveaxis(head_boxes[..., 2:] - head_boxes[..., :2], -1, 0)
    return np.where(width * height == 0, 0.0, HEAD_BOX_FACTOR * np.hypot(width, height))
