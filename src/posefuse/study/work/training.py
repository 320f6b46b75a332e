"""Performing a training task."""

from pathlib import Path

import torch

from posefuse.data.store import Store
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import project_root
from posefuse.plumbing.hardware import Hardware
from posefuse.study.live import LiveCurves
from posefuse.study.paths import CHECKPOINTS
from posefuse.study.shelf import Shelf
from posefuse.study.work.task import Reporter, Task
from posefuse.training.job import Job
from posefuse.training.loop import train
from posefuse.training.ranks import joined_ranks


def perform(task: Task, reporter: Reporter) -> None:
    settings, hardware = task.settings, Hardware()
    job, store = Job.model_validate(settings["job"]), Store(settings["store"])
    if store.content_digest != settings["store_content"]:
        raise UserError(f"{store.path} was made anew while this training waited; run the command again")
    torch.cuda.empty_cache()  # what the task before this one left
    model, checkpoints = Shelf().place_for(task.digest), project_root() / CHECKPOINTS
    with joined_ranks(hardware) as ranks:
        curves = Path(settings["curves"])
        watcher = LiveCurves(curves, store, settings["normaliser"], reporter) if ranks.is_writer else None
        train(job, store, hardware, model, checkpoints, task.code, ranks, watcher)
