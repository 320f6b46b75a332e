"""One training step, for every network and optimiser. `_find_gradient` and `_update` are the whole of it:

1. The stored crops become images (`batch.py`), and some are augmented (`augmentations.py`).
2. The network gives its outputs, and the objective their loss (`losses.py`).
3. The loss's gradients go into one buffer (`weights.py`), which the optimiser moves the weights by (`optimisers.py`).
4. The moving average of the weights follows.

All that it reads and writes are tensors that stay in place, so on CUDA it is recorded once and replayed as one graph.
`fast_paths.py` chooses how it runs.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor

from posefuse.models.network import Forward, Network
from posefuse.models.outputs import NamedOutputs, by_name
from posefuse.plumbing.hardware import Hardware, repeatable_algorithms
from posefuse.training.augmentations import Augmenter
from posefuse.training.batch import Batch, batch_of
from posefuse.training.feed import Crops
from posefuse.training.losses import Objective
from posefuse.training.optimisers import Optimiser
from posefuse.training.ranks import Ranks
from posefuse.training.recipe import Recipe
from posefuse.training.rules import update_rules
from posefuse.training.weights import FlatWeights

# fp16's loss scale halves at each overflow, and doubles after this many steps without (Micikevicius et al. 2018).
# It starts high, since an overflow costs one step, and too low a scale loses the smallest gradients for thousands.
FIRST_LOSS_SCALE, CALM_STEPS = 2.0**24, 2000

Work = Callable[[], None]
LossFunction = Callable[[NamedOutputs, Batch], Tensor]


class Pass(NamedTuple):
    prediction: Tensor
    loss: Tensor
    gradients: Sequence[Tensor | None]  # of the scaled loss, one for each trained weight


class Step:
    def __init__(
        self,
        network: Network,
        judged: Network,
        augmenter: Augmenter,
        objective: Objective,
        recipe: Recipe,
        input_size: int,
        sample: Crops,
        hardware: Hardware,
        ranks: Ranks,
    ) -> None:
        self.network = network
        # Validation runs on this twin, so it cannot disturb training. With averaging, it holds the average.
        self.judged = judged.eval().requires_grad_(False)
        self.augmenter, self.objective = augmenter, objective
        self.recipe, self.input_size = recipe, input_size
        self.hardware, self.ranks = hardware, ranks
        self.rank_batch_size = len(sample.pixels)  # this process's share of the recipe's batch

        one_person = batch_of(sample.take(slice(1)), input_size)
        with hardware.autocast():
            rules = update_rules(network, recipe, one_person.images, one_person.told)
        self.weights = FlatWeights(network, judged, rules)
        matrix_dtype = torch.bfloat16 if hardware.precision == "bf16" else torch.float32
        self.optimiser = Optimiser(recipe.optimiser, self.weights.groups, matrix_dtype)

        # Each step's inputs are copied into these: the crops, the learning rate, and the weights' share of the average.
        self.crops = sample
        self.rate = self._scalar(0)
        self.blend = self._scalar(0)
        # Since the last validation.
        self.loss_sum = self._scalar(0)
        # For fp16: the factor on the loss, and the steps since its last overflow.
        self.loss_scale = self._scalar(FIRST_LOSS_SCALE if hardware.precision == "fp16" else 1)
        self.calm_steps = self._scalar(0)

        self.reset_backend()

    def reset_backend(self) -> None:
        """Run the network as written, on the whole batch, with no graph. `fast_paths.speed_up` changes all of that."""
        self.path = "plain"
        self.forward: Forward = self.network
        self.parts = 1
        self.is_recorded = False
        self.phases = self.direct_phases()  # or CUDA graphs that replay them

    def _scalar(self, value: float) -> Tensor:
        return self.weights.values.new_full((), value)

    def __call__(self, crops: Crops, rate: float, blend: float) -> None:
        """Nothing here waits for the device."""
        self.load(crops, rate, blend)
        if self.ranks.count == 1:
            (whole_step,) = self.phases
            whole_step()
        else:
            find_gradient, update = self.phases
            find_gradient()
            self.ranks.sum(self.weights.gradient).div_(self.ranks.count)
            update()

    def load(self, crops: Crops, rate: float, blend: float) -> None:
        for slot, tensor in zip(self.crops, crops, strict=True):
            slot.copy_(tensor)
        self.rate.fill_(rate)
        self.blend.fill_(blend)

    def direct_phases(self) -> list[Work]:
        """Several ranks exchange their gradients between two phases, outside any graph, where any backend can."""
        return [self._whole] if self.ranks.count == 1 else [self._find_gradient, self._update]

    def _whole(self) -> None:
        self._find_gradient()
        self._update()

    def _find_gradient(self) -> None:
        # The whole batch is augmented before the network draws anything, so that every variant sees the same images.
        with self._repeatably(self.forward):
            batch = self.augmenter(batch_of(self.crops, self.input_size))
        # A batch that does not fit in memory is taken in parts, whose gradients add up. Usually there is one.
        for index, part in enumerate(batch.split(self.parts)):
            share = len(part.images) / self.rank_batch_size
            scale = self.loss_scale * share
            found = self.run_pass(self.forward, self.objective, part, scale, self.hardware.precision)
            self.weights.set_gradient(found.gradients, add=index > 0)
            self.loss_sum += found.loss * share

    def _repeatably(self, forward: Forward) -> AbstractContextManager[None]:
        # A CPU's own operations repeat as they are, and the switch takes a second to load.
        is_plain_on_cpu = forward is self.network and not self.hardware.is_gpu
        return nullcontext() if is_plain_on_cpu else repeatable_algorithms()

    def run_pass(self, forward: Forward, loss_of: LossFunction, batch: Batch, scale: Tensor, precision: str) -> Pass:
        """Forward and backward."""
        with self._repeatably(forward):
            with self.hardware.autocast(precision):
                outputs = by_name(forward(batch.images, batch.told))
            loss = loss_of(outputs, batch)
            gradients = torch.autograd.grad(loss * scale, self.weights.trained, allow_unused=True)
        return Pass(outputs.prediction.detach(), loss.detach(), gradients)

    def _update(self) -> None:
        if self.hardware.precision == "fp16":
            self._unscale()
        self.optimiser.step(self.rate)
        if self.recipe.averaging:
            self.weights.average.lerp_(self.weights.values, self.blend)

    def _unscale(self) -> None:
        """After an overflow, the optimiser runs with a gradient and a rate of zero, since a graph cannot skip it."""
        gradient = self.weights.gradient
        is_finite = gradient.isfinite().all()
        gradient.nan_to_num_(nan=0, posinf=0, neginf=0)
        unscaling = torch.where(is_finite, 1 / self.loss_scale, 0.0)
        gradient.mul_(unscaling)
        self.rate.masked_fill_(~is_finite, 0)
        self.calm_steps += 1
        self.calm_steps.masked_fill_(~is_finite, 0)
        is_due_to_grow = self.calm_steps % CALM_STEPS == 0
        growth = torch.where(is_due_to_grow, 2.0, 1.0)
        self.loss_scale *= torch.where(is_finite, growth, 0.5)

    def _tensors(self) -> list[Tensor]:
        weights, scalars = self.weights, [self.loss_sum, self.calm_steps]
        buffers = [*self.augmenter.buffers(), *self.objective.buffers()]
        return [weights.values, weights.average, *self.optimiser.state, *weights.others, *buffers, *scalars]

    def state(self) -> dict[str, Any]:
        return {
            "tensors": [tensor.to("cpu", copy=True) for tensor in self._tensors()],
            "loss_scale": {self.hardware.precision: self.loss_scale.item()},
        }

    def restore(self, state: dict[str, Any]) -> None:
        for tensor, saved in zip(self._tensors(), state["tensors"], strict=True):
            tensor.copy_(saved)
        # A run may resume in another precision, which has a scale of its own.
        if scale := state["loss_scale"].get(self.hardware.precision):
            self.loss_scale.fill_(scale)
