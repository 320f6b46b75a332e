"""Joining predictions that name their photos to the people of the truth.

As in COCO's scorer, the most confident prediction chooses first, and only within its category. A person is scored on
the first guess that is like them, so a better guess that is less confident gains nothing. A guess that is like
nobody is passed over, since it may be of someone who is not annotated. A note says how often that mattered.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Self

import numpy as np

from posefuse.data.geometry import Array, box_side
from posefuse.data.names import coco_id, loose_name
from posefuse.data.photos import PhotoNames
from posefuse.plumbing.errors import UserError
from posefuse.scoring.oks import similarities
from posefuse.scoring.pckh import Truth
from posefuse.scoring.records import confidence, joint_names, record_joints
from posefuse.sources.annotations import Annotations
from posefuse.sources.coco import Record, corners

SAME_BOX = 0.01  # pixels
# Below this OKS, a prediction may be of a neighbour. With COCO's 0.5, more poor guesses could be tried again for free.
LEAST_SIMILARITY = 0.3


@dataclass(frozen=True)
class CocoIds:
    """Of each person of the truth, if its file has them."""

    images: list[object]
    annotations: list[object]
    categories: list[str | None]
    # The order in which each category lists the joints.
    category_joints: dict[str, list[str]]

    @classmethod
    def of(cls, annotations: Annotations) -> Self:
        images = [person.image_id for person in annotations.people]
        ids = [person.annotation_id for person in annotations.people]
        return cls(images, ids, [person.category_id for person in annotations.people], annotations.category_joints)

    def of_scored_categories(self, records: list[Record], path: Path) -> tuple[list[Record], list[str]]:
        """The predictions that are of a category which the truth's people have, and a note on the others."""
        known = set(self.categories)
        kept = [record for record in records if any(_may_pair(record, category) for category in known)]
        if records and not kept:
            raise UserError(
                f"{path} has the category_id {records[0]['category_id']}, and the truth's people have "
                f"{', '.join(sorted(map(str, known)))}; predictions count only within their category"
            )
        others = len(records) - len(kept)
        return kept, [f"{others:,} predictions are of categories that are not scored."] if others else []


@dataclass(frozen=True)
class _Guess:
    record: Record
    joints: Array  # (joints, 2)
    box: Array  # NaN if it has none
    confidence: float


def _may_pair(record: Record, category: str | None) -> bool:
    stated = record.get("category_id")
    return stated is None or category is None or str(stated) == category


def names_its_photo(record: Record) -> bool:
    return not {"file", "file_name", "image", "image_id"}.isdisjoint(record)


def _stem_id(name: object) -> str:
    return coco_id(PurePosixPath(loose_name(str(name))).stem)


class _Photos:
    def __init__(self, truth: Truth, ids: CocoIds | None) -> None:
        names = truth.image.tolist()
        self._names, self._has_ids = PhotoNames(names), ids is not None
        self._by_id: dict[str, set[str]] = defaultdict(set)
        for key, name in zip(map(str, ids.images) if ids else map(_stem_id, names), names, strict=True):
            self._by_id[key].add(name)

    def of(self, record: Record) -> str | None:
        if spelling := record.get("file") or record.get("file_name") or record.get("image"):
            found = self._names.matches(str(spelling))
        else:
            spelling = record["image_id"]
            found = sorted(self._by_id.get(str(spelling) if self._has_ids else _stem_id(spelling), ()))
        if len(found) > 1:
            raise ValueError(f"its photo {spelling} could be {found[0]} or {found[1]}")
        return found[0] if found else None


class _Pairing:
    """Each way to choose takes a guess and the rows that are still free, and gives one of them or None."""

    def __init__(self, truth: Truth, ids: CocoIds | None) -> None:
        self.truth, self.ids = truth, ids

    def _named(self, guess: _Guess, rows: list[int]) -> int | None:
        wanted = guess.record.get("annotation_id")
        if not self.ids or wanted is None:
            return None
        return next((row for row in rows if self.ids.annotations[row] == wanted), None)

    def _same_box(self, guess: _Guess, rows: list[int]) -> int | None:
        same = [row for row in rows if np.all(np.abs(guess.box - self.truth.box[row]) < SAME_BOX)]
        return self._nearest(guess, same) if same else None

    def _most_similar(self, guess: _Guess, rows: list[int]) -> int | None:
        likeness = similarities(guess.joints, self.truth, rows)
        return rows[likeness.argmax()] if likeness.max() >= LEAST_SIMILARITY else None

    def _nearest(self, guess: _Guess, rows: list[int]) -> int:
        truth = self.truth
        gaps = np.linalg.norm(guess.joints - truth.joints[rows], axis=-1) / box_side(truth.box[rows])[:, None]
        costs = np.where(truth.labelled[rows], np.fmin(gaps, 1), 0).sum(axis=1)
        return rows[(costs / truth.labelled[rows].sum(axis=1).clip(1)).argmin()]

    def pair(self, guesses: list[_Guess], rows: list[int]) -> dict[int, _Guess]:
        """Within one photo. Guesses that state whom they are for come first, and those that are like nobody last."""
        ways: list[Callable[[_Guess, list[int]], int | None]]
        ways = [self._named, self._same_box, self._most_similar, self._nearest]
        waiting = sorted(guesses, key=lambda guess: -guess.confidence)
        paired: dict[int, _Guess] = {}
        for choose in ways:
            unpaired = []
            for guess in waiting:
                free = [row for row in rows if row not in paired and self._is_of_category(guess, row)]
                row = choose(guess, free) if free else None
                if row is None:
                    unpaired.append(guess)
                else:
                    paired[row] = guess
            waiting = unpaired
        return paired

    def _is_of_category(self, guess: _Guess, row: int) -> bool:
        return not self.ids or _may_pair(guess.record, self.ids.categories[row])


def _guess(record: Record, names: Sequence[str], truth: Truth) -> _Guess:
    joints = record_joints(record, names, truth)
    box = corners(record["bbox"]) if record.get("bbox") else np.full(4, record.get("box", np.nan), float)
    return _Guess(record, joints, box, confidence(record, names))


def _later_tries(paired: list[_Guess], guesses: list[_Guess]) -> int:
    taken = set(map(id, paired))
    best_unpaired = max((guess.confidence for guess in guesses if id(guess) not in taken), default=-np.inf)
    return sum(guess.confidence < best_unpaired for guess in paired)


def match(
    records: list[Any], truth: Truth, ids: CocoIds | None, path: Path, names: list[tuple[str, ...]] | None = None
) -> tuple[Array, list[str]]:
    """(people, joints, 2), NaN for a person without a prediction, and notes on whatever found no partner.

    `names` has each record's joints, where they were worked out against a truth that had more.
    """
    photos, rows_of = _Photos(truth, ids), defaultdict(list)
    for row, name in enumerate(truth.image.tolist()):
        rows_of[name].append(row)
    guesses: dict[str | None, list[_Guess]] = defaultdict(list)
    for position, record in enumerate(records):
        try:
            own_names = names[position] if names else joint_names(record, truth, {})
            guesses[photos.of(record)].append(_guess(record, own_names, truth))
        except (KeyError, ValueError, TypeError) as error:
            raise UserError(f"{path}: entry {position + 1} cannot be scored: {error}") from error
    elsewhere = len(guesses.pop(None, ()))
    if not guesses:
        raise UserError(f"{path} names none of the truth's photos, such as {truth.image[0]}")

    pairing, predicted = _Pairing(truth, ids), np.full(truth.joints.shape, np.nan)
    matched = later_tries = 0
    for photo, some in guesses.items():
        pairs = pairing.pair(some, rows_of[photo])
        for row, guess in pairs.items():
            predicted[row] = guess.joints
        matched += len(pairs)
        later_tries += _later_tries(list(pairs.values()), some)
    counts = {
        f"of {len(predicted):,} people have no prediction, and count as misses": len(predicted) - matched,
        "predictions are for photos that the truth does not have": elsewhere,
        "predictions are for more people than their photos have annotated": len(records) - elsewhere - matched,
        "people are scored on a prediction that is less confident than an unpaired one in its photo": later_tries,
    }
    return predicted, [f"{count:,} {what}." for what, count in counts.items() if count]
