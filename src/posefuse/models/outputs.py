"""What a network returns: a list of pose outputs, or outputs by name.

The output named `pose` is what the network's codec reads. It may be a list, of which the last is the prediction.
"""

from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from torch import Tensor

from posefuse.plumbing.errors import UserError

POSE = "pose"
Outputs = list[Tensor] | Mapping[str, Tensor | list[Tensor]]


class NamedOutputs(dict[str, Any]):
    """Each value is a tensor or a list of them, and `pose` is always a list."""

    def __missing__(self, name: str) -> NoReturn:
        raise UserError(f"the network has no output named {name!r}; it has {', '.join(map(repr, self))}")

    @property
    def prediction(self) -> Tensor:
        return self[POSE][-1]

    def tensors(self) -> list[Tensor]:
        return [tensor for value in self.values() for tensor in _as_list(value)]

    def besides_pose(self) -> list[Tensor]:
        return [tensor for name, value in self.items() if name != POSE for tensor in _as_list(value)]

    def map(self, change: Callable[[Tensor], Tensor]) -> "NamedOutputs":
        changed = NamedOutputs()
        for name, value in self.items():
            changed[name] = change(value) if isinstance(value, Tensor) else [change(tensor) for tensor in value]
        return changed


def _as_list(value: Tensor | list[Tensor]) -> list[Tensor]:
    return [value] if isinstance(value, Tensor) else list(value)


def by_name(outputs: Outputs) -> NamedOutputs:
    named = NamedOutputs(outputs if isinstance(outputs, Mapping) else {POSE: outputs})
    named[POSE] = _as_list(named[POSE])
    if not named[POSE] or not all(isinstance(output, Tensor) for output in named[POSE]):
        raise UserError("a network must return a list of tensors, or a dictionary with such a list under 'pose'")
    return named
