"""Whether a network still computes what it did when its model was saved.

The user's own files must be as they were, apart from comments. posefuse's files change with every release, so a
network is also run on a fixed image, and its output is set against the one on the card.
"""

import math
from collections.abc import Iterable
from importlib.util import decode_source
from pathlib import Path

import torch
from torch import Tensor

from posefuse.models.network import Network
from posefuse.models.outputs import by_name
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import write_text
from posefuse.plumbing.own_code import running_files
from posefuse.plumbing.settings import Settings
from posefuse.plumbing.syntax import SourceFile

PROBE_VALUES, PROBE_DIGITS, PEAK_SPACING = 16, 5, 37
# As a part of the output. Processors and versions of torch differ by far less, and an edited layer by far more.
PROBE_TOLERANCE = 0.02


class SavedFile(Settings):
    """One of the user's modules, as a model was trained with it."""

    digest: str
    # A file outside the study has no copy, since it may not be meant for those who get the model.
    path: str | None = None
    text: str | None = None


def _saved(file: SourceFile) -> SavedFile:
    path = file.path.absolute()
    if not path.is_relative_to(Path.cwd()):
        return SavedFile(digest=file.digest)
    in_study = path.relative_to(Path.cwd()).as_posix()
    return SavedFile(digest=file.digest, path=in_study, text=decode_source(file.content))


def own_source(modules: Iterable[str]) -> dict[str, SavedFile]:
    return {name: _saved(file) for name, file in running_files(modules).items()}


def edited_file(saved: dict[str, SavedFile], modules: Iterable[str]) -> str | None:
    """The name of a file behind these modules that is not as it was saved."""
    running = running_files(modules)
    for name, file in saved.items():
        if name not in running or running[name].digest != file.digest:
            return file.path or name
    return None


def write_source(saved: dict[str, SavedFile], folder: Path) -> list[Path]:
    """Write the copies into a new folder, for the user to read. Nothing is run."""
    if folder.exists() and any(folder.iterdir()):
        raise UserError(f"{folder} is not empty; it was left alone. Choose another name.")
    texts = {folder / file.path: file.text for file in saved.values() if file.path and file.text}
    if not texts:
        raise UserError("this model's card holds no source: its network is built in, or an earlier release saved it")
    for path in texts:
        if path.suffix != ".py" or not path.resolve().is_relative_to(folder.resolve()):
            raise UserError(f"the model's card names {path}, which is no Python file inside {folder}")
    for path, text in texts.items():
        write_text(path, text)
    return list(texts)


class Probe(Settings):
    """What a network computes, in a few numbers."""

    # Of its prediction for a fixed image, and of the joints that its codec reads from a fixed output.
    prediction: tuple[float, ...]
    decoding: tuple[float, ...]

    def agrees_with(self, other: "Probe") -> bool:
        return _are_close(self.prediction, other.prediction) and _are_close(self.decoding, other.decoding)


def _are_close(saved: tuple[float, ...], found: tuple[float, ...]) -> bool:
    return len(saved) == len(found) and math.dist(saved, found) <= PROBE_TOLERANCE * math.hypot(*saved)


def _noise(count: int, index: int) -> Tensor:
    """Values from -1 to 1 that look random, with no generator that a new version of torch could change."""
    return torch.sin(index * torch.arange(1, count + 1, dtype=torch.float64).square())


def _projections(values: Tensor) -> tuple[float, ...]:
    """A few sums, each of which weights every value differently."""
    flat = values.flatten().double()
    sums = [flat @ _noise(len(flat), index) for index in range(1, PROBE_VALUES + 1)]
    return tuple(float(f"{value.item():.{PROBE_DIGITS}g}") for value in sums)


def _clear_peaks(like: Tensor) -> Tensor:
    """An output of this shape whose every joint has one largest value, so that rounding cannot move it."""
    output = 0.1 + 0.05 * _noise(like.numel(), 1).reshape(*like.shape[:2], -1)
    joints = torch.arange(output.shape[1])
    output[:, joints, (PEAK_SPACING * joints + output.shape[2] // 3) % output.shape[2]] = 0.9
    return output.reshape(like.shape).float()


@torch.no_grad()
def probe(network: Network, input_size: int, activities: int) -> Probe:
    """The network is on the CPU, in evaluation mode."""
    steps = torch.linspace(0, 1, input_size, dtype=torch.float64)
    across, down, channel = steps, steps[:, None], torch.arange(3)[:, None, None]
    # Waves with no symmetry, so that a flip or a swap of channels shows.
    image = 0.5 + 0.5 * torch.sin(23 * across**2 + (7 + 5 * channel) * down + 11 * across * down)
    last_activity = torch.tensor([max(activities - 1, 0)])
    with torch.random.fork_rng(devices=[]), torch.autocast("cpu", enabled=False):
        torch.default_generator.manual_seed(0)  # for a network that draws even in evaluation
        output = by_name(network(image[None].float(), last_activity)).prediction
        joints = network.codec.decode(_clear_peaks(output))
    # Not validated, so that a NaN is a disagreement and no error.
    return Probe.model_construct(prediction=_projections(output), decoding=_projections(joints))
