"""Augmentations that work on the finished images: what one provides, random occlusion, and applying several.

The turns, scales, flips and tints that come before them are in `distortion.py`.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from posefuse.data.skeleton import Skeleton
from posefuse.models.catalogue import Catalogue
from posefuse.plumbing.errors import UserError, blaming
from posefuse.training.batch import Batch

# The sides of an occluding patch, as parts of the image's.
SMALLEST_PATCH, LARGEST_PATCH = 0.1, 0.35


class Augmentation(nn.Module):
    """An augmentation's file defines one subclass."""

    def __init__(self, skeleton: Skeleton, activities: Sequence[str]) -> None:
        """`activities` are the names that the batch's labels stand for."""
        super().__init__()
        self.skeleton, self.activities = skeleton, activities

    def forward(self, batch: Batch) -> Batch:
        """The batch with every sample changed. Torch's generator on the batch's device is seeded for each step."""
        raise NotImplementedError


class Occlusion(Augmentation):
    """A rectangle of one colour somewhere in the image (Zhong et al. 2020). The joints under it stay targets."""

    def forward(self, batch: Batch) -> Batch:
        images = batch.images
        count, size, device = len(images), images.shape[-1], images.device
        centres = size * torch.rand(count, 1, 2, device=device)
        sides = size * torch.empty(count, 1, 2, device=device).uniform_(SMALLEST_PATCH, LARGEST_PATCH)
        colours = torch.rand(count, 3, 1, 1, device=device)

        steps = torch.arange(size, device=device)[:, None]
        across, down = ((steps - centres).abs() < sides / 2).unbind(-1)  # each (N, size)
        patch = down[:, None, :, None] & across[:, None, None, :]  # (N, 1, size, size)
        is_covered = ((batch.joints - centres).abs() < sides / 2).all(dim=-1)
        return batch._replace(images=torch.where(patch, colours, images), visible=batch.visible & ~is_covered)


AUGMENTATIONS = Catalogue(Augmentation, "augmentation", {"occlusion": Occlusion})


def _require_same_form(name: str, before: Batch, after: object) -> None:
    if not isinstance(after, Batch):
        raise UserError(f"the augmentation {name} must return a Batch, such as batch._replace(images=…)")
    for field, old, new in zip(Batch._fields, before, after, strict=True):
        if not isinstance(new, Tensor) or (new.shape, new.dtype) != (old.shape, old.dtype):
            raise UserError(f"the augmentation {name} must keep `{field}` a {old.dtype} of shape {tuple(old.shape)}")


def _mixed(is_chosen: Tensor, changed: Batch, unchanged: Batch) -> Batch:
    fields = []
    for new, old in zip(changed, unchanged, strict=True):
        one_per_sample = (-1,) + (1,) * (old.dim() - 1)
        fields.append(torch.where(is_chosen.reshape(one_per_sample), new, old))
    batch = Batch(*fields)
    return batch._replace(images=batch.images.contiguous(memory_format=torch.channels_last))


class Augmenter(nn.Module):
    """Applies a job's augmentations in the order of their names, each to its share of the samples."""

    def __init__(self, shares: Mapping[str, float], skeleton: Skeleton, activities: Sequence[str]) -> None:
        super().__init__()
        self.shares = dict(sorted(shares.items()))
        self.augmentations = nn.ModuleList(AUGMENTATIONS[name](skeleton, activities) for name in self.shares)

    @torch.no_grad()
    def forward(self, batch: Batch) -> Batch:
        for (name, share), augmentation in zip(self.shares.items(), self.augmentations, strict=True):
            is_chosen = torch.rand(len(batch.images), device=batch.images.device) < share
            copy = Batch(*(tensor.clone() for tensor in batch))  # so that it may work in place
            with blaming(f"the augmentation {name}"):
                changed = augmentation(copy)
            _require_same_form(name, batch, changed)
            batch = _mixed(is_chosen, changed, batch)
        return batch
