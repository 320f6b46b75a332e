"""Plans: for each stage, its resolved settings and the fingerprint of its code. A stage reads nothing else.

Besides a plan for each stage, there is `study`, which says what is selected, and for each variant `train-VARIANT` and
`evaluate-VARIANT`. The plans of the train and evaluate stages hold the digests of those that are selected. With
`evaluate.classifier` there is also `classify`.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

from posefuse.data.store import Store
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import read_json, remove, value_digest, write_json
from posefuse.study.fingerprints import load_planned_code
from posefuse.study.paths import PLANS, Paths, Run
from posefuse.training.identity import training_inputs

Plan = dict[str, Any]


def all_runs(variants: Iterable[str], seeds: list[int], folds: list[int]) -> list[Run]:
    return [Run(variant, seed, fold) for variant in variants for seed in seeds for fold in folds]


class Plans:
    def __init__(self, profile: str, by_name: dict[str, Plan]) -> None:
        self.profile, self.by_name, self.paths = profile, by_name, Paths(profile)

    @classmethod
    def read(cls, profile: str) -> Self:
        return cls(profile, {path.stem: read_json(path) for path in (PLANS / profile).glob("*.json")})

    def write(self) -> None:
        remove(PLANS / self.profile)
        for name, plan in self.by_name.items():
            write_json(Path(PLANS, self.profile, f"{name}.json"), plan)

    def __getitem__(self, name: str) -> Plan:
        if name not in self.by_name:
            raise UserError(f"the parameters have no {name}: see to the name, and to profile {self.profile}'s sections")
        return self.by_name[name]

    @property
    def classifier(self) -> Plan | None:
        return self.by_name.get("classify")

    def digest(self, name: str) -> str:
        return value_digest(self[name])

    def start(self, name: str) -> Plan:
        """The plan, once its code is loaded and found to be what was planned."""
        load_planned_code(self[name]["code"])
        return self[name]

    def runs_of(self, *variants: str) -> list[Run]:
        return all_runs(variants, self["study"]["seeds"], self["study"]["folds"])

    @property
    def selected_runs(self) -> list[Run]:
        return self.runs_of(*self["study"]["selected"])

    def training(self, run: Run) -> Plan:
        """The runs of one variant differ only in these two numbers, so any can be asked for."""
        plan = self[f"train-{run.variant}"]
        return {**plan, "job": {**plan["job"], "seed": run.seed, "fold": run.fold}}

    def training_digest(self, run: Run, store: Store) -> str:
        plan = self.training(run)
        return value_digest(training_inputs(plan["job"], store, plan["code"]))
