"""`posefuse score`, `posefuse compare` and `posefuse table`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

from posefuse.commands.console import tell
from posefuse.scoring.external import read_answers
from posefuse.scoring.oks import oks_entry
from posefuse.scoring.pairs import compare_pair
from posefuse.scoring.pckh import Normaliser
from posefuse.study.revisions import answers_named

if TYPE_CHECKING:
    from posefuse.report.score_tables import Format

NAME_WIDTH, NUMBER_WIDTH = 12, 8


def _number(value: float | None, sign: str = "") -> str:
    text = "n/a" if value is None else f"{value:{sign}.2f}"
    return text.rjust(NUMBER_WIDTH)


def print_score(
    predictions: Path, truth: Path, as_json: bool, threshold: float | None, normaliser: Normaliser, base: int | None
) -> None:
    answers = read_answers(predictions, truth, base)
    errors, notes = answers.errors(normaliser)
    table, oks = errors.table(threshold), oks_entry(answers.joints, answers.truth)
    tell(notes)
    if as_json:
        print(json.dumps({"model": predictions.stem, **errors.metric.keyed(table), **oks}))
        return
    prefix = "" if errors.metric.name == "PCKh" else "box_pck."
    for group, score in table.items():
        print(prefix + group.ljust(NAME_WIDTH) + _number(score))
    for name, value in oks.items():
        print(name, value)


def print_comparison(first: str, second: str, as_json: bool, truth: Path | None, normaliser: Normaliser | None) -> None:
    before, after = answers_named(first, truth), answers_named(second, truth)
    both = {f"A ({before.title})": before.answers, f"B ({after.title})": after.answers}
    found, notes = compare_pair(both, normaliser)
    tell(notes)
    if as_json:
        print(json.dumps(found))
        return
    print(f"{found['metric']} of {found['people']:,} people; seeds: {found['seeds']}")
    print(f"A is {before.title}\nB is {after.title}")
    print(" " * NAME_WIDTH + "".join(title.rjust(NUMBER_WIDTH) for title in ("A", "B", "B - A", "low", "high")))
    for group, row in found["joints"].items():
        scores = _number(row["a"]) + _number(row["b"])
        difference = "".join(_number(row[key], "+") for key in ("delta", "low", "high"))
        print(group.ljust(NAME_WIDTH) + scores + difference)


def print_table(sources: list[str], truth: Path | None, form: "Format", normaliser: Normaliser | None) -> None:
    from posefuse.report.score_tables import lineup_text  # the other two have no need of pandas
    from posefuse.study.table import line_up

    lineup = line_up(sources, truth, normaliser)
    tell(lineup.notes)
    print(lineup_text(lineup, form), end="")
