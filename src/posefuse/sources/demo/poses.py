"""Typical poses for each activity category, and the 3-D joints that follow from them."""

from dataclasses import dataclass

import numpy as np

from posefuse.data.geometry import Array
from posefuse.data.skeleton import MPII

PELVIS, THORAX, UPPER_NECK, HEAD_TOP = map(MPII.joints.index, ("pelvis", "thorax", "upper_neck", "head_top"))

Limb = tuple[float, float, float]  # degrees: swing forward, spread sideways, bend


@dataclass(frozen=True)
class Category:
    share: int
    activities: tuple[str, ...]
    lean: float
    arms: tuple[Limb, Limb]
    legs: tuple[Limb, Limb]


HANGING, STANDING, SEATED = (5, 14, 15), (0, 8, 5), (70, 22, 80)
CATEGORIES = {
    "sports": Category(16, ("tennis", "soccer"), 12, ((30, 115, 25), (20, 45, 45)), ((30, 22, 35), (-15, 18, 20))),
    "occupation": Category(11, ("carrying", "baking"), 15, ((30, 28, 60), (35, 25, 55)), (STANDING, (10, 12, 10))),
    "conditioning exercise": Category(8, ("jacks", "yoga"), 0, ((0, 135, 15),) * 2, ((5, 28, 10),) * 2),
    "home activities": Category(7, ("mopping", "cooking"), 18, ((40, 25, 35), (15, 35, 75)), (STANDING,) * 2),
    "lawn and garden": Category(6, ("digging", "raking"), 35, ((45, 25, 15), (20, 30, 45)), ((25, 18, 35),) * 2),
    "home repair": Category(6, ("painting", "sawing"), 0, ((40, 145, 30), HANGING), (STANDING, (15, 14, 20))),
    "water activities": Category(5, ("rowing", "surfing"), 20, ((15, 85, 10),) * 2, ((45, 30, 70),) * 2),
    "miscellaneous": Category(4, ("talking", "waving"), 0, (HANGING, (10, 75, 85)), (STANDING,) * 2),
    "winter activities": Category(4, ("skiing", "skating"), 28, ((25, 45, 45),) * 2, ((35, 14, 55),) * 2),
    "fishing and hunting": Category(4, ("casting", "archery"), 0, ((20, 85, 5), (40, 60, 110)), ((5, 18, 5),) * 2),
    "dancing": Category(4, ("ballet", "folk"), -5, ((0, 150, 35), (0, 90, 15)), ((15, 50, 30), (0, 2, 5))),
    "walking": Category(3, ("hiking", "strolling"), 4, ((25, 14, 25), (-22, 14, 15)), ((-18, 6, 20), (24, 6, 8))),
    "music playing": Category(3, ("guitar", "drums"), 8, ((20, 30, 85), (25, 55, 60)), (SEATED,) * 2),
    "bicycling": Category(3, ("road", "mountain"), 38, ((60, 28, 15),) * 2, ((75, 15, 100), (30, 12, 30))),
    "running": Category(3, ("jogging", "sprinting"), 14, ((40, 24, 90), (-40, 24, 80)), ((-25, 8, 70), (50, 8, 45))),
    "inactivity quiet/light": Category(2, ("sitting", "resting"), -15, ((15, 22, 45),) * 2, (SEATED,) * 2),
    "religious activities": Category(2, ("kneeling",), 10, ((25, 28, 115),) * 2, ((15, 12, 95),) * 2),
    "self care": Category(2, ("combing",), 0, ((30, 110, 115), HANGING), (STANDING,) * 2),
    "transportation": Category(1, ("driving",), -5, ((55, 22, 35),) * 2, ((70, 15, 55),) * 2),
    "volunteer activities": Category(1, ("serving",), 10, ((50, 40, 30), (10, 20, 80)), (STANDING,) * 2),
    "": Category(3, ("",), 5, ((15, 45, 40),) * 2, ((12, 14, 18),) * 2),
}

# Degrees of variation between people: lean, then each arm's and leg's three angles.
SPREAD = np.array([7, *(20, 20, 22) * 2, *(13, 8, 15) * 2])
# Lengths as parts of a standing person's height.
SPINE, NECK, HEAD = 0.29, 0.04, 0.17
SHOULDER, UPPER_ARM, FOREARM = 0.115, 0.165, 0.155
HIP, THIGH, SHIN = 0.065, 0.235, 0.225


def typical_angles(category: Category, random: np.random.Generator) -> Array:
    sides = slice(None, None, int(random.choice([1, -1])))  # people are right- or left-handed
    return np.array([category.lean, *np.ravel(category.arms[sides]), *np.ravel(category.legs[sides])])


def _direction(swing: float, spread: float, side: int) -> Array:
    """A unit vector from hanging straight down. Axes: the person's left, down, forward."""
    return np.array([side * np.sin(spread), np.cos(spread) * np.cos(swing), np.cos(spread) * np.sin(swing)])


def body_joints(angles: Array, yaw: float, roll: float) -> Array:
    """Joints as (x, y, nearness to the camera). At yaw 0 the person faces the camera."""
    lean, *limbs = np.radians(angles)
    right_arm, left_arm, right_leg, left_leg = np.reshape(limbs, (4, 3))
    joints = np.zeros((len(MPII), 3))
    up = np.array([0, -np.cos(lean), np.sin(lean)])
    joints[THORAX] = SPINE * up
    joints[UPPER_NECK] = joints[THORAX] + NECK * up
    joints[HEAD_TOP] = joints[UPPER_NECK] + HEAD * np.array([0, -np.cos(lean / 3), np.sin(lean / 3)])
    for side, (swing, spread, bend), (shoulder, elbow, wrist) in (
        (-1, right_arm, (12, 11, 10)),
        (1, left_arm, (13, 14, 15)),
    ):
        joints[shoulder] = joints[THORAX] + [side * SHOULDER, 0, 0]
        joints[elbow] = joints[shoulder] + UPPER_ARM * _direction(swing, spread, side)
        # A raised arm bends towards the head, a lowered one forwards.
        raised = np.clip(spread - np.pi / 4, 0, 1)
        forearm = _direction(swing + abs(bend) * (1 - raised), spread + abs(bend) * raised, side)
        joints[wrist] = joints[elbow] + FOREARM * forearm
    for side, (swing, spread, bend), (hip, knee, ankle) in ((-1, right_leg, (2, 1, 0)), (1, left_leg, (3, 4, 5))):
        joints[hip] = joints[PELVIS] + [side * HIP, 0, 0]
        joints[knee] = joints[hip] + THIGH * _direction(swing, spread, side)
        joints[ankle] = joints[knee] + SHIN * _direction(swing - abs(bend), spread / 2, side)

    turn = np.array([[np.cos(yaw), 0, np.sin(yaw)], [0, 1, 0], [-np.sin(yaw), 0, np.cos(yaw)]])
    tilt = np.array([[np.cos(roll), -np.sin(roll), 0], [np.sin(roll), np.cos(roll), 0], [0, 0, 1]])
    return np.asarray(joints @ turn.T @ tilt.T)
