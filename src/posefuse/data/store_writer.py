"""Writing a store beside its destination, and moving it there once it is whole."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from filelock import FileLock, Timeout
from zarr.codecs import BloscCodec, Crc32cCodec

from posefuse.data.geometry import Array
from posefuse.data.store import FORMAT_VERSION, KIND, METADATA, Store, describe_file
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import value_digest
from posefuse.plumbing.threads import map_ahead

SHARD_BYTES = 150_000_000
MOST_SHARD_ROWS = 1024
# Photos barely compress, so the fastest codec does nearly as well: it removes the black padding.
CODECS = (BloscCodec(cname="lz4", clevel=1, shuffle="noshuffle"), Crc32cCodec())
PLAN = "plan.json"  # a study notes in it what the store was made from
OWN_NAMES = {METADATA, "images", *Store.__annotations__}


def _is_part_of_a_store(name: Path) -> bool:
    array, *below = name.parts
    is_chunk = below[:1] == ["c"] and all(map(str.isdigit, below[1:]))
    return name.name == ".DS_Store" or (array in OWN_NAMES and (below in ([], [METADATA], [PLAN]) or is_chunk))


def require_own_store(path: Path) -> None:
    """Refuse a path that holds anything but a store of ours, whole or damaged."""
    is_ours = (path / "checksum").is_dir() or (path / "to_photo").is_dir()
    names = (entry.relative_to(path) for entry in path.rglob("*"))
    if path.is_file() or not all(is_ours and _is_part_of_a_store(name) for name in names):
        raise UserError(f"{path} exists and holds something other than a posefuse store; it was left alone")


@contextmanager
def replacing_store(path: Path) -> Iterator[Path]:
    """Yield an empty folder that takes the place of `path` if the block succeeds."""
    path = path.resolve()
    partial, retired, lock = (path.with_name(f".{path.name}.{role}") for role in ("partial", "retired", "lock"))
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(lock).acquire(blocking=False)
    except Timeout as error:
        raise UserError(f"another conversion is writing {path}") from error
    with held:
        if retired.exists() and not path.exists():  # an earlier run died between the two renames
            retired.rename(path)
        require_own_store(path)
        for leftover in (partial, retired):
            shutil.rmtree(leftover, ignore_errors=True)
        try:
            yield partial
            if path.exists():
                path.rename(retired)
            partial.rename(path)
            shutil.rmtree(retired, ignore_errors=True)
        finally:
            shutil.rmtree(partial, ignore_errors=True)


def _shards(crops: Iterator[Array], shape: tuple[int, ...]) -> Iterator[Array]:
    while True:
        shard, filled = np.empty(shape, np.uint8), 0
        for filled, crop in enumerate(islice(crops, len(shard)), start=1):
            shard[filled - 1] = crop
        if not filled:
            return
        yield shard[:filled]


def write_images(folder: Path, crops: Iterable[Array], most: int, size: int) -> None:
    """Write up to `most` crops, a whole shard at a time."""
    shape = (size, size, 3)
    shard_rows = min(SHARD_BYTES // int(np.prod(shape)), MOST_SHARD_ROWS)
    images = zarr.create_array(
        folder / "images",
        shape=(most, *shape),
        dtype="uint8",
        chunks=(1, *shape),
        shards=(shard_rows, *shape),
        compressors=CODECS,
        config={"write_empty_chunks": True},
    )

    def write(shard: tuple[int, Array]) -> int:
        index, rows = shard
        images[index * shard_rows : index * shard_rows + len(rows)] = rows
        return len(rows)

    # One shard is written while the next is filled.
    written = sum(map_ahead(write, enumerate(_shards(iter(crops), (shard_rows, *shape))), workers=1, ahead=2))
    images.resize((written, *shape))


def write_labels_and_seal(folder: Path, labels: dict[str, Array], attributes: dict[str, Any]) -> None:
    """The root metadata comes last: without it the folder is no store."""
    for name, values in labels.items():
        zarr.create_array(folder / name, data=values, chunks=values.shape, config={"write_empty_chunks": True})
    names = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    files = {name: describe_file(folder, name) for name in names}
    sealed = {"kind": KIND, "format_version": FORMAT_VERSION, **attributes, "files": files, "digest": None}
    zarr.create_group(folder, attributes={**sealed, "digest": value_digest(sealed)})
