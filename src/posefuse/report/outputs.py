"""The files that a study leaves in `metrics` and `plots`: filled, or else empty."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from posefuse.models.variants import VARIANTS
from posefuse.plumbing.files import write_bytes, write_json, write_text
from posefuse.report import doubts, figures, labels, pictures, tables
from posefuse.report.page import Page
from posefuse.report.style import COLUMN_WIDTH, new_figure, origin_of, save_figure
from posefuse.report.typesetting import Table
from posefuse.scoring.activity import LabelStudy
from posefuse.scoring.comparison import Comparison
from posefuse.scoring.doubtful_labels import doubtful_labels
from posefuse.scoring.pckh import rounded
from posefuse.scoring.scored import Scored, bounds

NO_COMPARISON = "Empty, since these parameters do not select the seven variants. fusion=all compares them."
NO_LABELS = "Empty, since these parameters select no model that is told the activity."
NO_REGRESSION = "Empty, since these parameters do not select the AlexNet study. fusion=regression does."


def scores(scored: Scored) -> dict[str, Any]:
    return {"model": scored.name, **scored.table(), **origin_of(scored)}


class Outputs:
    """Each `write_` method fills some of the files, and adds what it has made to the page."""

    def __init__(self, metrics: Path, plots: Path) -> None:
        self.metrics, self.plots, self.page = metrics, plots, Page()

    def _add_table(self, name: str, table: Table) -> None:
        table.write(self.metrics / name)
        self.page.tables[name] = table

    def _add_figure(self, name: str, caption: str) -> None:
        self.page.add_figure(self.plots / name, caption)

    def _write_no_figures(self, charts: Sequence[str], sheets: Sequence[str], reason: str) -> None:
        first = self.plots / charts[0]
        save_figure(new_figure(0.2, COLUMN_WIDTH), first, reason)
        for name in (*charts, *sheets):
            for suffix in (".png", ".pdf") if name in charts else (".png",):
                write_bytes((self.plots / name).with_suffix(suffix), first.with_suffix(suffix).read_bytes())
            if name in figures.COLUMNS:
                figures.write_points(self.plots / name)

    def write_selected(self, scored: Scored) -> None:
        """Under names that are the same for every model, so that DVC can set any two against each other."""
        write_json(self.metrics / "pckh.json", scores(scored))
        curve = zip(scored.errors.metric.curve_thresholds, map(rounded, scored.errors.curve()), strict=True)
        figures.write_points(self.plots / "selected-curve", curve, scored)
        figures.write_points(self.plots / "selected-loss", figures.mean_history(scored), scored)

    def write_models(self, models: Sequence[Scored], shown: Scored) -> None:
        """What any selection has. The pictures are of `shown`."""
        by_name = {scored.name: scores(scored) for scored in models}
        for name in VARIANTS:
            write_json(self.metrics / "table1" / f"{name}.json", by_name.get(name, {}))
        origin = {"metric": str(shown.errors.metric), **origin_of(shown)}
        write_json(self.metrics / "details.json", {scored.name: scored.details() | origin for scored in models})
        self._add_table("table1", tables.table1(models))
        self.page.tables["details"] = tables.details_table(models)
        self._add_figure("loss", figures.loss_curves(models, self.plots / "loss"))
        self._add_figure("figure1", pictures.figure1(shown, self.plots / "figure1"))
        self._add_figure("worst", pictures.worst_errors(shown, self.plots / "worst"))

    def write_comparison(self, comparison: Comparison) -> None:
        variants, effects, plots = comparison.variants, comparison.effects, self.plots
        origin = {"metric": str(comparison.metric), **origin_of(comparison.baseline)}
        totals = {name: rounded(scored.errors.score()) for name, scored in variants.items()}
        contents = {
            "table2": comparison.metric.keyed(totals),
            "effects": {one.name: {**bounds(one.gain, "delta"), "verdict": one.verdict, **origin} for one in effects},
            "controls": {f"{one.model} vs shuffled": bounds(one.over_shuffled, "delta") | origin for one in effects},
        }
        for name, content in contents.items():
            write_json(self.metrics / f"{name}.json", content)
        self._add_table("table2", tables.table2(list(variants.values())))
        self._add_table("effects", tables.effects_table(comparison))
        self._add_figure("effects", figures.forest_plot(comparison, plots / "effects"))
        self._add_figure("figure6", figures.figure6(comparison, plots / "figure6"))
        self._add_figure("figure8", figures.figure8(comparison, plots / "figure8"))
        self._add_figure("figure7", pictures.figure7(comparison, plots / "figure7"))
        self.page.comparison = comparison

    def write_no_comparison(self) -> None:
        for name in ("table2", "effects", "controls"):
            write_json(self.metrics / f"{name}.json", {})
        for name in ("table2", "effects"):
            write_text(self.metrics / f"{name}.md", f"{NO_COMPARISON}\n")
            write_text(self.metrics / f"{name}.tex", f"% {NO_COMPARISON}\n")
        self._write_no_figures(("figure6", "figure8", "effects"), ("figure7",), NO_COMPARISON)

    def add_close_look(self, models: Sequence[Scored], shown: Scored, kind: str) -> None:
        """What the page has in place of a comparison. None of it is a file of its own."""
        self.page.tables["activities"] = tables.activities_table(shown, kind)
        with tempfile.TemporaryDirectory() as scratch:
            curve, best = Path(scratch, "curve"), Path(scratch, "best")
            self.page.add_figure(curve, figures.threshold_curves(models, curve))
            self.page.add_figure(best, pictures.smallest_errors(shown, best))

    def write_doubts(self, scored: Scored) -> None:
        """The list is empty unless the model was run on its training people."""
        was_checked = "train" in scored.predictions.keypoints
        found = doubtful_labels(scored) if was_checked else []
        doubts.write_list(scored.store, found, self.metrics / "doubtful-labels.csv")
        if found:
            self.page.tables["doubts"] = doubts.doubts_table(scored.store, found)
            with tempfile.TemporaryDirectory() as scratch:
                stem = Path(scratch, "doubts")
                self.page.add_figure(stem, doubts.doubts_sheet(scored, found, stem))

    def write_labels(self, study: LabelStudy, shown: Scored) -> None:
        origin = {"metric": str(study.metric), **origin_of(shown)}
        write_json(self.metrics / "activity.json", study.as_json() | origin)
        self.page.label_findings = study.sentences()
        if not study.models:
            self._write_no_figures(("activity",), ("label-effect",), NO_LABELS)
            return
        self.page.tables["labellings"] = tables.labellings_table(study)
        self._add_figure("activity", labels.scores_by_labelling(study, self.plots / "activity"))
        self._add_figure("label-effect", labels.label_effect(shown, self.plots / "label-effect"))

    def write_regression(self, models: Sequence[Scored]) -> None:
        entries = {}
        for scored in models:
            details = scored.details()
            signs_of_collapse = {key: details[key] for key in ("mean_pose_official", "variation")}
            entries[scored.name] = scores(scored) | signs_of_collapse
        write_json(self.metrics / "regression.json", entries)
        figures.loss_curves(models, self.plots / "regression-loss")
        pictures.truth_beside_models(models, self.plots / "regression-poses")

    def write_no_regression(self) -> None:
        write_json(self.metrics / "regression.json", {})
        self._write_no_figures(("regression-loss",), ("regression-poses",), NO_REGRESSION)
