"""DETR (Carion et al. 2020) with a ResNet, computed straight from the published weights.

Through transformers, the published models need timm and torchvision, and the imports take longer than all the rest of
predicting a photo. Any other DETR goes through transformers.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

BACKBONE = "model.backbone.conv_encoder.model"
BLOCKS = {"resnet50": (3, 4, 6, 3), "resnet101": (3, 4, 23, 3)}
NORM_EPSILON, LONGEST_WAVE = 1e-5, 10_000


def is_as_published(config: dict[str, Any]) -> bool:
    usual = {
        "dilation": False,
        "position_embedding_type": "sine",
        "activation_function": "relu",
        "backbone_config": None,
    }
    return config.get("backbone") in BLOCKS and all(config.get(key, value) == value for key, value in usual.items())


def _positions(height: int, width: int, channels: int, device: torch.device) -> Tensor:
    """(height * width, channels): sines and cosines of each cell's row, and then of its column."""
    waves = LONGEST_WAVE ** torch.linspace(0, 1, channels // 4 + 1, device=device)[:-1]

    def along(cells: int) -> Tensor:
        angles = 2 * math.pi * torch.arange(1, cells + 1, device=device)[:, None] / cells / waves
        return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)

    rows, columns = along(height)[:, None].expand(-1, width, -1), along(width).expand(height, -1, -1)
    return torch.cat([rows, columns], dim=-1).flatten(0, 1)


class Detr:
    """A missing weight is a KeyError, and one of the wrong shape a RuntimeError, at the first call."""

    def __init__(self, config: dict[str, Any], weights: dict[str, Tensor], dtype: torch.dtype) -> None:
        self.config, self.weights, self.dtype = config, weights, dtype
        self._used: set[str] = set()
        self._folded: dict[str, tuple[Tensor, Tensor]] = {}

    def _weight(self, name: str) -> Tensor:
        self._used.add(name)
        return self.weights[name]

    def unused_weights(self) -> set[str]:
        """After the first call."""
        return set(self.weights) - self._used

    def _conv_norm(self, maps: Tensor, conv: str, norm: str, stride: int = 1) -> Tensor:
        """The normalisation is frozen, so it is folded into the convolution."""
        if conv not in self._folded:
            weight, bias, mean, variance = (
                self._weight(f"{BACKBONE}.{norm}.{part}") for part in ("weight", "bias", "running_mean", "running_var")
            )
            scale = weight * (variance + NORM_EPSILON).rsqrt()
            filters = self._weight(f"{BACKBONE}.{conv}.weight") * scale[:, None, None, None]
            filters = filters.to(self.dtype, memory_format=torch.channels_last)
            self._folded[conv] = filters, (bias - mean * scale).to(self.dtype)
        filters, shift = self._folded[conv]
        return functional.conv2d(maps, filters, shift, stride, padding=filters.shape[-1] // 2)

    def _bottleneck(self, maps: Tensor, name: str, stride: int, changes_width: bool) -> Tensor:
        branch = self._conv_norm(maps, f"{name}.conv1", f"{name}.bn1").relu_()
        branch = self._conv_norm(branch, f"{name}.conv2", f"{name}.bn2", stride).relu_()
        branch = self._conv_norm(branch, f"{name}.conv3", f"{name}.bn3")
        if changes_width:
            maps = self._conv_norm(maps, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return branch.add_(maps).relu_()

    def _resnet(self, image: Tensor) -> Tensor:
        maps = self._conv_norm(image.to(self.dtype, memory_format=torch.channels_last), "conv1", "bn1", 2).relu_()
        maps = functional.max_pool2d(maps, 3, 2, 1)
        for stage, blocks in enumerate(BLOCKS[self.config["backbone"]], start=1):
            for block in range(blocks):
                stride = 2 if stage > 1 and block == 0 else 1
                maps = self._bottleneck(maps, f"layer{stage}.{block}", stride, changes_width=block == 0)
        return maps

    def _linear(self, tokens: Tensor, name: str) -> Tensor:
        return functional.linear(tokens, self._weight(f"{name}.weight").flatten(1), self._weight(f"{name}.bias"))

    def _norm(self, tokens: Tensor, name: str) -> Tensor:
        weight, bias = self._weight(f"{name}.weight"), self._weight(f"{name}.bias")
        return functional.layer_norm(tokens.float(), weight.shape, weight, bias)

    def _attend(self, name: str, heads: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """Each is (tokens, width)."""
        by_head = [
            self._linear(tokens, f"{name}.{role}_proj").unflatten(1, (heads, -1)).transpose(0, 1)[None]
            for role, tokens in zip("qkv", (queries, keys, values), strict=True)
        ]
        (attended,) = functional.scaled_dot_product_attention(*by_head)
        return self._linear(attended.transpose(0, 1).flatten(1), f"{name}.out_proj")

    def _feed_forward(self, tokens: Tensor, layer: str) -> Tensor:
        hidden = self._linear(tokens, f"{layer}.fc1").relu_()
        return self._norm(tokens + self._linear(hidden, f"{layer}.fc2"), f"{layer}.final_layer_norm")

    def _self_attention(self, tokens: Tensor, positions: Tensor, layer: str, heads: int) -> Tensor:
        placed = tokens + positions
        attended = self._attend(f"{layer}.self_attn", heads, placed, placed, tokens)
        return self._norm(tokens + attended, f"{layer}.self_attn_layer_norm")

    def _encode(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """The image's tokens, and their positions."""
        (maps,) = self._resnet(image)
        tokens = self._linear(maps.flatten(1).T, "model.input_projection")
        positions = _positions(maps.shape[1], maps.shape[2], tokens.shape[1], tokens.device)
        for index in range(self.config["encoder_layers"]):
            layer = f"model.encoder.layers.{index}"
            tokens = self._self_attention(tokens, positions, layer, self.config["encoder_attention_heads"])
            tokens = self._feed_forward(tokens, layer)
        return tokens, positions

    def _decode(self, memory: Tensor, positions: Tensor) -> Tensor:
        slots, heads = self._weight("model.query_position_embeddings.weight"), self.config["decoder_attention_heads"]
        tokens = torch.zeros_like(slots)
        for index in range(self.config["decoder_layers"]):
            layer = f"model.decoder.layers.{index}"
            tokens = self._self_attention(tokens, slots, layer, heads)
            attended = self._attend(f"{layer}.encoder_attn", heads, tokens + slots, memory + positions, memory)
            tokens = self._norm(tokens + attended, f"{layer}.encoder_attn_layer_norm")
            tokens = self._feed_forward(tokens, layer)
        return self._norm(tokens, "model.decoder.layernorm")

    def __call__(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """For one image, (1, 3, H, W): each slot's class logits, and its box's centre and sides from 0 to 1."""
        objects = self._decode(*self._encode(image))
        with torch.autocast(image.device.type, enabled=False):  # bf16 would round a box by several pixels
            hidden = self._linear(objects, "bbox_predictor.layers.0").relu()
            hidden = self._linear(hidden, "bbox_predictor.layers.1").relu()
            boxes = self._linear(hidden, "bbox_predictor.layers.2").sigmoid()
            return self._linear(objects, "class_labels_classifier"), boxes
