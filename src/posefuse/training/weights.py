"""A network's weights in one buffer, so that an update of all of them is one launch."""

import math
from collections.abc import Iterable, Sequence
from itertools import chain, groupby
from typing import NamedTuple

import torch
from torch import Tensor, nn

from posefuse.plumbing.errors import UserError
from posefuse.training.rules import Rule

ALIGNMENT = 4  # floats: GPU kernels expect each tensor to start at a multiple of 16 bytes


class Group(NamedTuple):
    """The weights of one rule, which lie together."""

    rule: Rule
    values: Tensor
    gradient: Tensor

    def matrices(self, flat: Tensor) -> Tensor:
        """Anything laid out as `values` is, seen as (weights, rows, columns) without the padding."""
        rows, columns = self.rule.matrix
        padded = flat.view(-1, _aligned(rows * columns))
        return padded[:, : rows * columns].unflatten(1, (rows, columns))


def _aligned(size: int) -> int:
    return ALIGNMENT * math.ceil(size / ALIGNMENT)


def _padded_length(tensors: Iterable[Tensor]) -> int:
    """In the buffer, with their padding."""
    return sum(_aligned(tensor.numel()) for tensor in tensors)


def _in_buffer_order(tensor: Tensor) -> Tensor:
    """The buffer has one order, whatever a tensor's own was: channels-last for filters, and row by row for the rest."""
    ordered = tensor.permute(0, 2, 3, 1) if tensor.dim() == 4 else tensor
    return ordered.reshape(-1)


def _from_buffer_order(values: Tensor, shape: torch.Size) -> Tensor:
    if len(shape) != 4:
        return values.view(shape)
    count, channels, height, width = shape
    return values.view(count, height, width, channels).permute(0, 3, 1, 2)


def _pieces(tensors: Iterable[Tensor], zeros: Tensor) -> list[Tensor]:
    """What to concatenate for the buffer: each tensor's values, and any padding after them."""
    pieces = []
    for tensor in tensors:
        pieces.append(_in_buffer_order(tensor))
        if padding := _aligned(tensor.numel()) - tensor.numel():
            pieces.append(zeros[:padding])
    return pieces


def _move_into_buffer(tensors: Sequence[Tensor], zeros: Tensor) -> Tensor:
    """Each tensor becomes a view of the buffer that is returned."""
    buffer = torch.cat(_pieces((tensor.detach() for tensor in tensors), zeros))
    places = buffer.split([_aligned(tensor.numel()) for tensor in tensors])
    for tensor, place in zip(tensors, places, strict=True):
        tensor.data = _from_buffer_order(place[: tensor.numel()], tensor.shape)
    return buffer


def _all_tensors(network: nn.Module) -> Iterable[Tensor]:
    return chain(network.parameters(), network.buffers())


class FlatWeights:
    """Three flat buffers. The tensors of the two networks become views of the first two.

    `values` has the trained weights of `network`, and then its running statistics.
    `average` has the same tensors of `judged`, so writing to it changes `judged`.
    `gradient` is laid out as the trained part of `values`.
    """

    def __init__(self, network: nn.Module, judged: nn.Module, rules: dict[Tensor, Rule]) -> None:
        for name, weight in network.named_parameters():
            if weight in rules and weight.dtype != torch.float32:
                raise UserError(f"the weight {name} is {weight.dtype}; trained weights must be torch.float32")
        # Sorted by rule, so that each rule's weights form one slice, which one launch updates.
        self.trained = sorted(rules, key=rules.__getitem__)
        self.statistics = [buffer for buffer in network.buffers() if buffer.dtype == torch.float32]
        # Counters and the like, which cannot lie in the buffer.
        self.others = [buffer for buffer in network.buffers() if buffer.dtype != torch.float32]

        # Each of the network's tensors has its twin in `judged`.
        twins = dict(zip(_all_tensors(network), _all_tensors(judged), strict=True))
        self._judged_others = [twins[buffer] for buffer in self.others]
        # For padding, and for the gradient of any weight that the loss does not depend on.
        largest = max(self.trained, key=torch.numel)
        self._zeros = largest.new_zeros(_padded_length([largest]))
        flat = [*self.trained, *self.statistics]
        self.values = _move_into_buffer(flat, self._zeros)
        self.average = _move_into_buffer([twins[tensor] for tensor in flat], self._zeros)

        self.gradient = self.values.new_zeros(_padded_length(self.trained))
        self.groups: list[Group] = []
        start = 0
        for rule, weights in groupby(self.trained, key=rules.__getitem__):
            end = start + _padded_length(weights)
            self.groups.append(Group(rule, self.values[start:end], self.gradient[start:end]))
            start = end

    def set_gradient(self, gradients: Iterable[Tensor | None], add: bool) -> None:
        """There is one for each trained weight, or None if the loss does not depend on it."""
        filled = []
        for weight, gradient in zip(self.trained, gradients, strict=True):
            zeros = self._zeros[: weight.numel()]
            filled.append(zeros if gradient is None else gradient)
        pieces = _pieces(filled, self._zeros)
        if add:
            self.gradient += torch.cat(pieces)
        else:
            torch.cat(pieces, out=self.gradient)

    def update_judged(self, is_averaged: bool) -> None:
        """Before a validation, copy what the step does not: the counters, and all weights if there is no averaging."""
        if not is_averaged:
            self.average.copy_(self.values)
        for twin, buffer in zip(self._judged_others, self.others, strict=True):
            twin.copy_(buffer)
