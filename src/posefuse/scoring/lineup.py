"""Any number of models' predictions for the same test people, each against the first."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import pandas as pd

from posefuse.scoring.external import Answers
from posefuse.scoring.frames import hit_frame, score_frame
from posefuse.scoring.pairs import ONE_SEED_NOTE, Pair, on_common_truth
from posefuse.scoring.pckh import Normaliser
from posefuse.scoring.scored import bounds


class Lineup:
    def __init__(self, answers: Mapping[str, Answers], normaliser: Normaliser | None = None) -> None:
        self.answers = on_common_truth(answers, normaliser)
        first = next(iter(self.answers.values()))
        self.truth = first.truth
        scored = {name: one.errors() for name, one in self.answers.items()}
        self.errors = {name: errors for name, (errors, _) in scored.items()}
        self.metric = next(iter(self.errors.values())).metric
        self.gains = {name: Pair(first, one).gain("total") for name, one in self.answers.items()}
        self.notes = list(dict.fromkeys(note for _, notes in scored.values() for note in notes))
        seed_counts = {len(one.seeds) for one in self.answers.values() if one.has_seeds}
        if len(seed_counts) > 1:
            self.notes.append("A score is the mean of all its row's seeds, and a difference of those that pair up.")
        if len(answers) > 1 and min(seed_counts, default=1) == 1:
            self.notes.append(ONE_SEED_NOTE)

    @cached_property
    def scores(self) -> pd.DataFrame:
        """A row for each model: its scores by joint, its paired difference in `total` from the first, and its seeds."""
        rows = [(gain.value, gain.low, gain.high) for gain in self.gains.values()]
        differences = pd.DataFrame(rows, index=list(self.gains), columns=["delta", "low", "high"], dtype=float)
        frame = pd.concat([score_frame(self.errors), differences], axis="columns").rename_axis("model")
        return frame.assign(seeds=[len(one.seeds) for one in self.answers.values()])

    @cached_property
    def hits(self) -> pd.DataFrame:
        """A row for each model, seed, person and joint that counts."""
        frames = (hit_frame(name, self.errors[name], one.seeds, self.truth) for name, one in self.answers.items())
        return pd.concat(frames, ignore_index=True)

    def as_json(self) -> dict[str, dict[str, Any]]:
        found = {}
        for name, errors in self.errors.items():
            about = {"seeds": len(self.answers[name].seeds), "metric": str(self.metric)}
            found[name] = {**errors.table(), **bounds(self.gains[name], "delta"), **about}
        return found
