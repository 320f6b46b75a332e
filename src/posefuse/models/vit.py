"""A pretrained DINOv2 or ViT under two deconvolutions, as in ViTPose (Xu et al. 2022).

transformers reads the weights. The blocks are written here because its own rename their weights between
versions, and a saved model must open in every later release.
"""

from pathlib import Path
from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from posefuse.models.backbone import Pretrained, Standardise, read_colours
from posefuse.models.codecs import Heatmaps
from posefuse.models.fusion import Fusion, FusionBlock
from posefuse.models.network import Network, heatmap_head
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import read_json

# For each kind of backbone: its normalisation's epsilon, unless it states one.
USUAL_EPS = {"dinov2": 1e-6, "vit": 1e-12}
DOUBLING_SCALE = 0.1  # the normalisation after it cancels this, so it only sets how fast the layer learns


class VitArchitecture(Pretrained):
    # Channels of the head.
    width: int = Field(ge=8, le=2048)
    # Of the target Gaussians, in heatmap cells.
    sigma: float = Field(ge=0.25, le=16)
    # How many of the first blocks are not trained. With any, neither is the patch embedding.
    frozen_blocks: int = Field(ge=0)

    def read_config(self, folder: Path) -> dict[str, Any]:
        found = read_json(folder / "config.json")
        kind = found.get("model_type")
        if kind not in USUAL_EPS or found.get("use_swiglu_ffn") or found.get("hidden_act", "gelu") != "gelu":
            raise UserError(f"the backbone {self.backbone} is not a DINOv2 (up to large) or a ViT with GELU")
        width, blocks, patch = found["hidden_size"], found["num_hidden_layers"], found["patch_size"]
        if self.input_size % patch or self.frozen_blocks >= blocks:
            raise UserError(
                f"for {self.backbone}, input_size must be a multiple of {patch} and frozen_blocks under {blocks}"
            )
        return {
            "width": width,
            "hidden": int(width * found.get("mlp_ratio", 4)) if kind == "dinov2" else found["intermediate_size"],
            "blocks": blocks,
            "heads": found["num_attention_heads"],
            "patch": patch,
            "eps": found.get("layer_norm_eps", USUAL_EPS[kind]),
            **read_colours(folder),
        }

    def build(self, fusion: Fusion) -> Network:
        return PoseTransformer(self, fusion)


def _layers(module: nn.Module, kind: type[nn.Module]) -> list[Any]:
    return [layer for layer in module.modules() if isinstance(layer, kind)]


def _doubling(source: int, width: int) -> nn.ConvTranspose2d:
    """It starts as bilinear upsampling. A random start would spend the first steps unlearning a chequerboard."""
    layer, taps = nn.ConvTranspose2d(source, width, 4, 2, 1, bias=False), torch.tensor([0.25, 0.75, 0.75, 0.25])
    layer.weight.data = torch.randn(source, width, 1, 1) * taps.outer(taps) * DOUBLING_SCALE
    return layer


def repeatable_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """A GPU's flash attention adds its gradients in an order that varies. This backend does not, and works in fp32."""
    with sdpa_kernel(SDPBackend.MATH):
        return functional.scaled_dot_product_attention(query, key, value)


class Embedding(nn.Module):
    def __init__(self, width: int, patch: int, side: int) -> None:
        super().__init__()
        self.side = side
        self.patches = nn.Conv2d(3, width, patch, patch)
        self.positions = nn.Parameter(torch.zeros(1 + side**2, width))  # the first includes the class token

    def forward(self, images: Tensor) -> Tensor:
        """(N, 1 + side², width)"""
        return functional.pad(self.patches(images).flatten(2).mT, (0, 0, 1, 0)) + self.positions

    def copy_from(self, source: Any) -> None:
        self.patches.load_state_dict(source.patch_embeddings.projection.state_dict())
        first, grid = source.position_embeddings[0, :1], source.position_embeddings[:, 1:].mT
        grid = functional.interpolate(grid.unflatten(2, (round(grid.shape[2] ** 0.5), -1)), self.side, mode="bicubic")
        self.positions.copy_(torch.cat([first + source.cls_token[0], grid.flatten(2)[0].T]))


class Block(nn.Module):
    def __init__(self, width: int, hidden: int, heads: int, eps: float) -> None:
        super().__init__()
        self.heads = heads
        self.norms = nn.ModuleList(nn.LayerNorm(width, eps) for _ in range(2))
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))
        self.scales = nn.ParameterList(torch.ones(width) for _ in range(2))  # DINOv2's LayerScale

    def forward(self, tokens: Tensor) -> Tensor:
        projected = self.qkv(self.norms[0](tokens)).unflatten(2, (3, self.heads, -1))
        query, key, value = projected.permute(2, 0, 3, 1, 4).unbind()  # each (N, heads, tokens, width / heads)
        is_training_on_gpu = query.requires_grad and not query.is_cpu
        attend = repeatable_attention if is_training_on_gpu else functional.scaled_dot_product_attention
        attended = attend(query, key, value)
        tokens = torch.addcmul(tokens, self.out(attended.transpose(1, 2).flatten(2)), self.scales[0])
        return torch.addcmul(tokens, self.mlp(self.norms[1](tokens)), self.scales[1])

    def copy_from(self, source: nn.Module) -> None:
        """By the order of the layers, since their names vary."""
        linears = _layers(source, nn.Linear)
        self.qkv.weight.copy_(torch.cat([layer.weight for layer in linears[:3]]))
        self.qkv.bias.copy_(
            torch.cat([getattr(one.bias, "data", torch.zeros(one.out_features)) for one in linears[:3]])
        )
        ours = (self.out, self.mlp[0], self.mlp[2], *self.norms)
        for layer, theirs in zip(ours, linears[3:] + _layers(source, nn.LayerNorm), strict=True):
            layer.load_state_dict(theirs.state_dict())
        scales = (weight for name, weight in source.named_parameters() if "layer_scale" in name)
        for scale, theirs in zip(self.scales, scales, strict=False):
            scale.copy_(theirs)


class PoseTransformer(Network):
    """Fusion sites: A before the first trained block, B halfway through the trained ones, C before the last."""

    repeated_blocks = (Block,)
    suits_8_bits = True

    def __init__(self, architecture: VitArchitecture, fusion: Fusion) -> None:
        super().__init__()
        config, frozen, head_width = architecture.backbone_config, architecture.frozen_blocks, architecture.width
        width, count, self.side = config["width"], config["blocks"], architecture.input_size // config["patch"]
        self.architecture = architecture
        self.codec = Heatmaps(architecture.input_size, 4 * self.side, architecture.sigma, architecture.skeleton)
        self.standardise = Standardise(config["mean"], config["deviation"])
        self.embedding = Embedding(width, config["patch"], self.side)
        self.blocks = nn.ModuleList(
            Block(width, config["hidden"], config["heads"], config["eps"]) for _ in range(count)
        )
        self.norm = nn.LayerNorm(width, config["eps"])
        self.head = nn.Sequential()
        for source in (width, head_width):
            self.head.extend([_doubling(source, head_width), nn.BatchNorm2d(head_width), nn.ReLU(True)])
        self.heatmaps = heatmap_head(head_width, architecture.skeleton)
        sites = {"A": frozen, "B": (frozen + count) // 2, "C": count - 1}
        self.fusion = FusionBlock(fusion, dict.fromkeys(sites, width))
        self.fused_block = sites.get(fusion.site or "")
        for layer in self.backbone_layers()[: frozen and frozen + 1]:
            layer.requires_grad_(False)

    def backbone_layers(self) -> list[nn.Module]:
        *earlier, last = self.blocks
        return [self.embedding, *earlier, nn.ModuleList([last, self.norm])]

    @torch.no_grad()
    def load_pretrained(self) -> None:
        source = self.architecture.load_backbone()
        self.embedding.copy_from(source.embeddings)
        self.norm.load_state_dict(source.layernorm.state_dict())
        for block, theirs in zip(_layers(self, Block), _layers(source, nn.ModuleList)[0], strict=True):
            block.copy_from(theirs)

    def encode(self, images: Tensor, activity: Tensor) -> Tensor:
        """(N, 1 + side², width)"""
        tokens = self.embedding(self.standardise(images))
        for index, block in enumerate(self.blocks):
            if index == self.fused_block:
                tokens = self.fusion(self.fusion.site, tokens.mT[..., None], activity)[..., 0].mT.float()
            tokens = block(tokens)
        return self.norm(tokens)

    def forward(self, images: Tensor, activity: Tensor) -> list[Tensor]:
        maps = self.encode(images, activity)[:, 1:].unflatten(1, (self.side, self.side)).permute(0, 3, 1, 2)
        return [self.heatmaps(self.head(maps.contiguous(memory_format=torch.channels_last)))]
