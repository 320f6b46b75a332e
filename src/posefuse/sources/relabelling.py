"""A photo that is labelled in several folders: whose labels count, and what they inherit from the others."""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath

import numpy as np

from posefuse.data.copies import Likeness
from posefuse.data.geometry import Array, overlap
from posefuse.data.names import label_name
from posefuse.data.photos import displayed_size
from posefuse.plumbing.errors import UserError
from posefuse.sources.annotations import HELD_OUT_COPY, Person, Round, box_or_span
from posefuse.sources.division import HELD_OUT_LEVELS
from posefuse.sources.grouping import clip_key, name_hint
from posefuse.sources.source import is_later_round, round_number
from posefuse.sources.stated import LABEL_KEYS

RELABELLED = "labelled again in a later round"
REPEATED = "repeated person"
GUESSED = "model-labelled, in a photo that a person has labelled"
SAME_PERSON_OVERLAP = 0.5
ROUNDING = 0.51  # pixels, by which two exports of the same labels may differ


def _state_two_clips(first: Person, second: Person) -> bool:
    return bool(first.video and second.video) and clip_key(first.video) != clip_key(second.video)


def _have_same_labels(first: Person, second: Person) -> bool:
    """What only one of the two states is no difference."""
    for one, other in ((first.category, second.category), (first.activity, second.activity)):
        if one and other and label_name(one) != label_name(other):
            return False
    has_same_joints = np.allclose(first.joints, second.joints, rtol=0, atol=ROUNDING, equal_nan=True)
    return has_same_joints and np.array_equal(first.visible, second.visible) and not _state_two_clips(first, second)


def _overlaps(person: Person, others: list[Person], growth: Array) -> Array:
    """Of their boxes or of the spans of their joints, whichever is more, since each tool draws boxes in its own way."""
    boxes = np.array([other.box * np.tile(growth, 2) for other in others])
    spans = np.array([box_or_span(None, other.joints * growth) for other in others])
    with np.errstate(invalid="ignore"):  # a single joint spans no area
        return np.fmax(overlap(person.box, boxes), overlap(box_or_span(None, person.joints), spans))


@dataclass(eq=False)
class _Labelling:
    """The people of one photo in one folder."""

    folder_name: str
    people: list[Person] = field(default_factory=list)
    replaced_by: "_Labelling | None" = None

    @property
    def first(self) -> Person:
        return self.people[0]

    @property
    def latest(self) -> "_Labelling":
        return self.replaced_by.latest if self.replaced_by else self

    @property
    def held_out_level(self) -> int:
        return max(HELD_OUT_LEVELS[person.split] for person in self.people)

    @cached_property
    def stem(self) -> str:
        return PurePosixPath(name_hint(self.first.image, self.first.original)).name

    @property
    def endings(self) -> list[str]:
        """`img1` for maze_img1.png, since a tool may put a prefix before a photo's name."""
        return [self.stem[separator.end() :] for separator in re.finditer(r"[_-]", self.stem)]

    def agrees_with(self, other: "_Labelling") -> bool:
        if len(self.people) != len(other.people):
            return False
        return all(any(_have_same_labels(one, two) for two in other.people) for one in self.people)


class Relabelling:
    """`files` has each photo's path by its name, and `twins` the first photo with the same bytes."""

    def __init__(self, rounds: list[Round], files: dict[str, str], twins: dict[str, str], likeness: Likeness) -> None:
        self._rounds, self._files, self._twins, self._likeness = rounds, files, twins, likeness
        self._by_content: dict[str, list[_Labelling]] = defaultdict(list)
        self._by_stem: dict[str, list[_Labelling]] = defaultdict(list)
        self._by_ending: dict[str, list[_Labelling]] = defaultdict(list)
        self._left_out: dict[str, list[Person]] = defaultdict(list)

    def resolve(self, people: list[Person]) -> dict[str, list[Person]]:
        """Returns the people whose labels do not count, by the reason.

        It changes the others in place, who inherit what they do not state. Where a correction takes over a photo's
        name, it also points that name in the caller's `files` to the correction's photo.
        """
        labellings: dict[tuple[int, str], _Labelling] = {}
        for person in people:
            key = person.round_index, person.image
            if key not in labellings:
                labellings[key] = _Labelling(self._rounds[person.round_index].name)
            labellings[key].people.append(person)
        for labelling in labellings.values():
            earlier = self._earlier_labellings(labelling)
            self._by_content[self._content(labelling)].append(labelling)
            self._by_stem[labelling.stem].append(labelling)
            for ending in labelling.endings:
                self._by_ending[ending].append(labelling)
            if earlier:
                self._settle(earlier, labelling)
        return self._left_out

    def _settle(self, all_earlier: list[_Labelling], later: _Labelling) -> None:
        """One labelling of the photo stays. The first of these rules that tells the two apart decides which."""
        # There are several only if one folder has the photo twice. The most held-out one then speaks for them.
        earlier = max(all_earlier, key=lambda labelling: labelling.held_out_level)
        both_state_splits = earlier.held_out_level and later.held_out_level
        if later.first.is_guess and not earlier.first.is_guess:
            # A model's guess never replaces a person's labels.
            self._leave_out([later], earlier, GUESSED)
        elif earlier.first.is_guess or is_later_round(later.folder_name, earlier.folder_name):
            # Anything replaces a guess, and a later round corrects an earlier one.
            self._inherit(later, earlier)
            self._take_name(later, earlier)
            self._leave_out(all_earlier, later, RELABELLED)
        elif both_state_splits and later.held_out_level > earlier.held_out_level:
            # A photo in two splits stays in the more held-out one.
            self._inherit(later, earlier)
            self._leave_out(all_earlier, later, HELD_OUT_COPY)
        elif both_state_splits and later.held_out_level < earlier.held_out_level:
            self._inherit(earlier, later)
            self._leave_out([later], earlier, HELD_OUT_COPY)
        elif later.agrees_with(earlier):
            # Either folder may be a backup, which matters only if they differ.
            self._inherit(earlier, later)
            self._leave_out([later], earlier, REPEATED)
        else:
            next_number = max(round_number(one.folder_name) for one in (earlier, later)) + 1
            raise UserError(
                f"{earlier.first.file} and {later.first.file} label {earlier.first.image} differently, and nothing "
                f"says which is right. Name the folder of corrections round{next_number}, or move a backup elsewhere."
            )

    def _leave_out(self, labellings: list[_Labelling], kept: _Labelling, reason: str) -> None:
        for labelling in labellings:
            labelling.replaced_by = kept
            self._left_out[reason] += labelling.people

    def _content(self, labelling: _Labelling) -> str:
        return self._twins.get(labelling.first.image, labelling.first.image)

    def _earlier_labellings(self, labelling: _Labelling) -> list[_Labelling]:
        """Those that count so far: of the same bytes, or else of the same picture under the same name."""

        def is_earlier(other: _Labelling) -> bool:
            return other.latest.first.round_index < labelling.first.round_index

        found = list(filter(is_earlier, self._by_content[self._content(labelling)]))
        if not found:  # a labelling tool may save a photo anew
            namesakes = filter(is_earlier, self._namesakes(labelling))
            found = [other for other in namesakes if self._is_same_frame(other.first, labelling.first)]
        return list(dict.fromkeys(other.latest for other in found))

    def _namesakes(self, labelling: _Labelling) -> list[_Labelling]:
        """Those with the same name, or with the same but for a prefix on either side."""
        without_prefix = [other for ending in labelling.endings for other in self._by_stem[ending]]
        return [*self._by_stem[labelling.stem], *without_prefix, *self._by_ending[labelling.stem]]

    def _is_same_frame(self, earlier: Person, later: Person) -> bool:
        if _state_two_clips(earlier, later):
            return False
        return self._likeness.are_copies(self._files[earlier.image], self._files[later.image], may_be_turned=False)

    def _take_name(self, later: _Labelling, earlier: _Labelling) -> None:
        """The split file and other rounds' predictions know a photo by its first name."""
        self._files[earlier.first.image] = self._files[later.first.image]
        for person in later.people:
            person.image = earlier.first.image

    def _inherit(self, kept: _Labelling, other: _Labelling) -> None:
        for person in kept.people:
            person.set_labels({label: getattr(person, label) or getattr(other.first, label) for label in LABEL_KEYS})
        with suppress(UserError):  # a photo that cannot be read is reported when it is cropped
            self._inherit_head_sizes(kept, other)

    def _inherit_head_sizes(self, kept: _Labelling, other: _Labelling) -> None:
        """A tool's export may have no place for a head rectangle, without which a person is not scored."""
        headless = [person for person in kept.people if np.isnan(person.head_size)]
        if not headless or all(np.isnan(person.head_size) for person in other.people):
            return
        own_size, other_size = (np.array(displayed_size(Path(self._files[one.first.image]))) for one in (kept, other))
        growth = own_size / other_size  # across and down, if a tool has resized the photo
        for person in headless:
            overlaps = _overlaps(person, other.people, growth)
            if overlaps.max() > SAME_PERSON_OVERLAP:
                person.head_size = other.people[overlaps.argmax()].head_size * float(growth.mean())
