"""A model's predictions for people in a store."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from posefuse.data.geometry import Array
from posefuse.data.store import Store
from posefuse.inference.estimator import Estimator, transform_keypoints
from posefuse.models.fusion import UNKNOWN_ACTIVITY
from posefuse.training.batched_inference import map_batches
from posefuse.training.feed import Crops, Feed

SHUFFLE_SEED = 0


def predict_rows(estimator: Estimator, store: Store, rows: Array, labellings: Sequence[Array]) -> Array:
    """(labellings, rows, joints, 3): each person's keypoints under each choice of activity labels."""
    hardware = estimator.hardware
    padded, workers = estimator.card.padded, hardware.runtime.workers
    feed = Feed(store, store.labelled, estimator.input_size, padded, hardware.device, workers)

    def predict_batch(crops: Crops) -> tuple[Tensor, ...]:
        """Predict each crop, which is read once, under each labelling."""
        return tuple(estimator.predict_crops(crops.pixels, crops.affines, labels) for labels in crops.activity)

    description = f"Evaluating {estimator.card.variant}"
    by_labelling = map_batches(predict_batch, feed, rows, np.array(labellings), estimator.batch_size, description)
    to_photo = feed.input_to_photo[rows]
    return np.array([transform_keypoints(to_photo, keypoints) for keypoints in by_labelling], np.float32)


def labellings_of(estimator: Estimator, store: Store, fold: int, predicted: Array | None) -> dict[str, Array]:
    """The labels to give the test people: their own, and for a contextual model also false and predicted ones."""
    true_labels = store.labels(estimator.card.fusion.labels)[store.rows("test", fold)]
    labellings = {"test": true_labels}
    if estimator.card.fusion.activities:
        labellings["shuffled"] = np.random.default_rng(SHUFFLE_SEED).permutation(true_labels)
        labellings["unknown"] = np.full(len(true_labels), UNKNOWN_ACTIVITY)
        if predicted is not None:
            labellings["predicted"] = predicted
    return labellings


def predict_splits(estimator: Estimator, store: Store, fold: int, labellings: dict[str, Array]) -> dict[str, Array]:
    """Keypoints for the validation people, and for the test people under each labelling."""
    validation = store.rows("validation", fold)
    true_labels = store.labels(estimator.card.fusion.labels)[validation]
    (on_validation,) = predict_rows(estimator, store, validation, [true_labels])
    on_test = predict_rows(estimator, store, store.rows("test", fold), list(labellings.values()))
    return {"validation": on_validation, **dict(zip(labellings, on_test, strict=True))}
