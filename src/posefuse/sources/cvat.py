"""CVAT's own export, 'CVAT for images' (XML)."""

from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from posefuse.plumbing.errors import UserError
from posefuse.sources.annotations import Annotations
from posefuse.sources.coco import OCCLUDED, UNLABELLED, VISIBLE, Record
from posefuse.sources.drawings import LONE_BOX, Drawings, Points
from posefuse.sources.stated import MERGED_PEOPLE

UNNAMED_POINTS = "<points> shape of several points, which have no names"


def _points(shapes: list[Element]) -> Points:
    points = {}
    for shape in shapes:
        x, y = map(float, shape.attrib["points"].split(","))
        flag = OCCLUDED if shape.get("occluded") == "1" else VISIBLE
        points[shape.attrib["label"]] = x, y, UNLABELLED if shape.get("outside") == "1" else flag
    return points


def _bbox(box: Element) -> list[float]:
    left, top, right, bottom = (float(box.attrib[corner]) for corner in ("xtl", "ytl", "xbr", "ybr"))
    return [left, top, right - left, bottom - top]


def _boxes_by_role(boxes: list[Element]) -> dict[str, Element]:
    """One person's box and head rectangle, under COCO's keys. Two of a kind are neither."""
    heads = [box for box in boxes if box.attrib["label"].lower() == "head"]
    bodies = [box for box in boxes if box not in heads]
    return {key: found[0] for key, found in (("bbox", bodies), ("bbox_head", heads)) if len(found) == 1}


def _attributes(shapes: list[Element]) -> Record:
    return {note.get("name", "").lower(): note.text for shape in shapes for note in shape.findall("attribute")}


def _videos(root: Element) -> dict[str | None, str]:
    """The video of each task that was made from one, by the task's id. An export of one task names no id."""
    videos: dict[str | None, str] = {}
    for task in (*root.findall("meta/task"), *root.findall("meta/job"), *root.findall("meta/project/tasks/task")):
        if task.findtext("mode") == "interpolation":
            name = task.findtext("source") or task.findtext("name") or f"{task.tag} {task.findtext('id', '')}"
            videos[task.findtext("id") if root.find("meta/project") is not None else None] = name
    return videos


class _Reader:
    def __init__(self, root: Element) -> None:
        self.drawings = Drawings()
        self._skeletons: dict[str, set[str]] = defaultdict(set)
        for skeleton in root.iterfind("image/skeleton"):
            self._skeletons[skeleton.attrib["label"]].update(point.attrib["label"] for point in skeleton.iter("points"))

    def _kind_of(self, points: Points) -> str:
        """Points that are drawn one by one are of the same kind as a skeleton that has their names."""
        return next((label for label, names in self._skeletons.items() if names.issuperset(points)), "points")

    def add_group(self, shapes: list[Element], is_grouped: bool) -> None:
        """Shapes that the user grouped are one person, and so are a photo's other points, if no name recurs."""
        by_tag = defaultdict(list)
        for shape in shapes:
            is_unnamed = shape.tag == "points" and ";" in shape.attrib["points"]
            if shape.tag in ("skeleton", "points", "box") and not is_unnamed:
                by_tag[shape.tag].append(shape)
            else:
                self.drawings.skip(UNNAMED_POINTS if is_unnamed else f"<{shape.tag}> shape")

        people = [(one.attrib["label"], _points(one.findall("points")), [one]) for one in by_tag["skeleton"]]
        points = _points(by_tag["points"])
        if len(points) < len(by_tag["points"]):
            self.drawings.skip(f"{MERGED_PEOPLE}: group each one's <points> shapes")
        elif points:
            people.append((self._kind_of(points), points, by_tag["points"]))

        boxes = _boxes_by_role(by_tag["box"]) if is_grouped and len(people) == 1 else {}
        self.drawings.skip(LONE_BOX, len(by_tag["box"]) - len(boxes))
        for kind, points, own_shapes in people:
            fields = {key: _bbox(box) for key, box in boxes.items()}
            attributes = _attributes([*boxes.values(), *own_shapes])
            self.drawings.add_person(kind, points, {**fields, "attributes": attributes})


def read_cvat(path: Path) -> Annotations:
    try:
        root = ElementTree.parse(path).getroot()
        if root.find("image") is None or root.find("track") is not None:
            raise UserError(f"{path} does not list shapes by image; export as 'CVAT for images' or 'COCO Keypoints'")
        reader, videos = _Reader(root), _videos(root)
        for image in root.findall("image"):
            video = videos.get(image.get("task_id")) or videos.get(None)
            reader.drawings.start_photo(image.attrib["name"], {"video_name": video, **image.attrib})
            groups = defaultdict(list)
            for shape in image:
                groups[shape.get("group_id", "0")].append(shape)
            for group, shapes in groups.items():
                reader.add_group(shapes, is_grouped=group != "0")
    except (ElementTree.ParseError, KeyError, ValueError) as error:
        raise UserError(f"{path} cannot be read as CVAT's XML: {error}") from error
    return reader.drawings.as_annotations(path)
