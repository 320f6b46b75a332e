"""A whole training: resume, step, validate, checkpoint, save the best."""

import math
import signal
import statistics
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple

import torch

from posefuse.data.geometry import Array
from posefuse.data.store import Store
from posefuse.models.folders import training_digest_of
from posefuse.models.saved import Card, save_model
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import require_free_space, value_digest
from posefuse.plumbing.hardware import Hardware, explaining_out_of_memory, using_threads
from posefuse.plumbing.progress import progress
from posefuse.training.checkpoints import GENERATIONS, Checkpoints, claimed_checkpoints
from posefuse.training.identity import training_inputs
from posefuse.training.job import Job
from posefuse.training.losses import SQUARED_ERROR
from posefuse.training.ranks import ALONE, Ranks
from posefuse.training.record import Record, require_finite
from posefuse.training.start import require_unseen_test_people, trained_on
from posefuse.training.trainer import Trainer

STEPS_BETWEEN_NOTES = 100
# Checkpoints take about 1% of the time, within these bounds in seconds.
CHECKPOINT_COST, SHORTEST_INTERVAL, LONGEST_INTERVAL = 0.01, 10, 180
COPIES_PER_CHECKPOINT = 5  # weights, two optimiser moments, the average and the best
MEMORY_ADVICE = "Set POSEFUSE_STORE=stream, stop other programs on the GPU, or choose a smaller network."


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM, so that the loop can stop between steps. A second Ctrl-C stops it at once."""
    received: list[int] = []

    def collect(number: int, _: object) -> None:
        if received and number == signal.SIGINT:
            raise KeyboardInterrupt
        received.append(number)

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    heeded = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, collect) for number in heeded}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


class Watcher:
    """Hears how a training goes. Nothing that it does reaches the weights."""

    def score(self, rows: Array, joints: Array) -> dict[str, float]:
        """Named scores of the validation people's predicted joints."""
        return {}

    def advance(self, step: int, steps: int) -> None:
        """Called after every step."""

    def show(self, curves: list[dict[str, float]]) -> None:
        """Called with all entries so far, whenever one is added."""


class _Note(NamedTuple):
    """How things stood at an entry in the curves."""

    step: int
    loss_sum: float
    time: float


class _Loop:
    def __init__(self, trainer: Trainer, record: Record, checkpoints: Checkpoints, watcher: Watcher) -> None:
        self.trainer, self.record, self.checkpoints, self.watcher = trainer, record, checkpoints, watcher
        self.recipe, self.step, self.total = trainer.job.recipe, trainer.step, trainer.total_steps
        self._last_note = _Note(trainer.steps_done, self.step.loss_sum.item(), time.monotonic())

    def _validation_steps(self) -> set[int]:
        """Evenly spaced, ending on the last step. A short run gets fewer, so that it is not mostly validation."""
        affordable = self.total * self.recipe.batch_size // len(self.trainer.validation_rows)
        count = min(self.recipe.validations, max(affordable, 1))
        return {math.ceil(self.total * index / count) for index in range(1, count + 1)}

    def _validate(self, done: int, loss_sum: float) -> dict[str, float]:
        self.step.loss_sum.zero_()
        found = self.trainer.validate()
        self.record.add(done, loss_sum / (done - self.record.last_step), found.loss, self.step.judged)
        if self.step.network.codec.zero_is_collapse and SQUARED_ERROR in self.trainer.job.losses:
            self.record.require_learning(found.squared_error, found.blank_error, self.total)
        return {"validation_loss": found.loss, **self.watcher.score(self.trainer.validation_rows, found.joints)}

    def _note(self, done: int, validate: bool) -> dict[str, float]:
        """Add an entry to the curves. Reading the loss makes the host wait for the device."""
        loss_sum = self.step.loss_sum.item()
        require_finite(loss_sum, done)
        last = self._last_note
        steps = done - last.step
        entry = {
            "step": done,
            "loss": (loss_sum - last.loss_sum) / steps,
            "rate": self.recipe.rate(done - 1, self.total),
            "samples_per_second": steps * self.recipe.batch_size / (time.monotonic() - last.time),
        }
        scores = self._validate(done, loss_sum) if validate else {}
        self.record.curves.append(entry | scores)
        self.watcher.show(self.record.curves)
        carried_sum = 0.0 if validate else loss_sum  # a validation sets the sum to zero
        self._last_note = _Note(done, carried_sum, time.monotonic())
        return scores

    def _save(self) -> float:
        """Returns the time at which the next checkpoint is due."""
        done, fixed = self.trainer.steps_done, self.trainer.hardware.runtime.checkpoint_seconds
        # The loss is from before the last update, so the weights are looked at too.
        require_finite(float(self.step.loss_sum + self.step.weights.values.sum()), done)
        started = time.monotonic()
        state = {"trainer": self.trainer.state(), "record": vars(self.record), "threads": torch.get_num_threads()}
        self.checkpoints.save(state, done)
        affordable = (time.monotonic() - started) / CHECKPOINT_COST
        interval = min(max(affordable, SHORTEST_INTERVAL), LONGEST_INTERVAL)
        return time.monotonic() + (interval if fixed is None else fixed)

    def run(self) -> None:
        trainer = self.trainer
        name, is_writer = trainer.job.run_name, trainer.ranks.is_writer
        validation_steps = self._validation_steps()
        first, started = trainer.steps_done, time.monotonic()
        fixed_interval = trainer.hardware.runtime.checkpoint_seconds
        next_save = started + (SHORTEST_INTERVAL if fixed_interval is None else fixed_interval)
        bar = progress(name, self.total, "step", initial=first, disable=not is_writer)
        with bar, _deferred_signals() as signals:
            for done in trainer.steps():
                bar.update()
                self.watcher.advance(done, self.total)
                if done in validation_steps:
                    bar.set_postfix(self._note(done, validate=True), refresh=False)
                elif done % STEPS_BETWEEN_NOTES == 0:
                    self._note(done, validate=False)
                stopping = bool(signals)
                if is_writer and (stopping or time.monotonic() >= next_save):
                    next_save = self._save()
                if stopping:
                    print(f"Stopped {name} at step {done}. The same command goes on from here.", flush=True)
                    raise SystemExit(128 + signals[0])
        if is_writer:
            speed = (self.total - first) * self.recipe.batch_size / (time.monotonic() - started)
            step_speed = statistics.median(entry["samples_per_second"] for entry in self.record.curves)
            print(
                f"Trained {name} at {speed:,.1f} samples/s ({step_speed:,.1f} between validations); "
                f"best step {self.record.best_step}"
            )


def _announce(trainer: Trainer, record: Record, checkpoints: Checkpoints) -> None:
    step, done = trainer.step, trainer.steps_done
    size = COPIES_PER_CHECKPOINT * step.weights.values.nbytes
    require_free_space(checkpoints.folder, (GENERATIONS + 1) * size, "checkpointing")
    if not done and (reason := checkpoints.why_not_resumed()):
        print(reason)
    verb = f"Resuming from step {done}" if done else "Training"
    graph = " as a CUDA graph" if step.is_recorded else ""
    parts = f", each batch in {step.parts} parts to fit in memory" if step.parts > 1 else ""
    where = f"{trainer.hardware}, {step.path} path{graph}{parts}"
    print(f"{verb}: {trainer.job.run_name}, {trainer.total_steps:,} steps, on {where}", flush=True)
    if changed := record.note_conditions(done, trainer.conditions):
        print(f"It cannot go on as it began ({changed}), so its weights will differ from an undisturbed run's.")


def _card(job: Job, store: Store, record: Record, digest: str) -> Card:
    training = {
        "dataset": store.dataset,
        "store": store.digest,
        "job": digest,
        **job.model_dump(include={"recipe", "augmentation", "losses", "selection", "start_from", "seed", "fold"}),
        "conditions": record.conditions,
        "best_step": record.best_step,
        "history": record.history,
        "trained_on": trained_on(store, job.selection.rows(store, "train", job.fold), job.start_from),
    }
    return job.card(store).model_copy(update={"training": training})


def train(
    job: Job,
    store: Store,
    hardware: Hardware,
    model: Path,
    checkpoint_root: Path,
    code: dict[str, str],
    ranks: Ranks = ALONE,
    watcher: Watcher | None = None,
) -> None:
    """Train and save the model, unless its folder already holds it.

    `code` is the source's fingerprint, so that edited code never picks up an old checkpoint.
    """
    inputs = training_inputs(job.model_dump(mode="json"), store, code)
    if ranks.from_writer(inputs) != inputs:
        raise UserError("this machine's parameters, store or code differ from those of the first machine")
    if job.start_from:
        require_unseen_test_people(job.start_from, store, job.fold)

    unclaimed = nullcontext(Checkpoints(checkpoint_root))  # only the writer reads and writes them
    with claimed_checkpoints(checkpoint_root, inputs) if ranks.is_writer else unclaimed as checkpoints:
        if ranks.from_writer(training_digest_of(model) == value_digest(inputs)):
            print(f"{job.run_name} is already trained.", flush=True)
            return
        state = ranks.from_writer(checkpoints.load() if ranks.is_writer else None)
        record = Record(**state["record"]) if state else Record()
        # A CPU's sums depend on its number of threads, so a resumed run keeps that.
        with using_threads(state["threads"] if state else None), explaining_out_of_memory(MEMORY_ADVICE):
            trainer = Trainer(job, store, hardware, ranks, state["trainer"] if state else None)
            if ranks.is_writer:
                _announce(trainer, record, checkpoints)
            _Loop(trainer, record, checkpoints, watcher or Watcher()).run()
        if ranks.is_writer:
            save_model(model, _card(job, store, record, value_digest(inputs)), record.best_weights)
            checkpoints.clear()
