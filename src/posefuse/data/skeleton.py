"""A data set's joints, and what follows from their names."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, Self

from pydantic import Field, model_validator

from posefuse.data.mirror import is_mirror_order, mirror_order, sided
from posefuse.data.names import snake_name
from posefuse.plumbing.settings import Settings

MOST_JOINTS = 256
# Table I's names for MPII's joints, in its order. Its `official` score leaves out two of them.
GROUP_NAMES = {"head_top": "head", "upper_neck": "neck", "thorax": "torso"}
FIRST_GROUPS = ("head", "neck", "torso", "pelvis", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
UNOFFICIAL = ("pelvis", "thorax")
RESERVED = ("total", "official", "validation", "model", "profile", "dataset", "network", "oks")
# For annotations that name no limbs. A chain's missing joints are skipped.
CHAINS = (
    ("{}_ankle", "{}_knee", "{}_hip", "pelvis", "thorax", "upper_neck", "head_top"),
    ("{}_wrist", "{}_elbow", "{}_shoulder", "thorax"),
    ("{}_ear", "{}_eye", "nose"),
)
TRUNK = (("{}_hip", "{}_shoulder"), ("left_hip", "right_hip"), ("left_shoulder", "right_shoulder"))


def _usual_limbs(joints: Sequence[str]) -> list[tuple[int, int]]:
    chains = [*CHAINS, *(() if "thorax" in joints else TRUNK)]
    named = ([name.format(side) for name in chain] for side in ("right", "left") for chain in chains)
    present = ([joints.index(name) for name in chain if name in joints] for chain in named)
    return list(dict.fromkeys(limb for chain in present for limb in pairwise(chain)))


class Skeleton(Settings):
    # Names, in the order of every array of joints.
    joints: tuple[str, ...] = Field(min_length=1, max_length=MOST_JOINTS)
    # Pairs of joints that pictures connect.
    limbs: tuple[tuple[int, int], ...]
    # The joint that each becomes in a mirror. None if that is not known; then nothing may be flipped.
    mirror: tuple[int, ...] | None = None

    @model_validator(mode="before")
    @classmethod
    def _mirror_by_default(cls, values: Any) -> Any:
        """Files of formats 1 and 2 hold no mirror order, so their joints' names give it."""
        if isinstance(values, dict) and "mirror" not in values and isinstance(values.get("joints"), list | tuple):
            names = [str(name) for name in values["joints"][: MOST_JOINTS + 1]]
            return {**values, "mirror": mirror_order(names, {})}
        return values

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if repeated := [name for name in self.joints if self.joints.count(name) > 1]:
            raise ValueError(f"two joints are named {repeated[0]!r}")
        if any(joint not in range(len(self)) for limb in self.limbs for joint in limb):
            raise ValueError("a limb names a joint that does not exist")
        if self.mirror is not None and not is_mirror_order(self.mirror, len(self)):
            raise ValueError(f"the mirror order {list(self.mirror)} does not pair the {len(self)} joints")
        return self

    def __len__(self) -> int:
        return len(self.joints)

    @property
    def sides(self) -> list[str]:
        return [sided(name, self.joints)[0] for name in self.joints]

    @property
    def mirrored(self) -> list[int] | None:
        """`mirror`, as an index into arrays of joints."""
        return None if self.mirror is None else list(self.mirror)

    def positions(self, names: Iterable[str]) -> list[int]:
        return [self.joints.index(name) for name in names]

    def only(self, names: Sequence[str]) -> "Skeleton":
        """Some of the joints, in the order given, with the limbs between them."""
        kept = {old: new for new, old in enumerate(self.positions(names))}
        limbs = tuple((kept[start], kept[end]) for start, end in self.limbs if start in kept and end in kept)
        return Skeleton(joints=tuple(names), limbs=limbs, mirror=None)

    def with_partners(self, stated: Mapping[str, str]) -> "Skeleton":
        """Mirror pairs that a file states win over those that the names suggest."""
        values = {"joints": self.joints, "limbs": self.limbs, "mirror": mirror_order(self.joints, stated)}
        return Skeleton.parse(values, "the skeleton: ")

    @property
    def groups(self) -> dict[str, list[int]]:
        """The columns of Table I: left and right pooled, then `total` and `official`."""
        groups: dict[str, list[int]] = {name: [] for name in FIRST_GROUPS}
        for joint, name in enumerate(self.joints):
            group = GROUP_NAMES.get(name) or sided(name, self.joints)[1]
            groups.setdefault(f"{group}_joint" if group in RESERVED else group, []).append(joint)
        return {
            **{name: joints for name, joints in groups.items() if joints},
            "total": list(range(len(self))),
            "official": [joint for joint, name in enumerate(self.joints) if name not in UNOFFICIAL],
        }


_MPII_JOINTS = (
    *("right_ankle", "right_knee", "right_hip", "left_hip", "left_knee", "left_ankle"),
    *("pelvis", "thorax", "upper_neck", "head_top"),
    *("right_wrist", "right_elbow", "right_shoulder", "left_shoulder", "left_elbow", "left_wrist"),
)
MPII = Skeleton(joints=_MPII_JOINTS, limbs=tuple(_usual_limbs(_MPII_JOINTS)))
_COCO_PAIRS = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
COCO_JOINTS = ("nose", *(f"{side}_{part}" for part in _COCO_PAIRS for side in ("left", "right")))


def named_skeleton(names: Iterable[str], limbs: Iterable[tuple[int, int]] = ()) -> Skeleton:
    """MPII's joints in any order give MPII's skeleton, so callers place joints by name."""
    joints = tuple(map(snake_name, names))
    if sorted(joints) == sorted(MPII.joints):
        return MPII
    return Skeleton.parse({"joints": joints, "limbs": list(limbs) or _usual_limbs(joints)}, "the skeleton: ")
