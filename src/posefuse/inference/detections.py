"""Boxes from a COCO detections file."""

from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from posefuse.data.geometry import Array, has_area
from posefuse.data.names import coco_id
from posefuse.data.skeleton import Skeleton
from posefuse.inference.classes import animal_joint, class_needed, classes_named, classes_of_people, is_of_people
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import read_json
from posefuse.sources.annotations import require_small_enough
from posefuse.sources.coco import Record, corners

LEAST_BOX_SCORE = 0.3
# From the labels that an entry states, by kind, to the index of a model's activity.
ReadActivity = Callable[[dict[str, str]], int | None]


class Detection(NamedTuple):
    box: Array
    track: int | str | None = None
    activity: int | None = None


def _taken_classes(whole: Record, skeleton: Skeleton, wanted: str | None, owner: str) -> set[str]:
    categories = whole.get("categories") or []
    names = {str(kind["id"]): str(kind["name"]) for kind in categories}
    numbers = sorted({str(record["category_id"]) for record in whole["annotations"] if "category_id" in record})
    present = {number: names.get(number, "") for number in numbers}
    if not present:
        return set()
    if wanted:
        return classes_named(wanted, names | present, owner)
    people = classes_of_people(names)
    if joint := animal_joint(skeleton):
        if len(present) > 1 or people.issuperset(present):
            raise class_needed(present, owner, joint)
        return set(present)
    if len(present) == 1 and not is_of_people(skeleton):
        return set(present)
    if categories:
        return people or {str(kind["id"]) for kind in categories if kind.get("keypoints") or len(categories) == 1}
    # COCO's own ids start at 1, with people. A detector that has a class 0 counts from there.
    return {"0" if "0" in present else "1"}


def _stated_labels(record: Record, photo: Record) -> dict[str, str]:
    """A person's own come before their photo's. CVAT keeps them under `attributes`."""
    attributes = record.get("attributes")
    stated = {**photo, **(attributes if isinstance(attributes, dict) else {}), **record}
    return {kind: stated[kind] for kind in ("activity", "category") if isinstance(stated.get(kind), str)}


class Detections:
    """Takes a detector's list of results, or a whole COCO file with `images` and `annotations`."""

    def __init__(
        self, path: Path, least_score: float, skeleton: Skeleton, wanted_class: str | None, read_activity: ReadActivity
    ) -> None:
        require_small_enough(path)
        content = read_json(path)
        self.path, self._least_score, self._read_activity = path, least_score, read_activity
        self.dropped: Counter[str] = Counter()
        self._found: dict[str, dict[int | None, list[Detection]]] = defaultdict(lambda: defaultdict(list))
        self._faults: dict[str, str] = {}  # each fails only its own photo or video
        self._used: set[tuple[str, int | None]] = set()
        try:
            whole = content if isinstance(content, dict) else {"annotations": content}
            photos = {str(photo["id"]): photo for photo in whole.get("images", [])}
            self._classes = _taken_classes(whole, skeleton, wanted_class, str(path))
            for record in whole["annotations"]:
                self._add(record, photos.get(str(record.get("image_id")), {}))
        except KeyError as error:
            raise UserError(f"{path} is not a COCO detections file: {error} is missing") from error
        except (TypeError, ValueError, AttributeError) as error:
            raise UserError(f"{path} is not a COCO detections file: {error}") from error

    def _why_left_out(self, record: Record, box: Array) -> str | None:
        if "category_id" in record and str(record["category_id"]) not in self._classes:
            return f"of class {record['category_id']}, which --class would take"
        if record.get("iscrowd"):
            return "crowd regions"
        if not record.get("score", 1) >= self._least_score:
            return f"scored under {self._least_score}"
        return None if has_area(box) else "without area"

    def _add(self, record: Record, photo: Record) -> None:
        name = record.get("file_name") or photo.get("file_name") or record["image_id"]
        frames, box = self._found[coco_id(name)], corners(record["bbox"])
        if reason := self._why_left_out(record, box):
            self.dropped[reason] += 1
            return
        try:
            activity = self._read_activity(_stated_labels(record, photo))
        except UserError as error:
            self._faults.setdefault(coco_id(name), f"{self.path}, for {name}: {error}")
            return
        frame = None if record.get("frame") is None else int(record["frame"])
        track = record.get("track_id")
        frames[frame].append(Detection(box, track if isinstance(track, int | None) else str(track), activity))

    def _name_of(self, file: Path) -> str | None:
        """The longest end of the path that the file lists wins, so that equal names in two folders stay apart."""
        parts = file.absolute().parts
        names = [*(Path(*parts[start:]).as_posix() for start in range(len(parts))), file.stem]
        return next((key for key in map(coco_id, names) if key in self._found), None)

    def mentions(self, file: Path) -> bool:
        return self._name_of(file) is not None

    def tracks(self, file: Path) -> set[object]:
        name = self._name_of(file)
        frames = {} if name is None else self._found[name]
        return {found.track for some in frames.values() for found in some}

    def of(self, file: Path, frame: int | None) -> list[Detection]:
        """Those that name no frame hold for the frames that have none of their own."""
        if (name := self._name_of(file)) is None:
            return []
        if name in self._faults:
            raise UserError(self._faults[name])
        frame = frame if frame in self._found[name] else None
        self._used.add((name, frame))
        return self._found[name].get(frame, [])

    def notes(self) -> list[str]:
        places = ((name, frame) for name, frames in self._found.items() for frame in frames)
        unused = sum(len(self._found[name][frame]) for name, frame in places if (name, frame) not in self._used)
        counts = self.dropped + Counter({"for files or frames that were not read": unused})
        return [f"Left out {count:,} of the boxes in {self.path}: {reason}." for reason, count in counts.items()]
