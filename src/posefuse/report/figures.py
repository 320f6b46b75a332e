"""Charts: CSV for `dvc plots`, PNG and PDF for people. Each returns its caption."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from posefuse.data.geometry import Array
from posefuse.plumbing.spreadsheets import write_csv
from posefuse.report.paper import paper_name
from posefuse.report.style import (
    BLUE,
    COLUMN_WIDTH,
    FEATURED_COLOURS,
    GREEN,
    GREY,
    ORANGE,
    PURPLE,
    RED,
    new_figure,
    origin_of,
    readable,
    save_figure,
    stamp,
)
from posefuse.scoring.comparison import Comparison
from posefuse.scoring.intervals import Interval, difference_interval
from posefuse.scoring.pckh import rounded
from posefuse.scoring.scored import FEWEST_VIDEOS, Scored, bounds
from posefuse.scoring.verdicts import MARGIN

ROLES = ("baseline", "best_ablative", "best_contextual")
LOSS_KEYS = ("step", "training_loss", "validation_loss")
ORIGIN_COLUMNS = ("metric", "profile", "dataset", "network")
COLUMNS = {
    "activity": ("model", "labels", "pckh", "delta", "low", "high"),
    "figure6": ("activity", "people", "role", "model", "pckh", "low", "high", "gain", "gain_low", "gain_high"),
    "figure8": ("threshold", *ROLES),
    "loss": ("model", *LOSS_KEYS),
    "regression-loss": ("model", *LOSS_KEYS),
    "selected-curve": ("threshold", "pckh"),
    "selected-loss": LOSS_KEYS,
}
MOST_ACTIVITIES_DRAWN = 25
FEATURED_LINES = ("-", "--", "-.")
VERDICT_COLOURS = {"gain": GREEN, "loss": RED, "none": "black", "undecided": GREY}


def write_points(stem: Path, rows: Iterable[Iterable[object]] = (), scored: Scored | None = None) -> None:
    """Every row names its origin, since `dvc plots diff` sets the rows of several runs side by side."""
    origin = [scored.errors.metric.name, *origin_of(scored).values()] if scored else []
    write_csv(stem.with_suffix(".csv"), [*COLUMNS[stem.name], *ORIGIN_COLUMNS], ([*row, *origin] for row in rows))


def whiskers(intervals: Sequence[Interval]) -> Array:
    ends = np.array([(one.value, one.low, one.high) for one in intervals], float)
    return np.abs(ends[:, 1:] - ends[:, :1]).T


def figure6(comparison: Comparison, stem: Path) -> str:
    rows = []
    for activity in comparison.activities:
        for role, scored, score in zip(ROLES, comparison.featured, activity.scores, strict=True):
            gain_cells = bounds(activity.gain).values() if role == "best_contextual" else (None, None, None)
            rows.append([activity.name, activity.count, role, scored.name, *bounds(score).values(), *gain_cells])
    write_points(stem, rows, comparison.baseline)

    shown = comparison.activities[:MOST_ACTIVITIES_DRAWN]
    is_small = np.array([activity.gain.low is None for activity in shown])
    marks = np.where(is_small, "†", "")
    names = [f"{readable(one.name, 20)} ({one.count}){mark}" for one, mark in zip(shown, marks, strict=True)]
    figure = new_figure(0.85 + 0.235 * len(shown), COLUMN_WIDTH)
    (scores, gains), places = figure.subplots(1, 2, sharey=True, width_ratios=(3, 2)), np.arange(len(shown))
    for index, (scored, colour) in enumerate(zip(comparison.featured, FEATURED_COLOURS, strict=True)):
        intervals = [activity.scores[index] for activity in shown]
        at, values = places + (index - 1) * 0.27, [interval.value for interval in intervals]
        bars = scores.barh(at, values, 0.27, color=colour, label=paper_name(scored.name))
        for bar in np.array(bars)[is_small]:
            bar.set_alpha(0.45)
        scores.errorbar(values, at, xerr=whiskers(intervals), fmt="none", ecolor="#222222", elinewidth=0.5)
    scores.set_yticks(places, names, fontsize=6.5, linespacing=0.95)
    scores.set(xlabel=f"{comparison.metric} (%)", xlim=(0, 100), ylim=(len(shown) - 0.5, -0.5))
    for place, activity in enumerate(shown):
        fill = "white" if is_small[place] else GREEN
        gain = activity.gain
        gains.errorbar(gain.value, place, xerr=whiskers([gain]), fmt="o", color=GREEN, mfc=fill, ms=3, lw=0.8)
    gains.axvline(0, color="black", linewidth=0.6)
    gains.set(xlabel="Gain (points)")
    gains.tick_params(left=False)
    for axes in (scores, gains):
        axes.grid(axis="x")
    figure.legend(loc="outside upper center", ncols=3, columnspacing=1, handlelength=1.2)
    which = "activity" if len(shown) == len(comparison.activities) else f"the {len(shown)} largest activities"
    footnote = f"† Under {FEWEST_VIDEOS} test videos: too few for an interval. " if is_small.any() else ""
    caption = (
        f"{comparison.metric} by {which}, with the number of people scored, and the paired gain of "
        f"{paper_name(comparison.best_contextual.name)} over the baseline. Whiskers are 95% intervals. "
        f"{footnote}{stamp(comparison.baseline)}"
    )
    save_figure(figure, stem, caption)
    return caption


def figure8(comparison: Comparison, stem: Path) -> str:
    metric, baseline = comparison.metric, comparison.baseline
    thresholds, curves = metric.curve_thresholds, [scored.errors.curve() for scored in comparison.featured]
    write_points(stem, zip(thresholds, *(map(rounded, curve) for curve in curves), strict=True), baseline)

    figure = new_figure(3.4, COLUMN_WIDTH)
    scores, differences = figure.subplots(2, sharex=True, height_ratios=(3, 2))
    counts = baseline.errors.tally()[1]
    for scored, curve, colour, line in zip(comparison.featured, curves, FEATURED_COLOURS, FEATURED_LINES, strict=True):
        scores.plot(thresholds, curve, line, color=colour, label=paper_name(scored.name), linewidth=1.2)
        hits = ([one.errors.hits(threshold).sum(axis=-1) for one in (scored, baseline)] for threshold in thresholds)
        gains = [difference_interval(ours, theirs, counts, baseline.truth.video) for ours, theirs in hits]
        value, low, high = np.array([(gain.value, gain.low, gain.high) for gain in gains], float).T
        differences.plot(thresholds, value, line, color=colour, linewidth=1.2)
        differences.fill_between(thresholds, low, high, color=colour, alpha=0.2, linewidth=0)
    scores.set(ylabel=f"{metric.name} (%)", xlim=(0, metric.threshold), ylim=(0, 100))
    scores.legend(loc="best")
    differences.set(xlabel=f"Threshold ({metric.unit})", ylabel="Over the baseline\n(points)")
    for axes in (scores, differences):
        axes.grid()
    figure.align_ylabels()
    caption = (
        f"{metric.name} against the threshold, and paired differences from the baseline with 95% intervals at each "
        f"threshold. {stamp(baseline)}"
    )
    save_figure(figure, stem, caption)
    return caption


def threshold_curves(models: Sequence[Scored], stem: Path) -> str:
    metric, figure = models[0].errors.metric, new_figure(2.2, COLUMN_WIDTH)
    axes = figure.subplots()
    for scored, colour, line in zip(models, FEATURED_COLOURS, FEATURED_LINES, strict=False):
        curve = scored.errors.curve()
        axes.plot(metric.curve_thresholds, curve, line, color=colour, label=paper_name(scored.name), linewidth=1.2)
    floor = models[0].mean_pose_errors().curve()
    axes.plot(metric.curve_thresholds, floor, ":", color=GREY, label="Always the mean pose", linewidth=1.2)
    axes.set(xlabel=f"Threshold ({metric.unit})", ylabel=f"{metric.name} (%)")
    axes.set(xlim=(0, metric.threshold), ylim=(0, 100))
    axes.grid()
    axes.legend(loc="best")
    caption = f"{metric.name} against the threshold. {stamp(models[0])}"
    save_figure(figure, stem, caption, with_pdf=False)
    return caption


def forest_plot(comparison: Comparison, stem: Path) -> str:
    effects, figure = comparison.effects, new_figure(1.9, COLUMN_WIDTH)
    axes = figure.subplots()
    axes.axvspan(-MARGIN, MARGIN, color="#F0F0F0", zorder=0)
    for place, effect in enumerate(effects):
        colour = VERDICT_COLOURS[effect.verdict]
        fill = "white" if effect.verdict == "undecided" else colour
        axes.errorbar(effect.gain.value, place, xerr=whiskers([effect.gain]), fmt="o", color=colour, mfc=fill, ms=4)
    axes.axvline(0, color="black", linewidth=0.7)
    axes.set_yticks(range(len(effects)), [effect.name for effect in effects])
    axes.set(xlabel=f"Difference in total {comparison.metric} (points)", ylim=(len(effects) - 0.5, -0.5))
    verdicts = axes.secondary_yaxis("right")
    verdicts.set_yticks(range(len(effects)), [effect.verdict for effect in effects])
    verdicts.tick_params(length=0)
    verdicts.spines["right"].set_visible(False)
    caption = (
        "Each contextual model against its ablative twin and the baseline, with intervals that hold together 95 times "
        f"in 100. The band is the margin of no effect. {stamp(comparison.baseline)}"
    )
    save_figure(figure, stem, caption)
    return caption


def mean_history(scored: Scored) -> list[list[float]]:
    """Rows of LOSS_KEYS, averaged over seeds and folds."""
    histories = scored.predictions.about["histories"]
    shared = min(map(len, histories))
    means = np.mean([[[entry[key] for key in LOSS_KEYS] for entry in one[:shared]] for one in histories], 0)
    return [[round(step), *(float(f"{loss:.4g}") for loss in losses)] for step, *losses in means]


def loss_curves(models: Sequence[Scored], stem: Path) -> str:
    """A variant and its twin share a colour."""
    curves = {scored.name: mean_history(scored) for scored in models}
    write_points(stem, ([name, *row] for name, rows in curves.items() for row in rows), models[0])

    figure = new_figure(2.6)
    families = dict.fromkeys(name.removesuffix("-ablative") for name in curves)
    colours = dict(zip(families, (BLUE, ORANGE, PURPLE, GREEN), strict=False))
    for column, axes in enumerate(figure.subplots(1, 2, sharey=True), start=1):
        for name, rows in curves.items():
            line, colour = "--" if name.endswith("-ablative") else "-", colours[name.removesuffix("-ablative")]
            steps, losses = np.array(rows)[:, [0, column]].T
            axes.semilogy(steps, losses, line, color=colour, label=paper_name(name), linewidth=1, marker=".", ms=2)
        axes.yaxis.set(major_formatter=StrMethodFormatter("{x:.2g}"), minor_formatter=NullFormatter())
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 1.5, 2, 3, 5, 7)))
        axes.set(title=LOSS_KEYS[column].replace("_", " ").capitalize(), xlabel="Step")
        axes.grid()
    figure.axes[0].set_ylabel("Loss")
    figure.axes[1].legend()
    save_figure(figure, stem, caption := f"Loss curves. {stamp(models[0])}")
    return caption
