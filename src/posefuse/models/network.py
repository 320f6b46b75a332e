"""What a network's file provides."""

from abc import abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Self

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from posefuse.data.skeleton import MPII, Skeleton
from posefuse.models.catalogue import Catalogue
from posefuse.models.codecs import Codec
from posefuse.models.fusion import Fusion
from posefuse.models.outputs import Outputs
from posefuse.plumbing.settings import Settings

# A network, or a faster form of it: from images and activities to its outputs.
Forward = Callable[[Tensor, Tensor], Outputs]


class Network(nn.Module):
    codec: Codec
    # Blocks that repeat are compiled one by one and share the result, which keeps compilation short.
    repeated_blocks: tuple[type[nn.Module], ...] = ()
    # Whether nearly all its work is in linear layers, which video on a CPU then runs in 8 bits.
    suits_8_bits = False

    def forward(self, images: Tensor, activity: Tensor) -> Outputs:
        """From RGB images in 0..1 to a list of supervised outputs, of which the last is the prediction.

        A network with further heads returns a dictionary instead, with that list under the name `pose`.
        """
        raise NotImplementedError

    def load_pretrained(self) -> None:
        """Called once, before training starts."""

    def backbone_layers(self) -> list[nn.Module]:
        """The pretrained parts, from the input up. A recipe can give them lower rates."""
        return []

    def branch_ends(self) -> list[nn.Module]:
        """The last layer of each residual branch. The check of a fast path shrinks them, to calm the gradients."""
        return []

    def fused(self) -> Forward | None:
        """This network in the fused kernels, for training. None if they were not made for its kind."""
        return None


class Architecture(Settings):
    """A network's section of `params.yaml`, without `train`. A network's file defines one subclass."""

    # The side of the image, in pixels.
    input_size: int = Field(ge=16, le=1024)
    # Filled in from the data.
    skeleton: Skeleton = Field(default=MPII, exclude=True)

    @abstractmethod
    def build(self, fusion: Fusion) -> Network:
        """A new network, with random weights."""

    def pinned(self) -> Self:
        """These settings, with outside files known by content and all that is needed to build offline."""
        return self


NETWORKS = Catalogue(Architecture, "network", {}, Path(__file__).parent)  # type: ignore[type-abstract]


def heatmap_head(width: int, skeleton: Skeleton = MPII) -> nn.Conv2d:
    """Starts near zero, as heatmaps are almost everywhere, so that the first steps are not spent getting there."""
    head = nn.Conv2d(width, len(skeleton), 1)
    assert head.bias is not None
    nn.init.normal_(head.weight, std=0.001)
    nn.init.zeros_(head.bias)
    return head


def conv_norm_relu(source: int, width: int, kernel: int, stride: int = 1) -> list[nn.Module]:
    """The convolution has no bias, since the normalisation would cancel it."""
    return [nn.Conv2d(source, width, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(width), nn.ReLU()]


@torch.fx.wrap  # a traced network shows it as one step
def upsample(maps: Tensor) -> Tensor:
    """Nearest neighbour, to twice the size."""
    if torch.compiler.is_dynamo_compiling():
        # Compiled, `interpolate` scatters its gradients. Those of this copy are a plain sum.
        count, channels, height, width = maps.shape
        pixels = maps.permute(0, 2, 3, 1)[:, :, None, :, None]  # (N, H, 1, W, 1, C)
        doubled = pixels.expand(-1, -1, 2, -1, 2, -1).reshape(count, 2 * height, 2 * width, channels)
        return doubled.permute(0, 3, 1, 2)
    # CUDA's autocast would promote it, and all that follows, to fp32.
    with torch.autocast("cuda", enabled=False):
        return functional.interpolate(maps, scale_factor=2)


class Upsample(nn.Module):
    def forward(self, maps: Tensor) -> Tensor:
        return upsample(maps)


def move_network(network: nn.Module, device: torch.device) -> None:
    """To the device, with its filters in channels-last order, which the fastest convolutions want."""
    network.to(device)
    for weight in network.parameters():
        if weight.dim() == 4:
            weight.data = weight.data.to(memory_format=torch.channels_last)
