"""Finding what a study keeps and no longer shows, so that the user can have it deleted."""

from collections import Counter
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from posefuse.models.folders import CARD, card_content, is_classifier, training_digest_of
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import remove
from posefuse.study.paths import CHECKPOINTS, JOBS, MODELS, RESULTS
from posefuse.study.shelf import Shelf, predictions_digest
from posefuse.study.work.task import TASK, Status
from posefuse.training.claims import unclaimed_runs
from posefuse.training.identity import run_name


class Leftover(NamedTuple):
    path: Path
    description: str

    @property
    def size(self) -> int:
        files = [self.path] if self.path.is_file() else self.path.rglob("*")
        return sum(file.stat().st_size for file in files if file.is_file())


def _described(model: Path) -> str:
    card = card_content(model)
    training = card.get("training", {})
    saved = datetime.fromtimestamp((model / CARD).stat().st_mtime)
    run = run_name(card.get("variant", "?"), training.get("seed", 0), training.get("fold", 0))
    name = "the classifier" if is_classifier(model) else f"the model {run}"
    return f"{name} on {training.get('dataset')}, saved {saved:%Y-%m-%d %H:%M}"


def leftovers(root: Path, with_checkpoints: bool) -> list[Leftover]:
    """All but the model that each folder under models/ last held, those of unfinished runs, and results/."""
    if not (root / "params.yaml").is_file():
        raise UserError(f"{root} is not a study: it has no params.yaml")
    shelf = Shelf(root)
    shelf.take_models(root / MODELS)
    kept = {shelf.models / memory.read_text() for memory in shelf.last.rglob("[!.]*") if memory.is_file()}
    models = [card.parent for card in sorted(shelf.models.glob(f"*/[!.]*/{CARD}"))]
    kept |= {model for model in models if (shelf.awaited / model.parent.name).exists()}
    classifiers = {training_digest_of(card.parent) for card in (root / RESULTS).rglob(CARD)}
    kept |= {model for model in models if model.parent.name in classifiers}
    found = [
        Leftover(model, f"{_described(model)}, in {model.relative_to(root)}") for model in models if model not in kept
    ]

    shown = {predictions_digest(file) for file in (root / RESULTS).rglob("*.npz")}
    found += [Leftover(file, "predictions") for file in shelf.predictions.glob("[!.]*.npz") if file.stem not in shown]
    for task in (root / JOBS).glob(f"*/{TASK}"):
        if Status.read(task.parent).state in ("done", "failed"):
            found.append(Leftover(task.parent, "log"))
    if with_checkpoints:
        found += [Leftover(run, "checkpoints of an interrupted training") for run in unclaimed_runs(root / CHECKPOINTS)]
    return found


def summary(found: list[Leftover]) -> str:
    if not found:
        return "There is nothing to prune."
    counts = Counter(leftover.description for leftover in found)
    lines = [description if count == 1 else f"{description} ({count})" for description, count in counts.items()]
    return "\n  ".join([f"To delete, {sum(leftover.size for leftover in found) / 1e6:,.1f} MB in all:", *lines])


def delete(found: list[Leftover]) -> None:
    for leftover in found:
        remove(leftover.path)
        with suppress(OSError):
            leftover.path.parent.rmdir()  # only if that has left it empty
