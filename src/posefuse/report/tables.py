"""The study's tables."""

from collections.abc import Sequence

import pandas as pd

from posefuse.data.store import MPII_DATASET
from posefuse.report.paper import PUBLISHED, paper_name
from posefuse.report.score_tables import MISSING, group_titles, how_to_read, number_block, range_text, score_block
from posefuse.report.style import stamp
from posefuse.report.typesetting import Block, Table, text_block
from posefuse.scoring.activity import LABELLINGS, LabelStudy, ModelUnderLabels
from posefuse.scoring.comparison import Comparison
from posefuse.scoring.scored import FEWEST_VIDEOS, Scored
from posefuse.scoring.verdicts import FEWEST_SEEDS, MARGIN
from posefuse.sources.annotations import HELD_OUT_COPY

FULL_MPII_PEOPLE = 28_000  # of 28,883: a few photos may be missing, and a validation list drops some people
PAPER_BLOCK = "Poulton and Klein, on their own test split"
DETAILS = {
    "visible": "Visible joints",
    "occluded": "Occluded joints",
    "area_under_curve": "Area under curve",
    "mean_pose_official": "Mean pose (official)",
}


def _is_full_mpii(scored: Scored) -> bool:
    store = scored.store
    people = len(store) + store.attributes["skipped"].get(HELD_OUT_COPY, 0)
    return store.dataset == MPII_DATASET and people >= FULL_MPII_PEOPLE and scored.errors.metric.name == "PCKh"


def _published(groups: pd.Index) -> pd.DataFrame:
    published = pd.DataFrame.from_dict(PUBLISHED, orient="index")
    return published.rename(index=paper_name).reindex(columns=groups)


def _caption(models: Sequence[Scored], subject: str) -> str:
    seeds = models[0].predictions.about["seeds"]
    return " ".join([subject, *how_to_read(len(models), len(seeds)), stamp(models[0])])


def table1(models: Sequence[Scored]) -> Table:
    first, errors = models[0], {paper_name(scored.name): scored.errors for scored in models}
    if _is_full_mpii(first):
        ours = score_block(errors, "This study")
        blocks = [ours, number_block(_published(ours.scores.columns), PAPER_BLOCK)]
    else:
        blocks = [score_block(errors)]
    caption = _caption(models, f"{first.errors.metric} by joint.")
    return Table("Table I", caption, ["Model", *group_titles(blocks[0])], blocks)


def table2(models: Sequence[Scored]) -> Table:
    first = models[0]
    by_joint = score_block({paper_name(scored.name): scored.errors for scored in models})
    texts, scores, header = pd.DataFrame(), by_joint.scores[["total", "official"]], ["Model"]
    for group in scores.columns:
        texts[group] = by_joint.texts[group]
        texts[f"{group} interval"] = [range_text(scored.interval(group)) for scored in models]
        header += [group.capitalize(), "95% interval"]
    if _is_full_mpii(first):
        published = number_block(_published(scores.columns))
        texts["paper"] = published.texts["total"]
        scores = scores.assign(paper=published.scores["total"])
        header.append("Paper's total")
    return Table("Table II", _caption(models, f"Total {first.errors.metric}."), header, [Block(texts, scores)])


def effects_table(comparison: Comparison) -> Table:
    rows = {
        f"{paper_name(effect.model)} vs {paper_name(effect.reference)}": [
            f"{effect.gain.value:+z.1f}",
            range_text(effect.gain, "+"),
            f"{effect.over_shuffled.value:+z.1f}",
            range_text(effect.over_shuffled, "+"),
            effect.verdict,
        ]
        for effect in comparison.effects
    }
    caption = (
        f"Paired differences in total {comparison.metric}, in points, with intervals that hold together at 95%. "
        "The control is the model over itself with shuffled labels. A gain needs both intervals above zero, none means "
        f"within {MARGIN:g} point, and under {FEWEST_SEEDS} seeds nothing is decided. {stamp(comparison.baseline)}"
    )
    header = ["Comparison", "Difference", "Interval", "Control", "95% interval", "Verdict"]
    return Table("Effects", caption, header, [text_block(rows)])


def details_table(models: Sequence[Scored]) -> Table:
    details = pd.DataFrame.from_dict({paper_name(scored.name): scored.details() for scored in models}, orient="index")
    scores = details[list(DETAILS)].astype(float)
    block = Block(number_block(scores).texts, scores.drop(columns="mean_pose_official"))
    caption = (
        f"Total {models[0].errors.metric} by visibility, its mean over all lower thresholds, and the score of always "
        "answering the mean pose."
    )
    return Table("Details", caption, ["Model", *DETAILS.values()], [block])


def labellings_table(study: LabelStudy) -> Table:
    def cells(model: ModelUnderLabels) -> list[str]:
        scores = [f"{model.scores[one]:.1f}" if one in model.scores else MISSING for one in LABELLINGS]
        break_even = model.break_even.value
        return [*scores, MISSING if break_even is None else f"{break_even:.0f}%"]

    baseline = f" The baseline scores {study.baseline.errors.score():.1f}." if study.baseline else ""
    caption = f"Total {study.metric} with each kind of label.{baseline}"
    header = ["Model", *map(str.capitalize, LABELLINGS), "Break-even"]
    return Table("Labels", caption, header, [text_block({paper_name(one.name): cells(one) for one in study.models})])


def activities_table(scored: Scored, kind: str) -> Table:
    rows = {}
    for name, people in scored.people_by_label(kind).items():
        score = scored.interval(people=people)
        spread = range_text(score) if scored.has_enough_videos(people) else MISSING
        rows[name] = [f"{people.sum():,}", f"{score.value:.1f}", spread]
    caption = f"Total {scored.errors.metric}. An interval needs {FEWEST_VIDEOS} test videos."
    return Table("Activities", caption, ["Activity", "People", "Total", "95% interval"], [text_block(rows)])
