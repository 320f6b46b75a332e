"""Finding networks, fusion forms, losses and augmentations by name. One's own go by the names of their files."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from posefuse.plumbing.errors import UserError, unknown_choice
from posefuse.plumbing.files import project_root
from posefuse.plumbing.own_code import OWN_FOLDER, OWN_PACKAGE, load_module

# The package that each folder's files are imported into.
PACKAGES = {OWN_FOLDER: OWN_PACKAGE, Path(__file__).parent: "posefuse.models"}


def _file_names(folder: Path) -> list[str]:
    return [path.stem for path in sorted(folder.glob("[!._]*.py")) if "." not in path.stem]


def _advice(name: str) -> str:
    if Path.cwd() != project_root().resolve() and name in _file_names(project_root() / OWN_FOLDER):
        return f"A temporary experiment sees only what git tracks: run `git add {OWN_FOLDER}` first."
    return "One's own is read from networks/ in the current folder."


class Catalogue[Base]:
    """The subclasses of `base`: those in `named`, and one from each file in the folders that defines any.

    A file is imported only when its name is asked for, so one that is still being written breaks nothing else.
    """

    def __init__(self, base: type[Base], what: str, named: Mapping[str, type[Base]], *more_folders: Path) -> None:
        self.base, self.what, self.named = base, what, named
        self.folders = (OWN_FOLDER, *more_folders)

    def __getitem__(self, name: str) -> type[Base]:
        found = self.get(name)
        if found is None:
            raise unknown_choice(name, self.names(), self.what, _advice(name))
        return found

    def require(self, name: str) -> None:
        self[name]

    def get(self, name: str) -> type[Base] | None:
        candidates = [self.named.get(name), *(self._defined_in(folder, name) for folder in self.folders)]
        found = [one for one in candidates if one]
        if len(found) > 1:
            raise UserError(f"{OWN_FOLDER / name}.py has the name of a built-in {self.what}; rename it")
        return found[0] if found else None

    def names(self) -> list[str]:
        """For a message that lists the choices. It imports every file."""
        names = set(self.named)
        for folder in self.folders:
            for name in _file_names(folder):
                with suppress(ImportError, UserError):
                    if self._defined_in(folder, name):
                        names.add(name)
        return sorted(names)

    def _defined_in(self, folder: Path, name: str) -> type[Base] | None:
        if name not in _file_names(folder):
            return None
        module = load_module(f"{PACKAGES[folder]}.{name}")
        classes = {one for one in vars(module).values() if inspect.isclass(one) and one.__module__ == module.__name__}
        usable = [one for one in classes if issubclass(one, self.base) and not inspect.isabstract(one)]
        return self._choose(usable, folder, name) if usable else None

    def _choose(self, classes: list[type[Base]], folder: Path, name: str) -> type[Base]:
        """The one that is named after the file, or else the one that inherits from all the others."""
        word = name.replace("_", "").casefold()
        for one in classes:
            if one.__name__.casefold() in (word, word + self.base.__name__.casefold()):
                return one
        for one in classes:
            if all(issubclass(one, other) for other in classes):
                return one
        listed = " and ".join(sorted(one.__name__ for one in classes))
        raise UserError(f"{folder / name}.py defines {listed}; give each {self.what} a file of its own")
