"""Where the people in a picture are: in the user's boxes, in a file of detections, or where the detector finds them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from numpy.typing import ArrayLike

from posefuse.data.geometry import Array, box_area
from posefuse.inference.detections import Detection, Detections
from posefuse.inference.frames import Frame
from posefuse.inference.pose import Estimate, People, Query, checked_box
from posefuse.plumbing.errors import UserError

MOST_BYTES_WAITING = 200_000_000
# From a picture and the least score to boxes and their scores, the main people first.
Detect = Callable[[Array, float], tuple[Array, Array]]
Found = dict[int | str, Detection]


@dataclass(frozen=True)
class Finding:
    """It has one of `boxes`, `detections` and `detect`."""

    boxes: list[ArrayLike]
    detections: Detections | None
    detect: Detect | None
    least_score: float  # for the detector
    most_people: int | None
    # For everyone for whom a file of detections states none.
    activity: int | None

    def given(self, file: Path, frame: Frame) -> list[Detection]:
        """The user's boxes. A bad one among `boxes` fails the file; a bad detection costs only itself."""
        if not self.detections:
            try:
                boxes = [checked_box(box, frame.pixels) for box in self.boxes]
            except UserError as error:
                raise UserError(f"{file}: {error}") from error
            return [Detection(box, index, self.activity) for index, box in enumerate(boxes)]
        usable = []
        for found in self.detections.of(file, frame.number):
            activity = self.activity if found.activity is None else found.activity
            try:
                usable.append(Detection(checked_box(found.box, frame.pixels), found.track, activity))
            except UserError:
                self.detections.dropped["outside their photo, or of an impossible size"] += 1
        return usable

    def in_photo(self, file: Path, frame: Frame) -> Found:
        if self.detect:
            boxes, _ = self.detect(frame.pixels, self.least_score)
            return {
                person: Detection(box, person, self.activity) for person, box in enumerate(boxes[: self.most_people])
            }
        given = self.given(file, frame)
        tracks = [found.track for found in given if found.track is not None]
        has_own_names = len(set(tracks)) == len(given)
        found: Found = dict(zip(tracks if has_own_names else range(len(given)), given, strict=True))
        largest = sorted(found, key=lambda person: -box_area(found[person].box))[: self.most_people]
        return {person: one for person, one in found.items() if person in largest}


def _estimated[Tag](group: list[tuple[Tag, Frame, Found]], estimate: Estimate) -> Iterator[tuple[Tag, Frame, People]]:
    queries = [Query(frame.pixels, one.box, one.activity) for _, frame, found in group for one in found.values()]
    poses = iter(estimate(queries))
    for tag, frame, found in group:
        yield tag, frame, dict(zip(found, islice(poses, len(found)), strict=True))


def in_batches[Tag](
    pictures: Iterable[tuple[Tag, Frame, Found]], estimate: Estimate, batch_size: int
) -> Iterator[tuple[Tag, Frame, People]]:
    """Each picture with its poses, estimated in batches that span pictures."""
    group: list[tuple[Tag, Frame, Found]] = []
    people = held_bytes = 0
    for tag, frame, found in pictures:
        group.append((tag, frame, found))
        people += len(found)
        held_bytes += frame.pixels.nbytes
        if people >= batch_size or held_bytes > MOST_BYTES_WAITING:
            yield from _estimated(group, estimate)
            group, people, held_bytes = [], 0, 0
    yield from _estimated(group, estimate)
