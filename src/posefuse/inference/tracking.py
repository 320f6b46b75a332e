"""Everyone's poses through a video, with as few detections as will do.

People are followed by their poses for a stretch of frames, and then detected. If the detector finds the same people
where they were followed to, the stretch stands. If someone came, left, crossed another or faded from sight, each half
of the stretch is done again in the same way, which finds the moment at the cost of a few more detections.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import numpy as np

from posefuse.data.geometry import Array, box_area, overlap, shifted
from posefuse.inference.finding import Detect
from posefuse.inference.frames import Frame
from posefuse.inference.identities import Identities, MainPeople, touching
from posefuse.inference.pose import Estimate, People, Pose, Query

# Stretches, in seconds: with people in view, with nobody, and while two touch.
LONGEST_STRETCH, LONGEST_EMPTY, LONGEST_TOUCHING = 2.0, 1.0, 0.3
SHORTEST_FRAMES = 2
# The frames of so many seconds are estimated as one batch, in boxes that keep each person's course.
BATCH_SECONDS = 0.13
MOST_BYTES_HELD = 400_000_000
DOUBTFUL = 0.3  # a detection with this score keeps a known person, though it starts no new one
AGREEING = 0.4  # the overlap from which a followed box and a detected one agree
FADED = 0.5  # a person whose pose is this much less sure than when they were detected is no longer seen
# By the person's number.
Poses = dict[int, Pose]
Boxes = dict[int, Array]


@dataclass(frozen=True)
class _State:
    """At a frame where people were detected."""

    identities: Identities
    main: MainPeople
    poses: Poses = field(default_factory=dict)
    time: float = -np.inf


class _Followed(NamedTuple):
    poses: list[Poses]  # in all frames of a stretch but the last
    boxes: Boxes  # in the last


class _Course(NamedTuple):
    """Where a followed person's box was, and how it is moving."""

    box: Array
    time: float
    velocity: Array  # pixels a second

    def box_at(self, time: float) -> Array:
        return shifted(self.box, self.velocity * (time - self.time))

    def through(self, box: Array, time: float) -> "_Course":
        velocity = (box - self.box)[:2] / (time - self.time)
        return _Course(box, time, velocity)


def _boxes_at(courses: dict[int, _Course], time: float) -> Boxes:
    return {person: course.box_at(time) for person, course in courses.items()}


def _touching_people(boxes: Boxes) -> set[int]:
    flags = touching(list(boxes.values()))
    return {person for person, is_touching in zip(boxes, flags, strict=True) if is_touching}


def _moved(anchor: Pose, now: Pose) -> Array:
    """The box that a person had when detected, moved as their surer joints have moved since."""
    sureness = anchor.keypoints[:, 2] * now.keypoints[:, 2]
    is_trusted = sureness >= np.median(sureness)
    moves = (now.keypoints - anchor.keypoints)[is_trusted, :2]
    return shifted(anchor.box, np.median(moves, axis=0))


def _batches(frames: list[Frame]) -> Iterator[list[Frame]]:
    """The first frame comes alone, to show how people are moving."""
    if not frames:
        return
    first, *others = frames
    yield [first]

    def batch_number(frame: Frame) -> float:
        return (frame.time - others[0].time) // BATCH_SECONDS

    for _, batch in groupby(others, key=batch_number):
        yield list(batch)


def _still_seen(poses: Poses, when_detected: Poses) -> Poses:
    least = {person: FADED * pose.confidence for person, pose in when_detected.items()}
    return {person: pose for person, pose in poses.items() if pose.confidence >= least[person]}


class Tracker:
    def __init__(
        self, detect: Detect, estimate: Estimate, least_score: float, activity: int | None, most_people: int | None
    ) -> None:
        self.detect, self.estimate = detect, estimate
        self.least_score, self.activity, self.most_people = least_score, activity, most_people
        self._detected: dict[int | None, tuple[Array, Array]] = {}  # by frame, within the present stretch

    def _estimate(self, frames: list[Frame], boxes: list[Boxes]) -> list[Poses]:
        pairs = zip(frames, boxes, strict=True)
        queries = [Query(frame.pixels, box, self.activity) for frame, some in pairs for box in some.values()]
        poses = iter(self.estimate(queries))  # in the order of the queries
        return [{person: next(poses) for person in some} for some in boxes]

    def _detect(self, frame: Frame) -> tuple[list[Array], Array]:
        """The boxes, and which of them are sure."""
        if frame.number not in self._detected:
            self._detected[frame.number] = self.detect(frame.pixels, min(DOUBTFUL, self.least_score))
        boxes, scores = self._detected[frame.number]
        return list(boxes), scores >= self.least_score

    def _follow(self, state: _State, frames: list[Frame]) -> _Followed | None:
        """None if the stretch should be shorter, because people touch in it or someone fades."""
        *between, last = frames
        can_halve = len(frames) > SHORTEST_FRAMES
        must_halve_on_touch = can_halve and last.time - state.time > LONGEST_TOUCHING
        velocities = {track.person: track.velocity for track in state.identities.tracks}
        courses = {person: _Course(pose.box, state.time, velocities[person]) for person, pose in state.poses.items()}
        found: list[Poses] = []
        for batch in _batches(between):
            boxes = [_boxes_at(courses, frame.time) for frame in batch]
            in_touch = _touching_people(boxes[-1])
            if must_halve_on_touch and in_touch:
                return None
            for poses in self._estimate(batch, boxes):
                seen = _still_seen(poses, state.poses)
                if can_halve and len(seen) < len(poses):
                    return None
                found.append(seen)
            for person, pose in found[-1].items():
                # A pose may jump to the other of two people who touch, so they keep their course instead.
                if person not in in_touch:
                    box = _moved(state.poses[person], pose)
                    courses[person] = courses[person].through(box, batch[-1].time)
        return _Followed(found, _boxes_at(courses, last.time))

    def _end_state(self, state: _State, last: Frame, followed: Boxes, must_agree: bool) -> _State | None:
        """None if it `must_agree`, and the detector finds other people than were followed, or finds them elsewhere."""
        boxes, is_sure = self._detect(last)
        identities, places = state.identities.updated(last, boxes, is_sure, followed)
        areas = {person: float(box_area(boxes[index])) for person, index in places.items()}
        main = state.main.updated(areas, last.time)
        detected = {person: boxes[index] for person, index in places.items() if person in main.people}
        if must_agree:
            if detected.keys() != followed.keys():
                return None
            if any(overlap(detected[person], followed[person]) <= AGREEING for person in detected):
                return None
        (poses,) = self._estimate([last], [detected])
        return _State(identities, main, poses, last.time)

    def _count_has_changed(self, state: _State, last: Frame) -> bool:
        """Whether the number of boxes alone shows that someone came or left, so that following would be in vain."""
        boxes, is_sure = self._detect(last)
        surely_there = min(int(is_sure.sum()), self.most_people or len(boxes))
        someone_came = surely_there > max(len(state.poses), len(state.main.people))
        someone_left = len(boxes) < len(state.poses)
        return someone_came or someone_left

    def _stretch(self, state: _State, frames: list[Frame]) -> tuple[_State, list[Poses]]:
        """The state at its last frame, and the poses in each. One that is too short to halve always stands."""
        can_halve = len(frames) > SHORTEST_FRAMES
        is_hopeless = can_halve and self._count_has_changed(state, frames[-1])
        followed = None if is_hopeless else self._follow(state, frames)
        if followed is not None:
            end = self._end_state(state, frames[-1], followed.boxes, must_agree=can_halve)
            if end is not None:
                return end, [*followed.poses, end.poses]
        middle = len(frames) // 2
        state, first_half = self._stretch(state, frames[:middle])
        state, second_half = self._stretch(state, frames[middle:])
        return state, first_half + second_half

    def _new_scene(self, identities: Identities) -> _State:
        return _State(identities.after_cut(), MainPeople(self.most_people))

    def _is_due(self, state: _State, held: list[Frame]) -> bool:
        longest = LONGEST_STRETCH if state.poses else LONGEST_EMPTY
        return held[-1].time - state.time >= longest or len(held) * held[-1].pixels.nbytes > MOST_BYTES_HELD

    def track(self, frames: Iterable[Frame]) -> Iterator[tuple[Frame, People]]:
        state = self._new_scene(Identities())
        held: list[Frame] = []

        def finish_stretch() -> Iterator[tuple[Frame, People]]:
            nonlocal state
            if held:
                state, found = self._stretch(state, held)
                yield from zip(held, found, strict=True)
            held.clear()
            self._detected.clear()

        for frame in frames:
            if frame.follows_cut:
                yield from finish_stretch()
                state = self._new_scene(state.identities)
            held.append(frame)
            if self._is_due(state, held):
                yield from finish_stretch()
        yield from finish_stretch()
