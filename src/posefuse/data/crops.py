"""How a person is framed, and cut out of a photo."""

import math

import cv2
import numpy as np
from pydantic import Field

from posefuse.data.geometry import Array, affine, box_side, compose, enclosing_square, grid_to_box
from posefuse.plumbing.settings import Settings

PIXELS_PER_SCALE = 200  # the side of an MPII box of scale 1
UNBLURRED_SHRINK = 1.1
FILTER_REACH = 3  # crop pixels


class Framing(Settings):
    """A person's box grows by `margin` into the view that a network sees; the crop adds `context` around that."""

    # Stored pixels across the view.
    resolution: int = Field(ge=16, le=1024)
    # The view's side over the box's.
    margin: float = Field(ge=0.5, le=4)
    # Moves MPII's centres down by this times their scale.
    centre_shift: float = Field(ge=-100, le=100)
    # The crop's side over the view's. It must cover the augmentation.
    context: float = Field(ge=1, le=3)

    @property
    def crop_size(self) -> int:
        # An equal border on both sides puts the view on whole crop pixels.
        return self.resolution + 2 * math.ceil(self.resolution * (self.context - 1) / 2)

    def view(self, boxes: Array) -> Array:
        return enclosing_square(boxes, self.margin)

    def to_photo(self, boxes: Array) -> Array:
        """From (N, 4) boxes, the (N, 2, 3) maps from the stored crops' pixels to the photos'."""
        with_context = enclosing_square(self.view(boxes), self.crop_size / self.resolution)
        return grid_to_box(with_context, self.crop_size)

    def recentre(self, mpii_boxes: Array) -> Array:
        """Move MPII's boxes down by `centre_shift` times their scale."""
        drop = box_side(mpii_boxes)[..., None] * self.centre_shift / PIXELS_PER_SCALE
        return mpii_boxes + drop * np.array([0, 1, 0, 1])


def cut_crop(photo: Array, to_photo: Array, size: int) -> Array:
    """Resample an upright square of the photo, black beyond its edges, low-passed so that it does not alias."""
    shrink = to_photo[0, 0]
    reach = FILTER_REACH * max(shrink, 1)
    limits = photo.shape[1::-1]
    left, top = np.clip(np.floor(to_photo[:, 2] - reach), 0, limits).astype(int)
    right, bottom = np.clip(np.ceil(to_photo[:, 2] + shrink * size + reach), 0, limits).astype(int)
    region = photo[top:bottom, left:right]
    if not region.size:
        return np.zeros((size, size, 3), np.uint8)

    to_region = compose(affine(1, 0, -left, 0, 1, -top), to_photo)
    while shrink >= 2 and min(region.shape[:2]) >= 2:
        height, width = region.shape[0] // 2, region.shape[1] // 2
        region = cv2.resize(region[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)
        to_region = compose(affine(0.5, 0, -0.25, 0, 0.5, -0.25), to_region)
        shrink /= 2
    if shrink > UNBLURRED_SHRINK:
        region = cv2.GaussianBlur(region, (3, 3), 0.5 * math.sqrt(shrink**2 - 1))
    return cv2.warpAffine(region, to_region, (size, size), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)


def fit_to_network(crops: Array, framing: Framing, input_size: int) -> Array:
    """Shrink crops that are finer than the network's input, which bilinear sampling would alias."""
    if input_size >= framing.resolution:
        return crops
    size = round(framing.crop_size * input_size / framing.resolution)
    return np.stack([cv2.resize(crop, (size, size), interpolation=cv2.INTER_AREA) for crop in crops])
