"""Prediction and evaluation with the full-size network, against the peer's own predictor. Both use the flip test."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from harness import full_size_study, in_own_process, job_in, median_seconds, save_untrained_model

from posefuse.data.store import Store
from posefuse.inference.evaluate import predict_rows
from posefuse.inference.predictor import Predictor, Query

BULK = 128 if torch.cuda.is_available() else 8


def ours(folder: Path) -> dict[str, float]:
    """From a whole 1280 x 720 photo, or from the store; the peer is handed finished crops."""
    store = Store(folder / "data/mpii.zarr")
    predictor, rows = Predictor(save_untrained_model(folder, job_in(folder, "C"), store)), np.arange(BULK)
    query = Query(np.random.default_rng(0).integers(0, 255, (720, 1280, 3), np.uint8), np.array([400.0, 60, 900, 660]))
    return {
        "batch 1": 1 / median_seconds(lambda: predictor.predict(query.photo, query.box), 15),
        "bulk": BULK / median_seconds(lambda: predictor.predict_all([query] * BULK), 3),
        "evaluation": BULK / median_seconds(lambda: predict_rows(predictor.estimator, store, rows, [rows * 0]), 3),
    }


def peer() -> dict[str, float]:
    from stacked_hourglass import HumanPosePredictor, hg8

    predictor, crops = HumanPosePredictor(hg8()), torch.rand(BULK, 3, 256, 256)
    bulk = BULK / median_seconds(lambda: predictor.estimate_joints(crops, flip=True), 3)
    single = 1 / median_seconds(lambda: predictor.estimate_joints(crops[0], flip=True), 15)
    return {"batch 1": single, "bulk": bulk, "evaluation": bulk}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        full_size_study(Path(scratch))
        our_rates, peer_rates = in_own_process(ours, Path(scratch)), in_own_process(peer)
    for case, rate in our_rates.items():
        print(f"{case}: ours {rate:.2f}, peer {peer_rates[case]:.2f} people/s; {rate / peer_rates[case]:.2f} times")
