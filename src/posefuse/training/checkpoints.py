"""A run's checkpoints, kept outside DVC's outputs in a folder named after all that decides the result."""

import hashlib
import io
import pickle
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import file_digest, read_json, value_digest, write_bytes, write_json
from posefuse.plumbing.settings import differences
from posefuse.training.claims import claimed_folder, run_folders

INPUTS = "inputs.json"
GENERATIONS = 2
DIGEST_LENGTH = 32


def _read(path: Path) -> dict[str, Any]:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise UserError(f"{path} holds more than tensors and numbers, so it was not loaded; delete it") from error


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def _newest_first(self) -> list[Path]:
        return sorted(self.folder.glob("[0-9]*.pt"), reverse=True)

    def save(self, state: dict[str, Any], step: int) -> None:
        """A file's name carries the digest of its content."""
        buffer = io.BytesIO()
        torch.save(state, buffer)
        content = buffer.getvalue()  # not a view, which can crash Python 3.12's collector after a failed write
        digest = hashlib.sha256(content).hexdigest()[:DIGEST_LENGTH]
        write_bytes(self.folder / f"{step:010d}-{digest}.pt", content)
        for old in self._newest_first()[GENERATIONS:]:
            old.unlink()

    def clear(self) -> None:
        for path in self._newest_first():
            path.unlink()

    def why_not_resumed(self) -> str | None:
        """What has changed since a run with the same parameters was interrupted. Other parameters need no remark."""
        ours = read_json(self.folder / INPUTS)
        for run in run_folders(self.folder.parent):
            with suppress(FileNotFoundError):  # that run may be ending
                if run != self.folder and Checkpoints(run)._newest_first():
                    theirs = read_json(run / INPUTS)
                    if all(theirs.get(key) == ours[key] for key in ours.keys() - {"code", "store"}):
                        return f"An interrupted run left a checkpoint, but since then {differences(theirs, ours)}."
        return None

    def load(self) -> dict[str, Any] | None:
        damaged: list[Path] = []
        for path in self._newest_first():
            if path.stem.endswith(file_digest(path)[:DIGEST_LENGTH]):
                for bad in damaged:
                    print(f"{bad} is damaged; going on from the checkpoint before it.")
                    bad.unlink()
                return _read(path)
            damaged.append(path)
        if damaged:
            raise UserError(f"every checkpoint in {self.folder} is damaged; delete that folder to train afresh")
        return None


@contextmanager
def claimed_checkpoints(root: Path, inputs: dict[str, Any]) -> Iterator[Checkpoints]:
    with claimed_folder(root, value_digest(inputs)) as folder:
        write_json(folder / INPUTS, inputs)
        yield Checkpoints(folder)
