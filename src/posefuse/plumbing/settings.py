"""Typed settings, and `params.yaml` as their source."""

import re
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator, model_validator
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from posefuse.plumbing.errors import UserError, require_choice


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _only_known_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            require_choice(key, cls.model_fields, "key")
        return values

    @field_validator("*", mode="before")
    @classmethod
    def _no_truth_value_as_number(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, bool) and cls.model_fields[str(info.field_name)].annotation is not bool:
            raise ValueError(f"{str(value).lower()} is not valid here")
        return value

    @classmethod
    def parse(cls, values: Any, where: str) -> Self:
        """Validate `values`. `where` tells the user which file and section they came from."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            fault = error.errors()[0]
            place = ".".join([where, *map(str, fault["loc"])]).replace(" .", " ").rstrip(": ")
            if fault["type"] == "value_error":
                raise UserError(f"{place}: {fault['ctx']['error']}") from error
            got = "" if fault["type"] == "missing" else f", not {fault['input']!r}"
            raise UserError(f"{place}: {fault['msg']}{got}") from error


MOST_DIFFERENCES = 6


def _leaves(values: Any, name: str = "") -> dict[str, Any]:
    if not isinstance(values, dict):
        return {name: values}
    return {leaf: value for key in values for leaf, value in _leaves(values[key], f"{name}.{key}".lstrip(".")).items()}


def differences(old: dict[str, Any], new: dict[str, Any]) -> str:
    """What differs between two nested mappings, in words. Empty if nothing does."""
    before, after = _leaves(old), _leaves(new)
    found = []
    for name in {**before, **after}:
        if (was := before.get(name)) != (now := after.get(name)):
            is_digest = any(isinstance(value, str) and re.fullmatch("[0-9a-f]{12,}", value) for value in (was, now))
            found.append(f"{name} changed" + ("" if is_digest else f" from {was} to {now}"))
    more = len(found) - MOST_DIFFERENCES
    return "; ".join(found[:MOST_DIFFERENCES] + ([f"and {more} more"] if more > 0 else []))


class Params:
    """The content of `params.yaml`, read as YAML 1.2 as DVC reads it."""

    def __init__(self, path: Path = Path("params.yaml")) -> None:
        self.path = path
        try:
            self.values = YAML(typ="safe", pure=True).load(path)
        except YAMLError as error:
            raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error

    def section(self, name: str) -> dict[str, Any]:
        """The mapping at a dotted name; the empty name is the top level."""
        values = self.values
        for key in filter(None, name.split(".")):
            values = values.get(key) if isinstance(values, dict) else None
        if not isinstance(values, dict):
            raise UserError(f"{self.path}: the section {name or 'at the top'} is missing or is not a mapping")
        return values

    def where(self, name: str) -> str:
        return f"{self.path}: {name}"
