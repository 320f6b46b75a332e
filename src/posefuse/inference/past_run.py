"""Reading back what `posefuse predict` wrote: each photo or frame with its poses, and its pixels."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from posefuse.data.geometry import Array
from posefuse.data.photos import read_photo
from posefuse.data.skeleton import Skeleton, named_skeleton
from posefuse.inference.outputs import LISTING
from posefuse.inference.video import opened_video
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import read_json


class Guess(NamedTuple):
    keypoints: Array  # (joints, 3)
    box: Array
    activity: str | None


@dataclass(frozen=True)
class Picture:
    """A photo, or one frame of a video."""

    file: Path
    frame: int | None
    guesses: list[Guess]
    skeleton: Skeleton


def is_run(path: Path) -> bool:
    return (path / LISTING).is_file() or path.is_file()


def _find_input(name: str, listing: Path) -> Path:
    """The listing has it as it was typed, so the command's folder is sought here and above the listing."""
    places = {(folder / name).resolve() for folder in (Path.cwd(), *listing.absolute().parents)}
    found = sorted(place for place in places if place.is_file())
    if not found:
        raise UserError(f"{listing} names {name}, which is not there; run this where `posefuse predict` was run")
    if len(found) > 1:
        raise UserError(f"{listing} names {name}, which could be {found[0]} or {found[1]}; predict with full paths")
    return found[0]


def read_run(path: Path) -> list[Picture]:
    """From a run's folder or its listing: the pictures that have anyone in them, by file and then by frame."""
    listing = path if path.is_file() else path / LISTING
    entries = read_json(listing)
    if entries == []:
        raise UserError(f"{listing} has nobody in it")
    guesses: dict[tuple[str, int | None], list[Guess]] = defaultdict(list)
    try:
        skeleton = named_skeleton(list(entries[0]["joints"]))
        for entry in entries:
            keypoints = np.array(entry["keypoints"], float).reshape(len(skeleton), 3)
            guess = Guess(keypoints, np.array(entry["box"], float).reshape(4), entry.get("activity"))
            guesses[str(entry["file"]), entry.get("frame")].append(guess)
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"{listing} is not a listing that `posefuse predict` wrote") from error
    files = {name: _find_input(name, listing) for name in dict.fromkeys(name for name, _ in guesses)}
    pictures = [Picture(files[name], frame, some, skeleton) for (name, frame), some in guesses.items()]
    return sorted(pictures, key=lambda picture: (picture.file, picture.frame or 0))


def _frames_of(file: Path, pictures: list[Picture]) -> Iterator[tuple[Picture, Array]]:
    waiting = {picture.frame: picture for picture in pictures}
    with opened_video(file) as video:
        for frame in video.frames():
            if picture := waiting.pop(frame.number, None):
                yield picture, frame.pixels
            if not waiting:
                return
    raise UserError(f"{file} has no frame {next(iter(waiting))}; it has changed since the poses were predicted")


def with_pixels(pictures: Sequence[Picture]) -> Iterator[tuple[Picture, Array]]:
    """For pictures in the order of `read_run`. Each video is read once."""
    for file, group in groupby(pictures, key=lambda picture: picture.file):
        of_file = list(group)
        if of_file[0].frame is None:
            yield of_file[0], read_photo(file)
        else:
            yield from _frames_of(file, of_file)
