"""Reading the zarr store of pre-cropped people. Whatever is read is checked."""

import os
import struct
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
import zarr
from numcodecs import blosc

from posefuse.data.crops import Framing
from posefuse.data.geometry import Array
from posefuse.data.skeleton import MPII, Skeleton
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import file_digest, read_json, require_known_format, value_digest

FORMAT_VERSION = 3
KIND = "posefuse store"
# What `dataset` is called for the official annotations, and for the demo.
MPII_DATASET, DRAWN_DATASET = "MPII", "drawn demo figures"
METADATA = "zarr.json"
SHARD_FOLDER = "images/c/"
INDEX_ENTRY, CRC_BYTES = struct.Struct("<QQ"), 4

SPLITS = ("train", "validation", "test")
FOLDS, VALIDATION_FOLD, TEST_FOLD = 10, 8, 9
LISTED = -1  # the fold of people whom the user's own files make the test set


def split_of(folds: Array, rotation: int = 0) -> Array:
    """Indices into SPLITS. Rotation k validates on fold 8 + k and tests on fold 9 + k, modulo ten."""
    turned = (folds - rotation) % FOLDS
    is_listed = folds == LISTED
    # A stated test set takes the place of the test fold, which is then trained on.
    is_test = is_listed if is_listed.any() else turned == TEST_FOLD
    splits = np.full(len(folds), SPLITS.index("train"), np.int8)
    splits[turned == VALIDATION_FOLD] = SPLITS.index("validation")
    splits[is_test] = SPLITS.index("test")
    return splits


def crop_checksum(crop: Array) -> int:
    return int(google_crc32c.value(crop.tobytes()))


def describe_file(store: Path, name: str) -> int | str:
    """A shard's size, or any other file's digest. Shards are too large to hash at every opening."""
    return (store / name).stat().st_size if name.startswith(SHARD_FOLDER) else file_digest(store / name)


class Store:
    """One row for each of N people, with J joints. Each field below is loaded from the zarr array of its name."""

    to_photo: Array  # (N, 2, 3): from the stored crop's pixels to the photo's
    joints: Array  # (N, J, 2), in photo pixels; 0 where unlabelled
    labelled: Array  # (N, J)
    visible: Array  # (N, J): labelled and not occluded
    head_size: Array  # (N,), in photo pixels; NaN if unknown
    box: Array  # (N, 4), around the person
    photo_size: Array  # (N, 2): width and height
    # The rest are (N,). These three are indices into `names`.
    category: Array
    activity: Array
    video: Array
    image: Array  # the photo's name
    fold: Array  # 0 to 9, or LISTED
    split: Array  # an index into SPLITS, with no rotation
    checksum: Array  # of the crop
    area: Array  # of the person's outline, for OKS; NaN if unknown
    photo_digest: Array

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).expanduser()
        self.attributes = self._verified_attributes()
        self.dataset: str = self.attributes["dataset"]
        self.digest: str = self.attributes["digest"]
        # `dataset` may be the annotation file's name, which decides no training.
        self.content_digest = value_digest({**self.attributes, "dataset": None, "digest": None})
        self.names: dict[str, list[str]] = self.attributes["names"]
        self.framing = Framing.parse(self.attributes["framing"], f"{self.path}: framing")
        self._shard_rows = (zarr.open_array(self.path / "images", mode="r").shards or (1,))[0]
        self.skeleton = Skeleton.parse(self.attributes.get("skeleton", MPII), f"{self.path}: skeleton")
        is_format_1 = self.attributes["format_version"] == 1
        lacking = ("area", "photo_digest") if is_format_1 else ()
        for name in Store.__annotations__:
            if name not in lacking:
                setattr(self, name, zarr.open_array(self.path / name, mode="r")[:])
        if is_format_1:  # each crop's checksum stands in for its photo's digest
            self.area = np.full(len(self), np.nan)
            self.photo_digest = self.checksum.astype(np.uint64)

    def __len__(self) -> int:
        return len(self.joints)

    @property
    def videos_are_known(self) -> bool:
        """A photo from no known video stands for a video of its own name."""
        return set(self.names["video"]).isdisjoint(self.image)

    def rows(self, split: str, rotation: int = 0) -> Array:
        """A split's people. Runs, cards and parameters call the rotation their `fold`."""
        if split not in SPLITS:
            raise UserError(f"unknown split {split!r}; valid: {', '.join(SPLITS)}")
        return np.flatnonzero(split_of(self.fold, rotation) == SPLITS.index(split))

    def labels(self, kind: str) -> Array:
        """Each person's index into `names[kind]`."""
        return {"category": self.category, "activity": self.activity, "video": self.video}[kind]

    def name(self, kind: str, row: int) -> str:
        return self.names[kind][int(self.labels(kind)[row])]

    def crops(self, rows: Array) -> Array:
        size = self.framing.crop_size
        crops = np.empty((len(rows), size, size, 3), np.uint8)
        for row, crop in zip(rows, crops, strict=True):
            blosc.decompress(self._chunk(int(row)), crop)
            if crop_checksum(crop) != self.checksum[row]:
                raise self._damaged(f"image {row} is not the one that was written")
        return crops

    def _chunk(self, row: int) -> bytes:
        """Read straight from the shard: zarr's own path takes four times as long, and holds the GIL."""
        shard, place = divmod(row, self._shard_rows)
        name = f"{SHARD_FOLDER}{shard}/0/0/0"
        try:
            with (self.path / name).open("rb", buffering=0) as file:
                # A shard ends with each chunk's offset and length, and a checksum of those.
                entry_at = file.seek(-INDEX_ENTRY.size * (self._shard_rows - place) - CRC_BYTES, os.SEEK_END)
                offset, length = INDEX_ENTRY.unpack(file.read(INDEX_ENTRY.size))
                file.seek(min(offset, entry_at))
                chunk = file.read(min(length, entry_at))
        except OSError as error:
            raise self._damaged(f"{name} cannot be read ({error.strerror})") from error
        content, checksum = chunk[:-CRC_BYTES], int.from_bytes(chunk[-CRC_BYTES:], "little")
        if not content or google_crc32c.value(content) != checksum:
            raise self._damaged(f"{name} has been altered")
        return content

    def _verified_attributes(self) -> dict[str, Any]:
        if not self.path.is_dir():
            raise UserError(f"there is no store at {self.path}; `dvc repro` or `posefuse convert` makes one")
        try:
            metadata = read_json(self.path / METADATA)
            attributes, is_group = dict(metadata["attributes"]), metadata["node_type"] == "group"
        except (OSError, UserError, KeyError, TypeError) as error:
            raise self._damaged(f"its {METADATA} is missing or unreadable") from error
        if attributes.get("kind") != KIND:
            raise UserError(f"{self.path} is not a posefuse store")
        require_known_format(attributes.get("format_version"), FORMAT_VERSION, self.path)
        if not is_group or attributes.get("digest") != value_digest({**attributes, "digest": None}):
            raise self._damaged(f"its {METADATA} has been altered")
        for name, written in attributes["files"].items():
            if not (self.path / name).is_file():
                raise self._damaged(f"{name} is missing")
            if describe_file(self.path, name) != written:
                raise self._damaged(f"{name} has been cut short or altered")
        return attributes

    def _damaged(self, cause: str) -> UserError:
        return UserError(
            f"the store {self.path} is damaged: {cause}.\n"
            f"Run `posefuse discard {self.path}`, then `dvc repro` or `posefuse convert`, to make it again."
        )
