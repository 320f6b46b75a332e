"""Painting solid people and their surroundings."""

import colorsys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import cv2
import numpy as np

from posefuse.data.geometry import Array
from posefuse.sources.demo.poses import HEAD_TOP, PELVIS, THORAX, UPPER_NECK

Colour = tuple[float, ...]
BITS = 4
SKINS = ((255, 219, 180), (236, 188, 148), (214, 160, 116), (186, 130, 88))
LIGHT, DARK = (245.0, 245.0, 238.0), (30.0, 26.0, 26.0)


def random_colour(random: np.random.Generator, saturation: tuple[float, float], value: tuple[float, float]) -> Colour:
    rgb = colorsys.hsv_to_rgb(random.random(), random.uniform(*saturation), random.uniform(*value))
    return tuple(255 * channel for channel in rgb)


@dataclass(frozen=True)
class Look:
    skin: Colour
    hair: Colour
    top: Colour
    trousers: Colour
    shoes: Colour
    long_sleeves: bool
    long_trousers: bool
    build: float

    @classmethod
    def draw(cls, random: np.random.Generator) -> "Look":
        return cls(
            skin=SKINS[random.integers(len(SKINS))],
            hair=random_colour(random, (0.2, 0.7), (0.05, 0.25)),
            top=random_colour(random, (0.55, 1), (0.55, 1)),
            trousers=random_colour(random, (0.4, 1), (0.2, 0.6)),
            shoes=random_colour(random, (0, 0.5), (0.05, 0.25)),
            long_sleeves=bool(random.random() < 0.4),
            long_trousers=bool(random.random() < 0.6),
            build=random.uniform(0.9, 1.2),
        )


def _fixed(points: Array) -> Any:
    return np.round(points[..., :2] * 2**BITS).astype(np.int32)


def _capsule(canvas: Array, start: Array, end: Array, width: float, colour: Colour) -> None:
    """A rounded limb with a darker edge, so that it shows in front of the same cloth."""
    for shade, thickness in ((0.55, width + 1.5), (1.0, width - 0.5)):
        paint = [shade * channel for channel in colour]
        cv2.line(canvas, _fixed(start), _fixed(end), paint, max(1, round(thickness)), cv2.LINE_AA, BITS)


def _disc(canvas: Array, centre: Array, radius: float, colour: Colour) -> None:
    cv2.circle(canvas, _fixed(centre), round(radius * 2**BITS), colour, -1, cv2.LINE_AA, BITS)


def _paint_trunk(canvas: Array, joints: Array, height: float, look: Look, facing: int) -> None:
    corners = joints[[12, 13, 3, 2]]
    for start, end in zip(corners, np.roll(corners, 1, axis=0), strict=True):
        _capsule(canvas, start, end, 0.06 * height * look.build, look.top)
    cv2.fillConvexPoly(canvas, _fixed(corners), look.top, cv2.LINE_AA, BITS)
    _capsule(canvas, joints[2], joints[3], 0.075 * height * look.build, look.trousers)
    chest, waist = (joints[THORAX] + part * (joints[PELVIS] - joints[THORAX]) for part in (0.15, 0.65))
    if facing:  # a shirt shows under the open jacket; a pack hangs on the back
        _capsule(canvas, chest, waist, (0.07 if facing > 0 else 0.11) * height, LIGHT if facing > 0 else DARK)


def _paint_head(canvas: Array, joints: Array, height: float, look: Look, facing: int) -> None:
    centre = (joints[UPPER_NECK] + joints[HEAD_TOP]) / 2
    up = (joints[HEAD_TOP] - joints[UPPER_NECK]) / 2
    across = (joints[13] - joints[12]) * 0.13
    _capsule(canvas, joints[THORAX], centre, 0.05 * height, look.skin)
    _disc(canvas, centre + 0.1 * up, 0.078 * height, look.hair)
    if facing > 0:
        _disc(canvas, centre - 0.22 * up, 0.064 * height, look.skin)
        for side in (-1, 1):
            _disc(canvas, centre - 0.1 * up + side * across, 0.01 * height, DARK)


def _paint_limb(canvas: Array, bones: Array, width: float, upper: Colour, lower: Colour, end: Colour) -> None:
    root, middle, tip = bones
    _capsule(canvas, root, middle, width, upper)
    _capsule(canvas, middle, tip, 0.8 * width, lower)
    _capsule(canvas, tip, tip + 0.08 * (tip - middle), width, end)


def paint_person(canvas: Array, joints: Array, height: float, look: Look, facing: int) -> None:
    """Far parts first. `facing` is 1 for the front, -1 for the back and 0 to show neither."""
    forearm = look.top if look.long_sleeves else look.skin
    shin = look.trousers if look.long_trousers else look.skin
    trunk_depth = joints[[PELVIS, THORAX], 2].mean()
    parts: list[tuple[float, Callable[[], None]]] = [
        (trunk_depth, partial(_paint_trunk, canvas, joints, height, look, facing)),
        (trunk_depth + 0.01 * height, partial(_paint_head, canvas, joints, height, look, facing)),
    ]
    for bones, width, colours in (
        *((joints[arm], 0.06, (look.top, forearm, look.skin)) for arm in ([12, 11, 10], [13, 14, 15])),
        *((joints[leg], 0.08, (look.trousers, shin, look.shoes)) for leg in ([2, 1, 0], [3, 4, 5])),
    ):
        parts.append((bones[1:, 2].mean(), partial(_paint_limb, canvas, bones, width * height * look.build, *colours)))
    for _, paint in sorted(parts, key=lambda part: part[0]):
        paint()


def paint_background(random: np.random.Generator, width: int, height: int) -> Array:
    corners = np.array([random_colour(random, (0.05, 0.4), (0.45, 0.9)) for _ in range(6)], np.uint8)
    canvas = cv2.resize(corners.reshape(3, 2, 3), (width, height), interpolation=cv2.INTER_LINEAR)
    for _ in range(random.integers(4, 10)):
        colour = random_colour(random, (0.05, 0.45), (0.35, 0.9))
        corner = random.uniform((0, 0), (width, height))
        if random.random() < 0.35:
            _disc(canvas, corner, random.uniform(6, 35), colour)
        else:
            cv2.rectangle(canvas, _fixed(corner), _fixed(corner + random.uniform(-70, 70, 2)), colour, -1, shift=BITS)
    return canvas
