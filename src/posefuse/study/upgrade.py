"""Bringing a study's outputs from the graph with a stage for each model to the one with a single train stage."""

import os
import re
import shutil
from pathlib import Path

from ruamel.yaml import YAML

from posefuse.models.folders import CARD, WEIGHTS
from posefuse.plumbing.files import link_file, read_json, scratch_beside
from posefuse.study.dvc_cache import cached_files
from posefuse.study.parameters import Parameters
from posefuse.study.paths import MODEL_NAMES, MODELS, RESULTS, RUN_NAME
from posefuse.study.shelf import Shelf

OLD_LOCK = "pipeline/dvc.lock"
OLD_FILES = ("pipeline/dvc.yaml", OLD_LOCK, "pipeline/regression/dvc.yaml", "pipeline/regression/dvc.lock")
USERS_FOLDER = Path("my-files")
# Below models/PROFILE and results/PROFILE, the files that posefuse writes.
OWN_FILES = {
    MODELS: re.compile(rf"README\.txt|{RUN_NAME.pattern}/({CARD}|{WEIGHTS})"),
    RESULTS: re.compile(rf"({MODEL_NAMES})\.(npz|json)|(all|labels|classification)\.json|classifier/[^/]+"),
}


def _shelve_from_cache(root: Path, shelf: Shelf) -> None:
    """The old lock also lists other profiles' and seeds' models, which `dvc exp run` took out of the workspace."""
    if not (root / OLD_LOCK).is_file() or not (cache := cached_files(root)):
        return

    def entry(digest: str) -> Path:
        return cache / digest[:2] / digest[2:]

    lock = YAML(typ="safe").load(root / OLD_LOCK) or {}
    outputs = [output for stage in lock.get("stages", {}).values() for output in stage.get("outs", ())]
    for output in outputs:
        if not output["path"].startswith(f"{MODELS}/") or not entry(output["md5"]).is_file():
            continue
        files = {one["relpath"]: entry(one["md5"]) for one in read_json(entry(output["md5"]))}
        if all(name in files and files[name].is_file() for name in (CARD, WEIGHTS)):
            with scratch_beside(shelf.folder / "model") as model:
                for name in (CARD, WEIGHTS):
                    link_file(files[name], model / name)
                if copy := shelf.take_model(model):
                    shelf.remember(root / output["path"], copy)


def _move(file: Path, root: Path) -> str:
    target = root / USERS_FOLDER / file.relative_to(root)
    while os.path.lexists(target):
        target = target.with_name(f"{target.name}.moved")
    target.parent.mkdir(parents=True, exist_ok=True)
    if file.is_symlink():  # a relative one would point at nothing from its new place
        target.symlink_to(os.path.relpath(file.resolve(), target.parent.resolve()))
        file.unlink()
    else:
        shutil.move(file, target)
    return f"Moved {file.relative_to(root)} to {target.relative_to(root)}."


def _clear_output(output: Path, own: re.Pattern[str], root: Path) -> list[str]:
    """DVC now owns the whole folder, and would delete the user's files in it."""
    notes = []
    for path in sorted(output.rglob("*"), reverse=True):  # a folder comes after what it holds
        if path.is_dir() and not path.is_symlink():
            if not any(path.iterdir()):
                path.rmdir()
        elif not own.fullmatch(path.relative_to(output).as_posix()):
            notes.append(_move(path, root))
        elif path.name == "all.json" or (path.exists() and not path.stat().st_size):
            path.unlink()  # the old graph recorded outputs that were never made as empty, and DVC checked them out
    return notes


def upgrade_outputs(root: Path) -> list[str]:
    """Shelve the models, and remove the old graph's files. Returns what the user should know."""
    shelf = Shelf(root)
    _shelve_from_cache(root, shelf)
    shelf.take_models(root / MODELS)
    notes = []
    for profile in Parameters(root / "params.yaml").profiles:
        for top, own in OWN_FILES.items():
            notes += _clear_output(root / top / profile, own, root)
    for name in OLD_FILES:
        (root / name).unlink(missing_ok=True)
    if (folder := root / "pipeline/regression").is_dir() and not any(folder.iterdir()):
        folder.rmdir()
    if count := sum(1 for _ in shelf.models.glob(f"*/*/{CARD}")):
        notes.append(f"Models on the shelf in {shelf.folder}: {count}.")
    return notes
