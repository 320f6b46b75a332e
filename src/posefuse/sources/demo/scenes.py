"""Drawn videos, written as MPII writes its own: JPEGs and a RELEASE struct."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field

from posefuse.data.crops import PIXELS_PER_SCALE
from posefuse.data.geometry import Array, bounding_box, box_centre, square
from posefuse.data.photos import write_photo
from posefuse.data.skeleton import MPII
from posefuse.data.store import DRAWN_DATASET
from posefuse.plumbing.progress import progress
from posefuse.plumbing.settings import Settings
from posefuse.sources.demo.figures import Look, paint_background, paint_person, random_colour
from posefuse.sources.demo.poses import CATEGORIES, HEAD_TOP, SPREAD, UPPER_NECK, body_joints, typical_angles
from posefuse.sources.matlab import Struct, struct_array, write_mat

SIZE = np.array([224, 160])
FEWEST_VIDEOS = 3  # per category: one for each split
ANNOTATION_FILE = "mpii_human_pose_v1_u12_2/mpii_human_pose_v1_u12_1.mat"
NAMES = list(CATEGORIES)


class Drawing(Settings):
    # About this many clips, of two to four frames each.
    videos: int = Field(ge=1, le=100_000)
    # Of everything that is drawn.
    seed: int = Field(ge=0)
    # `typical` of the pose, as in life. The others test the statistics: `independent` labels say nothing of the
    # pose, and `decisive` ones alone tell front from back.
    labels: Literal["typical", "independent", "decisive"]


class _Actor:
    def __init__(self, random: np.random.Generator, category: str, place: float, hidden_facing: int | None) -> None:
        self.look = Look.draw(random)
        self.height = random.uniform(85, 125)
        self.centre = SIZE * (place, random.uniform(0.45, 0.58))
        self.angles = typical_angles(CATEGORIES[category], random) + 1.1 * SPREAD * random.normal(size=len(SPREAD))
        self.shown_facing = 1 if random.random() < 0.7 else -1
        self.yaw = random.uniform(-1.0, 1.0)
        self.hidden_facing = hidden_facing

    def paint(self, canvas: Array, random: np.random.Generator) -> Array:
        angles = self.angles + 0.6 * SPREAD * random.normal(size=len(SPREAD))
        yaw = self.yaw + random.normal(0, 0.12) + (np.pi if self.shown_facing < 0 else 0)
        joints = self.height * body_joints(angles, yaw, random.normal(0, 0.2))
        joints[:, :2] += self.centre + random.normal(0, 3, 2) - box_centre(bounding_box(joints[:, :2]))
        paint_person(canvas, joints, self.height, self.look, 0 if self.hidden_facing else self.shown_facing)
        # A pose seen from behind has the outline of its mirror image seen from the front.
        return joints[MPII.mirrored, :2] if self.hidden_facing == -self.shown_facing else joints[:, :2]


def _rectangle(joints: Array, hidden: Array, height: float, random: np.random.Generator) -> Struct:
    """One person as MPII annotates them: 1-based, with a rough centre and scale."""
    points = []
    for joint in np.flatnonzero(((joints >= 0) & (joints < SIZE)).all(axis=1)):
        x, y = joints[joint].round(2) + 1
        state = {} if joint in (UPPER_NECK, HEAD_TOP) else {"is_visible": int(not hidden[joint])}
        points.append({"id": joint, "x": x, "y": y, **state})
    head = square(joints[[UPPER_NECK, HEAD_TOP]].mean(axis=0) + 1, 0.18 * height).round(2)
    x, y = box_centre(bounding_box(joints)) + 1 + height * (random.normal(0, 0.025, 2) - (0, 0.06))
    return {
        **dict(zip(("x1", "y1", "x2", "y2"), head, strict=True)),
        "annopoints": {"point": struct_array(points)},
        "scale": round(height * random.uniform(0.9, 1.05) / PIXELS_PER_SCALE, 4),
        "objpos": {"x": round(x), "y": round(y)},
    }


def _film(
    random: np.random.Generator, category: str, hidden_facing: int | None
) -> Iterator[tuple[Array, list[Struct]]]:
    background = paint_background(random, *SIZE)
    places = (0.3, 0.68) if random.random() < 0.2 else (random.uniform(0.35, 0.65),)
    actors = [_Actor(random, category, place, hidden_facing) for place in places]
    # Nobody annotates these, who stand behind the actors and do something else.
    bystanders = [
        _Actor(random, str(random.choice(NAMES)), places[0] + side * random.uniform(0.12, 0.3), None)
        for side in (-1, 1)
        if random.random() < 0.35
    ]
    for _ in range(random.integers(2, 5)):
        canvas = background.copy()
        for bystander in bystanders:
            bystander.paint(canvas, random)
        poses, in_front = [], []
        for actor in actors:
            poses.append(actor.paint(canvas, random))
            in_front.append(canvas.copy())
        if random.random() < 0.4:
            left, top = np.clip(poses[0][random.integers(len(poses[0]))] - random.uniform(4, 14, 2), 0, None).astype(
                int
            )
            width, height = random.integers(12, 26, 2)
            canvas[top : top + height, left : left + width] = random_colour(random, (0.1, 0.6), (0.3, 0.9))
        rectangles = []
        for actor, joints, unhidden in zip(actors, poses, in_front, strict=True):
            x, y = np.clip(joints.round().astype(int), 0, SIZE - 1).T
            hidden = (canvas[y, x] != unhidden[y, x]).any(axis=-1)
            rectangles.append(_rectangle(joints, hidden, actor.height, random))
        yield canvas, rectangles


def draw_demo(folder: Path, drawing: Drawing) -> None:
    shares = np.array([category.share for category in CATEGORIES.values()])
    videos = np.repeat(NAMES, np.maximum(np.round(drawing.videos * shares / shares.sum()), FEWEST_VIDEOS).astype(int))
    entries: list[Struct] = []
    activities: list[Struct] = []
    with progress("Drawing", len(videos), "video") as bar:
        for video, label in enumerate(map(str, videos)):
            random = np.random.default_rng([drawing.seed, video])
            acted = label if drawing.labels == "typical" else str(random.choice(videos))
            activity = str(random.choice(CATEGORIES[label].activities))
            act = {"cat_name": label, "act_name": activity, "act_id": NAMES.index(label) + 1 if label else -1}
            facing = (1 if NAMES.index(label) % 2 else -1) if drawing.labels == "decisive" else None
            for second, (photo, rectangles) in enumerate(_film(random, acted, facing)):
                name = f"{len(entries):09d}.jpg"
                write_photo(folder / "images" / name, photo)
                entry = {"image": {"name": name}, "annorect": struct_array(rectangles)}
                entries.append({**entry, "frame_sec": second, "vididx": video + 1})
                activities.append(act)
            bar.update()
    release = {
        "annolist": struct_array(entries),
        "img_train": np.ones(len(entries), np.uint8),
        "version": DRAWN_DATASET,
        "act": struct_array(activities).T,
        "video_list": np.array([f"drawn{video:05d}" for video in range(len(videos))], object),
    }
    write_mat(folder / ANNOTATION_FILE, {"RELEASE": release})
