"""Performing an evaluation task: one variant's predictions for the validation and test people, for all its runs."""

from pathlib import Path

import numpy as np

from posefuse.data.geometry import Array
from posefuse.data.store import Store
from posefuse.inference.estimator import Estimator
from posefuse.inference.evaluate import labellings_of, predict_splits
from posefuse.inference.label_check import check_training_labels
from posefuse.models.folders import CARD
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import file_digest
from posefuse.plumbing.hardware import Hardware
from posefuse.scoring.pckh import Truth
from posefuse.scoring.predictions import Predictions
from posefuse.study.work.task import Reporter, Task

ByName = dict[str, Array]


def _pooled(by_fold: list[ByName]) -> ByName:
    """Under each name, the people of all folds, one fold after another."""
    return {name: np.concatenate([one[name] for one in by_fold]) for name in by_fold[0]}


def perform(task: Task, reporter: Reporter) -> None:
    about, models = task.settings["about"], task.settings["models"]
    seeds, folds = about["seeds"], about["folds"]
    store, hardware = Store(task.settings["store"]), Hardware()
    is_replaced = any(file_digest(Path(model["folder"], CARD)) != model["card"] for model in models)
    if is_replaced or store.digest != about["store"]:
        raise UserError("the store or a model was replaced while this evaluation waited; run the command again")

    found: dict[tuple[int, int], ByName] = {}  # by seed and fold
    labellings: dict[int, ByName] = {}  # by fold
    histories = []
    reporter.advance(0, len(models))
    for model in models:
        estimator = Estimator(Path(model["folder"]), hardware, about["evaluation"]["flip_test"])
        fold, predicted = model["fold"], model["predicted_labels"]
        labellings[fold] = labellings_of(estimator, store, fold, None if predicted is None else np.array(predicted))
        found[model["seed"], fold] = predict_splits(estimator, store, fold, labellings[fold])
        histories.append(estimator.card.training["history"])
        reporter.advance(len(found), len(models))

    # For validation, test and each control: (seeds, people of all folds, joints, 3).
    by_seed = [_pooled([found[seed, fold] for fold in folds]) for seed in seeds]
    keypoints = {name: np.stack([one[name] for one in by_seed]) for name in by_seed[0]}
    if about["with_training_people"]:  # of the first seed and fold alone
        estimator = Estimator(Path(models[0]["folder"]), hardware, flip_test=False)
        keypoints |= check_training_labels(estimator, store)

    test_rows = np.concatenate([store.rows("test", fold) for fold in folds])
    validation_rows = np.concatenate([store.rows("validation", fold) for fold in folds])
    pooled_labellings = _pooled([labellings[fold] for fold in folds])
    told = {name: labels.tolist() for name, labels in pooled_labellings.items()}
    about = {**about, "digest": task.digest, "histories": histories, "labellings": told}
    predictions = Predictions(about, test_rows, validation_rows, keypoints, Truth.of_store(store, test_rows))
    predictions.save(Path(task.settings["result"]))
