"""Finding the model that `start_from` names. `dvc exp run` takes other profiles' models out of the workspace."""

import tempfile
from pathlib import Path

from posefuse.models.folders import CARD, WEIGHTS
from posefuse.plumbing.content import pin
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import project_root
from posefuse.study.shelf import Shelf

FILES = (CARD, WEIGHTS)


def _is_model(folder: Path) -> bool:
    return all((folder / name).is_file() for name in FILES)


def _copy_committed(folder: Path, root: Path, copy: Path) -> None:
    """Copies the files that the last commit's lock has for the folder, if DVC can get them."""
    from dvc.api import DVCFileSystem

    try:
        files = DVCFileSystem(str(root), rev="HEAD")
        for name in FILES:
            files.get_file(f"/{(folder / name).relative_to(root).as_posix()}", str(copy / name))
    except Exception:  # git, DVC and each kind of remote fail in their own ways, and the caller names what is missing
        (copy / WEIGHTS).unlink(missing_ok=True)


def pin_starting_model(folder: Path) -> str:
    """The digest of a copy of it: from the folder, or as the folder last was, or as it is committed."""
    root = project_root()
    for place in (folder, Shelf().last_held_by(folder)):
        if place and _is_model(place):
            return pin({name: place / name for name in FILES})
    if folder.is_relative_to(root) and (root / ".dvc").exists():
        with tempfile.TemporaryDirectory() as scratch:
            _copy_committed(folder, root, Path(scratch))
            if _is_model(Path(scratch)):
                return pin({name: Path(scratch, name) for name in FILES})
    raise UserError(f"start_from: {folder} is not a model, which has {CARD} and {WEIGHTS}")
