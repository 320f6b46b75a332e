"""Finding people, or animals of one class, with a DETR."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from posefuse.data.geometry import Array, box_area, frame_box, has_area, intersection, overlap
from posefuse.data.photos import photo_size
from posefuse.inference.classes import class_needed, classes_named, classes_of_people
from posefuse.inference.detr import BACKBONE, Detr, is_as_published
from posefuse.models.backbone import Standardise
from posefuse.plumbing.errors import UserError, first_line
from posefuse.plumbing.files import read_json
from posefuse.plumbing.hardware import Hardware
from posefuse.plumbing.hub import import_transformers, model_folder

DEFAULT_DETECTOR = "facebook/detr-resnet-50"
SURE = 0.7  # the score from which a box is a person
PIXELS = 480 * 854  # what a photo is resized to
SMALLEST_SIDE = 64
# Two boxes are one person from this overlap; or from the lower one, if this much of the less sure lies in the other.
SAME_PERSON, SAME_IF_INSIDE, INSIDE = 0.85, 0.5, 0.95
NO_CLASS = "N/A"  # the gaps in COCO's numbering
# From one image to each slot's class logits and box.
Model = Callable[[Tensor], tuple[Tensor, Tensor]]


def _require_all_used(unused_weights: Iterable[str]) -> None:
    # The published checkpoints count their normalisations' batches, which nothing reads.
    if unused := [name for name in unused_weights if not name.endswith("num_batches_tracked")]:
        raise ValueError(f"it has no place for {min(unused)}")


def _through_transformers(folder: Path, hardware: Hardware) -> Model:
    loader = import_transformers("this detector").DetrForObjectDetection
    model, report = loader.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    if report["missing_keys"]:
        raise KeyError(min(report["missing_keys"]))
    _require_all_used(report["unexpected_keys"])
    model = model.eval().to(hardware.device, memory_format=torch.channels_last)

    def run(image: Tensor) -> tuple[Tensor, Tensor]:
        found = model(pixel_values=image)
        return found.logits[0], found.pred_boxes[0]

    return run


def _unchecked_model(folder: Path, config: dict[str, Any], hardware: Hardware) -> Model:
    if is_as_published(config) and (folder / "model.safetensors").is_file():
        weights = safetensors.torch.load_file(folder / "model.safetensors", device=str(hardware.device))
        if f"{BACKBONE}.conv1.weight" in weights:
            return Detr(config, {name: weight.float() for name, weight in weights.items()}, hardware.dtype)
    return _through_transformers(folder, hardware)


@torch.no_grad()
def _load(folder: Path, config: dict[str, Any], name: str, hardware: Hardware) -> Model:
    """A trial on a tiny image shows any weight that is missing or of another shape."""
    misfit = f"the weights of the detector {name} do not fit its config.json"
    try:
        model = _unchecked_model(folder, config, hardware)
        with hardware.autocast():
            logits, _ = model(torch.zeros(1, 3, SMALLEST_SIDE, SMALLEST_SIDE, device=hardware.device))
        if isinstance(model, Detr):
            _require_all_used(model.unused_weights())
    except torch.OutOfMemoryError as error:
        raise UserError(f"the GPU has too little free memory for the detector {name}") from error
    except KeyError as error:
        raise UserError(f"{misfit}: they lack {error}") from error
    except ImportError as error:
        raise UserError(f"the detector {name} cannot be loaded: {first_line(error)}") from error
    except (RuntimeError, ValueError, OSError, safetensors.SafetensorError) as error:
        raise UserError(f"{misfit} ({first_line(error)})") from error
    classes = logits.shape[1] - 1  # the last logit is for "nothing"
    named = max(map(int, config["id2label"])) + 1
    if classes != named:
        raise UserError(f"{misfit}: they have {classes} classes, and it names {named}")
    return model


def _class_index(config: dict[str, Any], name: str, wanted: str | None, animal_joint: str | None) -> int:
    classes = {number: label for number, label in config.get("id2label", {}).items() if label != NO_CLASS}
    owner = f"the detector {name}"
    if wanted:
        return int(min(classes_named(wanted, classes, owner)))
    people = classes_of_people(classes)
    if len(classes) == 1 and not people:
        return int(min(classes))
    if animal_joint:
        raise class_needed(classes, owner, animal_joint)
    if not people:
        raise UserError(f"{owner} has no class named person; name one of its classes with --class")
    return int(min(people))


def _is_repeat(box: Array, surer: Array) -> bool:
    is_inside = box_area(intersection(surer, box)) > INSIDE * box_area(box)
    return bool((overlap(surer, box) > np.where(is_inside, SAME_IF_INSIDE, SAME_PERSON)).any())


class Detector:
    def __init__(
        self, name: str, hardware: Hardware, wanted_class: str | None = None, animal_joint: str | None = None
    ) -> None:
        """With an `animal_joint`, the model is given no people unasked."""
        try:
            folder = model_folder(name)
            config = read_json(folder / "config.json")
            if config.get("model_type") != "detr":
                raise UserError(f"the detector {name} is not a DETR")
            self._class = _class_index(config, name, wanted_class, animal_joint)
            self._model = _load(folder, config, name, hardware)
        except UserError as error:
            raise UserError(f"{error}\nOr give the boxes yourself, with --box or --detections.") from error
        self.hardware, self._standardise = hardware, Standardise().to(hardware.device)

    def _as_input(self, photo: Array) -> Tensor:
        size = photo_size(photo)
        scale = (PIXELS / size.prod()) ** 0.5
        width, height = np.maximum(size * scale, SMALLEST_SIDE).round().astype(int)
        resized = cv2.resize(photo, (width, height), interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)
        image = torch.from_numpy(resized).to(self.hardware.device)[None].permute(0, 3, 1, 2) / 255
        return self._standardise(image)

    @torch.no_grad()
    def detect(self, photo: Array, least_score: float = SURE) -> tuple[Array, Array]:
        """Boxes (people, 4) and their scores. The main people, who are large and sure, come first."""
        with self.hardware.autocast():
            logits, relative_boxes = self._model(self._as_input(photo))
        size = photo_size(photo)
        scores = logits.float().softmax(-1)[:, self._class].cpu().numpy()
        centres, sides = np.split(relative_boxes.float().cpu().numpy() * np.tile(size, 2), 2, axis=1)
        boxes = intersection(np.hstack([centres - sides / 2, centres + sides / 2]) - 0.5, frame_box(size))
        kept: list[int] = []
        for index in np.argsort(-scores)[: np.sum(scores >= least_score)]:
            if has_area(boxes[index]) and not _is_repeat(boxes[index], boxes[kept]):
                kept.append(index)
        kept.sort(key=lambda index: -box_area(boxes[index]) * scores[index])
        return boxes[kept], scores[kept]
