"""A DETR with random weights, saved in the folder `detr`."""

import json
from pathlib import Path

import pytest
import safetensors.torch
import torch

from posefuse.inference.detr import BACKBONE

LAYERS = {"encoder_layers": 2, "decoder_layers": 2, "encoder_attention_heads": 2, "decoder_attention_heads": 2}
CLASSES = {0: "N/A", 1: "person", 2: "dog"}


def saved_detr(resnet):
    transformers = pytest.importorskip("transformers")
    sizes = {"d_model": 16, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8, "num_queries": 5, "id2label": CLASSES}
    backbone = transformers.ResNetConfig(
        embedding_size=4, hidden_sizes=[8, 12, 16, 20], out_features=["stage4"], **resnet
    )
    torch.manual_seed(0)
    own_backbone = {"backbone": None, "use_timm_backbone": False, "use_pretrained_backbone": False}  # for version 5.0
    config = transformers.DetrConfig(backbone_config=backbone, **own_backbone, **sizes, **LAYERS)
    model = transformers.DetrForObjectDetection(config)
    for value in model.state_dict().values():
        if value.dim() > 1:  # centred and scaled by the fan-in, or the output would hardly depend on the image
            value.normal_(std=value[0].numel() ** -0.5)
        else:
            value += 0.1 * torch.rand_like(value)
    model.eval().save_pretrained("detr")
    return model, safetensors.torch.load_file("detr/model.safetensors")


def as_published(name):
    """timm's name for a weight of transformers' own ResNet."""
    *place, part, kind = name.removeprefix(f"{BACKBONE}.").split(".")
    short = {"convolution": "conv", "normalization": "bn"}[part]
    if place[0] == "embedder":
        return f"{BACKBONE}.{short}1.{kind}"
    layer = f"downsample.{int(short == 'bn')}" if place[5] == "shortcut" else f"{short}{int(place[6]) + 1}"
    return f"{BACKBONE}.layer{int(place[2]) + 1}.{place[4]}.{layer}.{kind}"


def save_as_published():
    """Save one with the names and the config that facebook/detr-resnet-50 has. Returns that config."""
    _, saved = saved_detr({"depths": [3, 4, 6, 3]})
    weights = {as_published(name) if name.startswith(BACKBONE) else name: value for name, value in saved.items()}
    safetensors.torch.save_file(weights, "detr/model.safetensors")
    config = {"model_type": "detr", "backbone": "resnet50", "id2label": CLASSES, **LAYERS}
    Path("detr/config.json").write_text(json.dumps(config))
    return config
