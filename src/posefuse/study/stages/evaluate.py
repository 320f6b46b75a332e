"""Predict and score the selected variants: take the predictions that the shelf has, and make the rest.

A worker does each task in `study/work/evaluation.py`, which calls `inference/evaluate.py`.
"""

from posefuse.data.store import Store
from posefuse.models.folders import CARD, card_content, damaged, training_digest_of
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import file_digest, value_digest, write_json
from posefuse.sources.labels import store_as_coco
from posefuse.study.paths import Run
from posefuse.study.plans import Plans
from posefuse.study.predicted_labels import PredictedLabels, predict_labels, write_classification
from posefuse.study.readiness import current_store
from posefuse.study.results import described, write_scores
from posefuse.study.shelf import Shelf
from posefuse.study.work.dispatch import run_tasks
from posefuse.study.work.task import Reporter, Task
from posefuse.study.work.worker import perform


def _model(plans: Plans, store: Store, run: Run, predicted: PredictedLabels | None) -> dict[str, object]:
    folder = plans.paths.model(run)
    if not (folder / CARD).exists():
        raise UserError(f"there is no model {folder}; train it first")
    if not card_content(folder):
        raise damaged(folder)
    if training_digest_of(folder) != plans.training_digest(run, store):
        raise UserError(f"{folder} was trained with other parameters, data or code; train it again")
    is_contextual = plans.training(run)["job"]["is_contextual"]
    labels = predicted.by_fold[run.fold].tolist() if predicted and is_contextual else None
    return {
        "seed": run.seed,
        "fold": run.fold,
        "folder": folder.as_posix(),
        "card": file_digest(folder / CARD),
        "predicted_labels": labels,
    }


def _task(plans: Plans, store: Store, shelf: Shelf, variant: str, predicted: PredictedLabels | None) -> Task:
    about = {**described(plans, variant), "store": store.digest}
    models = [_model(plans, store, run, predicted) for run in plans.runs_of(variant)]
    digest = value_digest([about, models])
    result = str(shelf.predictions_file(digest))
    settings = {"about": about, "models": models, "store": str(store.path), "result": result}
    return Task("evaluate", variant, digest, plans[f"evaluate-{variant}"]["code"], settings)


def main(plans: Plans, variant: str | None = None) -> None:
    """A variant that is named is evaluated in this very process."""
    plans.start("evaluate")
    store, shelf = current_store(plans), Shelf()
    shelf.take_predictions(plans.paths.results)
    predicted = predict_labels(plans, store, in_this_process=bool(variant))
    if predicted:
        write_classification(plans, store, predicted)
    names = [variant] if variant else plans["study"]["selected"]
    tasks = [_task(plans, store, shelf, name, predicted) for name in names]
    missing = [task for task in tasks if not shelf.has_predictions(task.digest)]
    if not variant:
        shelved = [task for task in tasks if task not in missing]
        run_tasks(missing, shelved)
    elif missing:
        perform(missing[0], Reporter())

    for task in tasks:
        shelf.give_predictions(task.digest, plans.paths.predictions(task.name))
        write_scores(plans, store, task.name)
    if plans["study"]["chosen"] == "regression":
        write_json(plans.paths.result("labels"), store_as_coco(store))
