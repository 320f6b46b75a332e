"""Picture files with several frames, through Pillow: GIF, TIFF stacks, and animated PNG, WebP and AVIF."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from posefuse.data.geometry import Array
from posefuse.data.photos import require_modest_size
from posefuse.data.pictures import (
    PILLOW_ERRORS,
    Depth,
    as_displayed,
    full_frames,
    has_deep_colours,
    has_deep_grey,
    open_picture,
)
from posefuse.inference.display import fitted
from posefuse.inference.frames import USUAL_RATE, Frame
from posefuse.plumbing.errors import UserError

PIXELS_IN_A_BLOCK = 10_000_000


class Animation:
    def __init__(self, path: Path, picture: Image.Image) -> None:
        self.path, self._picture, self.size = path, picture, picture.size
        self.rough_frames: int | None = None
        self._failure: UserError | None = None
        self._deep_pages: dict[int, Array] = {}  # BGR, by their place in the file

    def _pages(self) -> Iterator[tuple[Image.Image, Array | None]]:
        """Each with its colours in full depth, where Pillow would cut them down."""
        for page in full_frames(self._picture):
            require_modest_size(self.path, *page.size)
            colours = None
            if page.format == "TIFF" and has_deep_colours(page):
                colours = self._deep_colours(page)
            yield page, colours

    def _deep_colours(self, page: Image.Image) -> Array:
        """OpenCV walks through the file from its start at every call, so pages are read in blocks."""
        place = page.tell()
        if place not in self._deep_pages:
            name: Any = os.fsencode(self.path)  # which need not be valid Unicode
            count = max(PIXELS_IN_A_BLOCK // (page.width * page.height), 1)
            _, block = cv2.imreadmulti(name, place, count, flags=cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
            if not block:
                raise OSError(f"page {place} cannot be decoded")
            self._deep_pages = dict(enumerate(block, start=place))
        return self._deep_pages[place][..., ::-1]

    def _common_depth(self) -> Depth:
        """A camera's values span one range in all its frames, so the brightest sets it."""
        depth = Depth()
        with suppress(UserError, *PILLOW_ERRORS):  # `frames` meets the same fault, and reports it
            for page, colours in self._pages():
                if colours is None and not has_deep_grey(page):
                    break
                depth.notice(np.asarray(page) if colours is None else colours)
        return depth

    def frames(self) -> Iterator[Frame]:
        depth = self._common_depth()
        number, time, size = 0, 0.0, None
        try:
            for page, colours in self._pages():
                pixels = as_displayed(page, depth, None if colours is None else depth.to_8_bits(colours))
                size = size or pixels.shape[1::-1]
                duration = (page.info.get("duration") or 1000 / USUAL_RATE) / 1000
                yield Frame(number, time, fitted(pixels, size), duration)
                number, time = number + 1, time + duration
        except UserError as error:
            self._failure = error
        except PILLOW_ERRORS:
            self._failure = UserError(
                f"{self.path} is damaged or cut short at frame {number}. Those before it are done."
            )

    def require_whole(self) -> None:
        if self._failure:
            raise self._failure


@contextmanager
def opened_animation(path: Path) -> Iterator[Animation]:
    with path.open("rb") as file:
        picture = open_picture(file)
        if picture is None:
            raise UserError(f"{path} cannot be read: it is damaged")
        yield Animation(path, picture)
