"""Label Studio's exports: its own JSON, and its COCO, which does not say whose point is whose."""

from collections import Counter, defaultdict
from pathlib import Path
from urllib.parse import unquote

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from posefuse.data.geometry import Array
from posefuse.plumbing.errors import UserError
from posefuse.sources.annotations import NO_JOINTS, Annotations
from posefuse.sources.coco import VISIBLE, Record, corners, parse_coco
from posefuse.sources.drawings import LONE_BOX, Drawings, Points
from posefuse.sources.stated import ALL_LABEL_KEYS, MERGED_PEOPLE

MERGED_IN_JSON = f"{MERGED_PEOPLE}: nest each one's points under their box, or relate them to it"
MERGED_IN_COCO = f"{MERGED_PEOPLE}: Label Studio's COCO export merges their points, so export its JSON"
BOX_SLACK = 0.1  # of a box's side: people draw boxes tightly, and click joints on their edge


def _boxes_around(points: Array, boxes: list[list[float]]) -> list[list[float]]:
    """Those of the COCO boxes that hold all the points, (points, 2)."""
    found = []
    for box in boxes:
        first, last = corners(box).reshape(2, 2)
        slack = BOX_SLACK * (last - first)
        if ((points >= first - slack) & (points <= last + slack)).all():
            found.append(box)
    return found


class _Task:
    """One photo's regions, by id. The editor's coordinates are percentages."""

    def __init__(self, results: list[Record]) -> None:
        if any(result.get("image_rotation") for result in results):
            raise ValueError("its photo was rotated in the editor")
        sized: Record = next((result for result in results if "original_width" in result), {})
        self.width, self.height = sized.get("original_width", 0), sized.get("original_height", 0)
        self.points: dict[str, tuple[str, float, float]] = {}
        self.boxes: dict[str, list[float]] = {}
        self.links: list[tuple[str, str]] = []
        # What was chosen in a list named activity or the like, for a region or for the whole photo.
        self.choices: dict[str, Record] = defaultdict(dict)
        self.others: dict[str, str] = {}
        for position, result in enumerate(results):
            self._add(result.get("id") or str(position), result)

    def _add(self, key: str, result: Record) -> None:
        value, kind = result.get("value", {}), result["type"]
        is_point = "x" in value and not {"height", "radiusX"} & set(value)
        names = value.get("keypointlabels") or value.get("labels")
        if kind == "relation":
            self.links.append((result["from_id"], result["to_id"]))
        elif value.get("choices") and result.get("from_name") in ALL_LABEL_KEYS:
            self.choices[key][result["from_name"]] = value["choices"][0]
        elif is_point and names:
            self.points[key] = names[0], value["x"] * self.width / 100, value["y"] * self.height / 100
        elif kind.startswith("rectangle"):
            sides = {"x": self.width, "y": self.height, "width": self.width, "height": self.height}
            self.boxes[key] = [value[name] * side / 100 for name, side in sides.items()]
        else:
            self.others.setdefault(key, kind)
        if result.get("parentID"):
            self.links.append((key, result["parentID"]))

    def choices_for(self, group: list[str]) -> Record:
        of_photo = [key for key in self.choices if key not in self.points and key not in self.boxes]
        return {name: choice for key in (*of_photo, *group) for name, choice in self.choices.get(key, {}).items()}

    def groups(self) -> list[list[str]]:
        """Regions that nesting or relations tie together. All points that are tied to nothing are one group."""
        tied = DisjointSet([*self.points, *self.boxes, *(key for link in self.links for key in link)])
        for first, second in self.links:
            if first in self.points or second in self.points:  # two related boxes are still two people
                tied.merge(first, second)
        groups = defaultdict(list)
        for key in (*self.points, *self.boxes):
            is_loose_point = key in self.points and tied.subset_size(key) == 1
            groups[None if is_loose_point else tied[key]].append(key)
        return list(groups.values())


def _add_people(task: _Task, drawings: Drawings) -> None:
    groups = task.groups()
    lone_boxes = [task.boxes[group[0]] for group in groups if group[0] in task.boxes]
    for group in groups:
        drawn = [task.points[key] for key in group if key in task.points]
        points: Points = {name: (x, y, VISIBLE) for name, x, y in drawn}
        if not points:
            continue
        own_boxes = [task.boxes[key] for key in group if key in task.boxes]
        boxes = own_boxes or _boxes_around(np.array(list(points.values()))[:, :2], lone_boxes)
        lies_across_boxes = not boxes and len(lone_boxes) > 1
        if len(points) < len(drawn) or lies_across_boxes or len(own_boxes) > 1:
            drawings.skip(MERGED_IN_JSON)
            continue
        box = boxes[0] if len(boxes) == 1 else None
        if box and not own_boxes:
            lone_boxes.remove(box)
        drawings.add_person("person", points, {"bbox": box, "attributes": task.choices_for(group)})
    drawings.skip(LONE_BOX, len(lone_boxes))
    for key, kind in task.others.items():
        if key not in task.points and key not in task.boxes:
            drawings.skip(f"result of the type {kind}")


def parse_label_studio(tasks: list[Record], path: Path) -> Annotations:
    drawings = Drawings()
    for number, entry in enumerate(tasks, start=1):
        try:
            done = [one["result"] for one in entry["annotations"] if not one.get("was_cancelled")]
            task, data = _Task(done[-1] if done else []), entry["data"]
            address = data.get("image") or data.get("img") or next(iter(data.values()))
            name = unquote(address.rpartition("?d=")[2].partition("?")[0])
            drawings.start_photo(name, {**data, "width": task.width, "height": task.height})
            drawings.skip("earlier annotation of the same task", len(done[:-1]))
            if not done:
                drawings.skip("prediction that nobody has accepted", len(entry.get("predictions") or []))
            _add_people(task, drawings)
        except (KeyError, ValueError, TypeError, AttributeError, StopIteration) as error:
            raise UserError(f"{path}: task {number} cannot be read as Label Studio's keypoints: {error}") from error
    return drawings.as_annotations(path)


def is_label_studios_coco(content: Record) -> bool:
    info = content.get("info")
    return isinstance(info, dict) and info.get("contributor") == "Label Studio"


def _unskip_box(annotations: Annotations, photo: str, is_last_of_photo: bool) -> None:
    """A box has a record of its own, which was skipped for its lack of joints before it found its person."""
    annotations.skipped[NO_JOINTS] -= 1
    if is_last_of_photo and annotations.skipped_photos.get(photo) == NO_JOINTS:
        del annotations.skipped_photos[photo]


def parse_label_studios_coco(content: Record, path: Path) -> Annotations:
    """It has a record for each box, but one list of points for a whole photo, in which a later point wins."""
    annotations = parse_coco(content, path)
    box_records = defaultdict(list)
    for record in content["annotations"]:
        if record.get("bbox") and not record.get("keypoints"):
            box_records[str(record["image_id"])].append(record)
    skeletons = Counter(str(person.image_id) for person in annotations.people)
    people, annotations.people = annotations.people, []
    for person in people:
        records = box_records[str(person.image_id)]
        most_of_one_kind = max(Counter(record.get("category_id") for record in records).values(), default=0)
        if most_of_one_kind > skeletons[str(person.image_id)]:
            annotations.skipped_photos.pop(person.image, None)  # named for its boxes, which says less
            annotations.skip(MERGED_IN_COCO, person.image)
            continue
        boxes = _boxes_around(person.joints[person.labelled], [record["bbox"] for record in records])
        if len(boxes) == 1:
            person.box = corners(boxes[0])
            _unskip_box(annotations, person.image, is_last_of_photo=len(records) == 1)
        annotations.people.append(person)
    return annotations
