"""Whether a fast way of running the step computes what the plain way does, on the device in use.

Both checks change the weights, so the caller restores them.
"""

import math
import statistics
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from posefuse.models.chance import host_draws, seed_generators
from posefuse.models.network import Forward
from posefuse.models.outputs import POSE, NamedOutputs
from posefuse.plumbing.graphs import NotRecordable
from posefuse.training.batch import Batch, batch_of
from posefuse.training.feed import Crops
from posefuse.training.losses import squared_error
from posefuse.training.step import FIRST_LOSS_SCALE, Step, Work

MOST_DISTINCT_SAMPLES = 4
BRANCH_FACTOR, JITTER, NORM_SHIFT = 0.1, 0.2, 1.0
# The fast path may be off by so many times the plain path's own rounding error: in any one value, and in the median.
ERROR_FACTOR, MEDIAN_FACTOR = 4, 2
# And by this much more. In a small network, one ReLU that rounding tips over can change a gradient by a tenth.
FORWARD_FLOOR, GRADIENT_FLOOR, MEDIAN_FLOOR = 0.02, 0.15, 0.05
MOST_PLAIN_ERROR = 0.5  # a value that the plain path gets this wrong shows nothing
# A gradient this small beside the typical one is rounding noise, as is that of a bias which a normalisation cancels.
NEGLIGIBLE = 0.01
# In fp16: how large the scaled gradient of a weight may get, and a loss scale at which no step overflows.
LARGEST_SCALED_GRADIENT, LOW_LOSS_SCALE = 2.0**13, 2.0**10
OTHER_HEADS_WEIGHT = 0.001  # which makes their part of the trial's loss about as large as the heatmaps'
TRIAL_RATE, TRIAL_BLEND, TRIAL_PROGRESS = 1e-3, 0.5, 0.5
# A replay is the same to the bit, unless the network has an operation that cannot repeat.
REPLAY_TOLERANCE = 0.05


class Mismatch(Exception):
    """The message says what differed."""


def _size(tensor: Tensor) -> float:
    """The root mean square."""
    return tensor.double().square().mean().sqrt().item()


@torch.no_grad()
def _set_trial_weights(step: Step) -> None:
    """At the usual start a deep network is chaotic: any bf16 gradient is more than 100% off, and proves nothing.

    Small residual branches end that. Most of the error that is left comes from ReLUs that rounding tips over, so the
    normalisations are shifted away from zero. They are also jittered, since equal channels would hide faults.
    """
    random = torch.Generator().manual_seed(0)
    for norm in step.network.modules():
        if isinstance(norm, nn.BatchNorm2d) and norm.affine and norm.weight.requires_grad and norm.bias.requires_grad:
            jitter = JITTER * torch.randn(2, norm.num_features, generator=random).to(norm.weight.device)
            norm.weight.add_(jitter[0])
            norm.bias.add_(jitter[1] + NORM_SHIFT)
    for layer in step.network.branch_ends():
        for weight in layer.parameters():
            if weight.requires_grad:
                weight.mul_(BRANCH_FACTOR)


@contextmanager
def _without_tf32() -> Iterator[None]:
    """By default cuDNN rounds the factors of an fp32 convolution to ten bits."""
    was_allowed = torch.backends.cudnn.allow_tf32
    torch.backends.cudnn.allow_tf32 = False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = was_allowed


def _trial_batches(step: Step) -> tuple[Batch, Batch]:
    """A few samples, and those repeated to the size that training will run at.

    Repeating changes neither the normalisations nor the mean loss. So the very kernels that will train are checked,
    against a small pass in fp32. A size with no small divisor is not repeated, and is taken whole.
    """
    size = math.ceil(step.rank_batch_size / step.parts)
    divisors = [count for count in range(2, MOST_DISTINCT_SAMPLES + 1) if size % count == 0]
    distinct = max(divisors, default=size)
    repeated = torch.arange(size, device=step.hardware.device) % distinct
    few, many = step.crops.take(slice(distinct)), step.crops.take(repeated)
    return batch_of(few, step.input_size), batch_of(many, step.input_size)


def _is_gradient(name: str) -> bool:
    return name.startswith("the gradient")


def _is_finite(outcome: dict[str, Tensor]) -> bool:
    return all(value.isfinite().all() for value in outcome.values())


class GradientCheck:
    """Making one runs the plain path: in fp32 for the exact values, and in training's precision for a yardstick."""

    def __init__(self, step: Step) -> None:
        self.step = step
        _set_trial_weights(step)
        seed_generators(0, step.hardware.device)
        self._few, self._repeated = _trial_batches(step)
        with _without_tf32():
            self._exact = self._outcome(step.network, self._few, "fp32", scale=1)
        self._sizes = {name: _size(value) for name, value in self._exact.items()}
        self._noise = NEGLIGIBLE * statistics.median(size for name, size in self._sizes.items() if _is_gradient(name))
        self._scale = self._highest_loss_scale() if step.hardware.precision == "fp16" else 1
        # Dropout draws anew for this pass, so the yardstick takes in chance as well.
        self.plain_errors = self._errors(self._trial(step.network, self._few))

    def _trial_loss(self, outputs: NamedOutputs, batch: Batch) -> Tensor:
        """It reaches every head. The job's own losses may draw numbers, or notice that samples are repeated."""
        loss = squared_error(outputs[POSE], self.step.network.codec, batch)
        for output in outputs.besides_pose():
            loss = loss + OTHER_HEADS_WEIGHT * (output.float() - 1).square().mean()
        return loss

    def _outcome(self, forward: Forward, batch: Batch, precision: str, scale: float) -> dict[str, Tensor]:
        """All that one pass gives, by name."""
        step, weights = self.step, self.step.weights
        before = [buffer.clone() for buffer in weights.statistics]
        loss_scale = step.loss_scale.new_full((), scale)
        prediction, loss, gradients = step.run_pass(forward, self._trial_loss, batch, loss_scale, precision)

        found = {"the loss": loss, "the prediction": prediction[: len(self._few.images)].float()}
        names: dict[Tensor, str] = {weight: name for name, weight in step.network.named_parameters()}
        for weight, gradient in zip(weights.trained, gradients, strict=True):
            unscaled = torch.zeros_like(weight) if gradient is None else gradient / scale
            found[f"the gradient of {names[weight]}"] = unscaled
        if before:
            found["the running statistics"] = torch.cat([buffer.flatten() for buffer in weights.statistics])
        for buffer, saved in zip(weights.statistics, before, strict=True):
            buffer.copy_(saved)
        return found

    def _trial(self, forward: Forward, batch: Batch) -> dict[str, Tensor]:
        """In training's precision. The scale follows the batch, so that a sample's gradients underflow alike."""
        share = len(batch.images) / len(self._repeated.images) if self.step.hardware.precision == "fp16" else 1
        return self._outcome(forward, batch, self.step.hardware.precision, self._scale * share)

    def _highest_loss_scale(self) -> float:
        """Half of the highest at which nothing overflows in fp16. At a low one, most gradients would vanish."""
        largest = max(value.abs().max().item() for name, value in self._exact.items() if _is_gradient(name))
        self._scale = FIRST_LOSS_SCALE
        while self._scale > 1 and self._scale * largest > LARGEST_SCALED_GRADIENT:
            self._scale /= 2
        while self._scale > 1 and not _is_finite(self._trial(self.step.network, self._few)):
            self._scale /= 2
        return self._scale / 2

    def _errors(self, found: dict[str, Tensor]) -> dict[str, float]:
        """Each as a part of the exact value, where that is more than noise."""
        errors = {}
        for name, size in self._sizes.items():
            if size > (self._noise if _is_gradient(name) else 0):
                errors[name] = _size(found[name] - self._exact[name]) / size
        return errors

    def errors(self, forward: Forward) -> dict[str, float]:
        return self._errors(self._trial(forward, self._repeated))

    def require_match(self, forward: Forward) -> None:
        plain = {name: error for name, error in self.plain_errors.items() if error <= MOST_PLAIN_ERROR}
        if not any(map(_is_gradient, plain)):
            raise Mismatch("the plain path's own gradients are too far from fp32's for any to be compared")
        found = self._trial(forward, self._repeated)
        if not _is_finite(found):
            raise Mismatch("some of its results are not finite")
        fast = self._errors(found)
        plain_median = statistics.median(plain.values())
        for name in plain:
            if _is_gradient(name):
                allowed = ERROR_FACTOR * max(plain[name], plain_median) + GRADIENT_FLOOR
            else:
                allowed = ERROR_FACTOR * plain[name] + FORWARD_FLOOR
            if fast[name] > allowed:
                raise Mismatch(f"{name} is off by {fast[name]:.0%}, and by {plain[name]:.0%} on the plain path")
        fast_median = statistics.median(fast[name] for name in plain)
        if fast_median > MEDIAN_FACTOR * plain_median + MEDIAN_FLOOR:
            raise Mismatch(f"most gradients are off by {fast_median:.0%}, and by {plain_median:.0%} on the plain path")


def record_and_check(step: Step, record: Callable[[Work], Work]) -> list[Work]:
    """The step's phases as recordings, once a replay has been seen to do what a direct run does."""
    if step.hardware.precision == "fp16":
        step.loss_scale.fill_(LOW_LOSS_SCALE)  # an overflow would change no weight, and so prove nothing
    start = step.state()
    sample = Crops(*(tensor.clone() for tensor in step.crops))
    # A recording can freeze a value that should be read each time, so it is tried on other inputs than it saw.
    other = sample._replace(pixels=sample.pixels.flip(1), joints=sample.joints.flip(1), told=sample.told.flip(0))
    other = other._replace(progress=torch.full_like(sample.progress, TRIAL_PROGRESS))

    def changes(phases: list[Work]) -> list[Tensor]:
        step.restore(start)
        step.load(other, TRIAL_RATE, TRIAL_BLEND)
        seed_generators(1, step.hardware.device)
        draws = host_draws(with_torch=step.hardware.device.type == "cuda")
        for phase in phases:
            phase()
        if host_draws(with_torch=step.hardware.device.type == "cuda") != draws:
            raise NotRecordable("its network, a loss or an augmentation draws random numbers on the host")
        step.load(sample, 0, 0)
        after = step.state()["tensors"]
        values, average, *others = (new.float() - old.float() for old, new in zip(start["tensors"], after, strict=True))
        # The running statistics change so much more than the weights that they would hide them.
        weight_count = [len(step.weights.gradient)]
        return [*values.tensor_split(weight_count), *average.tensor_split(weight_count), *others]

    direct = changes(step.direct_phases())
    recordings = [record(phase) for phase in step.direct_phases()]
    for expected, found in zip(direct, changes(recordings), strict=True):
        if expected.isfinite().all() and not (found - expected).norm() <= REPLAY_TOLERANCE * expected.norm():
            raise Mismatch("a replay of its graph differs from a direct run")
    return recordings
