"""How long and how fast a network is trained."""

import math
from typing import Literal, Self

from pydantic import Field, model_validator

from posefuse.plumbing.settings import Settings

DROP_AT, DROP_TO = 0.75, 0.1


class Recipe(Settings):
    # `adam` decouples its weight decay. `muon` leaves all but the hidden weight matrices to it.
    optimiser: Literal["adam", "muon", "rmsprop", "sgd"]
    learning_rate: float = Field(gt=0)
    # For the top layer of a pretrained backbone; by default `learning_rate`.
    backbone_rate: float | None = Field(None, gt=0)
    # The factor on that rate for each layer further down.
    layer_decay: float = Field(1, gt=0, le=1)
    # The factor on the rate for the weights that read the activity. Each sees only its own activity's samples.
    label_rate_factor: float = Field(1, gt=0)
    weight_decay: float = Field(0, ge=0)
    decay_norms_and_biases: bool = True
    # `drop` falls to a tenth after three quarters. `trapezoid` holds the rate for half the run, then falls to zero.
    schedule: Literal["cosine", "trapezoid", "drop", "constant"]
    # The part of the run over which the rate rises.
    warmup: float = Field(ge=0, lt=1)
    # Over all processes.
    batch_size: int = Field(ge=1, le=65536)
    # The length. `steps` wins, so that one override shortens any run.
    steps: int | None = Field(None, ge=1)
    epochs: float | None = Field(None, gt=0)
    # How often to validate. The weights with the lowest validation loss are kept.
    validations: int = Field(ge=1)
    # The decay of a moving average of the weights, which is then what is validated and kept; 0 for none.
    averaging: float = Field(0, ge=0, lt=1)
    # Which joints are targets.
    joints: Literal["labelled", "visible"] = "labelled"

    @model_validator(mode="after")
    def _has_length(self) -> Self:
        if self.steps is None and self.epochs is None:
            raise ValueError("give steps or epochs")
        return self

    def total_steps(self, people: int) -> int:
        return self.steps or math.ceil((self.epochs or 0) * people / self.batch_size)

    def rate(self, step: int, total: int) -> float:
        decay = {
            "cosine": (1 + math.cos(math.pi * step / total)) / 2,
            "trapezoid": min(1, 2 * (1 - step / total)),
            "drop": DROP_TO if step >= DROP_AT * total else 1,
            "constant": 1,
        }[self.schedule]
        warmup_steps = max(self.warmup * total, 1)
        rise = min(1, (step + 1) / warmup_steps)
        return self.learning_rate * decay * rise

    def blend(self, step: int) -> float:
        """The new weights' share of the average after `step` steps. A short memory at first lets the start fade."""
        early_decay = step / (step + 9)  # 0.1 after the first step, and then rising towards 1
        return 1 - min(self.averaging, early_decay)
