"""Sheets of people with skeletons drawn on them. They show the data set's photos, so git never holds them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase

from posefuse.data.crops import cut_crop
from posefuse.data.drawing import draw_skeleton
from posefuse.data.geometry import Array, compose, grid_to_box, invert, transform
from posefuse.data.store import Store
from posefuse.report.paper import paper_name
from posefuse.report.style import PAGE_WIDTH, new_figure, readable, save_figure, stamp
from posefuse.scoring.comparison import ActivityScores, Comparison
from posefuse.scoring.scored import Scored

TILE = 256
COLUMNS = 6
LINE_HEIGHT = PAGE_WIDTH / COLUMNS + 0.17  # inches, with the titles
RED = "#FF1F1F"
SIDES = "The person's right is orange, their left blue."
MISSES = "A red ring marks a miss."


@dataclass(frozen=True)
class Tile:
    row: int
    title: str
    joints: Array | None = None  # the truth, if none are given
    missed: Array | None = None
    arrows: Array | None = None  # (arrows, 2, 2): from one point of the photo to another


def _draw(axes: Axes, store: Store, tile: Tile) -> None:
    to_photo = grid_to_box(store.framing.view(store.box[tile.row]), TILE)
    picture = cut_crop(store.crops(np.array([tile.row]))[0], compose(invert(store.to_photo[tile.row]), to_photo), TILE)
    joints = transform(invert(to_photo), store.joints[tile.row] if tile.joints is None else tile.joints)
    draw_skeleton(picture, store.skeleton, joints, store.labelled[tile.row], TILE)
    axes.imshow(picture)
    if tile.missed is not None:
        axes.plot(*joints[tile.missed].T, "o", ms=6, mfc="none", mec=RED, mew=1.1, scalex=False, scaley=False)
    if tile.arrows is not None:
        style = {"arrowstyle": "-|>", "color": RED, "linewidth": 1, "mutation_scale": 6, "shrinkA": 0, "shrinkB": 0}
        for start, end in transform(invert(to_photo), tile.arrows).clip(0, TILE - 1):
            axes.annotate("", end, start, arrowprops=style)
    axes.set_title(tile.title, fontsize=6, pad=2)


def draw_tiles(figure: FigureBase, store: Store, tiles: Sequence[Sequence[Tile]]) -> None:
    for line, line_axes in zip(tiles, figure.subplots(len(tiles), COLUMNS, squeeze=False), strict=True):
        for axes in line_axes:
            axes.set_axis_off()
        for tile, axes in zip(line, line_axes, strict=False):
            _draw(axes, store, tile)


def sheet(store: Store, tiles: Sequence[Sequence[Tile]], stem: Path, caption: str) -> str:
    figure = new_figure(len(tiles) * LINE_HEIGHT + 0.05)
    draw_tiles(figure, store, tiles)
    save_figure(figure, stem, caption, with_pdf=False)
    return caption


def in_lines(tiles: list[Tile]) -> list[list[Tile]]:
    return [tiles[start : start + COLUMNS] for start in range(0, len(tiles), COLUMNS)]


def _sample(candidates: Array, wanted: int) -> Array:
    return np.random.default_rng(0).permutation(np.flatnonzero(candidates))[:wanted]


def _predicted(scored: Scored, person: int, title: str) -> Tile:
    """By the first seed."""
    missed = scored.errors.counted[person] & ~scored.errors.hits()[0, person]
    return Tile(scored.rows[person], title, scored.predictions.keypoints["test"][0, person, :, :2], missed)


def _under_the_truth(models: Sequence[Scored], people: Array) -> list[list[Tile]]:
    truths = [Tile(row, "Truth") for row in models[0].rows[people]]
    return [truths, *([_predicted(scored, person, paper_name(scored.name)) for person in people] for scored in models)]


def _activity(store: Store, row: int) -> str:
    return readable(store.name("activity", row), 24)


def contact_sheet(store: Store, stem: Path, origin: str) -> str:
    tiles = [Tile(row, _activity(store, row)) for row in _sample(np.ones(len(store)), 4 * COLUMNS)]
    return sheet(store, in_lines(tiles), stem, f"Annotated joints of people chosen at random. {SIDES} {origin}")


def figure1(scored: Scored, stem: Path) -> str:
    people = _sample(scored.errors.scored_people, 2 * COLUMNS)
    tiles = [_predicted(scored, person, _activity(scored.store, scored.rows[person])) for person in people]
    caption = f"Predictions of {paper_name(scored.name)} for random test people. {SIDES} {MISSES} {stamp(scored)}"
    return sheet(scored.store, in_lines(tiles), stem, caption)


def best_activity(comparison: Comparison) -> tuple[ActivityScores, str]:
    """The one that Figure 7 shows, and words that say exactly how it was chosen."""
    large = [activity for activity in comparison.activities if activity.count >= COLUMNS] or comparison.activities
    best = max(large, key=lambda activity: activity.gain.value)
    among = f" among those with {COLUMNS} or more people" if len(large) < len(comparison.activities) else ""
    verb = "gains most" if best.gain.value > 0 else "loses least"
    return best, f"{best.name}, the activity that {verb}{among} ({best.gain.value:+z.1f} points)"


def figure7(comparison: Comparison, stem: Path) -> str:
    models, (activity, words) = (comparison.baseline, comparison.best_contextual), best_activity(comparison)
    people = np.flatnonzero(activity.people)
    before, after = (scored.errors.tally()[0][0, people] for scored in models)
    chosen = people[np.argsort(before - after, kind="stable")[:COLUMNS]]
    caption = (
        f"The most favourable people in {words}. They are chosen for it, and are no evidence of a gain. "
        f"{SIDES} {MISSES} {stamp(models[0])}"
    )
    return sheet(models[0].store, _under_the_truth(models, chosen), stem, caption)


def _by_mean_error(scored: Scored) -> Array:
    """The people who are scored, from the first seed's largest mean error down."""
    counted, people = scored.errors.counted, np.flatnonzero(scored.errors.scored_people)
    mean_error = np.where(counted, scored.errors.distances[0], 0).sum(axis=1) / counted.sum(axis=1).clip(1)
    return people[np.argsort(-mean_error[people], kind="stable")]


def worst_errors(scored: Scored, stem: Path) -> str:
    worst = _by_mean_error(scored)[: 2 * COLUMNS]
    halves = filter(len, (worst[:COLUMNS], worst[COLUMNS:]))
    lines = [line for some in halves for line in _under_the_truth([scored], some)]
    return sheet(scored.store, lines, stem, f"The largest mean errors. {SIDES} {MISSES} {stamp(scored)}")


def smallest_errors(scored: Scored, stem: Path) -> str:
    best = _by_mean_error(scored)[::-1][:COLUMNS]
    caption = f"The smallest mean errors. {SIDES} {MISSES} {stamp(scored)}"
    return sheet(scored.store, _under_the_truth([scored], best), stem, caption)


def truth_beside_models(models: Sequence[Scored], stem: Path) -> str:
    lines = _under_the_truth(models, _sample(models[0].errors.scored_people, COLUMNS))
    return sheet(models[0].store, lines, stem, f"Random test people. {SIDES} {MISSES} {stamp(models[0])}")
