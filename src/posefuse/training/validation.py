"""Validation during training, in full inference batches whatever the training's batch size is."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from posefuse.data.geometry import Array, transform
from posefuse.models.outputs import POSE, by_name
from posefuse.plumbing.graphs import GraphedFunction
from posefuse.plumbing.hardware import is_out_of_memory, release_gpu_memory
from posefuse.training.batch import batch_of
from posefuse.training.batched_inference import get_inference_batch_size, map_batches
from posefuse.training.feed import Crops, Feed
from posefuse.training.losses import squared_error
from posefuse.training.step import Step

LOSS_COUNT = 3  # the scalar fields of `Validation`


class Validation(NamedTuple):
    loss: float
    squared_error: float
    blank_error: float  # the squared error of an output that is zero everywhere
    joints: Array  # (people, joints, 2), in photo pixels


def _evaluate_batch(step: Step, *crop_tensors: Tensor) -> tuple[Tensor]:
    """Return (N, LOSS_COUNT + 2 * joints): the batch's mean losses, then each person's joints in input pixels.

    A short last batch is not padded, since a user's loss would include the padding in its mean.
    """
    network, objective = step.judged, step.objective
    batch = batch_of(Crops(*crop_tensors), step.input_size)
    with step.hardware.autocast():
        outputs = by_name(network(batch.images, batch.told))
    saved_buffers = [(buffer, buffer.clone()) for buffer in objective.buffers()]
    try:
        loss = objective(outputs, batch)
    finally:
        for buffer, saved in saved_buffers:  # a loss's buffers are training state
            buffer.copy_(saved)
    error = squared_error(outputs[POSE], network.codec, batch)
    blank_error = squared_error([torch.zeros_like(outputs.prediction)], network.codec, batch)
    joints = network.codec.decode(outputs.prediction.float())[..., :2]
    losses = torch.stack([loss, error, blank_error]).expand(len(joints), LOSS_COUNT)
    return (torch.cat([losses, joints.flatten(1)], dim=1),)


class Validator:
    """Evaluates `step.judged` on the store's `rows`, whose labels are `activity`. It changes no training state."""

    def __init__(self, step: Step, feed: Feed, rows: Array, activity: Array) -> None:
        self.step, self.feed, self.rows, self.activity = step, feed, rows, activity
        self.batch_size = get_inference_batch_size(step.input_size, step.hardware)
        # What keeps the step out of a graph, such as a hook, applies here too. An eager step also needs the memory
        # back, which a graph would keep.
        self._graphed_batch = GraphedFunction(partial(_evaluate_batch, step), is_enabled=step.is_recorded)

    def validate(self) -> Validation:
        """Return the losses and predictions. Each person counts once, on any number of ranks."""
        weights, ranks = self.step.weights, self.step.ranks
        weights.update_judged(is_averaged=self.step.recipe.averaging > 0)
        ranks.copy_from_writer([weights.average])  # each rank has its own running statistics

        joint_count = self.step.crops.joints.shape[1]
        results = weights.values.new_zeros(len(self.rows), LOSS_COUNT + 2 * joint_count)
        shard = slice(ranks.rank, None, ranks.count)
        if len(self.rows[shard]):
            results[shard] = self._evaluate_shard(shard)
        host_results = ranks.sum(results).cpu().numpy()  # the only read-back

        losses, joints = np.hsplit(host_results, [LOSS_COUNT])
        loss, error, blank_error = losses.mean(axis=0, dtype=np.float64).tolist()
        joints_in_photos = transform(self.feed.input_to_photo[self.rows], joints.reshape(-1, joint_count, 2))
        return Validation(loss, error, blank_error, joints_in_photos)

    def _evaluate_shard(self, shard: slice) -> Tensor:
        """Return `_evaluate_batch` for this rank's rows. Halve `batch_size` until it fits in the GPU's memory."""
        rows, activity = self.rows[shard], self.activity[shard]
        # The graphs keep all the memory that they take, so what loading the next training batch needs is held back.
        _reserved = [torch.empty_like(tensor) for tensor in self.step.crops]
        while True:
            try:
                (results,) = map_batches(
                    lambda crops: self._graphed_batch(*crops), self.feed, rows, activity, self.batch_size
                )
                return results
            except RuntimeError as error:
                if not is_out_of_memory(error) or self.batch_size == 1:
                    raise
            self.batch_size //= 2
            print(f"Validation ran out of GPU memory, so its batch size is now {self.batch_size}.", flush=True)
            self._graphed_batch.clear_graphs()
            release_gpu_memory()
