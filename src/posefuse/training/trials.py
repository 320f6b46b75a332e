"""A trial of a job's losses and augmentations, so that a faulty one is refused before anything is compiled."""

from collections.abc import Callable

import torch
from torch import nn

from posefuse.models.outputs import by_name
from posefuse.plumbing.errors import UserError
from posefuse.training.batch import batch_of
from posefuse.training.step import Step

TRIAL_SAMPLES = 16


def _attributes(module: nn.Module) -> dict[str, object]:
    return {name: value for part in module.modules() for name, value in vars(part).items()}


def _require_no_counter(title: str, module: nn.Module, call: Callable[[], object]) -> None:
    """A recorded step would freeze it, and a checkpoint would lose it. What a first call sets up may stay."""
    call()
    before = _attributes(module)
    call()
    changed = [name for name, value in _attributes(module).items() if value is not before.get(name)]
    if changed:
        raise UserError(
            f"{title} sets its attribute {changed[0]} at every call, which neither a CUDA graph nor a resumed run "
            "would repeat. For a schedule, use batch.progress; for other state, change a buffer in place."
        )


def try_losses_and_augmentations(step: Step) -> None:
    """It leaves the step as it was."""
    before, objective, augmenter = step.state(), step.objective, step.augmenter
    batch = batch_of(step.crops.take(slice(TRIAL_SAMPLES)), step.input_size)
    with torch.no_grad(), step.hardware.autocast():
        outputs = by_name(step.judged(batch.images, batch.told))
    leaves = outputs.map(lambda output: output.detach().requires_grad_(output.is_floating_point()))

    for name, term in objective.terms(leaves, batch).items():
        if not term.requires_grad:  # it would change nothing, and no number would show that
            raise UserError(f"the loss {name} gives no gradient: it does not depend on the network's outputs")
    for name, loss in zip(objective.factors, objective.losses, strict=True):
        _require_no_counter(f"the loss {name}", loss, lambda: objective(leaves, batch))
    for name, augmentation in zip(augmenter.shares, augmenter.augmentations, strict=True):
        _require_no_counter(f"the augmentation {name}", augmentation, lambda: augmenter(batch))
    step.restore(before)
