"""A saved model, made fast: images in, joints out."""

from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from posefuse.data.geometry import Array, transform
from posefuse.data.views import resample
from posefuse.models.network import Network, move_network
from posefuse.models.outputs import by_name
from posefuse.models.saved import load_model
from posefuse.plumbing.graphs import GraphedFunction
from posefuse.plumbing.hardware import Hardware, explaining_out_of_memory
from posefuse.plumbing.torch_private import has_hook, hooked_modules
from posefuse.training.batched_inference import get_inference_batch_size


class PoseModule(nn.Module):
    """The network, the flip test and decoding."""

    def __init__(self, network: Network, flip_test: bool) -> None:
        super().__init__()
        self.network, self.flip_test = network, flip_test

    def forward(self, image: Tensor, activity: Tensor) -> Tensor:
        codec = self.network.codec
        if self.flip_test:
            image, activity = torch.cat([image, image.flip(-1)]), torch.cat([activity, activity])
        outputs = self.network(image.contiguous(memory_format=torch.channels_last), activity)
        output = by_name(outputs).prediction.float()
        if self.flip_test:
            as_given, mirrored = output.unflatten(0, (2, -1))
            output = (as_given + codec.mirror(mirrored)) / 2
        return codec.decode(output)


def fold_normalisation(network: nn.Module) -> None:
    """Merge each BatchNorm into the convolution just before it."""
    for sequence in [module for module in network.modules() if type(module) is nn.Sequential]:
        for index, (first, second) in enumerate(pairwise(list(sequence))):
            if type(first) is not nn.Conv2d or type(second) is not nn.BatchNorm2d:
                continue  # a subclass may compute anything
            if second.track_running_stats and not has_hook(first) and not has_hook(second):
                sequence[index], sequence[index + 1] = fuse_conv_bn_eval(first, second), nn.Identity()


def transform_keypoints(to_photo: Array, keypoints: Tensor) -> Array:
    """Read (N, joints, 3) keypoints back from the device, and move x and y from input pixels to photo pixels."""
    host_keypoints = keypoints.cpu().numpy()
    return np.concatenate([transform(to_photo, host_keypoints[..., :2]), host_keypoints[..., 2:]], axis=-1)


def _predict_batch(
    module: PoseModule, hardware: Hardware, input_size: int, crops: Tensor, affines: Tensor, activity: Tensor
) -> tuple[Tensor]:
    images = resample(crops, affines, input_size)
    with hardware.autocast():
        return (module(images, activity),)


class Estimator:
    def __init__(self, model: Path, hardware: Hardware, flip_test: bool) -> None:
        self.card, network = load_model(model)
        self.hardware, self.input_size = hardware, self.card.input_size
        self.batch_size = get_inference_batch_size(self.input_size, hardware)
        fold_normalisation(network)
        for module in network.modules():
            if isinstance(module, nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
                module.to(hardware.dtype)  # once, rather than by autocast at every call
        self.module = PoseModule(network, flip_test and self.card.skeleton.mirrored is not None)
        move_network(self.module, hardware.device)
        self.uses_graphs = hardware.graphs and not hooked_modules(network)  # a graph would not call a hook
        predict_batch = partial(_predict_batch, self.module, hardware, self.input_size)
        self._graphed_batch = GraphedFunction(predict_batch, self.uses_graphs)

    def keypoints(self, crops: Tensor, affines: Tensor, activity: Tensor, to_photo: Array) -> Array:
        """(N, joints, 3): x and y in photo pixels, and a score."""
        return transform_keypoints(to_photo, self.predict_crops(crops, affines, activity))

    def predict_crops(self, crops: Tensor, affines: Tensor, activity: Tensor) -> Tensor:
        """Return (N, joints, 3) on the device: x and y in the network's input pixels, and a score."""
        sample_count = len(crops)
        with explaining_out_of_memory("Stop other programs on the GPU, or set POSEFUSE_DEVICE=cpu."):
            inputs = [tensor.to(self.hardware.device) for tensor in (crops, affines, activity)]
            # Batches are padded to a power of two, so that a few graphs serve all sizes.
            padding = (1 << (sample_count - 1).bit_length()) - sample_count
            if padding and self._graphed_batch.is_enabled:
                inputs = [torch.cat([tensor, tensor[:padding]]) for tensor in inputs]
            (keypoints,) = self._graphed_batch(*inputs)
        return keypoints[:sample_count]
