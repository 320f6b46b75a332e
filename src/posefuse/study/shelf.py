"""The shelf: every finished model and file of predictions, under the digest of what made it.

It lies in the main checkout and outside DVC's outputs, so that all runs share it and DVC removes nothing from it. Its
files are hard links where the disk allows. Only `posefuse discard` and `posefuse prune` take anything off it.

    models/DIGEST/COPY/       a model or classifier; a digest has a second copy if another machine also trained it
    predictions/DIGEST.npz
    last/PROFILE/VARIANT/RUN  which copy that folder under models/ last held
    awaited/DIGEST            a run has asked for this model, and has not collected it yet
    discarded/CARD_DIGEST     the model with this card is not to be shelved again
"""

import os
import time
from contextlib import suppress
from pathlib import Path

from posefuse.models.folders import CARD, damaged, is_intact, stated_digests, training_digest_of
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import file_digest, link_file, project_root, write_text
from posefuse.scoring.predictions import Predictions
from posefuse.study.paths import MODELS, RUN_NAME, SHELF

TRAINED_HERE = "trained-here"
COPY_NAME_LENGTH = 16


def _same_card(first: Path, second: Path) -> bool:
    """A card holds its weights' digest, so it tells two models apart."""
    cards = first / CARD, second / CARD
    return all(card.is_file() for card in cards) and cards[0].read_bytes() == cards[1].read_bytes()


def _link_model(source: Path, folder: Path) -> None:
    """The card goes first and comes last, so that a kill never leaves a card beside other weights."""
    replaced, wanted = stated_digests(folder), stated_digests(source)
    for name in (CARD, *replaced.keys() - wanted.keys()):
        (folder / name).unlink(missing_ok=True)
    for name in wanted:
        link_file(source / name, folder / name)
    link_file(source / CARD, folder / CARD)


def predictions_digest(file: Path) -> str | None:
    """None if the file is missing or damaged, or if it was written before predictions had a digest."""
    try:
        digest = Predictions.load(file).about.get("digest")
    except (OSError, UserError):
        return None
    return digest if isinstance(digest, str) and digest.isalnum() else None


class Shelf:
    def __init__(self, root: Path | None = None) -> None:
        """`root` is the main checkout."""
        self.root = root or project_root()
        self.folder = self.root / SHELF
        self.models, self.predictions = self.folder / "models", self.folder / "predictions"
        self.last, self.awaited, self.discarded = (self.folder / name for name in ("last", "awaited", "discarded"))

    def copies(self, digest: str) -> list[Path]:
        """The one that was seen most recently comes first."""
        found = [card.parent for card in (self.models / digest).glob(f"[!.]*/{CARD}")]
        return sorted(found, key=lambda copy: copy.stat().st_mtime_ns, reverse=True)

    def place_for(self, digest: str) -> Path:
        """Where the model is, or else where a training is to save it."""
        return next(iter(self.copies(digest)), self.models / digest / TRAINED_HERE)

    def take_models(self, folder: Path) -> None:
        """Shelve every model in and below the folder: pulled, trained by hand, or about to be replaced."""
        for card in sorted(folder.rglob(CARD)):
            with suppress(FileNotFoundError):  # another job of an array is replacing it, and has shelved it
                if copy := self.take_model(card.parent):
                    self.remember(card.parent, copy)

    def take_model(self, folder: Path) -> Path | None:
        """Returns its copy on the shelf. A damaged or discarded model gets none."""
        card_digest = file_digest(folder / CARD)
        digest = training_digest_of(folder) or card_digest
        copy = next((copy for copy in self.copies(digest) if _same_card(copy, folder)), None)
        if copy is None:
            if self.is_discarded(folder) or not is_intact(folder):
                return None
            copy = self.models / digest / card_digest[:COPY_NAME_LENGTH]
            _link_model(folder, copy)
        os.utime(copy)
        return copy

    def give_model(self, digest: str, folder: Path) -> None:
        """Make the folder hold the shelved model."""
        copy = self.copies(digest)[0]
        is_there = _same_card(copy, folder) and is_intact(folder)
        if is_there and not is_intact(copy):
            _link_model(folder, copy)
        elif not is_there:
            if not is_intact(copy):
                # In a temporary copy, the folder's name would mean another model of the main checkout.
                is_users_folder = _same_card(copy, folder) and self._memory(folder)
                raise damaged(folder if is_users_folder else copy)
            _link_model(copy, folder)
        self.remember(folder, copy)
        (self.awaited / digest).unlink(missing_ok=True)

    def await_model(self, digest: str) -> None:
        """So that `posefuse prune` leaves it alone between the end of its training and that of the stage."""
        write_text(self.awaited / digest, "")

    def is_output(self, folder: Path) -> bool:
        """Whether it is the main checkout's models/PROFILE/VARIANT/RUN, and so no copy that the user has made."""
        path = folder.resolve()
        is_below_a_profile = path.parent.parent.parent == (self.root / MODELS).resolve()
        return is_below_a_profile and bool(RUN_NAME.fullmatch(f"{path.parent.name}/{path.name}"))

    def _memory(self, folder: Path) -> Path | None:
        """Only the main checkout's outputs have one, so that a temporary experiment changes no path's meaning."""
        return self.last.joinpath(*folder.resolve().parts[-3:]) if self.is_output(folder) else None

    def remember(self, folder: Path, copy: Path) -> None:
        memory = self._memory(folder)
        if memory and self.last_held_by(folder) != copy:
            write_text(memory, copy.relative_to(self.models).as_posix())

    def last_held_by(self, folder: Path) -> Path | None:
        memory = self._memory(folder)
        return self.models / memory.read_text() if memory and memory.is_file() else None

    def mark_discarded(self, folder: Path) -> None:
        """DVC may check the model out again. The mark keeps it off the shelf, and makes the train stage stale."""
        write_text(self.discarded / file_digest(folder / CARD), str(time.time_ns()))

    def is_discarded(self, folder: Path) -> bool:
        return (self.discarded / file_digest(folder / CARD)).exists()

    def discard_marks(self) -> dict[str, str]:
        return {mark.name: mark.read_text() for mark in sorted(self.discarded.glob("[!.]*"))}

    def predictions_file(self, digest: str) -> Path:
        return self.predictions / f"{digest}.npz"

    def has_predictions(self, digest: str) -> bool:
        return predictions_digest(self.predictions_file(digest)) == digest

    def take_predictions(self, folder: Path) -> None:
        for file in sorted(folder.rglob("[!.]*.npz")):
            if (digest := predictions_digest(file)) and not self.has_predictions(digest):
                link_file(file, self.predictions_file(digest))

    def give_predictions(self, digest: str, file: Path) -> None:
        if predictions_digest(file) != digest:
            link_file(self.predictions_file(digest), file)
