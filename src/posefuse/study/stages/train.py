"""Make the selected models: take what the shelf has, and train the rest.

A worker does each task in `study/work/training.py`, which calls `training/loop.py`.
"""

import os
import sys

from posefuse.data.store import FOLDS, Store
from posefuse.models.folders import CARD, damaged, is_intact
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import write_text
from posefuse.plumbing.processes import is_first_rank, is_under_torchrun
from posefuse.plumbing.runtime import Runtime
from posefuse.study.paths import Run
from posefuse.study.plans import Plans
from posefuse.study.predicted_labels import require_usable_table
from posefuse.study.readiness import current_store, require_ready
from posefuse.study.shelf import Shelf
from posefuse.study.work.dispatch import run_tasks
from posefuse.study.work.task import Reporter, Task
from posefuse.study.work.worker import perform, torchrun_command

NOTE = """\
This folder is an output of DVC's train stage, and `dvc exp run` deletes from it whatever dvc.lock does not list.
Keep copies of models, and any files of your own, elsewhere. A model that a stage has seen here is also on the shelf.
"""


def _task(plans: Plans, store: Store, run: Run) -> Task:
    plan = plans.training(run)
    settings = {
        "job": plan["job"],
        "store": str(store.path),
        "store_content": store.content_digest,
        "normaliser": plans["study"]["evaluation"]["normaliser"],
        "curves": str(plans.paths.curves(run)),
    }
    return Task("train", run.name, plans.training_digest(run, store), plan["code"], settings)


def _fill_from_shelf(plans: Plans, tasks: dict[Run, Task], shelf: Shelf) -> dict[Run, Task]:
    """Returns the tasks that are still to be done."""
    # Shelving comes first, so that pulled and hand-trained models count, and a replaced one is not lost.
    shelf.take_models(plans.paths.models)
    write_text(plans.paths.models / "README.txt", NOTE)
    missing = {}
    for run, task in tasks.items():
        folder = plans.paths.model(run)
        if shelf.copies(task.digest):
            shelf.give_model(task.digest, folder)
        elif (folder / CARD).exists() and not is_intact(folder) and not shelf.is_discarded(folder):
            raise damaged(folder)  # DVC's cache may share the damage, and would put it back over a new model
        else:
            shelf.await_model(task.digest)
            missing[run] = task
    return missing


def _train_selected(plans: Plans, store: Store, shelf: Shelf) -> None:
    tasks = {run: _task(plans, store, run) for run in plans.selected_runs}
    missing = _fill_from_shelf(plans, tasks, shelf)
    shelved = [task for run, task in tasks.items() if run not in missing]
    try:
        run_tasks(list(missing.values()), shelved)
    finally:
        finished = {run: task for run, task in missing.items() if shelf.copies(task.digest)}
        for run, task in finished.items():
            shelf.give_model(task.digest, plans.paths.model(run))
    if absent := [run.name for run in missing if run not in finished]:
        raise UserError(f"the job for {absent[0]} has ended, but its model is not on the shelf; run the command again")


def _train_here(plans: Plans, store: Store, shelf: Shelf, run: Run) -> None:
    """In this very process, for a debugger, a job array or one machine of several."""
    runtime = Runtime.from_environment()
    if runtime.torchrun and not is_under_torchrun():
        os.execv(sys.executable, [*torchrun_command(runtime), *sys.argv])
    task = _task(plans, store, run)
    if is_first_rank():
        _fill_from_shelf(plans, {run: task}, shelf)
    perform(task, Reporter())
    if is_first_rank():
        shelf.give_model(task.digest, plans.paths.model(run))


def main(plans: Plans, variant: str | None = None, seed: str = "0", fold: str = "0") -> None:
    is_rotation = fold.isdecimal() and int(fold) < FOLDS
    if not (seed.isdecimal() and is_rotation):
        raise UserError(f"train takes a variant, a seed and a fold from 0 to 9, not {variant} {seed} {fold}")
    store, shelf = current_store(plans), Shelf()
    require_ready(plans, store, [variant] if variant else [])
    require_usable_table(plans, store)
    if variant:
        _train_here(plans, store, shelf, Run(variant, int(seed), int(fold)))
    else:
        _train_selected(plans, store, shelf)
