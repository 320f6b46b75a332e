"""Which frames are most worth correcting: those where the model is unsure, and that are unlike each other."""

from collections.abc import Sequence

import numpy as np

from posefuse.data.crops import cut_crop
from posefuse.data.geometry import Array, enclosing_square, grid_to_box
from posefuse.inference.past_run import Guess, Picture, with_pixels
from posefuse.plumbing.progress import progress

THUMBNAIL_SIDE = 16
# Thumbnails whose pixels differ by this many levels, as a root mean square, count as wholly unlike.
UNLIKE = 40
LEAST_DOUBT = 0.01  # so that unlikeness still decides for a model that gives no scores


def _doubt(guess: Guess) -> float:
    return max(1 - float(guess.keypoints[:, 2].mean()), LEAST_DOUBT)


def _thumbnail(guess: Guess, pixels: Array) -> Array:
    """The look of the person, since a doubtful pose jumps about even where nothing moves."""
    to_photo = grid_to_box(enclosing_square(guess.box, 1), THUMBNAIL_SIDE)
    return cut_crop(pixels, to_photo, THUMBNAIL_SIDE).ravel()


def choose(doubts: Array, thumbnails: Array, count: int) -> list[int]:
    """Each next one has the highest doubt times its distance from the nearest that is chosen already."""
    looks, novelty = thumbnails.astype(np.float32), np.ones(len(doubts))
    chosen: list[int] = []
    while len(chosen) < min(count, len(doubts)):
        priority = doubts * novelty
        priority[chosen] = -1
        chosen.append(int(priority.argmax()))
        distances = np.sqrt(np.square(looks - looks[chosen[-1]]).mean(axis=1))
        novelty = np.minimum(novelty, distances / UNLIKE)
    return chosen


def most_doubtful(pictures: Sequence[Picture], count: int) -> list[Picture]:
    """In their given order. A picture is judged by its most doubtful person."""
    doubts, thumbnails = [], []
    with progress("Looking through the frames", len(pictures), "frame") as bar:
        for picture, pixels in with_pixels(pictures):
            least_sure = max(picture.guesses, key=_doubt)
            doubts.append(_doubt(least_sure))
            thumbnails.append(_thumbnail(least_sure, pixels))
            bar.update()
    return [pictures[index] for index in sorted(choose(np.array(doubts), np.array(thumbnails), count))]
