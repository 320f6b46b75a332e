"""Write the workspace's metrics, tables, plots and report. Each is true of the current parameters, or is empty."""

from pathlib import Path

from posefuse.models.variants import featured_model
from posefuse.report.outputs import Outputs
from posefuse.report.summary import score_lines, verdict_lines
from posefuse.scoring.activity import LabelStudy
from posefuse.scoring.comparison import Comparison
from posefuse.study.paths import METRICS, PLOTS
from posefuse.study.plans import Plans
from posefuse.study.results import load_classification, load_scored

PAGE = Path("report.html")


def main(plans: Plans) -> None:
    plan = plans.start("report")
    chosen, kind = plan["chosen"], plan["labels"]
    by_name = load_scored(plans, plans["study"]["selected"])
    models, featured = list(by_name.values()), by_name[featured_model(chosen)]
    label_study = LabelStudy(by_name, kind, load_classification(plans))
    comparison = Comparison(by_name) if chosen == "all" else None
    shown = comparison.best_contextual if comparison else featured

    outputs = Outputs(METRICS, PLOTS)
    outputs.write_selected(featured)
    outputs.write_models(models, shown)
    outputs.write_labels(label_study, shown)
    outputs.write_doubts(shown)
    if comparison:
        outputs.write_comparison(comparison)
    else:
        outputs.write_no_comparison()
        outputs.add_close_look(models, shown, kind)
    if chosen == "regression":
        outputs.write_regression(models)
    else:
        outputs.write_no_regression()
    outputs.page.write(shown, PAGE)

    if comparison:
        print(*verdict_lines(comparison), "", sep="\n")
    if label_study.classification:
        print(*label_study.sentences(), "", sep="\n")
    print(*score_lines(models), f"The full results are in {PAGE}.", sep="\n")
