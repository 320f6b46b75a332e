"""`posefuse init`, `posefuse discard` and `posefuse prune`."""

from pathlib import Path

import typer

from posefuse.commands.console import tell
from posefuse.study import prune
from posefuse.study.discard import discard
from posefuse.study.scaffold import create_study, update_study


def init_study(directory: Path, update: bool) -> None:
    if update:
        tell(update_study(directory))
    else:
        create_study(directory)
    print(f"The study in {directory.resolve()} is ready for `dvc repro`.")


def discard_path(path: Path) -> None:
    discard(path)
    print(f"Discarded {path}.")


def prune_study(with_checkpoints: bool, is_confirmed: bool) -> None:
    found = prune.leftovers(Path.cwd(), with_checkpoints)
    print(prune.summary(found))
    if not found:
        return
    if not is_confirmed:
        typer.confirm("Delete them?", abort=True)
    prune.delete(found)
    print("Deleted. The room of any that DVC's cache also holds is freed by `dvc gc`.")
