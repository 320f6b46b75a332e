"""Which photos are copies of each other. Only their content can show it."""

import os
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np

from posefuse.data.geometry import Array
from posefuse.data.photos import content_digest, photo_bytes, read_photo
from posefuse.plumbing.errors import UserError

# Photos are compared as square grids of grey cells: first coarsely, and then finely enough to show a small animal.
COARSE_CELLS, MOST_FINE_CELLS, LEAST_CELL_PIXELS = 32, 256, 4
# Grey levels, in the cell that differs most. Saving a JPEG again stays below it; an animal that has moved does not.
MOST_DIFFERENCE = 16


def find_twins(files: Mapping[str, str]) -> dict[str, str]:
    """For each photo with the same bytes as an earlier one, that one's name. `files` maps names to paths."""
    by_size = defaultdict(list)
    for name in sorted(files):
        with suppress(OSError):
            by_size[os.stat(files[name]).st_size].append(name)
    candidates = (name for names in by_size.values() if len(names) > 1 for name in names)
    firsts: dict[int, str] = {}
    twins = {}
    for name in candidates:
        with suppress(UserError):
            first = firsts.setdefault(content_digest(photo_bytes(Path(files[name]))), name)
            if first != name:
                twins[name] = first
    return twins


def _grey(path: str) -> Array:
    return cv2.cvtColor(read_photo(Path(path)), cv2.COLOR_RGB2GRAY)


def _grid(grey: Array, cells: int) -> Array:
    return cv2.resize(grey, (cells, cells), interpolation=cv2.INTER_AREA).astype(np.float32)


def _agree(first: Array, second: Array) -> bool:
    """Whatever their brightness and contrast."""
    first, second = first - first.mean(), second - second.mean()
    first_spread, second_spread = first.std() + 1, second.std() + 1
    difference = (first / first_spread - second / second_spread) * max(first_spread, second_spread)
    return bool(np.abs(difference).max() < MOST_DIFFERENCE)


def _views(grid: Array, may_be_turned: bool) -> list[Array]:
    if not may_be_turned:
        return [grid]
    return [np.rot90(side, turns) for side in (grid, grid[:, ::-1]) for turns in range(4)]


class Likeness:
    """Tells whether two files show one picture, whatever its size and compression."""

    def __init__(self) -> None:
        self._coarse: dict[str, Array] = {}

    def _coarse_grid(self, path: str) -> Array:
        if path not in self._coarse:
            self._coarse[path] = _grid(_grey(path), COARSE_CELLS)
        return self._coarse[path]

    def are_copies(self, first: str, second: str, may_be_turned: bool) -> bool:
        """With `may_be_turned`, one may also be mirrored or turned by quarters. An unreadable file is no copy."""
        try:
            one, other = self._coarse_grid(first), self._coarse_grid(second)
        except UserError:
            return False
        # Turning changes no cell's value, so one comparison of the sorted cells rules out most pairs.
        if not _agree(np.sort(one, axis=None), np.sort(other, axis=None)):
            return False
        if not any(_agree(one, view) for view in _views(other, may_be_turned)):
            return False
        one, other = _grey(first), _grey(second)
        cells = np.clip(min(*one.shape, *other.shape) // LEAST_CELL_PIXELS, COARSE_CELLS, MOST_FINE_CELLS)
        fine = _grid(one, cells)
        return any(_agree(fine, view) for view in _views(_grid(other, cells), may_be_turned))
