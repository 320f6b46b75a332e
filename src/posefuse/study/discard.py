"""Removing a model, a store or a file of predictions, so that the next run makes it again."""

import filecmp
import hashlib
import shutil
from collections import defaultdict
from pathlib import Path

from posefuse.data.store_writer import require_own_store
from posefuse.models.folders import CARD, WEIGHTS, stated_digests, training_digest_of
from posefuse.plumbing.errors import UserError
from posefuse.study.dvc_cache import cached_files
from posefuse.study.paths import CLASSIFIER, MODELS, RESULTS
from posefuse.study.shelf import Shelf


def _study_of(path: Path) -> Path | None:
    return next((folder for folder in path.absolute().parents if (folder / "params.yaml").is_file()), None)


def _contradicts_its_name(entry: Path) -> bool:
    with entry.open("rb") as file:
        return hashlib.file_digest(file, "md5").hexdigest() != entry.parent.name + entry.name.removesuffix(".dir")


def _remove_damaged_cache_entries(root: Path, files: list[Path]) -> None:
    """Outputs are links into DVC's cache, so damage to one is damage to the copy that DVC would restore."""
    cache = cached_files(root)
    by_size = defaultdict(list)
    for file in files:
        if file.is_file():
            by_size[file.stat().st_size].append(file)
    for entry in cache.glob("*/*") if cache else ():
        is_one_of_them = any(filecmp.cmp(entry, file, shallow=False) for file in by_size[entry.stat().st_size])
        if is_one_of_them and _contradicts_its_name(entry):
            entry.unlink()


def _classifiers(shelf: Shelf) -> list[Path]:
    return [folder.resolve() for folder in (shelf.root / RESULTS).glob(f"*/{CLASSIFIER}")]


def _training_digest(folder: Path, shelf: Shelf) -> str | None:
    """None for a copy that the user keeps elsewhere, whose discarding leaves the study as it is."""
    if folder.resolve().parent.parent == shelf.models.resolve():
        return folder.resolve().parent.name
    if folder.resolve() in _classifiers(shelf):
        return training_digest_of(folder)
    if not shelf.is_output(folder):
        return None
    last = shelf.last_held_by(folder)
    return training_digest_of(folder) or (last.parent.name if last else None)


def _all_copies(digest: str, shelf: Shelf) -> list[Path]:
    """On the shelf, and in the outputs of any profile, from where a run would shelve the model again."""
    outputs = [card.parent for card in (shelf.root / MODELS).glob(f"*/*/*/{CARD}") if shelf.is_output(card.parent)]
    outputs += _classifiers(shelf)
    return [*shelf.copies(digest), *(folder for folder in outputs if training_digest_of(folder) == digest)]


def _file_names(folder: Path) -> list[str]:
    return [CARD, *stated_digests(folder)]


def _discard_model(folder: Path, root: Path | None) -> None:
    folders = [folder]
    if root:
        shelf = Shelf(root)
        if digest := _training_digest(folder, shelf):
            folders += _all_copies(digest, shelf)
            for one in folders:
                if (one / CARD).is_file():
                    shelf.mark_discarded(one)
        _remove_damaged_cache_entries(root, [one / name for one in folders for name in _file_names(one)])
    for one in folders:
        for name in _file_names(one):
            (one / name).unlink(missing_ok=True)
        if one.is_dir() and not any(one.iterdir()):
            one.resolve().rmdir()


def discard(path: Path) -> None:
    root = _study_of(path)
    is_remembered = bool(root and Shelf(root).last_held_by(path))
    if is_remembered or (path / CARD).exists() or (path / WEIGHTS).exists():
        _discard_model(path, root)
    elif root and path.is_file() and path.suffix == ".npz" and path.absolute().is_relative_to(root / RESULTS):
        _remove_damaged_cache_entries(root, [path])
        path.unlink()
    elif path.is_dir():
        require_own_store(path)
        if root:
            _remove_damaged_cache_entries(root, list(path.rglob("*")))
        shutil.rmtree(path.resolve())
    else:
        raise UserError(f"there is no store, model or file of a study's predictions at {path}")
