"""The One Euro filter (Casiez, Roussel and Vogel 2012): it steadies slow joints, and hardly delays fast ones."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from posefuse.data.geometry import Array, box_side
from posefuse.inference.pose import People

LEAST_CUTOFF, SPEED_CUTOFF = 1.5, 1.0  # hertz
CUTOFF_PER_SPEED = 10.0  # hertz for each box side a second


class _Memory(NamedTuple):
    time: float
    points: Array
    velocity: Array


def _blend(old: Array, new: Array, cutoff: Array | float, elapsed: float) -> Array:
    return old + (new - old) / (1 + 1 / (2 * np.pi * cutoff * elapsed))


class Smoother:
    """For one video. Someone who was not in the last frame starts afresh."""

    def __init__(self) -> None:
        self._memories: dict[Any, _Memory] = {}

    def smooth(self, time: float, people: People) -> People:
        earlier, self._memories, smoothed = self._memories, {}, {}
        for person, pose in people.items():
            points, velocity = pose.keypoints[:, :2], np.zeros((len(pose.keypoints), 2))
            if last := earlier.get(person):
                elapsed = time - last.time
                velocity = _blend(last.velocity, (points - last.points) / elapsed, SPEED_CUTOFF, elapsed)
                speed = np.linalg.norm(velocity, axis=1, keepdims=True) / box_side(pose.box)
                points = _blend(last.points, points, LEAST_CUTOFF + CUTOFF_PER_SPEED * speed, elapsed)
            self._memories[person] = _Memory(time, points, velocity)
            smoothed[person] = replace(pose, keypoints=np.hstack([points, pose.keypoints[:, 2:]]))
        return smoothed
