"""A run's validations so far, its best weights, and the signs that it has failed."""

import math
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from posefuse.models.network import Network
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.settings import differences

COLLAPSE_RATIO = 0.98
# Every run starts at the loss of blank heatmaps, so it gets a quarter of its steps, within these bounds, to leave it.
GRACE_PART, LEAST_GRACE, MOST_GRACE = 0.25, 200, 5000
ADVICE = "Lower train.learning_rate or raise train.warmup"


def require_finite(loss: float, step: int) -> None:
    if not math.isfinite(loss):
        raise UserError(
            f"the loss is NaN or infinite by step {step}. The last good checkpoint is kept.\n"
            f"{ADVICE}; in fp16, try POSEFUSE_PRECISION=fp32."
        )


@dataclass
class Record:
    history: list[dict[str, float]] = field(default_factory=list)
    # For watching, by step. It holds timings, so it stays out of the model's card.
    curves: list[dict[str, float]] = field(default_factory=list)
    # The path, precision and device: one entry, and another for each resume under different ones.
    conditions: list[dict[str, Any]] = field(default_factory=list)
    # The heatmaps' squared error at each validation since the run's grace ended.
    late_errors: list[float] = field(default_factory=list)
    best_step: int = 0
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    @property
    def last_step(self) -> int:
        return int(self.history[-1]["step"]) if self.history else 0

    def note_conditions(self, step: int, conditions: dict[str, Any]) -> str:
        """Returns what has changed since the run was interrupted, in words."""
        last = self.conditions[-1] if self.conditions else None
        changed = differences({key: last[key] for key in conditions}, conditions) if last else ""
        if changed or not last:
            self.conditions.append({"from_step": step, **conditions})
        return changed

    def add(self, step: int, training_loss: float, validation_loss: float, judged: Network) -> None:
        require_finite(validation_loss, step)
        if all(validation_loss < entry["validation_loss"] for entry in self.history):
            self.best_step = step
            self.best_weights = {name: value.to("cpu", copy=True) for name, value in judged.state_dict().items()}
        self.history.append({"step": step, "training_loss": training_loss, "validation_loss": validation_loss})

    def require_learning(self, squared_error: float, blank_error: float, total_steps: int) -> None:
        """Two validations in a row at the level of blank heatmaps end the run, and so does the last one."""
        grace = min(max(GRACE_PART * total_steps, LEAST_GRACE), MOST_GRACE)
        if self.last_step < grace:
            return
        self.late_errors.append(squared_error)
        recent = self.late_errors[-2:]
        is_decided = len(recent) == 2 or self.last_step == total_steps
        if is_decided and min(recent) > COLLAPSE_RATIO * blank_error:
            raise UserError(
                f"the heatmaps have collapsed: at step {self.last_step} their validation error, {squared_error:.5f}, "
                f"is no better than that of all-zero heatmaps, {blank_error:.5f}. The last good checkpoint is kept.\n"
                f"{ADVICE}; if the rate is very low, raise it."
            )
