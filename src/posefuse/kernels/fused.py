"""Operations for training, with batch normalisation folded into its neighbours.

A layer's per-channel sums (of y and of y squared) are a differentiable output of the kernel that writes it. So the
normalisation costs no pass of its own, and its backward correction is simply the gradient that comes back through them.

Each operation's docstring gives its twin in plain PyTorch.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import Function
from torch.nn import functional
from triton import next_power_of_2

from posefuse.kernels import launches, streaming
from posefuse.kernels.launches import Gradients, like, rows, shares, stream
from posefuse.kernels.tiles import tile_for

CHANNEL_COUNTS = (16, 32, 64, 128, 256)  # all that the kernels take


def _dense(x: Tensor | None) -> Any:
    return None if x is None else x.contiguous(memory_format=torch.channels_last)


class _Pointwise(Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
        # gamma and beta are read from `norm`. They are arguments so that they get gradients.
        x, sums, _gamma, _beta, weight, bias, skip, coarse, norm, track = arguments
        affine = None if norm is None else launches.normalisation(x, sums, norm, track)
        tile = tile_for("forward", x.shape[1], len(weight), rows(x), affine, skip, coarse)
        y, y_sums = launches.pointwise_forward(x, affine, weight, bias, skip, coarse, tile)
        ctx.save_for_backward(x, affine, weight, y)
        ctx.set_materialize_grads(False)
        ctx.sum_parts = 0 if norm is None else len(sums)
        return y, y_sums, x

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Gradients:
        dy, dsums, later = gradients
        x, affine, weight, y = ctx.saved_tensors
        has_bias, has_skip, has_coarse = ctx.needs_input_grad[5:8]
        keep_total = has_bias or has_skip or has_coarse
        tile = tile_for("backward", x.shape[1], len(weight), rows(x), affine, dsums, later, keep_total or None)
        dx, total, small = launches.pointwise_backward(
            _dense(dy), y, dsums, x, affine, weight, _dense(later), keep_total, ctx.sum_parts, tile
        )
        dcoarse = None
        if has_coarse:
            dcoarse = like(total, shrink=2)
            stream(streaming.upsample_backward, dcoarse, total, dcoarse, rows(dcoarse), dcoarse.shape[3])
        dbias = total.sum((0, 2, 3), dtype=torch.float32) if has_bias else None
        return dx, *small, dbias, total if has_skip else None, dcoarse, None, None


class _Sums(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> tuple[Tensor, Tensor]:
        sums = shares(x)
        stream(streaming.sums_forward, x, x, sums, rows(x), parts=len(sums))
        ctx.save_for_backward(x)
        return x, sums

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        (dx, dsums), (x,) = gradients, ctx.saved_tensors
        total = like(x)
        stream(streaming.sums_backward, x, _dense(dx), x, dsums, total, rows(x))
        return total


class _NormRelu(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, sums: Tensor, _gamma: Tensor, _beta: Tensor, norm: nn.Module) -> Tensor:
        affine, y = launches.normalisation(x, sums, norm, True), like(x)
        stream(streaming.norm_relu_forward, x, x, affine, y, rows(x))
        ctx.save_for_backward(x, affine)
        ctx.sum_parts = len(sums)
        return y

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Gradients:
        (dy,), (x, affine) = gradients, ctx.saved_tensors
        dx, daffine = like(x), shares(x)
        stream(streaming.norm_relu_backward, x, _dense(dy), x, affine, dx, daffine, rows(x), parts=len(daffine))
        return dx, *launches.finish(x, daffine, affine, ctx.sum_parts)


class _Pool(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        y, choice = like(x, shrink=2), like(x, shrink=2, dtype=torch.int8)
        sums = shares(y)
        stream(streaming.pool_forward, y, x, y, choice, sums, rows(y), y.shape[3], parts=len(sums))
        ctx.save_for_backward(x, y, choice)
        ctx.set_materialize_grads(False)
        return y, sums, x

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Tensor:
        (dy, dsums, later), (x, y, choice) = gradients, ctx.saved_tensors
        dx = like(x)
        stream(streaming.pool_backward, y, _dense(dy), y, dsums, choice, _dense(later), dx, rows(y), y.shape[3])
        return dx


@dataclass
class Features:
    """Each reader replaces `values` with its own alias, which chains the readers' gradients without a separate sum."""

    values: Tensor  # (N, C, H, W)
    sums: Tensor | None = None  # (programs, 2, C)


def _sums(features: Features) -> Tensor:
    """Maps that none of these kernels wrote need one pass for their sums."""
    if features.sums is None:
        features.values, features.sums = _Sums.apply(_dense(features.values))
    return features.sums


def _require_shape(features: Features | None, shape: tuple[int, ...]) -> None:
    """The kernels work out addresses themselves, so they would read past the end of a smaller map."""
    if features is not None and features.values.shape != shape:
        raise ValueError(f"the kernels cannot add maps of shape {tuple(features.values.shape)} in place of {shape}")


def norm_relu(source: Features, norm: nn.Module) -> Features:
    """relu(norm(source))"""
    sums = _sums(source)
    return Features(_NormRelu.apply(source.values, sums, norm.weight, norm.bias, norm))


def max_pool(source: Features) -> Features:
    """max_pool2d(source, 2)"""
    height, width = source.values.shape[2:]
    if height % 2 or width % 2:
        raise ValueError(f"the kernels cannot pool a map of {height} x {width}")
    values, sums, source.values = _Pool.apply(_dense(source.values))
    return Features(values, sums)


def pointwise(
    source: Features,
    weight: Tensor,
    bias: Tensor | None = None,
    norm: nn.Module | None = None,
    skip: Features | None = None,
    coarse: Features | None = None,
    track: bool = True,
) -> Features:
    """conv1x1(relu(norm(source))) + skip + upsample(coarse). An argument that is None drops its part.

    `weight` is (out, in). `track` updates the norm's running statistics, which only one of its readers may do.
    """
    count, _, height, width = source.values.shape
    channels = len(weight)
    # The kernels write a power of two of channels, which a skeleton's heatmaps seldom are.
    written = max(next_power_of_2(channels), CHANNEL_COUNTS[0])
    if written > channels:
        weight = functional.pad(weight, (0, 0, 0, written - channels))
        bias = None if bias is None else functional.pad(bias, (0, written - channels))
    _require_shape(skip, (count, written, height, width))
    _require_shape(coarse, (count, written, height // 2, width // 2))

    normalisation = (None, None, None) if norm is None else (_sums(source), norm.weight, norm.bias)
    added = [None if features is None else _dense(features.values) for features in (skip, coarse)]
    values, sums, source.values = _Pointwise.apply(
        _dense(source.values), *normalisation, weight.contiguous(), bias, *added, norm, track
    )
    return Features(values[:, :channels]) if written > channels else Features(values, sums)
