"""Showing a training while it runs: its curves in DVCLive, and its step and score in its task's status.

DVCLive's folder is no stage's output, which DVC would empty before a resume.
"""

import logging
from functools import cached_property
from pathlib import Path
from typing import Any

from posefuse.data.geometry import Array
from posefuse.data.store import Store
from posefuse.scoring.pckh import Normaliser, Truth, measure
from posefuse.study.work.task import Reporter
from posefuse.training.loop import Watcher


class LiveCurves(Watcher):
    def __init__(self, folder: Path, store: Store, normaliser: Normaliser, reporter: Reporter) -> None:
        self.folder, self.store, self.normaliser, self.reporter = folder, store, normaliser, reporter
        self.shown = 0

    @cached_property
    def live(self) -> Any:
        """It empties its folder, so it is made only once there is something to show."""
        try:
            from dvclive.live import Live
        except ImportError:  # a machine that only trains needs neither DVC nor DVCLive
            return None
        logging.getLogger("dvclive").setLevel(logging.ERROR)
        return Live(str(self.folder), save_dvc_exp=False, dvcyaml=None, report="html")

    def advance(self, step: int, steps: int) -> None:
        self.reporter.advance(step, steps)

    def score(self, rows: Array, joints: Array) -> dict[str, float]:
        errors = measure(joints, Truth.of_store(self.store, rows), self.normaliser)
        score = round(errors.score("official") or 0, 2)
        self.reporter.report(score=score)
        return {f"validation_{errors.metric.name.lower().replace(' ', '_')}": score}

    def show(self, curves: list[dict[str, float]]) -> None:
        """DVCLive starts empty, so a resumed run first repeats what its checkpoint holds."""
        if not self.live:
            return
        for entry in curves[self.shown :]:
            self.live.step = int(entry["step"])
            for name in entry.keys() - {"step"}:
                self.live.log_metric(name, entry[name])
        self.shown = len(curves)
        self.live.make_summary()
        if "validation_loss" in curves[-1]:
            self.live.make_report()
