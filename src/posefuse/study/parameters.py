"""`params.yaml`: the top-level choices, and the profiles that it holds."""

import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from posefuse.models.variants import REGRESSION_MODELS, STUDIES, VARIANTS
from posefuse.plumbing.errors import UnknownChoice, UserError, require_choice
from posefuse.plumbing.settings import Params, Settings

# The defaults that `posefuse init` and `posefuse convert` use. No experiment writes to them.
TEMPLATE = Path(__file__).resolve().with_name("template")
SHARED_SECTIONS = ("evaluate", "regression")
PROFILE_NAME = re.compile(r"[A-Za-z0-9][\w-]*")  # it becomes part of paths and of DVC's stage names


class Choices(Settings):
    # What is trained: `all`, a variant, `regression` or one of its models.
    fusion: str
    # Which section applies.
    profile: str
    network: str
    # Each loss's weight: `squared_error`, or the name of a file in the study's networks folder.
    losses: dict[str, Annotated[float, Field(ge=0, strict=True)]] = {"squared_error": 1}  # noqa: RUF012
    # Photos and annotations. A profile that draws its own data ignores these three.
    mpii_dir: str | None
    partial_photos: bool
    validation_list: str | None
    # A saved model to go on from.
    start_from: str | None = None
    # One training for each seed and each rotation of the folds.
    seeds: list[Annotated[int, Field(ge=0, lt=2**32, strict=True)]] = Field(min_length=1)
    extra_folds: list[Annotated[int, Field(ge=1, le=9, strict=True)]]

    @field_validator("fusion", mode="before")
    @classmethod
    def _listed(cls, value: Any) -> Any:
        require_choice(value, (*STUDIES, *VARIANTS, *REGRESSION_MODELS), "value")
        return value

    @field_validator("seeds", "extra_folds")
    @classmethod
    def _distinct(cls, values: list[int]) -> list[int]:
        if len(set(values)) < len(values):
            raise ValueError(f"{values} repeats a number")
        return sorted(values)

    @field_validator("losses")
    @classmethod
    def _only_those_in_use(cls, weights: dict[str, float]) -> dict[str, float]:
        in_use = {name: weight for name, weight in weights.items() if weight}
        if not in_use:
            raise ValueError("no loss has a weight above zero")
        return in_use

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.validation_list and self.extra_folds:
            raise ValueError("validation_list fixes the test people, so extra_folds cannot rotate them")
        return self

    @property
    def selected(self) -> list[str]:
        return STUDIES.get(self.fusion, [self.fusion])

    @property
    def folds(self) -> list[int]:
        return [0, *self.extra_folds]


class Profile:
    """One top-level section that says what data to use and how to train on it."""

    def __init__(self, params: Params, name: str) -> None:
        if not PROFILE_NAME.fullmatch(name):
            raise UserError(f"{params.where(name)}: a profile's name takes only letters, digits, _ and -")
        self.params, self.name, self.values = params, name, params.section(name)

    def section[SettingsType: Settings](self, name: str, kind: type[SettingsType]) -> SettingsType:
        return parse_section(self.params, f"{self.name}.{name}", kind)

    @property
    def is_drawn(self) -> bool:
        return "drawing" in self.values

    @property
    def downloads(self) -> bool:
        return self.values.get("download") is True


def parse_section[SettingsType: Settings](params: Params, name: str, kind: type[SettingsType]) -> SettingsType:
    return kind.parse(params.section(name), params.where(name))


class Parameters:
    def __init__(self, path: Path = Path("params.yaml")) -> None:
        self.params = params = Params(path)
        top = {key: value for key, value in params.section("").items() if key not in SHARED_SECTIONS}
        names = [key for key, value in top.items() if isinstance(value, dict) and key not in Choices.model_fields]
        self.choices = Choices.parse({key: top[key] for key in top if key not in names}, params.where(""))
        self.profiles = {str(name): Profile(params, str(name)) for name in names}
        try:
            require_choice(self.choices.profile, self.profiles, "value")
        except UnknownChoice as error:
            raise UserError(f"{params.where('profile')}: {error}") from error
        self.profile = self.profiles[self.choices.profile]
