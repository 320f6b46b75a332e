"""The stacked hourglass of Newell, Yang and Deng (2016), as an ordinary module.

Edit it, swap its layers or hook them: training follows `forward`, and `conversion.py` makes it fast where it can.
Nothing works in place, so a tensor that a hook has kept stays as it was.
"""

from typing import Self

from pydantic import Field, model_validator
from torch import Tensor, nn

from posefuse.data.skeleton import Skeleton
from posefuse.models.codecs import Heatmaps
from posefuse.models.fusion import Fusion, FusionBlock
from posefuse.models.network import Architecture, Forward, Network, Upsample, conv_norm_relu, heatmap_head
from posefuse.models.outputs import Outputs

STRIDE = 4


class HourglassArchitecture(Architecture):
    # Hourglasses in a row.
    stacks: int = Field(ge=1, le=32)
    # Channels of the residual stream.
    width: int = Field(ge=8, le=2048, multiple_of=8)
    # Halvings in each hourglass.
    depth: int = Field(ge=1, le=6)
    # Of the target Gaussians, in heatmap cells.
    sigma: float = Field(ge=0.25, le=16)
    # Each cell's squared error is weighted by 1 + peak_weight * target.
    peak_weight: float = Field(default=0, ge=0, le=1000)

    @model_validator(mode="after")
    def _halves_evenly(self) -> Self:
        step = STRIDE * 2**self.depth
        if self.input_size % step or self.input_size == step:
            raise ValueError(f"at depth {self.depth}, input_size must be a multiple of {step}, and above it")
        return self

    def build(self, fusion: Fusion) -> Network:
        return StackedHourglass(self, fusion)


class Residual(nn.Module):
    """A pre-activation bottleneck: 1 x 1, 3 x 3 and 1 x 1 convolutions at half the width."""

    def __init__(self, source: int, width: int) -> None:
        super().__init__()
        half = width // 2
        self.body = nn.Sequential(
            nn.BatchNorm2d(source),
            nn.ReLU(),
            *conv_norm_relu(source, half, 1),
            *conv_norm_relu(half, half, 3),
            nn.Conv2d(half, width, 1),
        )
        self.skip = nn.Identity() if source == width else nn.Conv2d(source, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        return self.body(features) + self.skip(features)


class Hourglass(nn.Module):
    """One branch keeps the resolution. The other halves it, goes through a smaller hourglass, and doubles it again."""

    def __init__(self, depth: int, width: int) -> None:
        super().__init__()
        self.fine = Residual(width, width)
        self.coarse = nn.Sequential(
            nn.MaxPool2d(2),
            Residual(width, width),
            Hourglass(depth - 1, width) if depth > 1 else Residual(width, width),
            Residual(width, width),
        )
        self.upsample = Upsample()

    def forward(self, features: Tensor) -> Tensor:
        coarse = self.coarse(features)
        return self.fine(features) + self.upsample(coarse)


class Readout(nn.Module):
    """A stack's heatmaps, and the next stack's input."""

    def __init__(self, width: int, skeleton: Skeleton, is_last: bool) -> None:
        super().__init__()
        self.features = nn.Sequential(*conv_norm_relu(width, width, 1))
        self.heatmaps = heatmap_head(width, skeleton)
        self.is_last = is_last
        if not is_last:
            self.remap_features = nn.Conv2d(width, width, 1)
            self.remap_heatmaps = nn.Conv2d(len(skeleton), width, 1, bias=False)

    def forward(self, stack_input: Tensor, stack_output: Tensor) -> tuple[Tensor, Tensor]:
        features = self.features(stack_output)
        heatmaps = self.heatmaps(features)
        if self.is_last:  # no stack follows, so the second result is not used
            return heatmaps, stack_input
        remapped = self.remap_features(features) + self.remap_heatmaps(heatmaps)
        return heatmaps, remapped + stack_input


class StackedHourglass(Network):
    repeated_blocks = (Residual, Hourglass, Readout, nn.MaxPool2d)

    def __init__(self, architecture: HourglassArchitecture, fusion: Fusion) -> None:
        super().__init__()
        size, width, skeleton = architecture.input_size, architecture.width, architecture.skeleton
        stacks = range(architecture.stacks)
        self.codec = Heatmaps(size, size // STRIDE, architecture.sigma, skeleton, architecture.peak_weight)
        self.stem = nn.Sequential(
            *conv_norm_relu(3, width // 4, 7, stride=2),
            Residual(width // 4, width // 2),
            nn.MaxPool2d(2),
            Residual(width // 2, width // 2),
            Residual(width // 2, width),
        )
        self.stacks = nn.ModuleList(
            nn.Sequential(Hourglass(architecture.depth, width), Residual(width, width)) for _ in stacks
        )
        self.readouts = nn.ModuleList(Readout(width, skeleton, stack == stacks[-1]) for stack in stacks)
        # The index of the stack that comes after each fusion site: the first, the middle one and the last.
        middle = max(len(stacks) // 2 - 1, 0)
        self.stack_after = {"A": 0, "B": middle, "C": stacks[-1]}
        self.fusion = FusionBlock(fusion, dict.fromkeys(self.stack_after, width))

    def forward(self, images: Tensor, activity: Tensor) -> Outputs:
        heatmaps, _ = self.run_stacks(images, activity)
        return heatmaps

    def run_stacks(self, images: Tensor, activity: Tensor) -> tuple[list[Tensor], Tensor]:
        """Each stack's heatmaps, and the last stack's features, which a further head can read."""
        features = self.stem(images - 0.5)  # (N, width, size / 4, size / 4), and so from here on
        site = self.fusion.site
        outputs = []
        for index, (stack, readout) in enumerate(zip(self.stacks, self.readouts, strict=True)):
            if site and index == self.stack_after[site]:
                features = self.fusion(site, features, activity)
            stack_output = stack(features)
            heatmaps, features = readout(features, stack_output)
            outputs.append(heatmaps)
        return outputs, stack_output

    def branch_ends(self) -> list[nn.Module]:
        bodies = [module.body for module in self.modules() if isinstance(module, Residual)]
        return [body[-1] for body in bodies if isinstance(body, nn.Sequential)]

    def fused(self) -> Forward:
        from posefuse.models.conversion import FusedNetwork  # it needs Triton

        return FusedNetwork(self)
