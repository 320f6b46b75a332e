"""What a file may state about a person besides their joints, under the names that tools give it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from posefuse.data.geometry import Array
from posefuse.data.mirror import is_mirror_order
from posefuse.data.names import snake_name
from posefuse.plumbing.errors import UserError, suggestion
from posefuse.sources.annotations import Annotations

# Each field of a person, and the keys or columns that state it, best first.
LABEL_KEYS = {
    "category": ("category",),
    "activity": ("activity",),
    "video": ("video", "video_name", "video_id", "vid_id", "clip", "clip_id", "sequence_id", "seq_id"),
    "split": ("split", "subset"),
}
ALL_LABEL_KEYS = frozenset(key for keys in LABEL_KEYS.values() for key in keys)
SPLIT_WORD = re.compile(r"(?<![a-z])(train(?:ing)?|val(?:id|idation)?|test(?:ing)?)(?![a-z])", re.IGNORECASE)
# A folder such as train_set or val2017, but not balance_test.
SPLIT_FOLDER = re.compile(rf"{SPLIT_WORD.pattern}[ _-]?(set|data|split|images|\d{{4}})?", re.IGNORECASE)
SPLIT_OF_START = {"tr": "train", "va": "validation", "te": "test"}

SCORE_KEYS = ("score", "confidence", "conf", "likelihood")
LEAST_LABEL_SCORE = 0.5
UNSURE_PERSON = f"guessed person with a score below {LEAST_LABEL_SCORE}"
UNSURE_JOINT = f"guessed joint with a score below {LEAST_LABEL_SCORE}"
MERGED_PEOPLE = "people who cannot be told apart"


def split_named_in(text: str) -> str:
    """Empty if the text has no word such as train, val or test."""
    found = SPLIT_WORD.search(text)
    return SPLIT_OF_START[found[1][:2].lower()] if found else ""


def _text(value: Any) -> str:
    return "" if value is None else str(value).strip()


def stated_labels(notes: Iterable[Any]) -> dict[str, str]:
    """The fields of a person that these mappings state. A later mapping wins."""
    labels = {}
    for note in notes:
        if not isinstance(note, dict) or ALL_LABEL_KEYS.isdisjoint(note):
            continue
        for label, keys in LABEL_KEYS.items():
            key = next((key for key in keys if _text(note.get(key))), None)
            if key and label != "split":
                labels[label] = _text(note[key])
            elif key and (split := split_named_in(_text(note[key]))):
                labels[label] = split
            elif key == "split":  # a subset may have any name, such as CVAT's `default`
                raise ValueError(f"its split is {note[key]!r}; write train, validation, test or nothing")
    return labels


def without_unsure_joints(joints: Array, scores: Array, annotations: Annotations, photo: str) -> Array:
    """A model's guess with a low score is no label. A score of NaN is that of a joint which nobody guessed."""
    is_unsure = (scores < LEAST_LABEL_SCORE) & np.isfinite(joints).all(axis=1)
    annotations.skip(UNSURE_JOINT, photo, int(is_unsure.sum()))
    return np.where(is_unsure[:, None], np.nan, joints)


def partners_of_pairs(pairs: Iterable[Sequence[str]]) -> dict[str, str]:
    partners: dict[str, str] = {}
    for first, second in pairs:
        if partners.setdefault(first, second) != second or partners.setdefault(second, first) != first:
            raise ValueError(f"{first} or {second} is in two mirror pairs")
    return partners


def partners_of_order(names: Sequence[str], order: Sequence[int] | None) -> dict[str, str]:
    """From a `flip_idx`. One that swaps nothing states nothing: Roboflow writes that for any skeleton."""
    if not order:
        return {}
    if not is_mirror_order(order, len(names)):
        raise ValueError(f"flip_idx is {list(order)}, which does not pair the {len(names)} joints")
    if list(order) == sorted(order):
        return {}
    return {name: names[partner] for name, partner in zip(names, order, strict=True)}


def read_mirror_file(path: Path, joints: Sequence[str]) -> Mapping[str, str]:
    """Each line has the two names of a pair, or the one name of a joint in the middle."""
    pairs = []
    try:
        for number, line in enumerate(path.read_text(encoding="utf-8-sig").splitlines(), start=1):
            cells = [snake_name(cell.strip(" \"'")) for cell in re.split(r"[,;\t]", line)]
            names = [name for name in cells if name]
            if len(names) == 1 and names[0] not in joints:  # spaces may also part the two names
                names = list(map(snake_name, line.strip(",;\t").split()))
            for name in names:
                if name not in joints:
                    raise ValueError(f"line {number} names {name!r}, which is no joint.{suggestion(name, joints)}")
            if len(names) > 2:
                raise ValueError(f"line {number} has more than the two names of a pair")
            if names:
                pairs.append((names[0], names[-1]))
        return partners_of_pairs(pairs)
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text; save it as that") from error
    except ValueError as error:
        raise UserError(f"{path}: {error}") from error
