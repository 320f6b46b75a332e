"""What networks with a pretrained backbone share."""

from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from posefuse.models.network import Architecture
from posefuse.plumbing.content import pin, pinned_folder
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import project_root, read_json
from posefuse.plumbing.hub import import_transformers, model_files, model_folder

IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# These kinds, by transformers' names, were trained on colours from -1 to 1.
CENTRED_KINDS = ("vit", "siglip_vision_model")


def _as_folder(name: str) -> Path:
    return project_root() / Path(name).expanduser()


def pin_backbone(name: str) -> str:
    """The digest of a copy of its files. `name` is a folder in or outside the study, or a name on the hub."""
    local = _as_folder(name)
    return pin(model_files(model_folder(str(local) if local.is_dir() else name)))


def read_colours(folder: Path) -> dict[str, list[float]]:
    """The `mean` and `deviation` that the backbone's files state, or else the usual ones for its kind."""
    is_centred = read_json(folder / "config.json").get("model_type") in CENTRED_KINDS
    mean, deviation = ((0.5,) * 3, (0.5,) * 3) if is_centred else (IMAGENET_MEAN, IMAGENET_DEVIATION)
    file = folder / "preprocessor_config.json"
    stated = read_json(file) if file.exists() else {}
    return {"mean": list(stated.get("image_mean", mean)), "deviation": list(stated.get("image_std", deviation))}


def load_backbone(folder: Path) -> Any:
    loader = import_transformers("a pretrained backbone").AutoModel
    try:
        model, report = loader.from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True, trust_remote_code=False
        )
    except (OSError, ValueError, RuntimeError) as error:
        raise UserError(f"cannot load the backbone: {str(error).splitlines()[0]}") from error
    if missing := sorted(name for name in report["missing_keys"] if not name.startswith("pooler")):
        raise UserError(f"the backbone's weights lack {missing[0]}, which its config.json calls for")
    return model


class Pretrained(Architecture):
    # A name on huggingface.co, with an optional @revision, or a folder.
    backbone: str
    # These two are filled in by `pinned`.
    backbone_digest: str = ""
    backbone_config: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies it)

    def read_config(self, folder: Path) -> dict[str, Any]:
        """What `build` needs to know of the backbone. It refuses one that does not fit."""
        raise NotImplementedError

    def pinned(self) -> Self:
        digest = pin_backbone(self.backbone)
        return self.model_copy(
            update={
                # Where a folder lies decides nothing.
                "backbone": "a folder" if _as_folder(self.backbone).is_dir() else self.backbone,
                "backbone_digest": digest,
                "backbone_config": self.read_config(pinned_folder(digest)),
            }
        )

    def load_backbone(self) -> Any:
        return load_backbone(pinned_folder(self.backbone_digest))


class Standardise(nn.Module):
    """Colours as the backbone saw them in its own training."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, mean: Any = IMAGENET_MEAN, deviation: Any = IMAGENET_DEVIATION) -> None:
        super().__init__()
        for name, values in (("mean", mean), ("deviation", deviation)):
            self.register_buffer(name, torch.tensor(values)[:, None, None], persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.deviation
