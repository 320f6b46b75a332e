"""Predictions and models by the name of a file, a DVC experiment or a git revision."""

import tempfile
from pathlib import Path
from typing import NamedTuple

from posefuse.models.folders import CARD, WEIGHTS
from posefuse.models.variants import REGRESSION_MODELS, featured_model
from posefuse.plumbing.content import pin, pinned_folder
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.settings import Params
from posefuse.scoring.external import Answers, read_answers
from posefuse.scoring.predictions import Predictions
from posefuse.study.paths import Paths, Run


class Revision:
    """`name` stands for the model that its parameters select, or for the variant after a colon."""

    def __init__(self, name: str, otherwise: str) -> None:
        """`otherwise` says what else the name could have been."""
        from dvc.api import DVCFileSystem

        self.name, _, variant = name.partition(":")
        with tempfile.TemporaryDirectory() as scratch:
            params = Path(scratch, "params.yaml")
            try:
                self._files = DVCFileSystem(rev=None if self.name == "workspace" else self.name)
                params.write_bytes(self._files.read_bytes("/params.yaml"))
            except Exception as error:  # dvc.api does not name its exceptions
                raise UserError(
                    f"{name} is not {otherwise}, an experiment or a git revision of a study here"
                ) from error
            self.choices = Params(params).section("")
        self.variant = variant or featured_model(self.choices["fusion"])
        self.paths = Paths(self.choices["profile"])
        self._require_evaluated()

    def _read(self, path: Path) -> bytes:
        try:
            return self._files.read_bytes(f"/{path.as_posix()}")
        except Exception as error:
            raise UserError(f"{path} of {self.name} is not in git, or in DVC's cache or remote") from error

    def _require_evaluated(self) -> None:
        """Its folders also hold the variants that earlier parameters selected, but its metrics do not."""
        table = "regression" if self.variant in REGRESSION_MODELS else f"table1/{self.variant}"
        stated = self._read(Path("metrics/pckh.json")) + self._read(Path(f"metrics/{table}.json"))
        if f'"model": "{self.variant}"'.encode() not in stated:
            raise UserError(f"{self.name} did not evaluate {self.variant}")

    def copy(self, path: Path, folder: str) -> Path:
        copy = Path(folder, path.name)
        copy.write_bytes(self._read(path))
        return copy


class Named(NamedTuple):
    answers: Answers
    # The source as it was typed, with its model where the source does not say.
    title: str


def _of_file(path: Path, truth: Path | None) -> Answers:
    """`truth` is for the files that lack their own, so that one command can mix both kinds."""
    has_truth = path.suffix.lower() == ".npz" and Predictions.load(path).truth is not None
    return read_answers(path, None if has_truth else truth)


def answers_named(name: str, truth: Path | None) -> Named:
    path = Path(name).expanduser()
    if path.is_file():
        return Named(_of_file(path, truth), name)
    revision = Revision(name, "a file")
    with tempfile.TemporaryDirectory() as scratch:
        copy = revision.copy(revision.paths.predictions(revision.variant), scratch)
        return Named(_of_file(copy, truth), f"{revision.name}:{revision.variant}")


def model_of_revision(name: str) -> Path:
    """The folder of a copy of its first seed's model."""
    revision = Revision(name, "a model's folder")
    folder = revision.paths.model(Run(revision.variant, min(revision.choices["seeds"]), 0))
    with tempfile.TemporaryDirectory() as scratch:
        return pinned_folder(pin({file: revision.copy(folder / file, scratch) for file in (CARD, WEIGHTS)}))
