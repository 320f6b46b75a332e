"""The few lines that end a run."""

from collections.abc import Sequence

from posefuse.scoring.comparison import Comparison
from posefuse.scoring.scored import Scored
from posefuse.scoring.verdicts import settling_command

COLUMN_WIDTH = 12


def verdict_lines(comparison: Comparison) -> list[str]:
    lines = [effect.sentence() for effect in comparison.effects]
    if any(effect.verdict == "undecided" for effect in comparison.effects):
        lines.append(f"More seeds can settle it: {settling_command(comparison.seeds)}")
    return lines


def score_lines(models: Sequence[Scored]) -> list[str]:
    """A table of each model's scores on the test people and on validation."""
    heading = f"{models[0].errors.metric} on {models[0].store.dataset}"
    width = max(len(heading), *(len(model.name) for model in models))
    lines = [heading.ljust(width) + "".join(title.rjust(COLUMN_WIDTH) for title in ("total", "official", "validation"))]
    for model in models:
        scores = model.errors.score(), model.errors.score("official"), model.validation_errors.score("official")
        cells = ("n/a" if score is None else f"{score:.1f}" for score in scores)
        lines.append(model.name.ljust(width) + "".join(cell.rjust(COLUMN_WIDTH) for cell in cells))
    return lines
