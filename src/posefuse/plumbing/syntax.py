"""What a Python file does, as a digest of its syntax tree, and what it imports."""

import ast
from collections.abc import Iterator
from functools import lru_cache
from importlib.util import resolve_name
from pathlib import Path
from typing import Any, NamedTuple

from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import value_digest

DIGEST_LENGTH = 16


class SourceFile(NamedTuple):
    path: Path
    content: bytes
    # Comments and docstrings are not in it. It is empty for a file that does nothing.
    digest: str
    # Any of these may be a name inside a module, and no module itself.
    imports: tuple[str, ...]


def _does_nothing(node: object) -> bool:
    """A docstring, `...` or `pass`."""
    if isinstance(node, ast.Expr):
        return isinstance(node.value, ast.Constant)
    return isinstance(node, ast.Pass)


def _outline(node: Any) -> Any:
    """Unlike `ast.dump`, this leaves out empty fields, which new versions of Python add."""
    if isinstance(node, list):
        return [_outline(one) for one in node if not _does_nothing(one)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if not isinstance(node, ast.AST):
        return node
    fields = {name: _outline(value) for name, value in ast.iter_fields(node)}
    if isinstance(node, ast.JoinedStr):  # only some versions keep its empty pieces
        fields["values"] = [piece for piece in fields["values"] if piece != "''"]
    if fields.get("is_lazy") == 0:  # Python 3.15 adds this to ordinary imports, which would change their digest
        del fields["is_lazy"]
    return [type(node).__name__, {name: value for name, value in fields.items() if value not in (None, [])}]


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__")):
            yield from (str(name.value) for name in node.args[:1] if isinstance(name, ast.Constant))
        elif isinstance(node, ast.ImportFrom):
            if node.level and not package:
                continue  # a file that can also be part of a package, and here is not
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield base
            yield from (f"{base}.{alias.name}" for alias in node.names)


@lru_cache(maxsize=512)
def _digest_and_imports(content: bytes, package: str) -> tuple[str, tuple[str, ...]]:
    tree = ast.parse(content)
    if not _outline(tree.body):
        return "", ()
    return value_digest(_outline(tree))[:DIGEST_LENGTH], tuple(_imports(tree, package))


def read_source(module: str, path: Path) -> SourceFile:
    package = module if path.name == "__init__.py" else module.rpartition(".")[0]
    content = path.read_bytes()
    try:
        return SourceFile(path, content, *_digest_and_imports(content, package))
    except (SyntaxError, ImportError) as error:
        raise UserError(f"{path} cannot be imported: {error}") from error


def module_file(folder: Path, names: list[str]) -> Path | None:
    """In a package's folder, the file of the module at these names below it."""
    candidates = [folder.joinpath(*names, "__init__.py")]
    if names:
        candidates.append(folder.joinpath(*names[:-1], f"{names[-1]}.py"))
    return next((path for path in candidates if path.is_file()), None)
