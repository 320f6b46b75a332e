"""Which box is which person from one moment to a later one, by motion and by the colours that they wear."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from posefuse.data.geometry import Array, box_area, box_centre, box_side, intersection, overlap, shifted
from posefuse.inference.frames import Frame

# Times, in seconds.
LONGEST_GAP = 3.0  # for which someone who is not seen keeps their number
LONGEST_HIDDEN = 30.0  # the same, behind another person
MOMENT = 0.25  # within which someone at the frame's edge may change their looks
CLEAR_MEMORY = 0.2  # over which the velocity of someone who stands clear is averaged
CROWDED_MEMORY = 2.0  # the same for someone who touches another
SIZE_MEMORY = 10.0  # the same for the size of someone who touches another

# How boxes lie to each other.
TOUCHING = 0.1  # the overlap from which two people may hide or be taken for each other
REPEATED = 0.5  # the overlap from which an unmatched box is a second one of the same person
ADJACENT = 0.05  # the gap, as a part of a box's side, within which a neighbour may hide a part of its person
HIDDEN = 0.5  # the part of a box that others cover, from which it is hidden
INSIDE = 0.85  # the part of a box that another covers, from which it lies inside that
EDGE = 0.01  # the part of the frame's width within which a box is at its edge

# Who a box can be. Distances are in box sides, from where the person was expected.
REACH = 0.6
REACH_PER_SECOND = 1.0  # more, for each second unseen
REACH_AT_EDGE = 0.25
ALIKE = 0.6  # the Hellinger distance between colours, up to which they may be one person's

# The cost of pairing a box with a person, beside their distance.
UNLIKE_WEIGHT = 2.0  # of the difference in colours
PARTIAL_WEIGHT = 0.3  # of the distance and growth of someone who is partly hidden
DOUBTFUL_COST = 0.5  # for a box that the detector is unsure of
UNPAIRED_COST = 2.5  # for leaving a person unpaired, so that one good pair is not given up for two bad ones

INCUMBENT_FACTOR = 1.5  # how much larger than one of the main people another must be to take their place


def colours(pixels: Array, box: Array) -> Array:
    """Square roots of the colour histograms of the upper and the lower body, from the middle of the box."""
    width, height = box[2:] - box[:2]
    inset = np.array([0.25 * width, 0.1 * height])
    left, top, right, bottom = np.concatenate([box[:2] + inset, box[2:] - inset]).astype(int)
    left, top = np.clip((left, top), 0, np.array(pixels.shape[1::-1]) - 1)
    body = cv2.resize(pixels[top : max(bottom, top + 1), left : max(right, left + 1)], (16, 32))
    channels, bins, ranges = [0, 1, 2], [5] * 3, [0, 256] * 3
    counts = [cv2.calcHist([half], channels, None, bins, ranges).ravel() for half in np.split(body, 2)]
    return np.sqrt(np.concatenate(counts) / body[..., 0].size)


def touching(boxes: list[Array]) -> Array:
    """Which boxes overlap another."""
    stacked = np.reshape(boxes, (-1, 4))
    return np.asarray((overlap(stacked[:, None], stacked) > TOUCHING).sum(axis=1) > 1)


def _shared_areas(box: Array, others: list[Array]) -> Array:
    return box_area(intersection(np.reshape(others, (-1, 4)), box))


def _is_hidden(box: Array, others: list[Array]) -> bool:
    return bool(_shared_areas(box, others).sum() > HIDDEN * box_area(box))


def _is_of_known_people(box: Array, wholes: list[Array], detected: list[Array]) -> bool:
    """Where people are partly hidden, a detector also reports one twice, parts of one, and boxes around two."""
    detected_boxes = np.reshape(detected, (-1, 4))
    is_repeat = (overlap(detected_boxes, box) > REPEATED).any()
    is_part = (_shared_areas(box, wholes + detected) > INSIDE * box_area(box)).any()
    people_inside = np.sum(_shared_areas(box, detected) > INSIDE * box_area(detected_boxes))
    return bool(is_repeat or is_part or people_inside > 1)


def _least_shift(whole: Array, seen: Array) -> Array:
    """(2,): how far a person's box must move to hold a part that is seen, or to lie in a box around two people."""
    to_first_corner, to_second_corner = (seen - whole).reshape(2, 2)
    return np.clip(0, np.minimum(to_first_corner, to_second_corner), np.maximum(to_first_corner, to_second_corner))


@dataclass(frozen=True)
class Sighting:
    box: Array
    colours: Array
    time: float
    is_at_edge: bool  # of the frame, which may cut off a part
    is_crowded: bool  # by another person, who may hide a part


@dataclass(frozen=True)
class Track:
    """A person as they were last detected. Their box and colours are those of the whole person, however hidden."""

    person: int
    last: Sighting
    box: Array
    colours: Array
    velocity: Array  # pixels a second
    # The last time at which they were seen, or were where another person would hide them.
    accounted_for: float

    def expected(self, time: float, followed: Array | None = None) -> Array:
        elapsed = min(time - self.last.time, LONGEST_GAP)
        on_course = shifted(self.box, self.velocity * elapsed)
        return on_course if followed is None else shifted(on_course, _least_shift(on_course, followed))

    def is_alive(self, time: float) -> bool:
        return time - self.accounted_for <= LONGEST_GAP and time - self.last.time <= LONGEST_HIDDEN

    def cost(self, expected: Array, new: Sighting) -> float | None:
        """None if it cannot be this person."""
        elapsed, side = new.time - self.last.time, box_side(expected)
        distance = np.linalg.norm(box_centre(new.box) - box_centre(expected)) / side
        growth = abs(np.log(box_side(new.box) / side))
        unlike = np.sqrt(max(1 - self.colours @ new.colours, 0))
        # A person looks different while partly hidden, by another or by the frame's side.
        if new.is_crowded and overlap(expected, new.box) > 0:
            shift = np.linalg.norm(_least_shift(expected, new.box)) / side
            return float(shift + PARTIAL_WEIGHT * (distance + growth) + UNLIKE_WEIGHT * unlike)
        is_cut_off = (new.is_at_edge or self.last.is_at_edge) and elapsed < MOMENT and distance < REACH_AT_EDGE
        is_in_reach = distance + growth <= REACH + REACH_PER_SECOND * min(elapsed, LONGEST_GAP)
        if is_cut_off or (is_in_reach and unlike <= ALIKE):
            return float(distance + growth + UNLIKE_WEIGHT * unlike)
        return None

    def _velocity_to(self, box: Array, elapsed: float, memory: float) -> Array:
        measured = (box_centre(box) - box_centre(self.box)) / elapsed
        trust = min(elapsed / memory, 1) if self.velocity.any() else 1
        return self.velocity + trust * (measured - self.velocity)

    def seen_as(self, new: Sighting) -> "Track":
        """A box that touches another says little of how its person moves, and nothing of how they look."""
        elapsed = max(new.time - self.last.time, 1e-3)
        if not new.is_crowded:
            blended = np.sqrt((self.colours**2 + new.colours**2) / 2)
            velocity = self._velocity_to(new.box, elapsed, CLEAR_MEMORY)
            return Track(self.person, new, new.box, blended, velocity, new.time)
        moved = self.expected(new.time, followed=new.box)
        resized = moved + (new.box - moved) * min(elapsed / SIZE_MEMORY, 1)
        velocity = self._velocity_to(moved, elapsed, CROWDED_MEMORY)
        return Track(self.person, new, resized, self.colours, velocity, new.time)


def _sightings(frame: Frame, boxes: list[Array], is_sure: Array, expected: list[Array]) -> list[Sighting]:
    """A box is crowded if it reaches another sure one, or the places of two known people."""
    width, sightings = frame.pixels.shape[1], []
    for index, box in enumerate(boxes):
        grown = box + ADJACENT * box_side(box) * np.array([-1, -1, 1, 1])
        neighbours = [boxes[other] for other in np.flatnonzero(is_sure) if other != index]
        is_crowded = _shared_areas(grown, neighbours).any() or np.count_nonzero(_shared_areas(grown, expected)) > 1
        is_at_edge = min(box[0], width - box[2]) < EDGE * width
        sightings.append(Sighting(box, colours(frame.pixels, box), frame.time, is_at_edge, bool(is_crowded)))
    return sightings


def _pairs(known: list[Track], expected: list[Array], sightings: list[Sighting], is_sure: Array) -> dict[int, int]:
    """For each person in the cheapest pairing, the index of their sighting."""
    from scipy.optimize import linear_sum_assignment  # it takes longer to import than a photo takes to predict

    costs = np.full((len(known), len(sightings)), UNPAIRED_COST)
    for row, column in np.ndindex(costs.shape):
        cost = known[row].cost(expected[row], sightings[column])
        if cost is not None:
            extra = 0 if is_sure[column] else DOUBTFUL_COST
            costs[row, column] = UNPAIRED_COST * np.tanh((cost + extra) / UNPAIRED_COST)  # so it stays below that
    pairs = zip(*linear_sum_assignment(costs), strict=True)
    return {known[row].person: int(column) for row, column in pairs if costs[row, column] < UNPAIRED_COST}


@dataclass(frozen=True)
class Identities:
    tracks: tuple[Track, ...] = ()
    next_person: int = 0

    def after_cut(self) -> "Identities":
        return Identities((), self.next_person)

    def updated(
        self, frame: Frame, boxes: list[Array], is_sure: Array, followed: Mapping[int, Array], takes_all: bool = False
    ) -> tuple["Identities", dict[int, int]]:
        """After these detections; and, for each person among them, the index of their box.

        `followed` has where some people are thought to be. A sure box that matches nobody is a new person, unless it
        is only a part of a known one, or a box around two. `takes_all` makes it one even then.
        """
        known = [track for track in self.tracks if track.is_alive(frame.time)]
        expected = [track.expected(frame.time, followed.get(track.person)) for track in known]
        sightings = _sightings(frame, boxes, is_sure, expected)
        found = _pairs(known, expected, sightings, is_sure)

        taken = [boxes[index] for index in found.values()]
        tracks = []
        for track, place in zip(known, expected, strict=True):
            if track.person in found:
                tracks.append(track.seen_as(sightings[found[track.person]]))
            else:
                tracks.append(replace(track, accounted_for=frame.time) if _is_hidden(place, taken) else track)

        present = [track.expected(frame.time) for track in tracks if track.accounted_for == frame.time]
        unmatched = [index for index in np.flatnonzero(is_sure).tolist() if index not in found.values()]
        newcomers = [one for one in unmatched if takes_all or not _is_of_known_people(boxes[one], present, taken)]
        for person, index in enumerate(newcomers, start=self.next_person):
            sighting = sightings[index]
            tracks.append(Track(person, sighting, sighting.box, sighting.colours, np.zeros(2), frame.time))
            found[person] = index
        return Identities(tuple(tracks), self.next_person + len(newcomers)), dict(sorted(found.items()))


@dataclass(frozen=True)
class MainPeople:
    """The largest few in a scene. Those who are chosen keep their place while briefly hidden, or slightly smaller."""

    most: int | None
    people: tuple[int | str, ...] = ()
    # Each person's area when they were last seen, and that time.
    last_seen: dict[int | str, tuple[float, float]] = field(default_factory=dict)

    def updated(self, areas: Mapping[int, float] | Mapping[int | str, float], time: float) -> "MainPeople":
        last_seen = {person: seen for person, seen in self.last_seen.items() if time - seen[1] <= LONGEST_GAP}
        last_seen |= {person: (area, time) for person, area in areas.items()}

        def claim(person: int | str) -> float:
            area, _ = last_seen[person]
            if person in self.people:
                return area * INCUMBENT_FACTOR
            return area if person in areas else 0

        chosen = sorted(last_seen, key=claim, reverse=True)[: self.most]
        return MainPeople(self.most, tuple(chosen), last_seen)
