"""CVAT's and Label Studio's exports: whose point is whose, and what was drawn besides."""

from pathlib import Path

import numpy as np
import pytest
from own_data import (
    BODY,
    HEIGHT,
    WIDTH,
    coco,
    keypoints,
    pose,
    read,
)

from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import write_json, write_text

LEFT, RIGHT = pose(0) * (0.4, 1), pose(1) * (0.4, 1) + (80, 0)
LEFT_BOX, RIGHT_BOX = [5, 10, 60, 100], [85, 10, 60, 100]


def cvat_points(points, extra=""):
    shapes = (f'<points label="{n}" points="{x},{y}" {extra}/>' for n, (x, y) in zip(BODY, points, strict=True))
    return "".join(shapes)


def cvat_box(label, box, extra=""):
    x, y, width, height = box
    return f'<box label="{label}" xtl="{x}" ytl="{y}" xbr="{x + width}" ybr="{y + height}" {extra}/>'


def read_cvat(*shapes, meta="", extra=""):
    images = "".join(f'<image name="{number}" {extra}>{one}</image>' for number, one in enumerate(shapes))
    write_text(Path("a.xml"), f"<annotations><meta>{meta}</meta>{images}</annotations>")
    return read("a.xml")


def test_cvats_groups_say_which_points_and_boxes_are_one_persons():
    one, two = 'group_id="1"', 'group_id="2"'
    skeleton = f'<skeleton label="person" {two}>{cvat_points(RIGHT)}</skeleton>'
    boxes = cvat_box("body", RIGHT_BOX, two) + cvat_box("head", [90, 10, 30, 40], two) + cvat_box("body", LEFT_BOX, one)
    found = read_cvat(cvat_points(LEFT, one) + skeleton + boxes)
    left, right = found.people
    assert np.allclose([left.joints, right.joints], [LEFT, RIGHT])
    assert (left.box.tolist(), right.box.tolist(), right.head_size) == ([5, 10, 65, 110], [85, 10, 145, 110], 30)
    assert not found.skipped


def test_cvats_other_shapes_are_counted_and_named():
    others = '<polygon label="a" points="1,1;2,2;1,2"/><points label="b" points="1,1;2,2"/>' + cvat_box("c", LEFT_BOX)
    found = read_cvat(cvat_points(LEFT), cvat_points(LEFT) + cvat_points(RIGHT), others)
    assert (len(found.people), list(found.skipped_photos)) == (1, ["1", "2"])
    reasons = [reason.split()[0] for reason in found.skipped.elements()]
    assert reasons == ["people", "<polygon>", "<points>", "box"]


def test_cvats_video_task_is_a_clip_and_its_subset_a_split():
    task = "<task><id>7</id><mode>interpolation</mode><source>walk.mp4</source></task>"
    for meta in (task, f"<project><tasks>{task}</tasks></project>"):
        (person,) = read_cvat(cvat_points(LEFT), meta=meta, extra='task_id="7" subset="Test"').people
        assert (person.video, person.split) == ("walk.mp4", "test")


def studio_person(key, points, box, link):
    size = {"original_width": WIDTH, "original_height": HEIGHT}
    sides = zip(("x", "y", "width", "height"), np.array(box) * 100 / ((WIDTH, HEIGHT) * 2), strict=True)
    results = [{**size, "id": key, "type": "rectanglelabels", "value": dict(sides)}]
    for name, (x, y) in zip(BODY, points * 100 / (WIDTH, HEIGHT), strict=True):
        point = {
            **size,
            "id": key + name,
            "type": "keypointlabels",
            "value": {"x": x, "y": y, "keypointlabels": [name]},
        }
        results.append(point | ({"parentID": key} if link == "nested" else {}))
        if link == "related":
            results.append({"type": "relation", "from_id": key + name, "to_id": key})
    return results


def read_studio(*tasks):
    listed = [{"data": {"image": f"{n}.png"}, "annotations": [{"result": one}]} for n, one in enumerate(tasks)]
    write_json(Path("a.json"), listed)
    return read("a.json")


@pytest.mark.parametrize("link", ["nested", "related"])
def test_label_studios_people_stay_apart_with_their_boxes(link):
    talking = {"type": "relation", "from_id": "a", "to_id": "b"}
    choice = {"id": "b", "type": "choices", "from_name": "activity", "value": {"choices": ["golf"]}}
    results = [*studio_person("a", LEFT, LEFT_BOX, link), *studio_person("b", RIGHT, RIGHT_BOX, link), talking, choice]
    left, right = read_studio(results).people
    assert np.allclose([left.joints, right.joints], [LEFT, RIGHT])
    assert np.allclose([left.box[0], right.box[0]], [5, 85])
    assert (left.activity, right.activity) == ("", "golf")


def test_label_studios_loose_points_are_one_person_or_are_counted():
    left, right = studio_person("a", LEFT, LEFT_BOX, ""), studio_person("b", RIGHT, RIGHT_BOX, "")
    halves = left[:3] + right[:1] + right[3:]
    found = read_studio(left, left + right, halves)
    assert np.allclose([person.box for person in found.people], [[5, 10, 65, 110]])
    assert [reason[:31] for reason in found.skipped_photos.values()] == ["people who cannot be told apart"] * 2


def test_label_studios_coco_gives_a_lone_person_their_box_and_skips_merged_ones():
    content = coco(["alone.png", "two.png"]) | {"info": {"contributor": "Label Studio"}}
    content["annotations"][0]["keypoints"] = keypoints(LEFT)
    boxes = ((0, LEFT_BOX), (1, LEFT_BOX), (1, RIGHT_BOX))
    content["annotations"] += [{"image_id": image, "category_id": 0, "bbox": box} for image, box in boxes]
    write_json(Path("result.json"), content)
    found = read("result.json")
    assert [person.box.tolist() for person in found.people] == [[5, 10, 65, 110]]
    assert "export its JSON" in found.skipped_photos["two.png"]


def test_cvats_tracks_are_refused_with_the_export_to_use():
    write_text(Path("a.xml"), '<annotations><track id="0"/></annotations>')
    with pytest.raises(UserError, match="CVAT for images"):
        read("a.xml")


def test_cvats_occluded_points_are_labelled_and_not_visible():
    (person,) = read_cvat(cvat_points(LEFT, 'occluded="1"'), cvat_points(RIGHT)).people[:1]
    assert (person.labelled.all(), person.visible.any()) == (True, False)


def test_of_a_tasks_annotations_in_label_studio_the_last_counts():
    annotations = [{"result": studio_person("a", points, LEFT_BOX, "nested")} for points in (RIGHT, LEFT)]
    write_json(Path("a.json"), [{"data": {"image": "0.png"}, "annotations": annotations}])
    assert np.allclose(read("a.json").people[0].joints, LEFT)
