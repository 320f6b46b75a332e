"""Photos and annotations to a store."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from posefuse.data.crops import Framing, cut_crop
from posefuse.data.geometry import Array
from posefuse.data.photos import content_digest, decode_photo, photo_bytes, photo_size
from posefuse.data.store import crop_checksum, split_of
from posefuse.data.store_writer import replacing_store, write_images, write_labels_and_seal
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import require_free_space
from posefuse.plumbing.progress import progress
from posefuse.plumbing.threads import map_ahead
from posefuse.sources.annotations import PHOTO_UNREADABLE, Annotations, Person
from posefuse.sources.division import DataSettings, Division, divide
from posefuse.sources.plausibility import misfit, require_stated_size
from posefuse.sources.roster import Roster

TOLERATED_MPII_MISFITS = 0.02  # the official annotations are used as they are, with their few slips
PHOTOS_AHEAD_PER_WORKER = 8


@dataclass
class _Row:
    """What the store holds of a person, beside their crop."""

    person: Person
    photo_size: Array
    photo_digest: int
    checksum: int


class _Cropping:
    def __init__(self, roster: Roster, framing: Framing) -> None:
        self.roster, self.framing = roster, framing
        self.to_photo = framing.to_photo(np.array([person.box for person in roster.people]))
        self.misfits: list[str] = []
        self.tolerated_misfits = TOLERATED_MPII_MISFITS * len(roster.people) if roster.is_mpii else 0
        self.done: list[_Row] = []

    def crops(self, workers: int) -> Iterator[Array]:
        by_photo: dict[str, list[int]] = defaultdict(list)
        for row, person in enumerate(self.roster.people):
            by_photo[person.image].append(row)
        results = map_ahead(self._cut, by_photo.values(), workers, PHOTOS_AHEAD_PER_WORKER * workers)
        with progress("Cropping", len(by_photo), "photo") as bar:
            for name, cut in zip(by_photo, results, strict=True):
                bar.update()
                if cut is None:
                    self.roster.lose(name, PHOTO_UNREADABLE, len(by_photo[name]))
                    self.roster.require_enough_photos()
                for record, pixels in cut or ():
                    self.done.append(record)
                    yield pixels

    def _cut(self, rows: list[int]) -> list[tuple[_Row, Array]] | None:
        people, affines = [self.roster.people[row] for row in rows], self.to_photo[rows]
        path = Path(self.roster.files[people[0].image])
        try:
            content = photo_bytes(path)
            photo = decode_photo(content, path)
        except UserError:
            return None
        size, digest = photo_size(photo), content_digest(content)
        cut = []
        for person, to_photo in zip(people, affines, strict=True):
            require_stated_size(person, path, size)
            if cause := misfit(person, size):
                self.misfits.append(cause)
                if len(self.misfits) > self.tolerated_misfits:
                    raise UserError(self.misfits[0])
            crop = cut_crop(photo, to_photo, self.framing.crop_size)
            cut.append((_Row(person, size, digest, crop_checksum(crop)), crop))
        return cut


def _label_arrays(rows: list[_Row], division: Division, framing: Framing) -> dict[str, Array]:
    people = [row.person for row in rows]
    boxes = np.array([person.box for person in people])
    joints = np.array([person.joints for person in people])
    labelled = np.isfinite(joints).all(axis=-1)
    return {
        "to_photo": framing.to_photo(boxes),
        "joints": np.where(labelled[..., None], joints, 0.0),
        "labelled": labelled,
        "visible": labelled & np.array([person.visible for person in people]),
        "head_size": np.array([person.head_size for person in people]),
        "area": np.array([person.area for person in people]),
        "box": boxes,
        "photo_size": np.array([row.photo_size for row in rows], np.int32),
        "photo_digest": np.array([row.photo_digest for row in rows], np.uint64),
        "image": np.array([person.image for person in people], np.dtypes.StringDType()),
        "fold": division.folds,
        "split": split_of(division.folds),
        "checksum": np.array([row.checksum for row in rows], np.uint32),
        **{kind: groups.indices for kind, groups in division.labels.items()},
    }


def convert(
    annotations: Annotations,
    photos: Path,
    store: Path,
    settings: DataSettings,
    *,
    workers: int,
    partial_photos: bool = False,
    listed: list[Person] | None = None,
    recorded: Mapping[str, int] | None = None,
) -> None:
    """`listed` are the people of a validation list. `recorded` has the folds that clips keep, by their names."""
    framing = settings.framing
    roster = Roster(annotations, photos, settings, partial_photos, listed or [])
    # A data set that cannot be split fails before the long work.
    division = divide(roster.people, roster.twins, settings, recorded or {}, roster.is_mpii)

    with replacing_store(store) as folder:
        require_free_space(folder, len(roster.people) * framing.crop_size**2 * 3, "the store")
        cropping = _Cropping(roster, framing)
        write_images(folder, cropping.crops(workers), len(roster.people), framing.crop_size)
        if len(cropping.done) < len(roster.people):  # some photos proved unreadable, so the folds are made again
            people = [row.person for row in cropping.done]
            division = divide(people, roster.twins, settings, recorded or {}, roster.is_mpii)
        attributes = {
            "dataset": annotations.dataset,
            **settings.model_dump(),
            "skeleton": annotations.skeleton.model_dump(),
            "names": {kind: groups.names for kind, groups in division.labels.items()},
            "entries": annotations.entries,
            "skipped": {reason: count for reason, count in sorted(roster.skipped.items()) if count},
            "skipped_photos": roster.skipped_photos,
            "notes": roster.notes,
        }
        write_labels_and_seal(folder, _label_arrays(cropping.done, division, framing), attributes)
