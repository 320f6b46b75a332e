"""What was drawn in a labelling tool, point by named point, on its way to annotations."""

from collections import defaultdict
from pathlib import Path

from posefuse.sources.annotations import Annotations
from posefuse.sources.coco import UNLABELLED, Record, parse_coco

Points = dict[str, tuple[float, float, int]]  # x, y and COCO's flag, by the joint's name
LONE_BOX = "box without joints"


class Drawings:
    """It restates them as COCO keypoints, so that one reader decides what is a usable person."""

    def __init__(self) -> None:
        self._photos: list[Record] = []
        self._people: list[tuple[str, Points, Record]] = []
        self._skipped: list[tuple[str, str, int]] = []

    def start_photo(self, name: str, fields: Record) -> None:
        """What is added or skipped from here on lies in this photo. `fields` are those of a COCO image."""
        self._photos.append({**fields, "id": len(self._photos), "file_name": name})

    def add_person(self, category: str, points: Points, fields: Record) -> None:
        """`fields` are those of a COCO annotation."""
        self._people.append((category, points, {**fields, "image_id": self._photos[-1]["id"]}))

    def skip(self, reason: str, count: int = 1) -> None:
        self._skipped.append((reason, self._photos[-1]["file_name"], count))

    def as_annotations(self, path: Path) -> Annotations:
        names: dict[str, dict[str, None]] = defaultdict(dict)
        for category, points, _ in self._people:
            names[category] |= dict.fromkeys(points)
        records = []
        for category, points, fields in self._people:
            keypoints = [points.get(name, (0, 0, UNLABELLED)) for name in names[category]]
            records.append({**fields, "category_id": category, "keypoints": keypoints})
        categories = [{"id": category, "name": category, "keypoints": list(names[category])} for category in names]
        annotations = parse_coco({"images": self._photos, "categories": categories, "annotations": records}, path)
        for person in annotations.people:  # these ids were made here, so no prediction can refer to them
            person.image_id = person.category_id = None
            person.entry = ""
        for reason, photo, count in self._skipped:
            annotations.skip(reason, photo, count)
        return annotations
