"""Writes that either finish or leave the old content alone, and that replace only what posefuse wrote."""

import hashlib
import json
import os
import platform
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import psutil

from posefuse.plumbing.errors import UserError

# A process number means something only on its own machine, and a cluster's machines share the disk.
MACHINE = hashlib.sha256(platform.node().encode()).hexdigest()[:6]
SCRATCH_NAME = re.compile(rf"\.partial-(\d+)-{MACHINE}\w+(\.\w+)?")
SIGNED_BYTES = 1 << 16  # a signature lies this near to one end of its file


def project_root() -> Path:
    """The user's checkout, even from the temporary copy in which DVC runs an experiment."""
    return Path(os.environ.get("DVC_ROOT", ".")).absolute()


@cache
def _clear_abandoned_scratch(folder: Path) -> None:
    for path in folder.glob(".partial-*"):
        if (match := SCRATCH_NAME.fullmatch(path.name)) and not psutil.pid_exists(int(match[1])):
            remove(path)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """A name for a file or folder that is removed afterwards or, after a kill, by the next run that writes there."""
    path.parent.mkdir(parents=True, exist_ok=True)
    _clear_abandoned_scratch(path.parent.absolute())
    suffix = path.suffix if path.suffix[1:].isalnum() else ""
    scratch = path.with_name(f".partial-{os.getpid()}-{MACHINE}{os.urandom(4).hex()}{suffix}")
    try:
        yield scratch
    finally:
        remove(scratch)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch file that becomes `path` if the block succeeds."""
    try:
        with scratch_beside(path) as scratch:
            yield scratch
            with scratch.open("r+b") as written:  # Windows cannot sync a read-only handle
                os.fsync(written.fileno())
            scratch.replace(path)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror or error}") from error


def link_file(source: Path, path: Path) -> None:
    """Give a file a second name, or copy it where the disk has no hard links. It is read-only under both."""
    with scratch_beside(path) as scratch:
        try:
            scratch.hardlink_to(source.resolve())
        except OSError:
            shutil.copyfile(source, scratch)
        with suppress(PermissionError):  # a colleague's file in a shared cache
            scratch.chmod(0o444)
        scratch.replace(path)


def is_signed(path: Path, signature: bytes) -> bool:
    """Whether this is a file that carries the mark which posefuse leaves in files of one kind."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(SIGNED_BYTES)
        file.seek(max(path.stat().st_size - SIGNED_BYTES, 0))
        return signature in head or signature in file.read()


def require_replaceable(path: Path, signature: bytes) -> None:
    if path.exists() and not is_signed(path, signature) and (path.is_dir() or path.stat().st_size):
        raise UserError(f"{path} exists and was not written by this command; it was left alone. Choose another name.")


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="backslashreplace"))


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}") from error


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def value_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def require_free_space(folder: Path, needed: int, purpose: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    free = shutil.disk_usage(folder).free
    if free < needed:
        raise UserError(f"{purpose} needs {needed / 1e9:.2f} GB in {folder}, which has {free / 1e9:.2f} GB free")


def require_known_format(found: object, newest: int, path: Path) -> None:
    if not isinstance(found, int) or found > newest:
        raise UserError(f"{path} has format version {found}; this posefuse reads up to {newest}. Upgrade posefuse.")
