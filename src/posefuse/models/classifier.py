"""An activity classifier: a linear layer on the frozen features of a pretrained backbone.

Its folder holds a card, the layer's weights, and the backbone's own files as they were published.
"""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from posefuse.data.crops import Framing
from posefuse.data.geometry import Array
from posefuse.models.backbone import Standardise, load_backbone, read_colours
from posefuse.models.folders import CARD, CLASSIFIER_KIND, WEIGHTS, card_content, damaged, is_classifier, is_intact
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import file_digest, link_file, read_json, require_known_format, write_bytes, write_json
from posefuse.plumbing.hardware import Hardware
from posefuse.plumbing.hub import model_files
from posefuse.plumbing.settings import Settings

FORMAT_VERSION = 1
INPUT_SIZE = 154  # or the nearest multiple of the backbone's patch
# By transformers' name for each kind: whether it must be told to fit its positions to the size of the image.
BACKBONES = {
    **dict.fromkeys(("dinov2", "dinov2_with_registers", "resnet", "convnext", "convnextv2"), False),
    **dict.fromkeys(("vit", "deit", "clip_vision_model", "siglip_vision_model"), True),
}
CPU_BATCH, GPU_BATCH = 8, 128


class ClassifierCard(Settings):
    # The backbone's name, and the names of the labels.
    backbone: str
    activities: tuple[str, ...]
    # How people were cut out for it.
    framing: Framing
    # The data, and how well it did. Using the classifier needs none of it.
    training: dict[str, Any]
    # The digests of the backbone's files, by name.
    files: dict[str, str] = {}  # noqa: RUF012 (pydantic copies it)
    weights_sha256: str = ""


def require_image_backbone(folder: Path, name: str) -> None:
    """By its config.json alone, so that a wrong name is refused before anything is trained."""
    kind = read_json(folder / "config.json").get("model_type")
    if kind not in BACKBONES:
        raise UserError(f"{name} is a {kind}, and no image backbone that posefuse can use: {', '.join(BACKBONES)}")


class Features:
    """What a backbone makes of a whole stored crop, with the surroundings that tell most about the activity."""

    def __init__(self, folder: Path, hardware: Hardware) -> None:
        self.hardware, self.batch_size = hardware, GPU_BATCH if hardware.is_gpu else CPU_BATCH
        self.backbone = load_backbone(folder).eval().to(hardware.device)
        patch = getattr(self.backbone.config, "patch_size", 1)
        self.input_size = patch * round(INPUT_SIZE / patch)
        self.options = {"interpolate_pos_encoding": True} if BACKBONES[self.backbone.config.model_type] else {}
        self.standardise = Standardise(**read_colours(folder)).to(hardware.device)

    @torch.no_grad()
    def __call__(self, crops: Array) -> Tensor:
        """From uint8 crops, (N, S, S, 3), to (N, features)."""
        size = self.input_size, self.input_size
        shrunk = np.stack([cv2.resize(crop, size, interpolation=cv2.INTER_AREA) for crop in crops])
        images = torch.from_numpy(shrunk).to(self.hardware.device).permute(0, 3, 1, 2) / 255
        with self.hardware.autocast():
            hidden = self.backbone(self.standardise(images), **self.options).last_hidden_state.float()
        if hidden.dim() == 4:  # a convolutional network's (N, channels, H, W)
            return hidden.mean(dim=(2, 3))
        class_token, patch_tokens = hidden[:, 0], hidden[:, 1:]
        return torch.cat([class_token, patch_tokens.mean(dim=1)], dim=1)


def save_classifier(folder: Path, card: ClassifierCard, layer: nn.Linear, backbone: Path) -> None:
    """The card comes last, so a folder that has one is whole."""
    files = model_files(backbone)
    for name, path in files.items():
        link_file(path, folder / name)
    write_bytes(folder / WEIGHTS, safetensors.torch.save(layer.cpu().state_dict()))
    digests = {
        "files": {name: file_digest(path) for name, path in files.items()},
        "weights_sha256": file_digest(folder / WEIGHTS),
    }
    content = card.model_copy(update=digests).model_dump()
    write_json(folder / CARD, {"format_version": FORMAT_VERSION, "kind": CLASSIFIER_KIND, **content})


class Classifier:
    def __init__(self, folder: Path, hardware: Hardware) -> None:
        if not is_classifier(folder):
            raise UserError(f"{folder} is not a classifier; evaluate.classifier makes results/<profile>/classifier")
        content = card_content(folder)
        require_known_format(content.pop("format_version", None), FORMAT_VERSION, folder)
        del content["kind"]
        self.card = ClassifierCard.parse(content, f"{folder / CARD}: ")
        if not is_intact(folder):
            raise damaged(folder)
        self._features = Features(folder, hardware)
        self._layer = safetensors.torch.load_file(folder / WEIGHTS, device=str(hardware.device))

    def choose(self, crops: Array) -> list[str]:
        """The likeliest activity for each crop, which must be cut as the card's `framing` says."""
        scores = nn.functional.linear(self._features(crops), self._layer["weight"], self._layer["bias"])
        return [self.card.activities[index] for index in scores.argmax(dim=1).tolist()]
