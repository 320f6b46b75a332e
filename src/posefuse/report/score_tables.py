"""Blocks of scores by joint, which Tables I and II and `posefuse table` share."""

import json
from collections.abc import Mapping
from typing import Literal

import pandas as pd

from posefuse.plumbing.spreadsheets import csv_text
from posefuse.report.typesetting import Block, Table
from posefuse.scoring.frames import deviation_frame, score_frame
from posefuse.scoring.intervals import Interval
from posefuse.scoring.lineup import Lineup
from posefuse.scoring.pckh import Errors

Format = Literal["md", "tex", "csv", "json"]
MISSING = "n/a"


def number_block(scores: pd.DataFrame, heading: str = "") -> Block:
    texts = scores.map(lambda score: MISSING if pd.isna(score) else f"{score:.1f}")
    return Block(texts, scores, heading)


def score_block(models: Mapping[str, Errors], heading: str = "") -> Block:
    """Each model's mean over its seeds, with their standard deviation if it has several."""
    means = number_block(score_frame(models), heading)
    spreads = deviation_frame(models).map(lambda deviation: "" if pd.isna(deviation) else f" ± {deviation:.1f}")
    return Block(means.texts + spreads, means.scores, heading)


def range_text(interval: Interval, sign: str = "") -> str:
    return MISSING if interval.low is None else f"{interval.low:{sign}z.1f} to {interval.high:{sign}z.1f}"


def group_titles(block: Block) -> list[str]:
    return [group.replace("_", " ").capitalize() for group in block.scores.columns]


def how_to_read(rows: int, seeds: int) -> list[str]:
    sentences = ["The best values are bold."] if rows > 1 else []
    return [*sentences, "± is the standard deviation over seeds."] if seeds > 1 else sentences


def lineup_table(lineup: Lineup) -> Table:
    scores = score_block(lineup.errors)
    first, *others = lineup.errors
    people = lineup.errors[first].scored_people.sum()
    sentences = [f"{lineup.metric} by joint, on {people:,} test people."]
    sentences += how_to_read(len(lineup.errors), lineup.scores["seeds"].max())
    header, texts = ["Model", *group_titles(scores)], scores.texts
    if others:
        sentences.append(f"Differences are in the total, paired against {first}.")
        header += ["Difference", "95% interval"]
        texts = texts.assign(
            difference=["", *(f"{lineup.gains[name].value:+z.1f}" for name in others)],
            interval=["", *(range_text(lineup.gains[name], "+") for name in others)],
        )
    return Table("Table I", " ".join([*sentences, *lineup.notes]), header, [Block(texts, scores.scores)])


def lineup_text(lineup: Lineup, form: Format) -> str:
    if form == "md":
        return lineup_table(lineup).as_markdown()
    if form == "tex":
        return lineup_table(lineup).as_latex("results")
    rows = lineup.as_json()
    if form == "json":
        return json.dumps(rows) + "\n"
    columns = next(iter(rows.values()))
    return csv_text(["model", *columns], ([name, *row.values()] for name, row in rows.items()))
