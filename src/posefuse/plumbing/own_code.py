"""The user's own Python: the files in the study's `networks` folder, and the user's modules that they import."""

import importlib
import inspect
import sys
import traceback
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from weakref import WeakKeyDictionary

from posefuse.plumbing.errors import UserError, first_line
from posefuse.plumbing.files import project_root
from posefuse.plumbing.syntax import SourceFile, module_file, read_source

OWN_FOLDER = Path("networks")
# The study's files form a package, so that they can share code through relative imports.
OWN_PACKAGE = "posefuse_study_networks"
# For each imported file of that package, all the user's files behind it, as they were then.
_as_imported: WeakKeyDictionary[ModuleType, dict[str, SourceFile]] = WeakKeyDictionary()


def is_built_in(module: str) -> bool:
    return module.partition(".")[0] == "posefuse"


def _make_study_importable() -> None:
    package = sys.modules.setdefault(OWN_PACKAGE, ModuleType(OWN_PACKAGE))
    package.__path__ = [str(OWN_FOLDER.absolute())]
    here, checkout = Path.cwd(), project_root().resolve()
    if here != checkout:  # an experiment in a temporary copy must run its own modules
        sys.path[:] = [str(here) if Path(entry).resolve() == checkout else entry for entry in sys.path]
    if str(here) not in sys.path:
        sys.path.append(str(here))  # last, so that no file of the study hides a library


def _is_installed(folder: Path) -> bool:
    """Whether it is a folder that pip installs libraries into."""
    return folder.name in ("site-packages", "dist-packages") or any(folder.glob("*.dist-info"))


def _own_file(module: str) -> Path | None:
    """None for a library's module, and for a name that is no module. Nothing is imported to find out."""
    top, *names = module.split(".")
    if top == OWN_PACKAGE:
        return module_file(OWN_FOLDER, names) if names else None
    if not top or is_built_in(module) or top in sys.stdlib_module_names:
        return None
    try:
        spec = find_spec(top)
    except ValueError:  # `__main__`, or a module that was made in memory
        return None
    if spec is None:
        return None
    if spec.submodule_search_locations is None:  # a single file
        file = Path(spec.origin or "")
        is_own_source = file.suffix == ".py" and not _is_installed(file.parent)
        return file if is_own_source and not names else None
    folders = [Path(folder) for folder in spec.submodule_search_locations]
    files = (module_file(folder, names) for folder in folders if not _is_installed(folder.parent))
    return next(filter(None, files), None)


def _modules_held_by(module: str) -> Iterator[str]:
    """Those that its globals come from, which shows an import by a computed name."""
    values = vars(sys.modules[module]).values() if module in sys.modules else ()
    for value in list(values):
        if inspect.isclass(value) or inspect.isfunction(value):
            yield value.__module__ or module
        # A package also holds whichever of its modules anyone else has imported.
        elif inspect.ismodule(value) and not value.__name__.startswith(f"{module}."):
            yield value.__name__


def own_files(modules: Iterable[str]) -> dict[str, SourceFile]:
    """By name, those of the modules that are the user's, and all of the user's that they lead to."""
    found: dict[str, SourceFile] = {}
    waiting = [module for module in modules if not is_built_in(module)]
    if waiting:
        _make_study_importable()
    seen = set()
    while waiting:
        module = waiting.pop()
        if module in seen:
            continue
        seen.add(module)
        if parent := module.rpartition(".")[0]:
            waiting.append(parent)  # an import runs each package above the module
        if path := _own_file(module):
            found[module] = read_source(module, path)
            waiting += [*found[module].imports, *_modules_held_by(module)]
    return found


def _where_it_failed(error: Exception, module: str) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    in_study = [frame for frame in frames if Path(frame.filename).parent == OWN_FOLDER.absolute()]
    if not in_study:
        return str(_own_file(module) or module)
    return f"{OWN_FOLDER / Path(in_study[-1].filename).name}, line {in_study[-1].lineno},"


def load_module(name: str) -> ModuleType:
    if is_built_in(name):
        return importlib.import_module(name)
    _make_study_importable()
    try:
        module = importlib.import_module(name)
    except Exception as error:  # the user's code can fail in any way
        raise UserError(f"{_where_it_failed(error, name)} cannot be imported: {first_line(error)}") from error
    if module not in _as_imported:
        _as_imported[module] = own_files([name])
    return module


def running_files(modules: Iterable[str]) -> dict[str, SourceFile]:
    """As `own_files`, but as this process runs them, whatever has been done to the files since."""
    found: dict[str, SourceFile] = {}
    for name in modules:
        if not is_built_in(name):
            found |= _as_imported[load_module(name)]
    return {name: file for name, file in sorted(found.items()) if file.digest}
