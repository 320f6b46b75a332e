"""A batch of people as an augmentation, the network and a loss see it. All of it is on the device."""

from typing import NamedTuple

import torch
from torch import Tensor

from posefuse.data.views import resample
from posefuse.training.feed import Crops


class Batch(NamedTuple):
    images: Tensor  # (N, 3, size, size), RGB in 0..1
    joints: Tensor  # (N, joints, 2): x and y in the images' pixels
    wanted: Tensor  # (N, joints), bool: those that are targets
    visible: Tensor  # (N, joints), bool: those that are labelled and not occluded
    activity: Tensor  # (N,): the true label
    told: Tensor  # (N,): the label that the network is given, which `fusion.dropout` can make "unknown"
    progress: Tensor  # (N,): the part of the training that is done, for schedules. It is 1 in validation.

    def take(self, samples: slice | Tensor) -> "Batch":
        return Batch(*(tensor[samples] for tensor in self))

    def split(self, parts: int) -> list["Batch"]:
        pieces = (tensor.tensor_split(parts) for tensor in self)
        return [Batch(*part) for part in zip(*pieces, strict=True)]


def batch_of(crops: Crops, input_size: int) -> Batch:
    """Each stored crop turned, scaled and tinted as was drawn for it."""
    images = resample(crops.pixels, crops.affines, input_size) * crops.gains[..., None, None]
    images = images.clamp_(0, 1).contiguous(memory_format=torch.channels_last)
    return Batch(images, crops.joints, crops.wanted, crops.visible, crops.activity, crops.told, crops.progress)
