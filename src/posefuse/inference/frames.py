"""One picture of a video, or a photo."""

from typing import NamedTuple

from posefuse.data.geometry import Array

USUAL_RATE = 25  # for files that state none
# A queue of frames between two threads holds at most so many, in at most so many bytes.
MOST_QUEUED, MOST_BYTES_QUEUED = 64, 120_000_000


class Frame(NamedTuple):
    number: int | None  # None for a photo
    time: float  # seconds from the first frame
    pixels: Array  # RGB, as displayed
    duration: float = 0
    follows_cut: bool = False


def frames_that_fit(size: tuple[int, int]) -> int:
    """In a queue, at this width and height."""
    frame_bytes = max(3 * size[0] * size[1], 1)
    return max(2, min(MOST_QUEUED, MOST_BYTES_QUEUED // frame_bytes))
