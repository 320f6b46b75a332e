"""The one way photos are found, read and written. Pixels are RGB, in the displayed frame."""

import io
import os
import re
import struct
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path, PurePosixPath

import cv2
import google_crc32c
import numpy as np
from PIL import ExifTags, Image

from posefuse.data.geometry import Array
from posefuse.data.names import loose_name
from posefuse.data.pictures import (
    MANY_FRAME_SUFFIXES,
    PILLOW_ERRORS,
    Depth,
    as_displayed,
    full_frames,
    has_deep_colours,
    is_thumbnail,
    open_picture,
)
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import write_bytes

PHOTO_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".bmp", *MANY_FRAME_SUFFIXES)
MOST_PIXELS = 250_000_000
LARGEST_FILE = 1_000_000_000
OPENCV_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP")
QUARTER_TURNS = (5, 6, 7, 8)  # EXIF orientations
# Label Studio keeps an upload of `my photo.jpg` as `3f2a9c1b-my_photo.jpg`.
UPLOAD_NAME = re.compile(r"(?:.*[\\/])?(?P<prefix>[0-9a-f]{8})(?:-|__)(?P<name>[^\\/]+)")


def require_modest_size(path: Path, width: int, height: int) -> None:
    if width * height > MOST_PIXELS:
        raise UserError(f"{path} is {width} x {height}; the limit is {MOST_PIXELS // 10**6} megapixels")


def photo_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise UserError(f"{path} is larger than {LARGEST_FILE // 10**9} GB, the limit for a photo")
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}") from error


def content_digest(content: bytes) -> int:
    """64 bits: quick, and enough to tell the photos of any data set apart."""
    return int(google_crc32c.value(content)) << 32 | len(content)


def _has_quarter_turn(header: Image.Image) -> bool:
    # PNG's own getexif decodes the whole photo in search of a late tag.
    return Image.Image.getexif(header).get(ExifTags.Base.Orientation) in QUARTER_TURNS


def is_turned(path: Path) -> bool:
    """Whether it is displayed a quarter turn from how it is stored."""
    header = open_picture(io.BytesIO(photo_bytes(path)))
    return header is not None and _has_quarter_turn(header)


def displayed_size(path: Path) -> tuple[int, int]:
    """Width and height. Versions of Pillow and OpenCV differ on turning a TIFF or WebP, so those are decoded."""
    with path.open("rb") as file:
        header = open_picture(file)
        if header and header.format in ("JPEG", "PNG"):
            width, height = header.size
            return (height, width) if _has_quarter_turn(header) else (width, height)
    height, width, _ = read_photo(path).shape
    return width, height


def _through_opencv(content: bytes) -> Array | None:
    """It is the quicker, and keeps all 16 bits of a colour photo. Unlike imread, imdecode refuses half a JPEG."""
    values = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    if values is None:
        return None
    pixels = Depth().to_8_bits(values)
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB, dst=pixels)  # asked for RGB, OpenCV 4 gives a 16-bit TIFF as BGR


def _through_pillow(picture: Image.Image, content: bytes, path: Path) -> Array | None:
    try:
        page = next(full_frames(picture), picture)
        require_modest_size(path, *page.size)
        needs_opencv = page.tell() == 0 and has_deep_colours(page)
        return as_displayed(page, colours=_through_opencv(content) if needs_opencv else None)
    except PILLOW_ERRORS:
        return None


def decode_photo(content: bytes, path: Path) -> Array:
    """Of a file with several frames, the first."""
    picture = open_picture(io.BytesIO(content))
    if picture is None:
        raise UserError(f"{path} cannot be read: it is damaged, or not a JPEG, PNG, HEIC, AVIF, WebP, TIFF, BMP or GIF")
    require_modest_size(path, *picture.size)
    is_unusual = picture.has_transparency_data or picture.mode == "F" or is_thumbnail(picture)
    is_for_opencv = picture.format in OPENCV_FORMATS and not is_unusual
    photo = _through_opencv(content) if is_for_opencv else _through_pillow(picture, content, path)
    if photo is None:
        raise UserError(f"{path} cannot be read: it is damaged or cut short")
    return photo


def read_photo(path: Path) -> Array:
    return decode_photo(photo_bytes(path), path)


def write_photo(path: Path, photo: Array, comment: bytes = b"") -> None:
    """Only a JPEG can have a `comment`."""
    encoded, array = cv2.imencode(path.suffix, cv2.cvtColor(photo, cv2.COLOR_RGB2BGR))
    if not encoded:
        raise UserError(f"cannot encode {path}")
    content = array.tobytes()
    if comment:  # a COM segment, after the JFIF one
        end = 4 + int.from_bytes(content[4:6])
        content = content[:end] + struct.pack(">HH", 0xFFFE, len(comment) + 2) + comment + content[end:]
    write_bytes(path, content)


def photo_size(photo: Array) -> Array:
    return np.array(photo.shape[1::-1])


def names_under(folder: Path, suffixes: tuple[str, ...] = ("",)) -> list[str]:
    """Paths within the folder, sorted, without hidden files such as the `._` twins that macOS leaves."""
    found = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".")]
        above = Path(parent).relative_to(folder).parts
        found += [(*above, name) for name in names if name.lower().endswith(suffixes) and name[0] != "."]
    return ["/".join(parts) for parts in sorted(found)]


def files_under(folder: Path, suffixes: tuple[str, ...] = ("",)) -> list[Path]:
    return [folder / name for name in names_under(folder, suffixes)]


def _as_uploaded(name: str) -> str:
    """A file's name as Label Studio keeps it: with underscores for spaces, and without other signs."""
    return re.sub(r"[^-\w.]", "", loose_name(name).rpartition("/")[2].replace(" ", "_"))


class _Paths:
    """Names, by keys that are paths, one of which may be the end of another."""

    def __init__(self, keyed: Iterable[tuple[str, str]]) -> None:
        self._whole: dict[str, list[str]] = defaultdict(list)
        self._endings: dict[str, list[str]] = defaultdict(list)
        self._folders = set()
        for key, name in keyed:
            parts = loose_name(key).split("/")
            self._whole["/".join(parts)].append(name)
            self._folders.update(parts[:-1])
            for start in range(1, len(parts)):
                self._endings["/".join(parts[start:])].append(name)

    def matches(self, spelling: str) -> list[str]:
        parts = loose_name(spelling).split("/")
        for start in range(len(parts)):
            ending = "/".join(parts[start:])
            if ending in self._whole:
                return self._whole[ending]
            is_in_known_folder = start == len(parts) - 2 and parts[start] in self._folders
            if is_in_known_folder:  # day2/1.jpg is not 1.jpg, if there is a day2
                return self._endings.get(ending, [])
            if start == 0 and ending in self._endings:
                return self._endings[ending]
        return []


class PhotoNames:
    """Matches other people's spellings of a path to a known set of names."""

    def __init__(self, names: Iterable[str]) -> None:
        self._exact = set(names)

    @cached_property
    def _paths(self) -> _Paths:
        return _Paths((name, name) for name in sorted(self._exact))

    @cached_property
    def _stems(self) -> _Paths:
        return _Paths((os.path.splitext(name)[0], name) for name in sorted(self._exact))

    @cached_property
    def _uploads(self) -> _Paths:
        """A name may have an upload's prefix itself, as when such an export is the truth to be scored against."""
        keyed = []
        for name in sorted(self._exact):
            upload = UPLOAD_NAME.fullmatch(name)
            keyed.append((_as_uploaded(upload["name"] if upload else name), name))
        return _Paths(keyed)

    def matches(self, spelling: str) -> list[str]:
        """The name itself; else the same in another case, or those for which one path is the end of the other.

        Failing those, it is taken as a labelling tool's way to name a photo: with no extension, or an upload's prefix.
        """
        if spelling in self._exact:
            return [spelling]
        if found := self._paths.matches(spelling) or self._stems.matches(spelling):
            return found
        upload = UPLOAD_NAME.fullmatch(spelling)
        found = self._uploads.matches(_as_uploaded(upload["name"] if upload else spelling))
        # A prefix on both sides makes two uploads, and on neither side two photos.
        return [name for name in found if bool(UPLOAD_NAME.fullmatch(name)) != bool(upload)]


class PhotoFolder:
    def __init__(self, folder: Path, others: Iterable[Path] = ()) -> None:
        """`others` are folders that may lie inside this one, and whose photos are meant only if no other fits."""
        self.folder = folder
        inside = (other for other in others if other != folder and other.is_relative_to(folder))
        self._others = tuple(f"{other.relative_to(folder).as_posix()}/" for other in inside)
        self._names = PhotoNames(names_under(folder, PHOTO_SUFFIXES))

    def name_of(self, spelling: str, annotations: Path = Path()) -> str | None:
        """The photo's path in this folder. Among equal names, the annotation file's folder or subset decides."""
        found = self._names.matches(spelling)
        found = [name for name in found if not name.startswith(self._others)] or found
        if len(found) <= 1:
            return found[0] if found else None
        subsets = annotations.parent.name, annotations.stem.removeprefix("person_keypoints_"), annotations.stem
        near = [name for name in found if PurePosixPath(name).parts[0] in subsets]
        if len(near) != 1:
            raise UserError(f"the photo {spelling} could be {found[0]} or {found[1]} in {self.folder}")
        return near[0]
