import csv
import io
import json

import numpy as np
import pytest
from helpers import SETTINGS

from posefuse.data.skeleton import MPII
from posefuse.data.store import Store
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import write_json
from posefuse.sources.convert import convert
from posefuse.sources.grouping import group_activities
from posefuse.sources.labels import store_as_coco
from posefuse.sources.readers import read_annotations

JOINTS = MPII.joints
COORDINATES = [f"{joint}_{axis}" for joint in JOINTS for axis in "xy"]
HEADER = ["image", "activity", "head_x0", "head_y0", "head_x1", "head_y1", "left_knee_visible", *COORDINATES]
ROWS = [
    ["a.jpg", "Café, slow", "0", "0", "30", "40", "0", *(f"{value}.5" for value in range(32))],
    ["b.jpg", "café,  SLOW", "0", "0", "30", "40", "1", "", "", *map(str, range(30))],
]


def as_csv(rows=(HEADER, *ROWS), **options):
    csv.writer(text := io.StringIO(), **{"lineterminator": "\n", **options}).writerows(rows)
    return text.getvalue()


def read(tmp_path, text, name="annotations.csv"):
    (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return read_annotations([tmp_path / name]).people


def changed(column, value):
    return as_csv(
        [HEADER, ROWS[0], [value if name == column else cell for name, cell in zip(HEADER, ROWS[1], strict=True)]]
    )


@pytest.mark.parametrize(
    "text",
    [
        as_csv(),
        "\ufeff" + as_csv(lineterminator="\r\n", quoting=csv.QUOTE_ALL),
        as_csv(delimiter=";").replace(".5", ",5"),
        as_csv(delimiter="\t", lineterminator="\r"),
        "My study,,\n\n" + as_csv([[name.upper().replace("_", " ") for name in HEADER], [], *ROWS, [""] * 39]),
        as_csv([[*row[::-1], ""] for row in (HEADER, *ROWS)]),
        changed("left_knee_visible", "TRUE").replace(",,,", ",NA,NA,"),
    ],
)
def test_a_table_as_spreadsheets_save_it(tmp_path, text):
    first, second = people = read(tmp_path, text)
    assert np.array_equal(first.joints.ravel(), np.arange(32) + 0.5)
    assert (first.head_size, first.visible[4], second.visible[4]) == (30, False, True)
    assert second.labelled.tolist() == [False] + [True] * 15
    assert group_activities(people)["category"][1] == ["unknown", "café, slow"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (as_csv().encode("cp1252"), "CSV UTF-8"),
        (as_csv().encode("utf-16"), "CSV UTF-8"),
        (changed("thorax_x", "1,234"), "line 3: thorax_x is '1,234'"),
        (changed("thorax_x", "12px"), "line 3: thorax_x is '12px'"),
        (changed("thorax_x", ""), "line 3: thorax has only some"),
        (changed("left_knee_visible", "2"), "line 3: left_knee_visible"),
        (as_csv().replace("thorax_x", "thorx_x"), "no column thorax_x. Did you mean 'thorx_x'"),
        (as_csv().replace("thorax_", "thorx_"), "thorx_x; rename it to thorax_x"),
        (as_csv().replace("head_y1", "head_yl"), "head_yl.*head_y1"),
        (as_csv()[:-20], "line 3: .* cells"),
        ("", "no header"),
    ],
)
def test_a_table_that_cannot_be_trusted_names_the_cause(tmp_path, text, cause):
    with pytest.raises(UserError, match=cause):
        read(tmp_path, text)


def test_a_stores_labels_go_out_as_coco_and_come_back_the_same(demo, store, tmp_path):
    write_json(tmp_path / "labels.json", store_as_coco(store))
    annotations = read_annotations([tmp_path / "labels.json"])
    convert(annotations, demo / "data/sources/demo/images", tmp_path / "s.zarr", SETTINGS, workers=2)
    again = Store(tmp_path / "s.zarr")
    for name in ("joints", "visible", "labelled", "head_size", "box", "category", "activity", "video", "split"):
        assert np.allclose(getattr(again, name), getattr(store, name), atol=0.002), name


def test_coco_keypoints_follow_their_names(tmp_path):
    record = {
        "image_id": 1,
        "bbox": [1, 2, 30, 40],
        "bbox_head": [0, 0, 30, 40],
        "keypoints": [[n, n + 1, 1 + (n == 0)] for n in range(16)],
    }
    content = {"images": [{"id": 1, "file_name": "a.jpg", "activity": "golf"}], "annotations": [record]}
    (person,) = read(tmp_path, json.dumps({**content, "categories": [{"keypoints": JOINTS[::-1]}]}), "a.json")
    assert (person.joints[0, 0], person.head_size, person.activity) == (15, 30, "golf")
    assert np.flatnonzero(person.visible).tolist() == [15]
    with pytest.raises(UserError, match="16 keypoints, but its category names 15"):
        read(tmp_path, json.dumps({**content, "categories": [{"keypoints": JOINTS[:6] + JOINTS[7:]}]}), "a.json")


def test_a_tables_box_is_the_persons_from_whichever_corner(tmp_path):
    rows = [[*HEADER, "box_x0", "box_y0", "box_x1", "box_y1"], [*ROWS[0], 90, 2, 1, 80]]
    assert read(tmp_path, as_csv(rows))[0].box.tolist() == [1, 2, 90, 80]
