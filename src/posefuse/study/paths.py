"""Where a study keeps its files."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from posefuse.data.store_writer import PLAN
from posefuse.models.variants import REGRESSION_MODELS, VARIANTS
from posefuse.plumbing.files import project_root
from posefuse.training.identity import run_name

PLANS, METRICS, PLOTS = Path(".plans"), Path("metrics"), Path("plots")
MODELS, RESULTS = Path("models"), Path("results")
CLASSIFIER = "classifier"  # its folder among a profile's results
# These lie in the main checkout, also for an experiment in a temporary copy, and are no stage's outputs.
SHELF, CHECKPOINTS, JOBS = Path(".shelf"), Path(".checkpoints"), Path(".jobs")
MODEL_NAMES = "|".join([*VARIANTS, *REGRESSION_MODELS])
RUN_NAME = re.compile(rf"({MODEL_NAMES})/seed\d+(-fold\d)?")  # any `Run.name`


class Run(NamedTuple):
    """One of a study's trainings."""

    variant: str
    seed: int
    fold: int  # by how many places the ten folds' roles are rotated

    @property
    def name(self) -> str:
        return run_name(*self)


@dataclass(frozen=True)
class Paths:
    profile: str

    @property
    def drawn(self) -> Path:
        return Path("data/sources", self.profile)

    @property
    def store(self) -> Path:
        return Path("data", f"{self.profile}.zarr")

    @property
    def store_plan(self) -> Path:
        """The plan that the store was made by. It lies where zarr ignores it, and is not in the store's digest."""
        return self.store / "images" / PLAN

    @property
    def models(self) -> Path:
        return MODELS / self.profile

    @property
    def results(self) -> Path:
        return RESULTS / self.profile

    @property
    def classifier(self) -> Path:
        return self.results / CLASSIFIER

    @property
    def classification(self) -> Path:
        """How well the classifier, or the user's file, did."""
        return self.result("classification")

    def model(self, run: Run) -> Path:
        return self.models / run.name

    def result(self, name: str) -> Path:
        return self.results / f"{name}.json"

    def predictions(self, variant: str) -> Path:
        return self.result(variant).with_suffix(".npz")

    def curves(self, run: Run) -> Path:
        """Experiments in temporary copies may run side by side, so each has its own."""
        root = project_root()
        experiment = "" if root.resolve() == Path.cwd() else os.environ.get("DVC_EXP_NAME", "")
        return root / "dvclive" / experiment / self.profile / run.name
