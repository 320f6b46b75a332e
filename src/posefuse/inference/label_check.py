"""A model's opinion of the labels that it was trained on."""

import numpy as np
import torch
from torch import Tensor

from posefuse.data.geometry import Array
from posefuse.data.store import Store
from posefuse.inference.estimator import Estimator, transform_keypoints
from posefuse.models.codecs import Codec
from posefuse.models.outputs import by_name
from posefuse.plumbing.graphs import GraphedFunction
from posefuse.training.batch import batch_of
from posefuse.training.batched_inference import map_batches
from posefuse.training.feed import Crops, Feed


def _fit(output: Tensor, codec: Codec, joints: Tensor, wanted: Tensor) -> Tensor:
    """(N,): by how much these joints lie nearer to the output than no joints at all do, in squared error."""
    target, weights = codec.encode(joints, wanted)
    return (weights * (output.square() - (output - target).square())).flatten(1).sum(dim=1)


def check_training_labels(estimator: Estimator, store: Store) -> dict[str, Array]:
    """The training people's keypoints, and how much better the output fits each with left and right swapped.

    The whole output counts, and not only its peaks: a model that has half learned a slip has a peak on either side.
    """
    network, hardware, card = estimator.module.network, estimator.hardware, estimator.card
    rows, labels = store.rows("train"), store.labels(card.fusion.labels)
    mirrored = torch.tensor(store.skeleton.mirrored or range(len(store.skeleton)), device=hardware.device)
    feed = Feed(store, store.labelled, estimator.input_size, card.padded, hardware.device, hardware.runtime.workers)

    def check_batch(*crop_tensors: Tensor) -> tuple[Tensor, Tensor]:
        batch = batch_of(Crops(*crop_tensors), estimator.input_size)
        with hardware.autocast():
            output = by_name(network(batch.images, batch.told)).prediction.float()
        as_labelled = _fit(output, network.codec, batch.joints, batch.wanted)
        if_swapped = _fit(output, network.codec, batch.joints[:, mirrored], batch.wanted[:, mirrored])
        return network.codec.decode(output), if_swapped - as_labelled

    graphed_batch = GraphedFunction(check_batch, estimator.uses_graphs)
    description = "Checking the training labels"
    keypoints, gains = map_batches(
        lambda crops: graphed_batch(*crops), feed, rows, labels[rows], estimator.batch_size, description
    )
    keypoints_in_photos = transform_keypoints(feed.input_to_photo[rows], keypoints).astype(np.float32)
    return {"train": keypoints_in_photos[None], "train_swap_gain": gains.cpu().numpy()}
