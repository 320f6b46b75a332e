"""Figures of what the activity label does: to the score, and to the joints."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from posefuse.data.geometry import Array
from posefuse.report.figures import whiskers, write_points
from posefuse.report.paper import paper_name
from posefuse.report.pictures import COLUMNS, LINE_HEIGHT, Tile, draw_tiles
from posefuse.report.style import BLUE, COLUMN_WIDTH, GREEN, GREY, RED, new_figure, readable, save_figure, stamp
from posefuse.scoring.activity import LABELLINGS, LabelStudy
from posefuse.scoring.pckh import rounded
from posefuse.scoring.scored import Scored, bounds

STYLES = {"given": (GREEN, "o"), "predicted": (BLUE, "s"), "unknown": (GREY, "^"), "shuffled": (RED, "v")}
ARROWS = 3  # for each person
LEAST_MOVE = 0.2  # that gets an arrow, as a part of the metric's threshold
BARS_HEIGHT, TITLE_HEIGHT = 1.3, 0.1  # inches
TITLE_LETTERS = 24


def scores_by_labelling(study: LabelStudy, stem: Path) -> str:
    rows = (
        [model.name, labelling, rounded(score), *bounds(model.differences[labelling]).values()]
        for model in study.models
        for labelling, score in model.scores.items()
    )
    write_points(stem, rows, study.first)

    figure = new_figure(0.7 + 0.55 * len(study.models), COLUMN_WIDTH)
    axes, labellings = figure.subplots(), list(study.models[0].scores)
    for index, labelling in enumerate(labellings):
        places = np.arange(len(study.models)) + 0.19 * (index - (len(labellings) - 1) / 2)
        scores = [model.scores[labelling] for model in study.models]
        spreads = whiskers([model.differences[labelling] for model in study.models])
        colour, marker = STYLES[labelling]
        axes.errorbar(scores, places, xerr=spreads, fmt=marker, color=colour, ms=3.5, lw=0.9, label=labelling)
    if study.baseline:
        axes.axvline(study.baseline.errors.score() or 0, color="black", linewidth=0.7, label="baseline")
    axes.set_yticks(range(len(study.models)), [paper_name(model.name) for model in study.models])
    axes.set(xlabel=f"Total {study.metric} (%)", ylim=(len(study.models) - 0.5, -0.5))
    axes.grid(axis="x")
    figure.legend(loc="outside upper center", ncols=5, columnspacing=0.7, handlelength=1, handletextpad=0.4)

    reference = "the baseline" if study.baseline else "the same model with given labels"
    found = study.classification
    source = f" Predicted labels are from {found.name}, and {found.accuracy:.1f}% are right." if found else ""
    caption = (
        f"Each contextual model with each kind of label. Whiskers are paired intervals against {reference}, as wide as "
        f"those of the verdicts.{source} {stamp(study.first)}"
    )
    save_figure(figure, stem, caption)
    return caption


def _moves(scored: Scored, key: str) -> Array:
    """(people, joints): how far the first seed's joints lie from those under the true label, in the metric's unit."""
    keypoints = scored.predictions.keypoints
    pixels = np.linalg.norm(keypoints[key][0, ..., :2] - keypoints["test"][0, ..., :2], axis=-1)
    unit = scored.truth.unit(scored.truth.fitting(scored.normaliser))
    return np.where(scored.errors.counted, pixels / unit[:, None], 0)


def _shortened(name: str) -> str:
    first, *rest = readable(name, TITLE_LETTERS).splitlines()
    return f"{first}…" if rest else first


def _line_of_tiles(scored: Scored, labelling: str, people: Array) -> list[Tile]:
    key, keypoints = LABELLINGS[labelling], scored.predictions.keypoints
    names = scored.store.names[scored.predictions.about["fusion"]["labels"]]
    labels, moves = scored.labels_under(key), _moves(scored, key)
    tiles = []
    for person in people:
        furthest = np.argsort(-moves[person], kind="stable")[:ARROWS]
        moved = furthest[moves[person, furthest] > LEAST_MOVE * scored.errors.metric.threshold]
        before, after = keypoints["test"][0, person, :, :2], keypoints[key][0, person, :, :2]
        heading = "No label" if labelling == "unknown" else labelling.capitalize()
        title = f"{heading}:\n{_shortened(names[labels[person]])}"
        tiles.append(Tile(scored.rows[person], title, after, arrows=np.stack([before[moved], after[moved]], axis=1)))
    return tiles


def _draw_mean_moves(axes: Axes, scored: Scored, moves: Array) -> None:
    means = moves.sum(axis=0) / scored.errors.counted.sum(axis=0).clip(1)
    order = np.argsort(-means, kind="stable")
    names = [readable(scored.store.skeleton.joints[joint].replace("_", " "), 9) for joint in order]
    axes.bar(range(len(order)), means[order], color=RED)
    axes.set_xticks(range(len(order)), names, fontsize=5.5, rotation=0 if len(order) <= 17 else 90)
    axes.set(ylabel=f"Mean move\n({scored.errors.metric.unit})", xlim=(-0.6, len(order) - 0.4))
    axes.set_title("All test people, from their own label to a shuffled one", fontsize=7)
    axes.grid(axis="y")


def label_effect(scored: Scored, stem: Path) -> str:
    """The same people under different labels, and which joints move most."""
    moves = _moves(scored, "shuffled")
    candidates = np.flatnonzero(scored.errors.scored_people)
    people = candidates[np.argsort(-moves[candidates].sum(axis=1), kind="stable")[:COLUMNS]]
    labellings = [labelling for labelling, key in LABELLINGS.items() if key in scored.predictions.keypoints]
    lines = [_line_of_tiles(scored, labelling, people) for labelling in labellings]

    heights = len(lines) * (LINE_HEIGHT + TITLE_HEIGHT), BARS_HEIGHT
    figure = new_figure(sum(heights))
    sheet, bars = figure.subfigures(2, 1, squeeze=False, height_ratios=heights)[:, 0]
    draw_tiles(sheet, scored.store, lines)
    _draw_mean_moves(bars.subplots(), scored, moves)
    caption = (
        f"The people whose joints {paper_name(scored.name)} moves most when their label is shuffled. They are chosen "
        f"for it, and are not typical. Arrows run from where the given label puts a joint. {stamp(scored)}"
    )
    save_figure(figure, stem, caption, with_pdf=False)
    return caption
