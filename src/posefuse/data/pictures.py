"""What a viewer shows of a picture that Pillow has opened: upright, on white, in 8-bit RGB."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import (
    AvifImagePlugin,
    BmpImagePlugin,
    GifImagePlugin,
    Image,
    ImageOps,
    ImageSequence,
    JpegImagePlugin,
    PngImagePlugin,
    TiffImagePlugin,
    WebPImagePlugin,
)

from posefuse.data.geometry import Array

# Opened directly, these read a header without Pillow's size guard, which is the host program's to set.
# The JPEG reader sees only a file's main picture, and not the depth map or preview that a phone appends.
READERS = (
    JpegImagePlugin.JpegImageFile,
    PngImagePlugin.PngImageFile,
    BmpImagePlugin.BmpImageFile,
    TiffImagePlugin.TiffImageFile,
    GifImagePlugin.GifImageFile,
)
PILLOW_ERRORS = (SyntaxError, OSError, ValueError, RuntimeError, EOFError, TypeError, IndexError, struct.error)
SIGNATURE_BYTES = 32
CAMERA_BITS = (8, 10, 12, 14, 16)
STUCK_SHARE = 1e-4  # of a camera's pixels
BRIGHTEST_HIGHLIGHT = 16  # floats up to this have white at 1; larger ones are a camera's counts
SUBFILE_TYPE, REDUCED = 254, 1  # TIFF's tag, and its bit for a thumbnail or a level of a pyramid
MANY_FRAME_SUFFIXES = (".png", ".apng", ".tif", ".tiff", ".webp", ".gif", ".avif", ".heic", ".heif")


def _readers_for(signature: bytes) -> tuple[type[Image.Image], ...]:
    """Those of the newer formats read a whole file at once, so they are tried only on their own."""
    if signature[8:12] == b"WEBP":
        return (WebPImagePlugin.WebPImageFile,)
    if signature[4:8] != b"ftyp":
        return READERS
    if b"avif" in signature or b"avis" in signature:
        return (AvifImagePlugin.AvifImageFile,)
    from pi_heif import HeifImageFile  # only those who have such photos wait for it

    return (HeifImageFile,)


def open_picture(file: BinaryIO) -> Image.Image | None:
    """Its header is read, and its pixels are not yet. None if it is of no known kind."""
    file.seek(0)
    for reader in _readers_for(file.read(SIGNATURE_BYTES)):
        file.seek(0)
        with suppress(*PILLOW_ERRORS):
            return reader(file)  # type: ignore[call-arg]
    return None


def is_thumbnail(page: Image.Image) -> bool:
    return bool(getattr(page, "tag_v2", {}).get(SUBFILE_TYPE, 0) & REDUCED)


def full_frames(picture: Image.Image) -> Iterator[Image.Image]:
    """Each in turn, without thumbnails. It is one object, which moves on."""
    return (page for page in ImageSequence.Iterator(picture) if not is_thumbnail(page))


def has_several_frames(path: Path) -> bool:
    """Or had, before it was cut short."""
    if path.suffix.lower() not in MANY_FRAME_SUFFIXES or not path.is_file():
        return False
    is_animated = False
    with suppress(*PILLOW_ERRORS), path.open("rb") as file:
        picture = open_picture(file)
        is_animated = getattr(picture, "is_animated", False)
        if picture is not None and is_animated:
            return len(list(islice(full_frames(picture), 2))) > 1
    return is_animated


class Depth:
    """Brings deep values to 8 bits. Cameras put 10, 12 or 14 bits in a 16-bit file, which the brightest values show."""

    def __init__(self) -> None:
        self._brightest = 0.0

    def notice(self, values: Array) -> None:
        """A few stuck pixels do not count."""
        finite = np.nan_to_num(values, posinf=0)
        self._brightest = max(self._brightest, float(np.quantile(finite, 1 - STUCK_SHARE, method="higher")))

    def to_8_bits(self, values: Array) -> Array:
        if values.dtype == np.uint8:
            return values
        self.notice(values)
        if values.dtype.kind == "f" and self._brightest <= BRIGHTEST_HIGHLIGHT:
            white = 1.0
        else:
            whites = [2**bits - 1 for bits in CAMERA_BITS if 2**bits > self._brightest]
            white = whites[0] if whites else self._brightest
        scaled = np.nan_to_num(values, posinf=0) * np.float32(255 / white)
        return scaled.round().clip(0, 255).astype(np.uint8)


def has_deep_colours(picture: Image.Image) -> bool:
    """Pillow keeps only their upper 8 bits, which are nearly black from a 12-bit camera. Ask before it is loaded."""
    return picture.mode.startswith("RGB") and any(";16" in str(tile.args) for tile in getattr(picture, "tile", ()))


def has_deep_grey(picture: Image.Image) -> bool:
    return picture.mode.startswith(("I", "F"))


def as_displayed(picture: Image.Image, depth: Depth | None = None, colours: Array | None = None) -> Array:
    """`colours` take the place of the picture's own, upright, and keep its transparency."""
    upright = ImageOps.exif_transpose(picture)
    if has_deep_grey(upright):
        grey = (depth or Depth()).to_8_bits(np.asarray(upright))
        return np.stack([grey] * 3, axis=-1)
    opaque = upright.convert("RGB") if colours is None else Image.fromarray(colours)
    if not upright.has_transparency_data:
        return np.array(opaque)
    paper = Image.new("RGB", upright.size, "white")
    return np.array(Image.composite(opaque, paper, upright.convert("RGBA").getchannel("A")))
