"""How joints are written in a network's output, and read back. Joints are in input pixels."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from posefuse.data.skeleton import MPII, Skeleton


class Codec(Protocol):
    @property
    def zero_is_collapse(self) -> bool:
        """Whether a loss no better than that of an all-zero output means that training has failed."""

    def encode(self, joints: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
        """The target, and the weight of each of its entries in the squared error."""

    def mirror(self, output: Tensor) -> Tensor:
        """The output for the mirror image."""

    def decode(self, output: Tensor) -> Tensor:
        """(N, joints, 3): x, y and a score."""


def _swap_sides(output: Tensor, skeleton: Skeleton) -> Tensor:
    # Indexing by a list would copy it to the device, which a CUDA graph cannot record.
    return torch.stack([output[:, joint] for joint in skeleton.mirrored or ()], dim=1)


def _refine(profiles: Tensor, peaks: Tensor) -> Tensor:
    """The summit of a parabola through the logarithms of three neighbours: exact for a Gaussian."""
    middle = peaks.clamp(1, profiles.shape[-1] - 2)
    logarithms = profiles.clamp_min(1e-10).log()
    before, at, after = (logarithms.gather(-1, middle + offset) for offset in (-1, 0, 1))
    bend = 2 * at - before - after
    summit = middle + (after - before) / (2 * bend.clamp_min(1e-6))
    return peaks + torch.where(bend > 1e-6, summit - peaks, 0).clamp(-0.5, 0.5)


@dataclass(frozen=True)
class Heatmaps:
    input_size: int
    size: int
    sigma: float
    skeleton: Skeleton = MPII
    # Nearly all of a heatmap is background, so the few cells around the joint can be made to count for more.
    peak_weight: float = 0
    zero_is_collapse = True

    def encode(self, joints: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
        centres = (joints + 0.5) * (self.size / self.input_size) - 0.5
        inside = wanted & ((centres >= -0.5) & (centres <= self.size - 0.5)).all(dim=-1)
        cells = torch.arange(self.size, device=joints.device)
        offsets = cells - centres[..., None]  # (N, joints, 2, size): from the joint to each cell, in x and in y
        # The floor keeps the far tails from becoming denormal numbers, which CPUs multiply very slowly.
        exponents = (offsets.square() / (-2 * self.sigma**2)).clamp_min(-15)
        bells = exponents.exp() * inside[..., None, None]
        across, down = bells.unbind(2)  # each (N, joints, size); a Gaussian in two dimensions is their outer product
        target = down[..., :, None] * across[..., None, :]  # (N, joints, size, size)
        weights = inside[..., None, None].float()
        if self.peak_weight:
            weights = weights + self.peak_weight * target
        return target, weights

    def mirror(self, output: Tensor) -> Tensor:
        return _swap_sides(output, self.skeleton).flip(-1)

    def decode(self, output: Tensor) -> Tensor:
        score, place = output.flatten(2).max(dim=-1, keepdim=True)
        row, column = place // self.size, place % self.size
        # Each is (N, joints, size): the heatmap's row, and its column, through the peak.
        through_row = output.gather(2, row[..., None].expand(-1, -1, 1, self.size))[:, :, 0]
        through_column = output.gather(3, column[..., None].expand(-1, -1, self.size, 1))[..., 0]
        cells = torch.cat([_refine(through_row, column), _refine(through_column, row)], dim=-1)
        return torch.cat([(cells + 0.5) * (self.input_size / self.size) - 0.5, score.clamp(0, 1)], dim=-1)


@dataclass(frozen=True)
class Coordinates:
    """Each joint's offsets from the view's centre, divided by its side. With no confidence, scores are 1."""

    input_size: int
    skeleton: Skeleton = MPII
    zero_is_collapse = False

    def encode(self, joints: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
        weights = wanted[..., None].float()
        return ((joints + 0.5) / self.input_size - 0.5) * weights, weights

    def mirror(self, output: Tensor) -> Tensor:
        x, y = _swap_sides(output, self.skeleton).unbind(-1)
        return torch.stack([-x, y], dim=-1)

    def decode(self, output: Tensor) -> Tensor:
        return torch.cat([(output + 0.5) * self.input_size - 0.5, torch.ones_like(output[..., :1])], dim=-1)
