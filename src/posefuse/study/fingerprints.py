"""What code decides a stage's numbers: the syntax of our and the user's modules that it imports, bar `plumbing`."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from posefuse.plumbing.errors import UserError
from posefuse.plumbing.own_code import is_built_in, load_module, own_files
from posefuse.plumbing.settings import differences
from posefuse.plumbing.syntax import module_file, read_source

PACKAGE = Path(__file__).resolve().parents[1]
# The digests of the modules that this process has imported and checked.
_loaded: dict[str, str] = {}


def _built_in_file(module: str) -> Path | None:
    names = module.split(".")[1:]
    if not is_built_in(module) or not names or names[0] == "plumbing":
        return None
    return module_file(PACKAGE, names)


def _check_root(root: str) -> None:
    """Refuse a root that adds no digest, such as a moved module, since its edits would not invalidate any result."""
    path = _built_in_file(root)
    if path is None or not read_source(root, path).digest:
        raise UserError(f"cannot fingerprint {root!r}: it is not a module with code in {PACKAGE}, outside plumbing/")


def fingerprint(roots: Iterable[str]) -> dict[str, str]:
    """Return a digest for each module that `roots` import, directly or not, including themselves.

    Raises:
        UserError: A root in the posefuse package has no fingerprinted code.
    """
    waiting = list(roots)
    for root in filter(is_built_in, waiting):
        _check_root(root)
    found = own_files(waiting)
    waiting += [module for file in found.values() for module in file.imports]
    while waiting:
        module = waiting.pop()
        if module not in found and (path := _built_in_file(module)):
            found[module] = read_source(module, path)
            waiting += found[module].imports
    return {module: file.digest for module, file in sorted(found.items()) if file.digest}


def load_planned_code(planned: dict[str, str]) -> None:
    """Import the fingerprinted modules, so that no later edit can reach them, and see that they are as planned."""
    if all(_loaded.get(module) == digest for module, digest in planned.items()):
        return  # by an earlier task of this worker
    for module in planned:
        # Some are only imported where they work, as the kernels are where there is Triton.
        with suppress(ImportError, UserError):
            load_module(module)
    if changed := differences(planned, fingerprint(planned)):
        raise UserError(f"the code was edited after this run was planned ({changed}); run the command again")
    _loaded.update(planned)
