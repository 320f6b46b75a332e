"""Stores and models that releases wrote. Add a folder for each new format version; never rewrite one."""

from pathlib import Path

import numpy as np
import pytest

from posefuse.data import store as stores
from posefuse.data.skeleton import MPII
from posefuse.data.store import Store
from posefuse.inference.estimator import Estimator
from posefuse.inference.evaluate import predict_rows
from posefuse.models import saved
from posefuse.plumbing.errors import UserError
from posefuse.scoring import predictions
from posefuse.scoring.external import read_answers

FORMATS = Path(__file__).with_name("formats")


def test_the_current_versions_have_a_sample():
    assert (FORMATS / f"v{stores.FORMAT_VERSION}/store.zarr").is_dir()
    assert (FORMATS / f"v{saved.FORMAT_VERSION}/model").is_dir()
    assert (FORMATS / f"v{predictions.FORMAT_VERSION}/predictions.npz").is_file()


@pytest.mark.parametrize("folder", sorted(FORMATS.glob("v*")), ids=lambda folder: folder.name)
def test_released_predictions_belong_to_the_same_people(folder):
    answers, store = read_answers(folder / "predictions.npz", folder / "store.zarr"), Store(folder / "store.zarr")
    assert np.abs(answers.joints[0] - np.load(folder / "keypoints.npy")[store.rows("test")]).max() < 0.5
    assert np.array_equal(answers.truth.joints, store.joints[store.rows("test")])


@pytest.mark.parametrize("folder", sorted(FORMATS.glob("v*")), ids=lambda folder: folder.name)
def test_a_released_model_gives_the_same_poses_from_a_released_store(folder, cpu):
    store = Store(folder / "store.zarr")
    estimator = Estimator(folder / "model", cpu, flip_test=True)
    (keypoints,) = predict_rows(estimator, store, np.arange(len(store)), [store.category])
    assert store.skeleton == estimator.card.skeleton == MPII
    assert np.abs(keypoints - np.load(folder / "keypoints.npy")).max() < 0.01


def test_predictions_of_a_newer_format_are_refused_by_name(monkeypatch):
    monkeypatch.setattr(predictions, "FORMAT_VERSION", 2)
    with pytest.raises(UserError, match="format version 3"):
        read_answers(FORMATS / "v3/predictions.npz", None)
