"""A table of one's own experiments, revisions and other people's predictions."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from posefuse.plumbing.errors import UserError
from posefuse.scoring.lineup import Lineup
from posefuse.scoring.pckh import Normaliser
from posefuse.study.revisions import answers_named

Source = str | Path


def _name_and_source(text: str) -> tuple[str, str]:
    """From SOURCE or NAME=SOURCE. Both a name and a file's path may have `=` in them."""
    if "=" not in text or Path(text).expanduser().is_file():
        return text, text
    pieces = text.split("=")
    readings = [("=".join(pieces[:cut]), "=".join(pieces[cut:])) for cut in range(1, len(pieces))]
    return next((reading for reading in readings if Path(reading[1]).expanduser().is_file()), readings[-1])


def _by_name(sources: Sequence[Source]) -> dict[str, Source]:
    named: dict[str, Source] = {}
    for name, source in map(_name_and_source, map(str, sources)):
        if name in named:
            raise UserError(f"two rows are named {name}; write each as NAME=SOURCE")
        named[name] = source
    return named


def line_up(
    sources: Sequence[Source] | Mapping[str, Source], truth: Source | None = None, normaliser: Normaliser | None = None
) -> Lineup:
    """Score each source, which is anything that `posefuse compare` takes. See the result's `scores` and `hits`."""
    if isinstance(sources, str) or not sources:
        raise UserError("a table needs a list of one or more sources")
    named = sources if isinstance(sources, Mapping) else _by_name(sources)
    truth_path = Path(truth).expanduser() if truth else None
    answers = {name: answers_named(str(source), truth_path).answers for name, source in named.items()}
    return Lineup(answers, normaliser)
