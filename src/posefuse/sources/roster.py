"""Who goes into the store: each person once, with their photo, in their latest round, and in one split."""

from collections import defaultdict
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np

from posefuse.data.copies import Likeness, find_twins
from posefuse.data.photos import UPLOAD_NAME, PhotoFolder
from posefuse.plumbing.errors import UserError
from posefuse.sources.annotations import (
    HELD_OUT_COPY,
    PHOTO_MISSING,
    PHOTO_UNREADABLE,
    UNCHECKED_LABELS,
    Annotations,
    Person,
    Round,
)
from posefuse.sources.division import HELD_OUT_LEVELS, DataSettings, hold_out
from posefuse.sources.grouping import name_across_splits, same_person
from posefuse.sources.relabelling import REPEATED, Relabelling

TOLERATED_LOSS = 0.01


def _by_photo(people: list[Person]) -> dict[str, list[Person]]:
    found = defaultdict(list)
    for person in people:
        found[person.image].append(person)
    return found


class Roster:
    """`people` are in the store's order. Whoever is left out is counted, and their photo is named."""

    def __init__(
        self, annotations: Annotations, photos: Path, settings: DataSettings, partial_photos: bool, listed: list[Person]
    ) -> None:
        self.is_mpii, self.notes = annotations.is_mpii, list(annotations.notes)
        self.skipped, self.skipped_photos = annotations.skipped.copy(), dict(annotations.skipped_photos)
        self.files: dict[str, str] = {}  # each photo's path, by its name in the store
        self._photos, self._partial_photos = photos, partial_photos
        self._lost = [name for name, why in self.skipped_photos.items() if why in (PHOTO_MISSING, PHOTO_UNREADABLE)]
        self._rounds = [Round(annotations.first_round_name, photos), *annotations.later_rounds]
        self._likeness = Likeness()

        self.people = self._with_photos(annotations, settings)
        self._annotated_photos = len(self._lost) + len(self.files)
        self.require_enough_photos()
        self.twins = find_twins(self.files)
        if annotations.later_rounds:
            self._keep_latest_labels()
        self.notes += hold_out(self.people, listed, settings)
        if self.people[0].file.suffix.lower() != ".mat":  # MPII's own file counts as it is
            self._leave_out_repeats()
        self._leave_out_leaks()
        if any(person.is_guess for person in self.people) and UNCHECKED_LABELS not in self.notes:
            self.notes.append(UNCHECKED_LABELS)
        # The people of one photo lie together, since `convert.py` crops photo by photo.
        self.people = [person for people in _by_photo(self.people).values() for person in people]

    def lose(self, name: str, reason: str, people: int) -> None:
        if self.skipped_photos.get(name) not in (PHOTO_MISSING, PHOTO_UNREADABLE):
            self._lost.append(name)
        self.skipped_photos[name] = reason
        self.skipped[reason] += people

    def require_enough_photos(self) -> None:
        lost, annotated = len(self._lost), self._annotated_photos
        allowed = annotated - 1 if self._partial_photos else TOLERATED_LOSS * annotated
        if lost <= allowed:
            return
        advice = "To go on with the photos that you have, set partial_photos: true (--partial-photos)."
        if lost == annotated:
            advice = "Put the photos in a folder named images, beside the annotations."
        raise UserError(
            f"{lost:,} of {annotated:,} annotated photos are missing or unreadable in {self._photos}, "
            f"such as {', '.join(self._lost[:3])}.\n{advice}"
        )

    def _leave_out(self, unwanted: list[Person], reason: str) -> None:
        if not unwanted:
            return
        for person in unwanted:
            self.skipped[reason] += 1
            self.skipped_photos.setdefault(person.image, reason)
        identities = set(map(id, unwanted))
        self.people = [person for person in self.people if id(person) not in identities]

    def _with_photos(self, annotations: Annotations, settings: DataSettings) -> list[Person]:
        """From here on a photo goes by its path in its round's folder, however the annotations spell it."""
        folders = [PhotoFolder(one.photos, (other.photos for other in self._rounds)) for one in self._rounds]
        names: dict[str, str] = {}  # by path
        uploads: dict[tuple[int, str], str] = {}  # by round and path
        people = []
        for person in annotations.people:
            folder = folders[person.round_index]
            found = folder.name_of(person.image, person.file)
            if not found:
                self.lose(person.image, PHOTO_MISSING, 1)
                continue
            path = f"{folder.folder}/{found}"
            if path not in names:
                is_name_taken = found in self.files
                names[path] = f"{self._rounds[person.round_index].name}/{found}" if is_name_taken else found
                self.files[names[path]] = path
            if UPLOAD_NAME.fullmatch(person.image) and not UPLOAD_NAME.fullmatch(found):
                first = uploads.setdefault((person.round_index, path), person.image)
                if first != person.image:
                    raise UserError(f"{path} could be the upload {first} or {person.image}; export with the images")
            # MPII's centres sit high on the body, so its boxes move down.
            box = settings.framing.recentre(person.box) if annotations.is_mpii else person.box
            people.append(replace(person, image=names[path], box=box))
        return people

    def _keep_latest_labels(self) -> None:
        relabelling = Relabelling(self._rounds, self.files, self.twins, self._likeness)
        for reason, people in relabelling.resolve(self.people).items():
            self._leave_out(people, reason)
        self.twins = find_twins({person.image: self.files[person.image] for person in self.people})

    def _leave_out_repeats(self) -> None:
        """A person who is listed twice counts once, in the more held-out of their splits."""
        repeats: list[Person] = []
        for people in _by_photo(self.people).values():
            kept: list[Person] = []
            for person in sorted(people, key=lambda person: -HELD_OUT_LEVELS[person.split]):
                is_repeat = any(same_person(person, other) < np.inf for other in kept)
                (repeats if is_repeat else kept).append(person)
        self._leave_out(repeats, REPEATED)

    def _leave_out_leaks(self) -> None:
        """Where stated splits share a photo, or copies of it, the more held-out one keeps it."""
        stated = [person for person in self.people if person.split]
        highest: dict[str, int] = defaultdict(int)  # for each photo, the level of its most held-out copy
        namesakes: dict[str, set[str]] = defaultdict(set)
        for person in stated:
            photo = self.twins.get(person.image, person.image)
            highest[photo] = max(highest[photo], HELD_OUT_LEVELS[person.split])
            namesakes[name_across_splits(person.image, person.original)].add(photo)

        own_levels, unproven = dict(highest), set()
        for photos in namesakes.values():
            for lower, higher in combinations(sorted(photos, key=lambda photo: (own_levels[photo], photo)), 2):
                if own_levels[lower] == own_levels[higher]:
                    continue
                if self._likeness.are_copies(self.files[lower], self.files[higher], may_be_turned=True):
                    highest[lower] = max(highest[lower], own_levels[higher])
                else:
                    unproven.add(lower)
        leaks = [one for one in stated if HELD_OUT_LEVELS[one.split] < highest[self.twins.get(one.image, one.image)]]
        self._leave_out(leaks, HELD_OUT_COPY)
        if kept := sorted(photo for photo in unproven if highest[photo] == own_levels[photo]):
            self.notes.append(
                f"{len(kept):,} photos, such as {kept[0]}, are named like held-out ones but show something else, and "
                "are kept. If they are cropped or warped copies, scores are too high: set data.split_by: anew."
            )
