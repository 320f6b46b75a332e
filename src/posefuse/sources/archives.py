"""Unpacking an archive once, and only into its own folder."""

import gzip
import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path
from typing import Any

from filelock import FileLock
from tqdm.utils import CallbackIOWrapper

from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import require_free_space, value_digest
from posefuse.plumbing.progress import progress

# Photos and compressed .mat files barely shrink in an archive, so a larger ratio is not MPII.
MOST_EXPANSION = 20
BLOCK = 1 << 20


class DamagedArchive(UserError):
    pass


def _require_modest(size: int, archive: Path) -> None:
    if size > MOST_EXPANSION * archive.stat().st_size + BLOCK:
        raise UserError(f"{archive} unpacks to more than {MOST_EXPANSION} times its size; unpack it yourself")


def _unpack_zip(archive: Path, folder: Path) -> None:
    with zipfile.ZipFile(archive) as content:
        _require_modest(sum(member.file_size for member in content.infolist()), archive)
        content.extractall(folder)  # zipfile drops `..` and makes no links


def _unpack_tar(archive: Path, folder: Path) -> None:
    size = archive.stat().st_size
    with archive.open("rb") as file, progress(f"Unpacking {archive.name}", size, "B", unit_scale=True) as bar:
        counted: Any = CallbackIOWrapper(bar.update, file, "read")
        stream = counted if archive.suffix.lower() == ".tar" else gzip.open(counted)  # noqa: SIM115
        unpacked = 0
        with tarfile.open(fileobj=stream, mode="r|") as content:
            for member in filter(tarfile.TarInfo.isfile, content):
                unpacked += member.size
                _require_modest(unpacked, archive)
                # Only plain files are written, so nothing but the name can lead out of the folder.
                if not (target := (folder / member.name).resolve()).is_relative_to(folder.resolve()):
                    raise UserError(f"{archive} is unsafe to unpack: {member.name} would lie outside its folder")
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.open("wb") as copy:
                    shutil.copyfileobj(content.extractfile(member), copy)  # type: ignore[arg-type]
        while stream.read(BLOCK):  # gzip compares its checksum only at the very end
            pass


def unpack(archive: Path, parent: Path) -> Path:
    """The folder under `parent` that holds the archive's content. It exists only when complete."""
    state = archive.stat()
    folder = parent / f"{archive.name}-{value_digest([str(archive), state.st_size, state.st_mtime_ns])[:8]}"
    partial = parent / f".{archive.name}.partial"
    parent.mkdir(parents=True, exist_ok=True)
    with FileLock(parent / ".lock"):
        if folder.exists():
            return folder
        shutil.rmtree(partial, ignore_errors=True)
        require_free_space(partial, state.st_size, f"unpacking {archive.name}")
        try:
            (_unpack_zip if archive.suffix.lower() == ".zip" else _unpack_tar)(archive, partial)
            partial.rename(folder)
        except (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise DamagedArchive(f"{archive} is damaged or cut short ({error}); get it again") from error
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return folder
