"""Performing a classifier task: the backbone's features of everyone in the store, and a fit for each fold."""

import numpy as np
import torch
from torch import Tensor

from posefuse.data.store import SPLITS, Store
from posefuse.models.classifier import ClassifierCard, Features, save_classifier
from posefuse.plumbing.content import pinned_folder
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.hardware import Hardware
from posefuse.plumbing.threads import map_ahead
from posefuse.study.shelf import Shelf
from posefuse.study.work.task import Reporter, Task
from posefuse.training.linear_probe import Examples, fit_probe


def _all_features(store: Store, features_of: Features, reporter: Reporter) -> Tensor:
    size, workers = features_of.batch_size, features_of.hardware.runtime.workers
    parts = np.split(np.arange(len(store)), range(size, len(store), size))
    found = []
    for crops in map_ahead(store.crops, parts, workers, workers + 1):
        found.append(features_of(crops))
        reporter.advance(len(found), len(parts))
    return torch.cat(found)


def perform(task: Task, reporter: Reporter) -> None:
    plan, store, hardware = task.settings["plan"], Store(task.settings["store"]), Hardware()
    if store.content_digest != task.settings["store_content"]:
        raise UserError(f"{store.path} was made anew while this classifier waited; run the command again")
    backbone, names = pinned_folder(plan["backbone"]), store.names[plan["labels"]]
    features = _all_features(store, Features(backbone, hardware), reporter)
    labels = torch.from_numpy(store.labels(plan["labels"])).long().to(hardware.device)

    layers, folds = {}, {}
    for fold in plan["folds"]:
        train, validation, test = (torch.from_numpy(store.rows(split, fold)) for split in SPLITS)
        learned_from = Examples(features[train], labels[train])
        chosen_on = Examples(features[validation], labels[validation])
        probe = fit_probe(learned_from, chosen_on, len(names))
        layers[fold] = probe.layer
        folds[str(fold)] = {
            "penalty": probe.penalty,
            "validation_accuracy": probe.validation_accuracy,
            "test_labels": probe.layer(features[test]).argmax(dim=1).tolist(),
        }
    training = {"dataset": store.dataset, "store": store.digest, "job": task.digest, "folds": folds}
    card = ClassifierCard(backbone=plan["name"], activities=tuple(names), framing=store.framing, training=training)
    save_classifier(Shelf().place_for(task.digest), card, layers[0], backbone)
