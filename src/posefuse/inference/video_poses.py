"""A video's frames with everyone's poses, each person under one number."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np

from posefuse.data.geometry import Array, box_area
from posefuse.inference.cuts import with_cuts
from posefuse.inference.finding import Finding, Found, in_batches
from posefuse.inference.frames import Frame, frames_that_fit
from posefuse.inference.identities import Identities, MainPeople
from posefuse.inference.pose import Estimate, People
from posefuse.inference.smoothing import Smoother
from posefuse.inference.tracking import Tracker
from posefuse.inference.video import opened_video
from posefuse.plumbing.progress import progress
from posefuse.plumbing.threads import read_ahead


class PosedFrame(NamedTuple):
    number: int
    time: float  # seconds from the first frame
    duration: float
    pixels: Array  # RGB, as displayed
    people: People


def _given_people(path: Path, frames: Iterable[Frame], finding: Finding) -> Iterator[tuple[None, Frame, Found]]:
    """Boxes that name no track are joined from frame to frame, under numbers that no track has."""
    named = finding.detections.tracks(path) if finding.detections else set()
    first_free = max((track + 1 for track in named if isinstance(track, int)), default=0)
    identities, main = Identities(next_person=first_free), MainPeople(finding.most_people)
    for frame in frames:
        if frame.follows_cut:
            identities, main = identities.after_cut(), MainPeople(finding.most_people)
        given = finding.given(path, frame)
        found: Found = {one.track: one for one in given if one.track is not None}
        unnamed = [one for one in given if one.track is None or found[one.track] is not one]
        if unnamed:
            boxes = [one.box for one in unnamed]
            identities, places = identities.updated(frame, boxes, np.ones(len(boxes), bool), {}, takes_all=True)
            found |= {person: unnamed[index] for person, index in places.items()}
        main = main.updated({person: float(box_area(one.box)) for person, one in found.items()}, frame.time)
        yield None, frame, {person: one for person, one in found.items() if person in main.people}


def _people_in(
    path: Path, frames: Iterable[Frame], finding: Finding, estimate: Estimate, batch_size: int
) -> Iterator[tuple[Frame, People]]:
    if finding.detect:
        tracker = Tracker(finding.detect, estimate, finding.least_score, finding.activity, finding.most_people)
        yield from tracker.track(frames)
    else:
        for _, frame, people in in_batches(_given_people(path, frames, finding), estimate, batch_size):
            yield frame, people


def posed_frames(
    path: Path, finding: Finding, estimate: Estimate, batch_size: int, smooth: bool
) -> Generator[PosedFrame, None, None]:
    """Decoding runs on a thread of its own, beside the network."""
    with opened_video(path) as video:
        needs_cuts = smooth or not finding.boxes
        decoded = with_cuts(video.frames()) if needs_cuts else video.frames()
        frames, smoother = read_ahead(decoded, frames_that_fit(video.size)), Smoother()
        with closing(frames), progress(path.name, video.rough_frames, "frame") as bar:
            for frame, people in _people_in(path, frames, finding, estimate, batch_size):
                if frame.follows_cut:
                    smoother = Smoother()
                shown = smoother.smooth(frame.time, people) if smooth else people
                yield PosedFrame(frame.number or 0, frame.time, frame.duration, frame.pixels, shown)
                bar.update()
        video.require_whole()
