"""An Ultralytics pose data set: a YAML file, photos under images/, and a text file for each under labels/."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from posefuse.data.geometry import Array
from posefuse.data.names import snake_name
from posefuse.data.photos import PHOTO_SUFFIXES, displayed_size, files_under
from posefuse.data.skeleton import COCO_JOINTS, named_skeleton
from posefuse.plumbing.errors import UserError
from posefuse.sources.annotations import (
    NO_JOINTS,
    PHOTO_MISSING,
    PHOTO_UNREADABLE,
    Annotations,
    Person,
    box_or_span,
    read_yaml,
    without_placeholders,
)
from posefuse.sources.coco import FLAGS, UNLABELLED, VISIBLE, mend_two_valued_flags
from posefuse.sources.stated import LEAST_LABEL_SCORE, UNSURE_PERSON, partners_of_order, without_unsure_joints

SPLIT_KEYS = {"train": "train", "val": "validation", "valid": "validation", "validation": "validation", "test": "test"}
BOX_NUMBERS = 5  # a line starts with the class, and the box's centre and size


def _labels_beside(path: Path) -> Path:
    """Ultralytics' rule: the last folder named images becomes labels. Without one, labels lie with the photos."""
    before, found, after = f"{path.as_posix()}/".rpartition("/images/")
    return Path(f"{before}/labels/{after}") if found else path


def _label_file(photo: Path) -> Path:
    return _labels_beside(photo).with_suffix(".txt")


def _lines(path: Path) -> list[str]:
    try:
        return [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines()]
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text; save it as that") from error


class Layout:
    """Where the YAML file says that the photos of each split are."""

    def __init__(self, path: Path) -> None:
        self.path, self.config = path.absolute(), read_yaml(path)
        if "kpt_shape" not in self.config:
            raise UserError(f"{path} has no kpt_shape, so it is not an Ultralytics pose data set")
        self.photos: dict[str, list[Path]] = {}
        self.lists: list[Path] = []
        self.folders: list[Path] = []
        self.absent: list[str] = []  # photos that a list names
        for key, split in SPLIT_KEYS.items():
            stated = self.config.get(key) or []
            entries = stated if isinstance(stated, list) else [stated]
            photos = []
            for entry in entries:
                found = self._photos_of(str(entry))
                if not found and split != "test":  # Roboflow names a test folder also where it made none
                    raise UserError(f"{path} names {entry} for the {split} split, and there are no photos there")
                photos += found
            if photos and photos != self.photos.get("train"):  # people who have no validation set name train twice
                self.photos[split] = photos
        if not self.photos:
            raise UserError(f"{path} names no folder or list of photos under train, val or test that is here")
        folders = {photo.parent for photos in self.photos.values() for photo in photos}
        is_inside = all(folder.is_relative_to(self.path.parent) for folder in folders)
        self.root = self.path.parent if is_inside else Path(os.path.commonpath(list(folders)))

    def _places(self, stated: str, beside: Path) -> Iterator[Path]:
        """Best first. Data sets get moved, and Roboflow writes ../train for what lies beside the file."""
        path = Path(stated.replace("\\", "/"))
        parts = [part for part in path.parts if part not in ("..", path.anchor)]
        yield beside.joinpath(*parts)
        yield beside / str(self.config.get("path") or "") / path
        yield beside / path
        is_foreign = path.is_absolute() or ":" in stated or path.suffix.lower() in PHOTO_SUFFIXES
        if is_foreign:  # its end may still hold, down to a folder and a name
            yield from (beside.joinpath(*parts[start:]) for start in range(1, len(parts) - 1))

    def _find(self, stated: str, beside: Path) -> Path | None:
        found = next(filter(Path.exists, self._places(stated, beside)), None)
        return found and Path(os.path.normpath(found))

    def _photos_of(self, entry: str) -> list[Path]:
        found = self._find(entry, self.path.parent)
        if found is None:
            return []
        if found.is_dir():
            self.folders.append(found)
            return files_under(found, PHOTO_SUFFIXES)
        self.lists.append(found)
        listed = {line: self._find(line, found.parent) for line in _lines(found) if line}
        self.absent += [line for line, photo in listed.items() if photo is None]
        return [photo for photo in listed.values() if photo]

    def label_files(self) -> list[Path]:
        """Those of the photos, and any others in the same folders."""
        of_photos = (_label_file(photo) for photos in self.photos.values() for photo in photos)
        in_folders = (file for folder in self.folders for file in files_under(_labels_beside(folder), (".txt",)))
        return sorted({*filter(Path.is_file, of_photos), *(file for file in in_folders if file.name != "classes.txt")})


def _names_by_class(config: dict[str, Any], count: int) -> dict[int, list[str]]:
    """Empty if the file names no joints. sleap-io writes them as node_names."""
    stated = config.get("kpt_names") or config.get("node_names") or {}
    if isinstance(stated, list):
        stated = dict(enumerate(stated)) if isinstance(stated[0], list) else {0: stated}
    names = {int(kind): [snake_name(str(name)) for name in listed] for kind, listed in stated.items()}
    if any(len(listed) != count for listed in names.values()):
        raise ValueError(f"kpt_names does not have the {count} joints of kpt_shape")
    return names


def _default_names(count: int, flip: list[int] | None) -> list[str]:
    is_coco = flip == named_skeleton(COCO_JOINTS).mirrored
    return list(COCO_JOINTS) if is_coco else [f"point_{joint}" for joint in range(count)]


class _Reader:
    def __init__(self, config: dict[str, Any], path: Path) -> None:
        self.count, self.numbers_each = map(int, config["kpt_shape"])
        if self.numbers_each not in (2, 3):
            raise ValueError("the second number of kpt_shape must be 2 or 3")
        self.by_class = _names_by_class(config, self.count)
        self.names = next(iter(self.by_class.values()), _default_names(self.count, config.get("flip_idx")))
        self.annotations = Annotations(path.name, named_skeleton(self.names))
        self.annotations.partners = partners_of_order(self.names, config.get("flip_idx"))

    def _joints(self, points: Array, size: Array, photo: str) -> tuple[Array, Array]:
        """In pixels, and whether each is visible. Labels that a model saved have its scores in place of flags."""
        joints = without_placeholders(points[:, :2]) * size
        third = points[:, 2] if self.numbers_each == 3 else np.full(self.count, VISIBLE)
        joints[third == UNLABELLED] = np.nan
        if FLAGS.issuperset(third.tolist()):
            return joints, third == VISIBLE
        if not ((third >= 0) & (third <= 1)).all():
            raise ValueError("a keypoint's third number must be 0, 1 or 2, or a score from 0 to 1")
        return without_unsure_joints(joints, third, self.annotations, photo), np.ones(self.count, bool)

    def person(self, line: str, photo: str, size: Array) -> Person | None:
        numbers, length = np.array(line.split(), float), BOX_NUMBERS + self.count * self.numbers_each
        if len(numbers) not in (BOX_NUMBERS, length, length + 1):  # the one more is a score
            raise ValueError(f"it has {len(numbers)} numbers, where kpt_shape makes {length}")
        kind, joint_names = int(numbers[0]), self.annotations.skeleton.joints
        names = self.by_class.get(kind, self.names)
        if len(numbers) == BOX_NUMBERS:
            self.annotations.skip(NO_JOINTS, photo)
        elif len(numbers) > length and numbers[-1] < LEAST_LABEL_SCORE:
            self.annotations.skip(UNSURE_PERSON, photo)
        elif sorted(names) != sorted(joint_names):
            self.annotations.skip(f"another skeleton (class {kind})", photo)
        else:
            points = numbers[BOX_NUMBERS:length].reshape(self.count, -1)[[names.index(name) for name in joint_names]]
            joints, visible = self._joints(points, size, photo)
            centre, sides = numbers[1:BOX_NUMBERS].reshape(2, 2) * size
            box = np.concatenate([centre - sides / 2, centre + sides / 2])
            return Person(photo, joints, visible, box_or_span(box, joints), np.nan)
        return None

    def add_photo(self, photo: Path, name: str, split: str) -> None:
        file = _label_file(photo)
        lines = {number: line for number, line in enumerate(_lines(file), start=1) if line and line[0] != "#"}
        self.annotations.entries += len(lines)
        try:
            size = np.array(displayed_size(photo))
        except (UserError, OSError):
            self.annotations.skip(PHOTO_UNREADABLE, name, len(lines))
            return
        for number, line in lines.items():
            try:
                if person := self.person(line, name, size):
                    person.split, person.entry = split, f"line {number} of {file.name}"
                    self.annotations.add(person)
            except (ValueError, OverflowError) as error:
                raise UserError(f"{file}, line {number}: {error}") from error


def read_ultralytics(path: Path) -> Annotations:
    layout = Layout(path)
    try:
        reader = _Reader(layout.config, path)
    except (ValueError, TypeError, AttributeError) as error:
        raise UserError(f"{path} cannot be read as an Ultralytics pose data set: {error}") from error
    files, used = set(layout.label_files()), set()
    for split, photos in layout.photos.items():
        for photo in photos:
            if _label_file(photo) in files:  # a photo without one shows nobody
                used.add(_label_file(photo))
                name = photo.relative_to(layout.root).as_posix()
                reader.add_photo(photo, name, split if len(layout.photos) > 1 else "")
    annotations = reader.annotations
    for file in sorted(files - used):
        annotations.skip(PHOTO_MISSING, f"{file.parent.name}/{file.stem}", sum(map(bool, _lines(file))))
    for name in layout.absent:
        annotations.skip(PHOTO_MISSING, name)
    mend_two_valued_flags(annotations)
    return annotations
