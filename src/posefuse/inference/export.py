"""A model as ONNX, kept only if onnxruntime agrees with PyTorch."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from posefuse.models.network import Network
from posefuse.models.outputs import by_name
from posefuse.models.saved import Card, load_model
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import replacing, require_replaceable

try:
    import onnxruntime
    import onnxscript  # noqa: F401 (torch's exporter needs it)
except ImportError as error:
    raise UserError("export needs posefuse's `onnx` extra: pip install onnx onnxruntime onnxscript") from error

SIGNATURE = "posefuse export"
OPSET = 20  # the first with GELU as one operation
CHECKED_BATCHES = (1, 3)
TOLERANCE = 1e-3  # as a part of the largest output


class _Exported(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor, activity: Tensor) -> tuple[Tensor, Tensor]:
        output = by_name(self.network(image, activity)).prediction
        return self.network.codec.decode(output), output


def _random_inputs(card: Card, count: int) -> tuple[Tensor, Tensor]:
    random, size = torch.Generator().manual_seed(count), card.input_size
    activity = torch.randint(max(len(card.fusion.activities), 1), (count,), generator=random)
    return torch.rand(count, 3, size, size, generator=random), activity


def onnx_program(card: Card, network: Network, takes_batches: bool) -> Any:
    """For one image at a time, every shape is fixed, which lets a runtime do more in advance."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it remarks on torchvision, which is not used
    with warnings.catch_warnings(action="ignore"):
        return torch.onnx.export(
            _Exported(network).eval(),
            _random_inputs(card, 2 if takes_batches else 1),
            input_names=["image", "activity"],
            output_names=["keypoints", "raw"],
            dynamic_shapes=({0: "batch"}, {0: "batch"}) if takes_batches else None,
            opset_version=OPSET,
            verbose=False,
        )


@torch.no_grad()
def _largest_difference(file: Path, card: Card, network: Network) -> float:
    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    differences = []
    for count in CHECKED_BATCHES:
        image, activity = _random_inputs(card, count)
        keypoints, raw = session.run(None, {"image": image.numpy(), "activity": activity.numpy()})
        expected = by_name(network(image, activity)).prediction.numpy()
        differences.append(np.abs(raw - expected).max() / np.abs(expected).max())
        # Decoded from its own output, since noise has near ties that the two runtimes may break differently.
        decoded = network.codec.decode(torch.from_numpy(raw)).numpy()
        differences.append(np.abs(keypoints - decoded).max() / card.input_size)
    return float(np.max(differences))


def export_onnx(model: Path, file: Path) -> float:
    """Returns the largest difference between the two runtimes, as a part of the largest output."""
    if file.suffix.lower() != ".onnx":
        raise UserError(f"{file} must end in .onnx")
    require_replaceable(file, SIGNATURE.encode())
    card, network = load_model(model)
    program = onnx_program(card, network, takes_batches=True)
    about = {
        **card.skeleton.model_dump(),
        "mirrored": card.skeleton.mirrored,
        "activities": card.fusion.activities,
        "margin": card.framing.margin,
    }
    program.model.producer_name = SIGNATURE
    program.model.metadata_props.update({name: json.dumps(value) for name, value in about.items()})
    with replacing(file) as scratch:
        program.save(scratch, external_data=False)
        worst = _largest_difference(scratch, card, network)
        if not worst <= TOLERANCE:
            raise UserError(f"onnxruntime and PyTorch differ by {worst:.2g} on this model; nothing was written")
    return worst
