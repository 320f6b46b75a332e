"""Which of a detector's classes a model is to be given."""

import re
from collections.abc import Mapping

from posefuse.data.skeleton import MPII, Skeleton
from posefuse.plumbing.errors import UserError, suggestion

PEOPLE = ("person", "people", "human", "pedestrian")
ANIMAL_PART = re.compile(
    r"paw|snout|hoof|wither|beak|muzzle|antenna|whisker|fetlock|hind_?(leg|limb|foot)|(fore|front)_?(leg|limb)"
    # These must start a word or follow a side, which keeps out throwing, detail, shock and ponytail.
    r"|(^|(?<!pony)(?<!shirt)_)(left|right|fore|hind|mid|[fh]?[lr])?(wing|tail(?!_?bone)|hock(?!ey)|fin($|_))"
)
MOST_LISTED = 30


def animal_joint(skeleton: Skeleton) -> str | None:
    """The first joint that no person has."""
    return next(filter(ANIMAL_PART.search, skeleton.joints), None)


def is_of_people(skeleton: Skeleton) -> bool:
    """A skeleton whose names say nothing is neither of people nor of animals."""
    has_human_limbs = any(joint in MPII.joints and joint.startswith(("left_", "right_")) for joint in skeleton.joints)
    return has_human_limbs and not animal_joint(skeleton)


def _listed(classes: Mapping[str, str]) -> str:
    names = [name or number for number, name in classes.items()]
    return ", ".join(names[:MOST_LISTED]) + (" and more" if len(names) > MOST_LISTED else "")


def classes_named(wanted: str, classes: Mapping[str, str], owner: str) -> set[str]:
    """`classes` maps numbers to names, which may be empty. `wanted` is a name or a number."""
    found = {number for number, name in classes.items() if name.casefold() == wanted.casefold()}
    if not found and wanted in classes:
        found = {wanted}
    if not found:
        hint = suggestion(wanted, filter(None, classes.values())) or f" It has: {_listed(classes)}."
        raise UserError(f"{owner} has no class {wanted!r}.{hint}")
    return found


def classes_of_people(classes: Mapping[str, str]) -> set[str]:
    return {number for number, name in classes.items() if name.casefold() in PEOPLE}


def class_needed(classes: Mapping[str, str], owner: str, joint: str) -> UserError:
    return UserError(
        f"this model has the joint {joint}, so it is not taken to be of people. "
        f"--class must say which of the classes of {owner} to take: {_listed(classes)}."
    )
