"""How training turns, scales, flips and tints each view. It is drawn on the host, and done while resampling a crop."""

import math
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from posefuse.data.crops import Framing
from posefuse.data.geometry import Array, about_centre
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.settings import Settings


@dataclass(frozen=True)
class Distortion:
    """One random draw per person."""

    warp: Array  # (N, 2, 3)
    mirrored: Array  # (N,)
    gains: Array  # (N, 3)


class AugmentSettings(Settings):
    """A profile's `augment` section."""

    # Degrees either way.
    rotation: float = Field(ge=0, le=180)
    # The least and the greatest factor on the view's side.
    min_scale: float = Field(gt=0)
    max_scale: float = Field(gt=0)
    # Movement of the view, as a part of its side.
    shift: float = Field(ge=0, le=0.5)
    # Mirror half the samples, if the skeleton's names say how.
    flip: bool
    # How far each channel's gain varies.
    colour: float = Field(ge=0, lt=1)
    # For `occlusion`, or the name of a file in the study's networks folder: the share of the samples that get it.
    extra: dict[str, Annotated[float, Field(ge=0, le=1, strict=True)]] = {}  # noqa: RUF012 (pydantic copies it)

    @field_validator("extra")
    @classmethod
    def _only_those_in_use(cls, shares: dict[str, float]) -> dict[str, float]:
        return {name: share for name, share in shares.items() if share}

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min_scale > self.max_scale:
            raise ValueError("min_scale is above max_scale")
        return self

    def require_context(self, framing: Framing) -> None:
        turn = math.radians(min(self.rotation, 45))
        needed = self.max_scale * (math.cos(turn) + math.sin(turn)) + 2 * self.shift
        if needed > framing.crop_size / framing.resolution + 1e-9:
            raise UserError(
                f"the augmentation reaches {needed:.3f} times the view, but the store keeps {framing.context}: "
                "raise data.framing.context, or lower augment.rotation, max_scale or shift"
            )

    def draw(self, random: np.random.Generator, count: int, size: int, can_mirror: bool = True) -> Distortion:
        mirrored = (self.flip and can_mirror) & (random.random(count) < 0.5)
        warp = about_centre(
            size,
            random.uniform(-self.rotation, self.rotation, count),
            random.uniform(self.min_scale, self.max_scale, count),
            mirrored,
            random.uniform(-self.shift, self.shift, (count, 2)),
        )
        return Distortion(warp, mirrored, random.uniform(1 - self.colour, 1 + self.colour, (count, 3)))
