"""A transposed convolution that doubles a map, written as a matrix product, so that it can run in 8 bits."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class DoublingAsProduct(nn.Module):
    """With a kernel of 4 and a stride of 2, each 2 x 2 window of the input gives one 2 x 2 block of the output."""

    def __init__(self, layer: nn.ConvTranspose2d) -> None:
        super().__init__()
        source, self.width = layer.in_channels, layer.out_channels
        # Along each axis, tap 2a + b is from the window's cell 1 - a to the block's cell b.
        taps = layer.weight.detach().reshape(source, self.width, 2, 2, 2, 2).flip(2, 4)
        by_window_and_block = taps.permute(2, 4, 0, 3, 5, 1)
        self.matrix = nn.Parameter(by_window_and_block.reshape(4 * source, 4 * self.width))

    def forward(self, maps: Tensor) -> Tensor:
        count, _, height, width = maps.shape
        padded = functional.pad(maps.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1))
        corners = [
            padded[:, down : down + height + 1, across : across + width + 1] for down in (0, 1) for across in (0, 1)
        ]
        windows = torch.cat(corners, dim=-1)  # (N, H + 1, W + 1, 4 * source)
        blocks = (windows @ self.matrix).reshape(count, height + 1, width + 1, 2, 2, self.width)
        doubled = blocks.transpose(2, 3).reshape(count, 2 * height + 2, 2 * width + 2, self.width)
        return doubled[:, 1:-1, 1:-1].permute(0, 3, 1, 2)


def _is_doubling(layer: nn.Module) -> bool:
    if type(layer) is not nn.ConvTranspose2d or layer.bias is not None:
        return False
    form = layer.kernel_size, layer.stride, layer.padding, layer.output_padding, layer.dilation, layer.groups
    return form == ((4, 4), (2, 2), (1, 1), (0, 0), (1, 1), 1)


def write_doublings_as_products(network: nn.Module) -> None:
    for name, layer in list(network.named_modules()):
        if isinstance(layer, nn.ConvTranspose2d) and _is_doubling(layer):
            network.set_submodule(name, DoublingAsProduct(layer))
