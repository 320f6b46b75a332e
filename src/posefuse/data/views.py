"""From a stored crop to the image that a network sees."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from posefuse.data.crops import Framing
from posefuse.data.geometry import Array, affine, compose, frame_box, grid_to_box, has_area, intersection, invert


def input_to_photo(boxes: Array, photo_sizes: Array, framing: Framing, input_size: int, padded: bool) -> Array:
    """Without padding, a view that leaves the photo is cut at its edge and stretched back to a square."""
    views = framing.view(boxes)
    if not padded:
        clipped = intersection(views, frame_box(photo_sizes))
        views = np.where(has_area(clipped)[:, None], clipped, views)
    return grid_to_box(views, input_size)


def sampling_affines(input_to_photo: Array, crop_to_photo: Array, crop_size: int) -> Array:
    """From input pixels to the -1..1 square of the crop, which does not change when the crop is shrunk."""
    to_unit = affine(2 / crop_size, 0, 1 / crop_size - 1, 0, 2 / crop_size, 1 / crop_size - 1)
    return compose(to_unit, compose(invert(crop_to_photo), input_to_photo))


def resample(crops: Tensor, affines: Tensor, size: int) -> Tensor:
    """uint8 crops (N, S, S, 3) to images (N, 3, size, size) in 0..1.

    The grid is built by broadcasting: `affine_grid` is a matrix product, which bf16 and TF32 would round.
    """
    steps = torch.arange(size, device=crops.device, dtype=torch.float32)
    per_x, per_y, origin = affines[:, None, None].unbind(-1)
    grid = per_x * steps[:, None] + per_y * steps[:, None, None] + origin
    return functional.grid_sample(crops.permute(0, 3, 1, 2).float(), grid, align_corners=False) / 255
