"""An ImageNet ResNet from Hugging Face or a folder, under a feature-pyramid heatmap head."""

from pathlib import Path
from typing import Any

from pydantic import Field
from torch import Tensor, nn

from posefuse.models.backbone import Pretrained, Standardise, read_colours
from posefuse.models.codecs import Heatmaps
from posefuse.models.fusion import Fusion, FusionBlock
from posefuse.models.network import Network, conv_norm_relu, heatmap_head, upsample
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import read_json
from posefuse.plumbing.hub import import_transformers

STRIDE = 4
CONFIG_KEYS = ("embedding_size", "hidden_sizes", "depths", "layer_type", "hidden_act", "downsample_in_bottleneck")


def _layout(config: dict[str, Any]) -> dict[str, Any]:
    return {key: config[key] for key in CONFIG_KEYS if key in config}


class ResNetArchitecture(Pretrained):
    input_size: int = Field(ge=64, le=1024, multiple_of=32)
    # Channels of the head.
    width: int = Field(ge=8, le=2048)
    # Of the target Gaussians, in heatmap cells.
    sigma: float = Field(ge=0.25, le=16)

    def read_config(self, folder: Path) -> dict[str, Any]:
        found = read_json(folder / "config.json")
        if found.get("model_type") != "resnet":
            raise UserError(f"the backbone {self.backbone} is not a ResNet in the format of transformers")
        return {**_layout(found), "colours": read_colours(folder)}

    def build(self, fusion: Fusion) -> Network:
        return PyramidResNet(self, fusion)


class PyramidResNet(Network):
    """Fusion sites: A after the backbone's first stage, B after its last, C before the head's last block."""

    def __init__(self, architecture: ResNetArchitecture, fusion: Fusion) -> None:
        super().__init__()
        transformers = import_transformers("network=resnet")
        config = transformers.ResNetConfig(**_layout(architecture.backbone_config))
        widths, width, size = list(config.hidden_sizes), architecture.width, architecture.input_size
        self.architecture = architecture
        self.codec = Heatmaps(size, size // STRIDE, architecture.sigma, architecture.skeleton)
        # A model whose card states no colours was trained with ImageNet's.
        self.standardise = Standardise(**architecture.backbone_config.get("colours", {}))
        self.backbone = transformers.ResNetModel(config)
        self.laterals = nn.ModuleList(nn.Conv2d(source, width, 1) for source in reversed(widths))
        self.blocks = nn.ModuleList(nn.Sequential(*conv_norm_relu(width, width, 3)) for _ in widths)
        self.heatmaps = heatmap_head(width, architecture.skeleton)
        self.fusion = FusionBlock(fusion, {"A": widths[0], "B": widths[-1], "C": width})

    def backbone_layers(self) -> list[nn.Module]:
        return [self.backbone.embedder, *self.backbone.encoder.stages]

    def load_pretrained(self) -> None:
        self.backbone.load_state_dict(self.architecture.load_backbone().state_dict())

    def forward(self, images: Tensor, activity: Tensor) -> list[Tensor]:
        first, *later = self.backbone.encoder.stages
        levels = [self.fusion("A", first(self.backbone.embedder(self.standardise(images))), activity)]
        for stage in later:
            levels.append(stage(levels[-1]))
        features = self.laterals[0](self.fusion("B", levels.pop(), activity))
        for block, lateral in zip(self.blocks[:-1], self.laterals[1:], strict=True):
            features = upsample(block(features)) + lateral(levels.pop())
        return [self.heatmaps(self.blocks[-1](self.fusion("C", features, activity)))]
