"""Which joint each one becomes in a mirror: as stated, or else as far as the names leave no doubt."""

import re
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from itertools import combinations

from posefuse.data.names import snake_name

# In this file, beside the annotations, users state the pairs that their labelling tool cannot.
MIRROR_FILE = "mirror.txt"
OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}
SIDE_PATTERNS = (
    re.compile(r"(?:^|(?<=[_\d]))(left|right|l|r)(?=[_\d]|$)"),
    re.compile("^(left|right|l|r)"),
    re.compile("(left|right)$"),
)
# A name that is made of these parts, places and numbers lies on the body's midline, such as tail_base or spine2.
MIDLINE_PARTS = (
    "head|crown|forehead|nose|snout|beak|chin|throat|neck|nape|withers|chest|sternum|thorax|spine|back|body|torso|"
    "trunk|belly|abdomen|pelvis|sacrum|tail"
)
PLACES = "top|bottom|upper|lower|front|rear|base|root|start|middle|mid|centre|center|end|tip|of"
MIDLINE_NAME = re.compile(rf"({PLACES}|[\d_])*({MIDLINE_PARTS})({MIDLINE_PARTS}|{PLACES}|[\d_])*")
ALIKE = 0.5  # the similarity of `fl` and `fr`


def sided(name: str, names: Sequence[str]) -> tuple[str, str, str | None]:
    """A joint's side (`left`, `right` or `middle`), its name without the side, and its name in a mirror."""
    for pattern in SIDE_PATTERNS:
        match = pattern.search(name)
        if not match:
            continue
        before, after = name[: match.start()], name[match.end() :]
        partner = before + OTHER_SIDE[match[1]] + after
        is_whole_word = pattern is SIDE_PATTERNS[0]
        if is_whole_word or partner in names:  # in `lwrist` the letter is a side, in `leg` it is not
            side = "left" if match[1][0] == "l" else "right"
            return side, snake_name(f"{before}_{after}") or name, partner if partner in names else None
    return "middle", name, name


def _may_be_a_pair(first: str, second: str) -> bool:
    """As fl_paw and fr_paw may be, or wing1 and wing2."""
    first, second = re.sub(r"\d", "", first), re.sub(r"\d", "", second)
    share_a_word = not set(first.split("_")).isdisjoint(second.split("_"))
    return share_a_word or SequenceMatcher(None, first, second).ratio() >= ALIKE


def doubtful_joints(names: Sequence[str]) -> list[str]:
    """A joint or two of which the names do not say where they go in a mirror. Empty if there are none."""
    unsided = []
    for name in names:
        side, _, partner = sided(name, names)
        has_two_sides = len(re.findall("left|right", name)) > 1  # such as left_eye_right_corner
        if partner is None or has_two_sides or sided(partner, names)[2] != name:
            return [name]
        if side == "middle" and not MIDLINE_NAME.fullmatch(name):
            unsided.append(name)
    return next((list(pair) for pair in combinations(unsided, 2) if _may_be_a_pair(*pair)), [])


def mirror_order(names: Sequence[str], stated: Mapping[str, str]) -> tuple[int, ...] | None:
    """None if there is no pair, or any doubt. `stated` has the partners of some joints; the rest go by their names."""
    rest = [name for name in names if name not in stated]
    if doubtful_joints(rest):
        return None
    partners = [stated[name] if name in stated else sided(name, rest)[2] for name in names]
    if partners == list(names):
        return None
    return tuple(names.index(partner) for partner in partners)


def is_mirror_order(order: Sequence[int], count: int) -> bool:
    """Mirroring twice must put every joint back."""
    return sorted(order) == list(range(count)) and all(order[partner] == joint for joint, partner in enumerate(order))
