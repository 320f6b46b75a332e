"""One training's data and network: which batch each step gets, and how the result is judged."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from posefuse.data.store import Store
from posefuse.models.chance import seed_generators
from posefuse.models.fusion import UNKNOWN_ACTIVITY
from posefuse.models.network import Network, move_network
from posefuse.models.saved import Card
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.hardware import Hardware
from posefuse.training.augmentations import Augmenter
from posefuse.training.fast_paths import speed_up
from posefuse.training.feed import DISTORTION_STREAM, TORCH_STREAM, Feed, Request, step_rows
from posefuse.training.job import Job
from posefuse.training.losses import SQUARED_ERROR, Objective
from posefuse.training.ranks import ALONE, Ranks
from posefuse.training.start import carry_weights
from posefuse.training.step import Step
from posefuse.training.trials import try_losses_and_augmentations
from posefuse.training.validation import Validation, Validator


class Trainer:
    def __init__(
        self, job: Job, store: Store, hardware: Hardware, ranks: Ranks = ALONE, state: dict[str, Any] | None = None
    ) -> None:
        """`state` is that of a checkpoint to go on from."""
        self.job, self.hardware, self.ranks = job, hardware, ranks
        self.rows = job.selection.rows(store, "train", job.fold)
        self.validation_rows = job.selection.rows(store, "validation", job.fold)
        self._require_usable_batch()
        job.augmentation.require_context(store.framing)
        card = job.card(store)
        self.total_steps = job.recipe.total_steps(len(self.rows))
        self.activity = store.labels(job.fusion.labels)
        self.input_size = card.input_size
        self._can_mirror = store.skeleton.mirrored is not None

        self.feed = self._make_feed(store, card)
        self.step = self._make_step(store, card)
        if set(job.losses) != {SQUARED_ERROR} or job.augmentation.extra:
            try_losses_and_augmentations(self.step)
        self.steps_done = 0
        kept_path = self._resume(state) if state else None
        speed_up(self.step, self.total_steps, {"network": job.network, **job.architecture}, kept_path)
        self.validator = Validator(self.step, self.feed, self.validation_rows, self.activity[self.validation_rows])
        self._choices = ranks.gather((self.step.path, self.step.parts))  # the ranks' GPUs may differ

    def _require_usable_batch(self) -> None:
        batch_size = self.job.recipe.batch_size
        if len(self.rows) < batch_size:
            raise UserError(f"batch_size is {batch_size}, but only {len(self.rows)} people are in training")
        if batch_size % self.ranks.count:
            raise UserError(f"batch_size {batch_size} does not divide among {self.ranks.count} processes")

    def _make_feed(self, store: Store, card: Card) -> Feed:
        hardware = self.hardware
        wanted = store.visible if self.job.recipe.joints == "visible" else store.labelled
        feed = Feed(store, wanted, self.input_size, card.padded, hardware.device, hardware.runtime.workers)
        if hardware.runtime.store != "stream":
            feed.hold(np.union1d(self.rows, self.validation_rows), hardware.can_hold)
        return feed

    def _make_step(self, store: Store, card: Card) -> Step:
        job, hardware = self.job, self.hardware
        network, judged = self._new_network(card), self._new_network(card)
        if job.start_from:
            carry_weights(job.start_from, card, network)
        else:
            network.load_pretrained()
        judged.load_state_dict(network.state_dict())
        for one in (network, judged):
            move_network(one, hardware.device)
        (sample,) = self.feed.batches([self.request(0)])
        activities = store.names[job.fusion.labels]
        augmenter = Augmenter(job.augmentation.extra, store.skeleton, activities).to(hardware.device)
        objective = Objective(job.losses, network.codec, store.skeleton, activities).to(hardware.device)
        network.train()
        return Step(network, judged, augmenter, objective, job.recipe, self.input_size, sample, hardware, self.ranks)

    def _resume(self, state: dict[str, Any]) -> str:
        """Returns the path to keep. Each path rounds in its own way, and each part is normalised on its own."""
        self.steps_done = state["steps_done"]
        self.step.restore(state)
        choices = state["choices"]  # each rank's path and parts; the run may now have more ranks
        path, self.step.parts = choices[self.ranks.rank % len(choices)]
        return str(path)

    def _new_network(self, card: Card) -> Network:
        """Not a copy, whose hooks would still refer to the original."""
        seed_generators(self.job.seed, self.hardware.device)
        return card.build()

    @property
    def conditions(self) -> dict[str, Any]:
        """All that decides the weights' bits, besides the job, the store and the code."""
        return {
            "path": " and ".join(dict.fromkeys(path for path, _ in self._choices)),
            "precision": self.hardware.precision,
            "device": self.hardware.name,
            "processes": self.ranks.count,
            "parts": max(parts for _, parts in self._choices),
        }

    def request(self, step: int) -> Request:
        """This rank's share of a step's batch. It depends on the seed and the step, and on nothing else."""
        job, count = self.job, self.job.recipe.batch_size
        random = np.random.default_rng([job.seed, DISTORTION_STREAM, step])
        rows = step_rows(self.rows, count, job.seed, step)
        distortion = job.augmentation.draw(random, count, self.input_size, self._can_mirror)
        activity = self.activity[rows]
        told = np.where(random.random(count) < job.fusion.dropout, UNKNOWN_ACTIVITY, activity)
        progress = step / self.total_steps
        return Request(rows, activity, distortion, told, progress).share(self.ranks.rank, self.ranks.count)

    def steps(self) -> Iterator[int]:
        """Train to the end, pausing after each step. Nothing here waits for the device."""
        job, total = self.job, self.total_steps
        for crops in self.feed.batches(map(self.request, range(self.steps_done, total))):
            done = self.steps_done
            random = np.random.default_rng([job.seed, TORCH_STREAM, done, self.ranks.rank])
            seed_generators(int(random.integers(2**62)), self.hardware.device)
            self.step(crops, job.recipe.rate(done, total), job.recipe.blend(done + 1))
            self.steps_done += 1
            yield self.steps_done

    def validate(self) -> Validation:
        return self.validator.validate()

    def state(self) -> dict[str, Any]:
        return {"steps_done": self.steps_done, "choices": self._choices, **self.step.state()}
