"""Print the verdicts on the seven variants, without the report's files. It is for use by hand."""

from posefuse.models.variants import VARIANTS
from posefuse.report.summary import verdict_lines
from posefuse.scoring.activity import LabelStudy
from posefuse.scoring.comparison import Comparison
from posefuse.study.plans import Plans
from posefuse.study.results import load_classification, load_scored


def main(plans: Plans) -> None:
    models = load_scored(plans, VARIANTS)
    label_study = LabelStudy(models, plans["report"]["labels"], load_classification(plans))
    print(*verdict_lines(Comparison(models)), *label_study.sentences(), sep="\n")
