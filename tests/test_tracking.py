"""Who is who in a video, with a detector and a model that are as good or as bad as a test needs."""

import cv2
import numpy as np
import pytest

from posefuse.data.geometry import box_centre, overlap
from posefuse.data.skeleton import MPII
from posefuse.inference.cuts import is_cut, thumbnail, with_cuts
from posefuse.inference.frames import Frame
from posefuse.inference.identities import Identities
from posefuse.inference.pose import Pose
from posefuse.inference.smoothing import Smoother
from posefuse.inference.tracking import Tracker

RED, GREEN, BLUE = (220, 30, 30), (30, 220, 30), (30, 30, 220)


def scenery(seed):
    return cv2.resize(np.random.default_rng(seed).integers(0, 255, (4, 12, 3), np.uint8), (400, 120))


class Scene:
    """Coloured boxes that move. The detector finds what shows of each, and the model snaps to the nearest."""

    def __init__(self, paths, colours, backdrop=lambda _: np.zeros((120, 400, 3), np.uint8), is_noisy=False):
        self.paths, self.colours, self.backdrop, self.is_noisy = paths, colours, backdrop, is_noisy
        self.detections, self.boxes = 0, {}

    def frames(self, count):
        for number in range(count):
            pixels, owner = self.backdrop(number), np.full(400, -1)
            for who, path in enumerate(self.paths):
                x = path(number)
                if x is not None and 0 <= x <= 360:
                    pixels[10:110, int(x) : int(x) + 40] = self.colours[who]
                    owner[int(x) : int(x) + 40] = who
            shown = {who: np.flatnonzero(owner == who) for who in range(len(self.paths))}
            # Someone who is nearly covered is not found.
            self.boxes[id(pixels)] = {
                who: np.array([part[0], 10, part[-1] + 1, 110.0]) for who, part in shown.items() if len(part) >= 12
            }
            yield Frame(number, number / 25, pixels)

    def detect(self, pixels, _):
        self.detections += 1
        boxes = sorted(self.boxes[id(pixels)].values(), key=lambda box: box[0])
        if self.is_noisy and len(boxes) == 2 and boxes[1][0] - boxes[0][2] < 2:
            upper_half, both = boxes[0] - [0, 0, 0, 50], np.r_[boxes[0][:2], boxes[1][2:]]
            boxes += [upper_half, both]
        return np.reshape(boxes, (-1, 4)), np.ones(len(boxes))

    def estimate(self, queries):
        def pose(query):
            boxes = [box for box in self.boxes[id(query.photo)].values() if overlap(box, query.box) > 0]
            nearest = min(boxes, key=lambda box: abs(box[0] - query.box[0]), default=query.box)
            keypoints = np.tile([*box_centre(nearest), 0.9 if boxes else 0.1], (16, 1))
            return Pose(keypoints, query.box, MPII, np.ones(16, bool))

        return list(map(pose, queries))

    def track(self, count, most_people=None):
        return Tracker(self.detect, self.estimate, 0.7, None, most_people).track(with_cuts(self.frames(count)))

    def numbers(self, count):
        """For each true person, their numbers in the frames where they stand clear; and all numbers."""
        given, everyone = {who: [] for who in range(len(self.paths))}, set()
        for frame, people in self.track(count):
            everyone |= set(people)
            for who, box in self.boxes[id(frame.pixels)].items():
                places = [path(frame.number) for other, path in enumerate(self.paths) if other != who]
                if all(x is None or abs(x - box[0]) > 45 for x in places):
                    near = [person for person, pose in people.items() if abs(box_centre(pose.box - box)[0]) < 15]
                    given[who].append(near[0] if near else None)
        return given, everyone


SCENES = {
    "crossing": Scene([lambda t: 20 + 3 * t, lambda t: 340 - 3 * t], [RED, BLUE]),
    "twins crossing": Scene([lambda t: 20 + 3 * t, lambda t: 340 - 3 * t], [RED, RED]),
    "meeting and turning back": Scene([lambda t: 178 - 3 * abs(t - 50), lambda t: 182 + 3 * abs(t - 50)], [RED, BLUE]),
    "pan": Scene([lambda t, start=start: start - 5 * t for start in (200, 450, 700)], [RED, GREEN, BLUE]),
    "gap": Scene([lambda t: None if 40 < t < 65 else 100 + t], [RED]),
    "another in the same place": Scene(
        [lambda t: 100 if t < 37 else None, lambda t: None if t < 37 else 100], [RED, BLUE]
    ),
    "a cut to a twin": Scene(
        [lambda t: 100 if t < 37 else None, lambda t: None if t < 37 else 100],
        [RED, RED],
        lambda t: scenery(int(t < 37)),
    ),
    "a return after the longest gap": Scene(
        [lambda t: 100 if t < 9 else None, lambda t: 100 if t > 90 else None], [RED, RED]
    ),
    "slow crossing": Scene([lambda t: 120 + t / 4, lambda t: 240 - t / 4], [RED, BLUE], is_noisy=True),
}


@pytest.mark.parametrize("name", SCENES)
def test_each_person_keeps_one_number_of_their_own(name):
    scene = SCENES[name]
    given, everyone = scene.numbers(480 if name == "slow crossing" else 120)
    numbers = [set(some) - {None} for some in given.values()]
    assert [len(some) for some in numbers] == [1] * len(scene.paths)
    assert len(set.union(*numbers)) == len(everyone) == len(scene.paths)
    assert all(some.count(None) <= 2 for some in given.values())


@pytest.mark.parametrize("is_cutaway", [False, True])
def test_no_pose_is_written_while_nobody_is_there_between_two_detections(is_cutaway):
    absent = range(15, 30)
    scene = Scene([lambda t: None if t in absent else 100], [RED], lambda t: scenery(int(is_cutaway and t in absent)))
    found = [set(people) for _, people in scene.track(60)]
    assert not any(found[number] for number in absent)
    assert (found[14], found[31]) == ({0}, {1} if is_cutaway else {0})


def test_one_person_is_detected_only_every_two_seconds():
    scene = Scene([lambda t: 180 + 150 * np.sin(t / 20)], [RED])
    assert scene.numbers(251)[0] == {0: [0] * 251}
    assert scene.detections <= 7


def test_the_main_person_keeps_their_place_while_briefly_gone():
    scene = Scene([lambda t: None if 20 < t < 40 else 50, lambda t: 300], [RED, BLUE])
    assert {person for _, people in scene.track(100, most_people=1) for person in people} == {0}


def test_a_pan_or_a_flash_is_no_cut():
    wide = cv2.resize(np.random.default_rng(0).integers(0, 200, (8, 16, 3), np.uint8), (440, 120))
    before = thumbnail(wide[:, :400])
    assert not is_cut(before, thumbnail(wide[:, 40:]))
    assert not is_cut(before, thumbnail(wide[:, :400] + 50))
    assert is_cut(before, thumbnail(scenery(1)))
    assert is_cut(before, 0 * before)
    assert is_cut(0 * before, before)


@pytest.mark.parametrize("look", ["between bars", "dark"])
def test_a_cut_is_seen_between_black_bars_and_in_the_dark(look):
    def shown(pixels):
        return pixels // 6 if look == "dark" else np.pad(pixels, ((0, 0), (450, 450), (0, 0)))

    assert is_cut(thumbnail(shown(scenery(0))), thumbnail(shown(scenery(1))))
    assert not is_cut(thumbnail(shown(scenery(0))), thumbnail(shown(np.roll(scenery(0), 8, axis=1))))


def test_a_second_box_of_someone_who_is_partly_hidden_is_no_new_person():
    pixels, first, again = np.zeros((480, 854, 3), np.uint8), [430.0, 126, 509, 374], [426.0, 126, 509, 426]
    known, _ = Identities().updated(Frame(0, 0, pixels), [np.array(first)], np.ones(1, bool), {})
    _, found = known.updated(Frame(1, 0.1, pixels), list(np.array([first, again])), np.ones(2, bool), {})
    assert found == {0: 0}


def test_smoothing_steadies_a_still_joint_and_keeps_up_with_a_fast_one():
    smoother, random, errors = Smoother(), np.random.default_rng(0), []
    for number in range(100):
        true = np.array([[50.0, 50, 1], [20 * number, 0, 1]])
        noisy = true + np.c_[random.normal(0, 1, (2, 2)), [0, 0]]
        errors.append(
            smoother.smooth(number / 25, {0: Pose(noisy, np.array([0, 0, 99, 99]), MPII, None)})[0].keypoints - true
        )
    still, fast = np.abs(errors)[20:, :, 0].mean(axis=0)
    assert (still < 0.5, fast < 3) == (True, True)


def test_smoothing_starts_afresh_for_someone_who_was_away():
    smoother = Smoother()
    before, after = (Pose(np.array([[x, 0.0, 1]]), np.array([0, 0, 99, 99]), MPII, None) for x in (0, 5))
    smoother.smooth(0, {0: before})
    smoother.smooth(0.04, {})
    assert smoother.smooth(0.08, {0: after})[0].keypoints[0, 0] == 5
