"""Labels that cannot be read as they are meant are refused by their cause, and no store is left."""

from pathlib import Path

import pytest
from helpers import rectangle, write_photos, write_release
from own_data import coco, converted, numbered, read, write_coco, write_scenes

from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import write_json, write_text
from posefuse.sources import annotations
from posefuse.sources.matlab import struct_array, write_mat

DEEPLABCUT = "scorer,s,s,s,s\nbodyparts,a,a,b,b\ncoords,x,y,x,y\nv/p00.png,10,20,30,40\n"
ULTRALYTICS = "kpt_shape: [2, 3]\ntrain: images/train\n"


def assert_refused(cause, path="in", **options):
    with pytest.raises(UserError, match=cause):
        converted(path, **options)
    assert not Path("s.zarr").exists()


@pytest.mark.parametrize(
    ("part", "change", "cause"),
    [
        ("annotations", {"keypoints": [50, 50, 0.9] * 4}, "third number must be 0, 1 or 2"),
        ("annotations", {"keypoints": [50] * 11}, "11 numbers"),
        ("annotations", {"keypoints": ["inf", 50, 2] * 4}, "a coordinate is infinite"),
        ("annotations", {"head_size": -1}, "head_size is -1"),
        ("annotations", {"image_id": 77}, "no image has the id 77"),
        ("categories", {"flip_pairs": [["left_hand", "paw"]]}, "names 'paw', which is no joint"),
        ("categories", {"flip_idx": [1, 2, 0, 3]}, "does not pair the 4 joints"),
        ("categories", {"keypoints": ["a", "b", "c", "A"]}, "two joints are named 'a'"),
    ],
)
def test_a_faulty_coco_file(part, change, cause):
    content = write_coco("in", numbered(4))
    content[part][0] |= change
    write_json(Path("in/annotations.json"), content)
    assert_refused(cause)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("annotations.json", "3", "is not a COCO file"),
        ("annotations.xlsx", "", "annotations must be one of"),
        ("annotations.csv", "image,a_x,a_y,a_x\np00.png,1,2,3\n", "two columns named a_x"),
        ("annotations.csv", "image,a_x,a_y\n,1,2\n", "image is empty"),
        ("CollectedData_s.csv", DEEPLABCUT.replace("coords,x,y,x,y\n", ""), "lacks the row"),
        ("CollectedData_s.csv", DEEPLABCUT.replace("b,b", "a,a"), "two columns for the x of a"),
        ("CollectedData_s.csv", DEEPLABCUT.replace("x,y,x,y", "u,v,u,v"), "has no x and y"),
        ("CollectedData_s.csv", DEEPLABCUT.replace("30", ""), "only one of its coordinates"),
        ("data.yaml", "train: images/train\n", "has no kpt_shape"),
        ("data.yaml", "kpt_shape: [2, 3]\n", "names no folder or list of photos"),
        ("data.yaml", ULTRALYTICS + "kpt_names: [a, b, c]\n", "does not have the 2 joints"),
        ("data.yaml", ULTRALYTICS.replace("3]", "4]"), "must be 2 or 3"),
        ("data.yaml", ULTRALYTICS, "or a score from 0 to 1"),
    ],
)
def test_a_faulty_file_of_another_format(name, text, cause):
    write_scenes("in/images/train", numbered(1))
    write_text(Path("in/labels/train/p00.txt"), "0 0.5 0.5 0.5 0.5 0.4 0.4 2 0.6 0.6 7\n")
    write_text(Path("in", name), text)
    assert_refused(cause, f"in/{name}")


def test_a_deeplabcut_project_without_one_scorers_labels():
    write_scenes("in/labeled-data/v", numbered(1))
    assert_refused("no CollectedData CSV", "in/labeled-data")
    for scorer in "ab":
        write_text(Path(f"in/labeled-data/v/CollectedData_{scorer}.csv"), DEEPLABCUT)
    assert_refused("several scorers")


def test_a_photo_that_was_rotated_in_label_studio():
    point = {"id": "a", "type": "keypointlabels", "image_rotation": 90, "value": {"x": 5, "y": 5}}
    write_json(Path("in/tasks.json"), [{"data": {"image": "p00.png"}, "annotations": [{"result": [point]}]}])
    assert_refused("rotated in the editor", "in/tasks.json")


def test_a_faulty_release_of_mpii():
    write_photos(Path("in/images"), 2)
    file = Path("in/mpii_human_pose_v1_u12_1.mat")
    write_release(file, [[rectangle()]] * 2, train=[1, 1, 1])
    assert_refused("differ in length")
    write_release(file, [[rectangle(annopoints={"point": struct_array([{"id": -1, "x": 5, "y": 5}])})]] * 2)
    assert_refused("has the joint id -1")
    write_mat(file, {"RELEASE": {"img_train": [1]}})
    assert_refused("no field annolist")


def test_a_file_past_the_limit_is_not_read():
    Path("in").mkdir()
    with Path("in/annotations.json").open("wb") as file:
        file.truncate(annotations.LARGEST_FILE + 1)
    assert_refused("the limit for such a file", "in/annotations.json")


def test_a_name_that_fits_two_photos():
    write_coco("in", [*numbered(3), "a/twice.png", "b/twice.png"])
    write_json(Path("in/annotations.json"), coco([*numbered(3), "twice.png"]))
    assert_refused(r"could be a/twice\.png or b/twice\.png")


def test_rounds_that_pair_a_joint_in_two_ways():
    for folder, first, partner in (("in", 0, "right_hand"), ("in/round2", 10, "right_foot")):
        content = write_coco(folder, numbered(3), first)
        content["categories"][0]["flip_pairs"] = [["left_hand", partner]]
        write_json(Path(folder, "annotations.json"), content)
    assert_refused("another mirror partner")


def test_a_line_of_the_mirror_file_with_three_names():
    write_coco("in", numbered(3))
    write_text(Path("in/mirror.txt"), "left_hand,right_hand,left_foot\n")
    assert_refused("more than the two names")


def test_splits_that_leave_nobody_to_train_on():
    write_coco("in", numbered(4), split=["test", "val"] * 2)
    assert_refused("nobody to train on")


def test_a_validation_list_of_other_people():
    write_coco("in", numbered(4))
    write_coco("other", numbered(2), 50)
    assert_refused("none of the people in validation_list", listed=read("other").people)
