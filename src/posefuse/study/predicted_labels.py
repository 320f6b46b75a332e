"""The test people's activities as `evaluate.classifier` predicts them: from the user's file, or from a fit."""

from typing import NamedTuple

import numpy as np

from posefuse.data.geometry import Array
from posefuse.data.store import Store
from posefuse.models.folders import card_content
from posefuse.plumbing.content import pinned_folder
from posefuse.plumbing.files import value_digest, write_json
from posefuse.scoring.activity import Classification, accuracy_of
from posefuse.scoring.label_table import labels_for_test, read_label_table
from posefuse.study.plans import Plan, Plans
from posefuse.study.shelf import Shelf
from posefuse.study.work.dispatch import run_tasks
from posefuse.study.work.task import Reporter, Task
from posefuse.study.work.worker import perform


class PredictedLabels(NamedTuple):
    by_fold: dict[int, Array]
    # In per cent. The user's file has none, since it need only cover the test photos.
    validation_accuracy: float | None = None


def _from_table(plan: Plan, store: Store) -> PredictedLabels:
    labels = read_label_table(pinned_folder(plan["table"]) / plan["name"], store, plan["labels"])
    return PredictedLabels({fold: labels_for_test(labels, plan["name"], store, fold) for fold in plan["folds"]})


def require_usable_table(plans: Plans, store: Store) -> None:
    """So that a faulty file is refused before the training, and not after it."""
    if plans.classifier and "table" in plans.classifier:
        _from_table(plans.classifier, store)


def _from_backbone(plans: Plans, plan: Plan, store: Store, in_this_process: bool) -> PredictedLabels:
    shelf, folder = Shelf(), plans.paths.classifier
    settings = {"plan": plan, "store": str(store.path), "store_content": store.content_digest}
    task = Task("fit", "classifier", value_digest([plan, store.content_digest]), plan["code"], settings)
    shelf.take_models(folder)  # a pulled one counts, and a replaced one is not lost
    if shelf.copies(task.digest):
        run_tasks(missing=[], shelved=[task])
    else:
        shelf.await_model(task.digest)
        if in_this_process:
            perform(task, Reporter())
        else:
            run_tasks(missing=[task], shelved=[])
    shelf.give_model(task.digest, folder)

    fits = {int(fold): fit for fold, fit in card_content(folder)["training"]["folds"].items()}
    accuracies = [fit["validation_accuracy"] for fit in fits.values()]
    people = [len(store.rows("validation", fold)) for fold in fits]
    by_fold = {fold: np.array(fit["test_labels"]) for fold, fit in fits.items()}
    return PredictedLabels(by_fold, float(np.average(accuracies, weights=people)))


def predict_labels(plans: Plans, store: Store, in_this_process: bool) -> PredictedLabels | None:
    plan = plans.classifier
    if not plan:
        return None
    return _from_table(plan, store) if "table" in plan else _from_backbone(plans, plan, store, in_this_process)


def write_classification(plans: Plans, store: Store, predicted: PredictedLabels) -> None:
    plan = plans["classify"]
    true_labels = [store.labels(plan["labels"])[store.rows("test", fold)] for fold in predicted.by_fold]
    accuracy = accuracy_of(np.concatenate(list(predicted.by_fold.values())), np.concatenate(true_labels))
    found = Classification(plan["name"], accuracy, predicted.validation_accuracy)
    write_json(plans.paths.classification, {"plan": plans.digest("classify"), "store": store.digest, **found._asdict()})
