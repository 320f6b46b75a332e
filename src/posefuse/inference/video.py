"""Opening anything that has several frames: a video, an animation or a stack of pages."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from posefuse.data.names import FILM_SUFFIXES
from posefuse.data.pictures import has_several_frames
from posefuse.inference.frames import Frame


class Video(Protocol):
    # As far as the header tells: the stored width and height, and the number of frames.
    size: tuple[int, int]
    rough_frames: int | None

    def frames(self) -> Iterator[Frame]:
        """Each is fitted into the first one's size, so that a point means the same throughout."""

    def require_whole(self) -> None:
        """After the last frame: an error if any were lost."""


def is_video(path: Path) -> bool:
    return path.suffix.lower() in FILM_SUFFIXES or has_several_frames(path)


def opened_video(path: Path) -> AbstractContextManager[Video]:
    # Both load FFmpeg's libraries, which a `Predictor` of photos can do without.
    from posefuse.inference.animation import opened_animation
    from posefuse.inference.film import opened_film

    return opened_animation(path) if has_several_frames(path) else opened_film(path)
